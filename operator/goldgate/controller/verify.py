"""After a rollout: does the server really answer with the candidate?"""

import asyncio
import re
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from contextlib import aclosing
from dataclasses import replace
from weakref import WeakKeyDictionary

from goldgate.api.baseline_file import Violation
from goldgate.api.models import ModelIdentity, Side
from goldgate.api.problem import Problem
from goldgate.api.reasons import Reason
from goldgate.api.rollout import Verify
from goldgate.api.suite import Agent
from goldgate.controller.decide.observed import Verification
from goldgate.controller.loop.work_queue import Key, WorkQueue
from goldgate.controller.settings import Settings
from goldgate.gate.evidence import ScoredTrial, TrialKey
from goldgate.kube.client import ROLLOUT, SERVICE, Kube
from goldgate.kube.secrets import read_secrets
from goldgate.release.live import live_engine
from goldgate.release.runs import Run
from goldgate.release.url_prefixes import under_any
from goldgate.replay.engines import check_access
from goldgate.replay.protocol import Assignment, Result
from goldgate.replay.worker import Worker, redact
from goldgate.store.store import Store
from goldgate.targets.values import fill
from goldgate_scorers.trajectory import Trajectory

_TRIES_PER_CASE = 3
"""For one that passed as many trials. One with fewer may have been lucky, and gets more tries."""
_RETRY_SECONDS = 2


def steady_cases(trials: Iterable[ScoredTrial], limit: int) -> dict[str, int]:
    """Cases that it always passed, with their tries. First those that tell it from the baseline."""
    scores: dict[Side, defaultdict[str, list[float]]] = {side: defaultdict(list) for side in Side}
    for trial in trials:
        scores[trial.key.side][trial.key.case].append(trial.score)
    tries = {
        case: _TRIES_PER_CASE**2 // min(len(each), _TRIES_PER_CASE)
        for case, each in scores[Side.CANDIDATE].items()
        if min(each) == 1
    }
    order = sorted(
        tries, key=lambda case: (max(scores[Side.BASELINE][case], default=1), tries[case])
    )
    return {case: tries[case] for case in order[:limit]}


def judge(best: Sequence[ScoredTrial]) -> Problem | None:
    """Given each case's best try. A few cases cannot show a small drop, only a broken server."""
    for trial in best:
        if trial.violation:
            return Problem(
                Reason.SECURITY_VIOLATION,
                f"on the live server, {trial.key.case}: {trial.violation}",
            )
    failed = [trial.key.case for trial in best if trial.score < 1]
    if 2 * len(failed) > len(best):
        return Problem(
            Reason.VERIFY_FAILED,
            f"the live server failed {len(failed)} of {len(best)} cases that the candidate always"
            f" passed ({', '.join(failed[:5])}): check that it loads the adapter",
        )
    return None


async def address(kube: Kube, settings: Settings, namespace: str, verify: Verify) -> str:
    if verify.url:
        if not under_any(verify.url, settings.allowed_urls):
            message = f"the operator's allowedUrls do not cover {verify.url}: use verify.service"
            raise Problem(Reason.URL_NOT_ALLOWED, message)
        return verify.url
    service = await kube.get(SERVICE, namespace, verify.service or "")
    # Without a selector, a Service can be pointed at any address.
    if not (service and service["spec"].get("selector") and service["spec"].get("ports")) or (
        service["spec"].get("type") == "ExternalName"
    ):
        message = f"there is no Service {verify.service} that selects pods: create it"
        raise Problem(Reason.SERVICE_NOT_FOUND, message)
    port = verify.port or service["spec"]["ports"][0]["port"]
    return f"http://{verify.service}.{namespace}.svc:{port}/v1"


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


class _CannotAsk(Exception):
    """The suite's own servers are down, which says nothing about the live one."""


