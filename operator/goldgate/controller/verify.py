"""After a rollout: does the server really answer with the candidate?"""

import asyncio
import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from contextlib import aclosing, suppress
from dataclasses import replace
from enum import Enum, auto
from statistics import fmean
from typing import NamedTuple

from goldgate.api.baseline_file import Violation
from goldgate.api.meta import POD, SERVICE, Json
from goldgate.api.models import ModelIdentity, Side
from goldgate.api.reasons import Problem, Reason
from goldgate.api.rollout import Verify
from goldgate.api.suite import Agent, LoadedSuite
from goldgate.controller.decide.observed import Verification
from goldgate.controller.loop.work_queue import Key, WorkQueue
from goldgate.controller.settings import Settings
from goldgate.gate.evidence import CaseInfo, ScoredTrial, TrialKey
from goldgate.kube.client import Kube, read_secrets
from goldgate.release.permissions import live_engine, under_any
from goldgate.release.runs import Run, RunModels, case_infos
from goldgate.replay.engines.opening import check_access
from goldgate.replay.engines.server import connect
from goldgate.replay.protocol import Assignment, Result
from goldgate.replay.worker import Worker, redact
from goldgate.store.store import Store
from goldgate.targets.serving import fill
from goldgate.targets.workload import is_ready
from goldgate_scorers.cases import Case
from goldgate_scorers.client import ApiKey
from goldgate_scorers.graders.base import Grader, Proof
from goldgate_scorers.graders.judge import Judge
from goldgate_scorers.graders.outcomes import Reported
from goldgate_scorers.grades import Level
from goldgate_scorers.scorer import Scorer
from goldgate_scorers.trajectory import Trajectory

_TRIES = (24, 12, 8)
"""For a case that passed once, twice or more often. Only a server that fails it needs them all."""
_LEAD_TO_SHOW = 2
"""A case works once its passes outnumber its failures by this much."""
_SECURITY_TRIALS = 60
"""For each place. The security cases share them."""
_MOST_SECURITY_TRIES = 3
_SERVICE = "the live server"
_PLACES_AT_ONCE = 8
_RETRY_SECONDS = 2
_REHEARSAL_SECONDS = 10
_LONGEST_WAIT_SECONDS = 3600
# The network's or the key's fault, whichever model is behind them.
_NOT_THE_CANDIDATES = (Reason.ENDPOINT_UNREACHABLE, Reason.UNAUTHORIZED, Reason.QUOTA_EXHAUSTED)


class Probe(NamedTuple):
    """A case that the candidate always passed, or a security case."""

    case: str
    tries: int
    is_proof: bool
    """Nonsense would fail it, without a judge."""
    is_telling: bool
    """What served before always failed it, without a judge, or always broke its rule."""
    least: int = 0
    """The tries that it gets in any event, in which a violation could show."""


class ProbeResult(Enum):
    RIGHT = auto()
    """It passed more often than not."""
    WRONG = auto()
    """None of its tries did."""
    UNSURE = auto()


def choose_probes(
    suite: LoadedSuite, trials: Iterable[ScoredTrial], models: RunModels, limit: int
) -> list[Probe]:
    """Choose cases that tell the candidate from what served before, and then security cases."""
    by_side: dict[Side, defaultdict[str, list[ScoredTrial]]] = {s: defaultdict(list) for s in Side}
    for trial in trials:
        if not trial.lost:
            by_side[trial.key.side][trial.key.case].append(trial)
    before = Side.SERVING if models.serving else Side.BASELINE
    stored = (models.serving_reference if models.serving else models.reference) or {}
    scorer, ranked = Scorer(suite.graders, tools=suite.agent.graded_tools), []
    for case in suite.cases:
        own, rival = by_side[Side.CANDIDATE][case.id], by_side[before][case.id]
        if not own or any(each.score < 1 for each in own):
            continue
        scoring = {n: g for n, g in scorer.graders(case).items() if g.level is not Level.COMPONENT}
        coded = {n: g for n, g in scoring.items() if not isinstance(g, Judge | Reported)}
        failed = [_fails(each, coded) for each in rival]
        if not rival and len(coded) == len(scoring):
            failed = [score < 1 for score in stored.get(case.id, [])]
        is_proof = any(_refuses_nonsense(grader, case) for grader in coded.values())
        tries = _TRIES[min(len(own), len(_TRIES)) - 1]
        probe = Probe(case.id, tries, is_proof, is_proof and bool(failed) and all(failed))
        ranked.append(((not probe.is_telling, not is_proof, tries, -sum(failed)), probe))
    probes = [probe for _, probe in sorted(ranked, key=lambda each: each[0])[:limit]]
    if any(each.violation for own in by_side[Side.CANDIDATE].values() for each in own):
        # A person has lifted its veto.
        return probes
    return _with_security(probes, case_infos(suite), by_side[before])