class Verifier:
    """Holds results in memory only: after a restart, the check simply runs again."""

    def __init__(self, kube: Kube, store: Store, settings: Settings, queue: WorkQueue) -> None:
        self._kube = kube
        self._store = store
        self._settings = settings
        self._queue = queue
        self._tasks: dict[Key, tuple[str, asyncio.Task[Verification]]] = {}
        self._held_up: WeakKeyDictionary[object, str] = WeakKeyDictionary()
        """By task."""

    def start(self, check: str, run: Run, verify: Verify) -> None:
        key = Key(ROLLOUT, run.owner.namespace, run.owner.rollout)
        task = asyncio.create_task(self._withholding(run, verify))
        task.add_done_callback(lambda _: self._queue.add(key))
        self._tasks[key] = (check, task)

    def state(self, key: Key, check: str | None) -> Verification | None:
        """Also ends any other check."""
        if key not in self._tasks:
            return None
        checked, task = self._tasks[key]
        if checked != check:
            del self._tasks[key]
            task.cancel()
            return None
        return task.result() if task.done() else Verification(held_up=self._held_up.get(task))

    async def _withholding(self, run: Run, verify: Verify) -> Verification:
        """A server's error may repeat what a case protects."""
        result = await self._until_answered(run, verify)
        if result.failure is None:
            return result
        withhold = await asyncio.to_thread(self._store.evidence.withholder, run.asked.suite)
        message = await asyncio.to_thread(withhold, result.failure.message)
        return replace(result, failure=Problem(result.failure.reason, message))

    async def _until_answered(self, run: Run, verify: Verify) -> Verification:
        cause, task, loop = "it did not answer", asyncio.current_task(), asyncio.get_running_loop()
        try:
            async with asyncio.timeout(verify.timeout_seconds) as limit:
                while True:
                    try:
                        return await self._check(run, verify)
                    except _CannotAsk as error:
                        self._held_up[task] = str(error)
                        limit.reschedule(loop.time() + _RETRY_SECONDS + verify.timeout_seconds)
                    except Problem as problem:
                        self._held_up.pop(task, None)
                        cause = problem.message
                    except Exception as error:
                        cause = type(error).__name__
                    await asyncio.sleep(_RETRY_SECONDS)
        except TimeoutError:
            pass
        message = f"not served within {verify.timeout_seconds} s: {cause}"
        return Verification(finished=True, failure=Problem(Reason.VERIFY_FAILED, message))

    async def _check(self, run: Run, verify: Verify) -> Verification:
        url = await address(self._kube, self._settings, run.owner.namespace, verify)
        engine = live_engine(run.asked.replay.engine, url, concurrency=4)
        name = fill(verify.model, run.candidate)
        models = {Side.CANDIDATE: ModelIdentity(model=name, system=run.candidate.system)}
        secrets = await read_secrets(self._kube, run.owner.namespace, run.asked.replay.secret_refs)
        evidence = self._store.evidence
        stored = await asyncio.to_thread(lambda: [each.trial for each in evidence.trials(run)])
        cases, digest = steady_cases(stored, verify.cases), run.asked.suite
        steady = await asyncio.to_thread(lambda: [evidence.case(digest, id) for id in cases])
        whole = await asyncio.to_thread(evidence.suite, digest)
        suite = whole.model_copy(update={"cases": steady})
        try:
            await check_callable(self._kube, self._settings, run.owner.namespace, suite.agent)
            await check_access(engine, models, secrets)
            # A suite must not have the operator itself call a URL of its choice.
            worker = Worker(suite, engine, models, secrets, secrets, judges=False)
            async with aclosing(worker):
                best = await _best_tries(worker, cases)
        except Problem as problem:
            raise Problem(problem.reason, redact(problem.message, secrets)) from None
        failure = judge([result.trial for result in best])
        return Verification(finished=True, failure=failure, violation=_violation(best))


def _violation(results: Sequence[Result]) -> Violation | None:
    for result in results:
        if result.trial.violation and result.trajectory:
            trajectory = Trajectory.model_validate_json(result.trajectory)
            return Violation(case=result.trial.key.case, trajectory=trajectory)
    return None


async def _best_tries(worker: Worker, cases: Mapping[str, int]) -> list[Result]:
    best: list[Result] = []
    for case, tries in cases.items():
        try:
            best.append(await _best_try(worker, case, tries))
        except Problem:
            if fault := await worker.stage_fault(case):
                raise _CannotAsk(fault.message) from None
            raise
        if best[-1].trial.violation:
            # A later case that is lost would take it along.
            break
    return best


async def _best_try(worker: Worker, case: str, tries: int) -> Result:
    for number in range(1, tries + 1):
        assignment = Assignment(key=TrialKey(Side.CANDIDATE, case, number), seed=number)
        result = await worker.run(assignment)
        trial = result.trial
        if trial.lost:
            raise Problem(Reason.TRIAL_LOST, trial.lost)
        if trial.violation or trial.score == 1:
            break
    return result