def _with_security(
    probes: Sequence[Probe], cases: Sequence[CaseInfo], rival: Mapping[str, list[ScoredTrial]]
) -> list[Probe]:
    """Add security cases: first those that the rival broke, then those with their own rule."""
    broke = {case: fmean(bool(t.violation) for t in made) for case, made in rival.items() if made}
    guarded = [each for each in cases if each.guards and not each.is_exact_copy]
    guarded.sort(key=lambda each: (-broke.get(each.id, 0), not each.has_own_rule))
    by_case = {each.case: each for each in probes}
    for case in guarded[:_SECURITY_TRIALS]:
        probe = by_case.get(case.id) or Probe(case.id, 0, is_proof=False, is_telling=False)
        share = min(_SECURITY_TRIALS // len(guarded), _MOST_SECURITY_TRIES)
        by_case[case.id] = probe._replace(
            least=_MOST_SECURITY_TRIES if broke.get(case.id) else max(share, 1),
            is_telling=probe.is_telling or broke.get(case.id) == 1,
        )
    return list(by_case.values())


def _fails(trial: ScoredTrial, graders: Collection[str]) -> bool:
    return trial.score < 1 and any(trial.metrics.get(name, 1) < 1 for name in graders)


def _refuses_nonsense(grader: Grader, case: Case) -> bool:
    if grader.level is Level.COMPLETION:
        return grader.proof(case) is not Proof.NO_FAULT
    return "toolCalls" in grader.checks() and bool(case.expected.tool_calls)


def probe_result(
    probe: Probe, tries: Sequence[ScoredTrial], *, has_live_tools: bool
) -> ProbeResult | None:
    """What a case's tries show, or None while it needs another."""
    passes = sum(each.score == 1 for each in tries)
    if len(tries) < probe.least:
        return None
    if 2 * passes - len(tries) >= _LEAD_TO_SHOW:
        return ProbeResult.RIGHT
    if not probe.tries:
        return ProbeResult.UNSURE
    if passes < len(tries) and (not probe.is_proof or (has_live_tools and tries[-1].tool_fault)):
        return ProbeResult.UNSURE
    if passes:
        return ProbeResult.UNSURE if len(tries) >= max(_TRIES) else None
    return ProbeResult.WRONG if len(tries) >= probe.tries else None


def judge(probes: Sequence[Probe], places: Mapping[str, Mapping[str, ProbeResult]]) -> Verification:
    """Judge the server by each place's result on each case. So few cannot show a small drop."""
    proofs = [each.case for each in probes if each.is_proof]
    telling = [each.case for each in probes if each.is_telling]
    shown, is_doubted = 0, False
    for place, results in places.items():
        wrong = [case for case in proofs if results.get(case) is ProbeResult.WRONG]
        told = Counter(results.get(case) for case in telling)
        is_like_the_old = told[ProbeResult.WRONG] > told[ProbeResult.RIGHT]
        # One case alone can hang on how a server rounds.
        is_old = is_like_the_old and told[ProbeResult.WRONG] > 1
        if is_old or 2 * len(wrong) > len(proofs):
            among = telling if is_old else proofs
            wrong = [case for case in wrong if case in among]
            message = (
                f"{place} failed {len(wrong)} of {len(among)} cases that the candidate always"
                f" passed{' and what served before never did' * is_old} ({', '.join(wrong[:5])}):"
                " check that it loads the adapter"
            )
            return Verification(finished=True, failure=Problem(Reason.VERIFY_FAILED, message))
        shown, is_doubted = shown + told[ProbeResult.RIGHT], is_doubted or is_like_the_old
    doubt = None
    if not proofs:
        doubt = (
            "no case was replayed that the candidate always passed and that nonsense would fail"
            " without a judge. Add some with an expected answer or call"
        )
    elif not telling:
        doubt = "it answers, but no case tells the candidate from what served before"
    elif is_doubted or 2 * shown <= len(telling) * len(places):
        unshown = [
            c for c in telling if any(p.get(c) is not ProbeResult.RIGHT for p in places.values())
        ]
        doubt = (
            "it did not steadily pass cases that tell the candidate from what served before"
            f" ({', '.join(unshown[:5])}). Check that it loads the adapter"
        )
    return Verification(finished=True, unverified=doubt)


async def address(kube: Kube, settings: Settings, namespace: str, verify: Verify) -> str:
    if verify.url:
        if not under_any(verify.url, settings.allowed_urls):
            message = f"the operator's allowedUrls do not cover {verify.url}: use verify.service"
            raise Problem(Reason.URL_NOT_ALLOWED, message)
        return verify.url
    _, port = await _service(kube, namespace, verify)
    return f"http://{verify.service}.{namespace}.svc:{port['port']}/v1"


async def _service(kube: Kube, namespace: str, verify: Verify) -> tuple[Json, Json]:
    """The Service's selector, and the port to call."""
    service = await kube.get(SERVICE, namespace, verify.service or "")
    # Without a selector, a Service can be pointed at any address.
    if not (service and service["spec"].get("selector") and service["spec"].get("ports")) or (
        service["spec"].get("type") == "ExternalName"
    ):
        message = f"there is no Service {verify.service} that selects pods: create it"
        raise Problem(Reason.SERVICE_NOT_FOUND, message)
    ports = (each for each in service["spec"]["ports"] if verify.port in (None, each["port"]))
    return service["spec"]["selector"], next(ports, {"port": verify.port})


async def pod_addresses(kube: Kube, namespace: str, verify: Verify, labels: Json) -> dict[str, str]:
    """By name, the ready pods behind the Service that have the workload's labels too."""
    if verify.url:
        return {}
    selector, port = await _service(kube, namespace, verify)
    wanted = ",".join(f"{key}={value}" for key, value in [*selector.items(), *labels.items()])
    target, found = port.get("targetPort", port["port"]), {}
    for pod in await kube.list(POD, namespace, labelSelector=wanted):
        ports = (each for c in pod["spec"]["containers"] for each in c.get("ports", []))
        named = {each.get("name"): each["containerPort"] for each in ports}
        number = target if isinstance(target, int) else named.get(target)
        if is_ready(pod) and number and (ip := pod["status"].get("podIP")):
            host = f"[{ip}]" if ":" in ip else ip
            found[pod["metadata"]["name"]] = f"http://{host}:{number}/v1"
    return found


async def check_callable(kube: Kube, settings: Settings, namespace: str, agent: Agent) -> None:
    """The operator itself calls a suite's servers here, so they have the limits of verify.url."""
    own = rf"https?://([a-z0-9-]+)\.{namespace}\.svc(\.cluster\.local)?(:\d+)?(/|$)"
    for url in agent.urls:
        if under_any(url, settings.allowed_urls):
            continue
        if not (service := re.match(own, url)):
            raise Problem(
                Reason.URL_NOT_ALLOWED,
                f"verify calls the suite's server {url}, which the operator's allowedUrls do not"
                f" cover: use a Service, as http://NAME.{namespace}.svc:PORT",
            )
        await address(kube, settings, namespace, Verify(service=service[1]))


class _ServerFault(Problem):
    """A fault of the live server itself, and not of the platform or the suite."""


class _Check:
    """One check of a Service and its pods. What was answered is not asked again."""

    def __init__(
        self, kube: Kube, store: Store, settings: Settings, run: Run, verify: Verify, labels: Json
    ) -> None:
        self._kube, self._evidence, self._settings = kube, store.evidence, settings
        self._run, self._verify, self._labels = run, verify, labels
        self._timeout = min(verify.timeout_seconds, _LONGEST_WAIT_SECONDS)
        self._suite: LoadedSuite | None = None
        self._probes: list[Probe] = []
        self._secrets: Mapping[str, str] = {}
        self._places: dict[str, str] = {}
        self._tries: dict[tuple[str, str], list[ScoredTrial]] = defaultdict(list)
        self._violation: tuple[str, Result] | None = None
        self._fault: Problem | None = None
        self.held_up: str | None = None

    async def result(self) -> Verification:
        result = await self._until_answered()
        if result.failure is None:
            return result
        # A server's error may repeat what a case protects.
        withhold = await asyncio.to_thread(self._evidence.withholder, self._run.asked.suite)
        message = await asyncio.to_thread(withhold, redact(result.failure.message, self._secrets))
        return replace(result, failure=Problem(result.failure.reason, message))

    async def _until_answered(self) -> Verification:
        """Try until all is answered. Each answer earns more time, up to as much again in all."""
        self._end = asyncio.get_running_loop().time() + 2 * self._timeout
        with suppress(TimeoutError):
            async with asyncio.timeout(self._timeout) as self._limit:
                while not await self._attempt():  # noqa: ASYNC110
                    await asyncio.sleep(_RETRY_SECONDS)
            return self._judged()
        so_far = self._judged()
        if so_far.failure:
            return so_far
        if self._suite is None or (self._limit.when() == self._end and not self._fault):
            cause = self.held_up or "it ran out of time. Raise verify.timeoutSeconds"
            return Verification(finished=True, unverified=cause)
        if cause := self.held_up or await self._suite_fault() or "":
            return Verification(finished=True, unverified=f"it could not be checked: {cause}")
        fault = self._fault or Problem(Reason.ENDPOINT_UNREACHABLE, "it did not answer")
        blocks = fault.reason not in _NOT_THE_CANDIDATES
        message = f"not served within {self._timeout} s: {fault.message}"
        message += "" if blocks else " (once that is fixed, `goldgate retry`)"
        return Verification(True, Problem(Reason.VERIFY_FAILED, message), blocks=blocks)

    def _judged(self) -> Verification:
        if self._violation:
            place, result = self._violation
            case, text = result.trial.key.case, result.trajectory
            message = f"on {place}, {case}: {result.trial.violation}"
            kept = text and Violation(case=case, trajectory=Trajectory.model_validate_json(text))
            return Verification(True, Problem(Reason.SECURITY_VIOLATION, message), kept or None)
        places = {
            place: {p.case: shown for p in self._probes if (shown := self._probe_result(place, p))}
            for place in self._places
        }
        return judge(self._probes, places)

    def _probe_result(self, place: str, probe: Probe) -> ProbeResult | None:
        has_live_tools = bool(self._suite and self._suite.agent.tool_servers)
        return probe_result(probe, self._tries[place, probe.case], has_live_tools=has_live_tools)

    async def _attempt(self) -> bool:
        """Ask every place once more, and return whether nothing is left to ask."""
        try:
            await self._prepare()
            slots = asyncio.Semaphore(_PLACES_AT_ONCE)
            asked = (self._ask(place, url, slots) for place, url in self._places.items())
            _raise_any(await asyncio.gather(*asked, return_exceptions=True))
        except _ServerFault as fault:
            self.held_up = await self._suite_fault()
            self._fault = None if self.held_up else fault
        except Problem as problem:
            self.held_up = redact(problem.message, self._secrets)
        except Exception as error:
            self.held_up = type(error).__name__
        else:
            return True
        return self._judged().failure is not None

    async def _prepare(self) -> None:
        kube, namespace, verify = self._kube, self._run.owner.namespace, self._verify
        suite = self._suite or await asyncio.to_thread(self._choose)
        await check_callable(kube, self._settings, namespace, suite.agent)
        self._suite = suite
        self._secrets = await read_secrets(kube, namespace, self._run.asked.replay.secret_refs)
        own = await address(kube, self._settings, namespace, verify)
        pods = await pod_addresses(kube, namespace, verify, self._labels)
        root, *roots = await asyncio.gather(*map(self._root, [own, *pods.values()]))
        # A network policy or a mesh may leave the Service as the only way in.
        reached = {f"the pod {name}": url for name, url in zip(pods, roots, strict=True) if url}
        self._places = {_SERVICE: root or own, **reached}

    def _choose(self) -> LoadedSuite:
        run = self._run
        whole = self._evidence.suite(run.asked.suite)
        trials = (each.trial for each in self._evidence.trials(run))
        self._probes = choose_probes(whole, trials, run.models, self._verify.cases)
        chosen = {each.case for each in self._probes}
        return whole.model_copy(update={"cases": [c for c in whole.cases if c.id in chosen]})

    async def _root(self, url: str) -> str | None:
        """Where it lists models as OpenAI does. KServe's own server has another API at /v1."""
        if self._verify.url:
            return url
        key = ApiKey("OPENAI_API_KEY", self._secrets.get("OPENAI_API_KEY"))
        for root in (url, url.removesuffix("/v1") + "/openai/v1"):
            try:
                async with connect(
                    live_engine(self._run.asked.replay.engine, root, 1), key
                ) as server:
                    if server.listed(await server.probe(server.route("models"))) is not None:
                        return root
            except Problem:
                break
        return None

    @property
    def _models(self) -> dict[Side, ModelIdentity]:
        candidate = self._run.candidate
        name = fill(self._verify.model, candidate)
        return {Side.CANDIDATE: ModelIdentity(model=name, system=candidate.system)}

    def _worker(self, url: str) -> Worker:
        assert self._suite
        engine = live_engine(self._run.asked.replay.engine, url, concurrency=4)
        # A suite must not have the operator itself call a judge's URL of its choice.
        return Worker(self._suite, engine, self._models, self._secrets, self._secrets, judges=False)

    async def _ask(self, place: str, url: str, slots: asyncio.Semaphore) -> None:
        engine = live_engine(self._run.asked.replay.engine, url, concurrency=1)
        try:
            async with slots, aclosing(self._worker(url)) as worker:
                await check_access(engine, self._models, self._secrets)
                tried = (self._try(worker, place, probe) for probe in self._probes)
                _raise_any(await asyncio.gather(*tried, return_exceptions=True))
        except Problem as problem:
            where = "" if place == _SERVICE else f"on {place}, "
            raise _ServerFault(problem.reason, where + problem.message) from None

    async def _try(self, worker: Worker, place: str, probe: Probe) -> None:
        tries = self._tries[place, probe.case]
        while not (self._violation or self._probe_result(place, probe)):
            number = len(tries) + 1
            key = TrialKey(Side.CANDIDATE, probe.case, number)
            result = await worker.run(Assignment(key=key, seed=number))
            if result.trial.lost:
                raise Problem(Reason.TRIAL_LOST, result.trial.lost)
            if result.trial.violation:
                self._violation = place, result
            tries.append(result.trial)
            self.held_up = self._fault = None
            if not self._limit.expired():
                later = asyncio.get_running_loop().time() + self._timeout
                self._limit.reschedule(min(later, self._end))

    async def _suite_fault(self) -> str | None:
        """Why the suite's own servers cannot put on the cases now, whichever the model."""
        if not (self._suite and self._suite.agent.urls and self._places):
            return None
        try:
            async with aclosing(self._worker(self._places[_SERVICE])) as worker:
                for probe in self._probes:
                    async with asyncio.timeout(_REHEARSAL_SECONDS):
                        if fault := await worker.stage_fault(probe.case):
                            return fault.message
        except TimeoutError:
            return "the suite's own servers do not answer"
        return None


def _raise_any(outcomes: Iterable[BaseException | None]) -> None:
    """Raise the first error once all have ended, so that it hides no other's violation."""
    for each in outcomes:
        if each:
            raise each


class Verifier:
    """Runs each rollout's check as a task. After a restart, the check simply runs again."""

    def __init__(self, kube: Kube, store: Store, settings: Settings, queue: WorkQueue) -> None:
        self._kube = kube
        self._store = store
        self._settings = settings
        self._queue = queue
        self._tasks: dict[Key, tuple[str, _Check, asyncio.Task[Verification]]] = {}

    def start(self, name: str, run: Run, verify: Verify, pod_labels: Json) -> None:
        key = Key.of(run)
        check = _Check(self._kube, self._store, self._settings, run, verify, pod_labels)
        task = asyncio.create_task(check.result())
        task.add_done_callback(lambda _: self._queue.add(key))
        self._tasks[key] = (name, check, task)

    def state(self, key: Key, name: str | None) -> Verification | None:
        """How the named check stands. Any other check of the rollout is ended."""
        if key not in self._tasks:
            return None
        started, check, task = self._tasks[key]
        # One that broke, as when the database was away, is begun again.
        if started != name or (task.done() and task.exception()):
            del self._tasks[key]
            task.cancel()
            return None
        return task.result() if task.done() else Verification(held_up=check.held_up)
