"""What a running operator observes: the cluster, its jobs, and the scores of stored trials."""

import asyncio
from collections.abc import Callable
from contextlib import suppress
from datetime import UTC, datetime
from functools import cache, lru_cache
from typing import NamedTuple, TypeVar

from pydantic import ValidationError

from goldgate.api.baseline_file import Violation
from goldgate.api.meta import CONFIG_MAP, NETWORK_POLICY, POD, SERVICE, digest_of
from goldgate.api.models import Side
from goldgate.api.policy import GatePolicySpec, Requirement
from goldgate.api.pool import config_map_of
from goldgate.api.reasons import Problem, Reason
from goldgate.api.rollout import Action, AdapterRollout, Progress, Verb
from goldgate.api.suite import Agent, EvalSuiteStatus
from goldgate.api.target import LoadInto, TargetEntry
from goldgate.controller.context import Context
from goldgate.controller.copies import owner_of
from goldgate.controller.decide.holds import check_judges, check_profile, check_suite_servers
from goldgate.controller.decide.observed import Copies, Sibling, SuiteInfo, Verification
from goldgate.controller.housekeeping import identify
from goldgate.controller.jobs.backend import JobState
from goldgate.controller.loop.watches import WatchedNeighbours
from goldgate.controller.loop.work_queue import Key
from goldgate.controller.policies import parse_policy
from goldgate.controller.pools import ask_pods
from goldgate.controller.verify import address, check_callable
from goldgate.evaluation.scores import scores_of
from goldgate.evaluation.tally import tally_of, with_calibration
from goldgate.gate.floors import check_policy
from goldgate.kube.client import POLICY, ROLLOUT, SUITE, ApiError, read_secrets
from goldgate.release import permissions
from goldgate.release.change import CommitJob
from goldgate.release.following import SourceNews, SourceRequest
from goldgate.release.runs import Run, Scores, Tally, offers_tools
from goldgate.release.screening import still_violates
from goldgate.replay.protocol import endpoints_in
from goldgate.replay.suites import check_tools_offered, meets_a_server
from goldgate.store.database import Conflict
from goldgate.store.store import Store
from goldgate.targets.commands import ConfigMaps
from goldgate.targets.copies import COPY_LABEL, serving_pods
from goldgate.targets.kinds import TARGETS
from goldgate.targets.pool import Pool, PoolPod
from goldgate.targets.serving import Serving, config_map_names
from goldgate.targets.workload import Workload
from goldgate_scorers.errors import InputError

T = TypeVar("T")

ADMISSION_POLICY = "goldgate-actions"

# One small entry for each veto and suite. Without it, each reconcile would read the whole suite.
_still_violating: dict[str, bool | None] = {}


class ClusterReader:
    """Reads the cluster and Ray for one reconcile of one rollout."""

    def __init__(self, context: Context, key: Key, rollout: AdapterRollout) -> None:
        self._context = context
        self._key = key
        self._rollout = rollout

    def now(self) -> datetime:
        return datetime.now(UTC)

    def watched_since(self) -> float:
        return self._context.uptime.since()

    async def off_loop(self, work: Callable[[], T]) -> T:
        return await asyncio.to_thread(work)

    def neighbours(self) -> WatchedNeighbours:
        return WatchedNeighbours(self._context.workloads, self._key)

    async def workload(self) -> Workload:
        target = self._rollout.spec.target
        body = await self.neighbours().get(target.kind, target.name)
        # Afterwards, so that no workload meets the history of the namespace before its own.
        if await identify(self._context.kube, self._context.store, self._key.namespace):
            raise Conflict(f"the namespace {self._key.namespace} was made anew")
        if body:
            return TARGETS[target.kind](body)
        kind, field = target.kind.name, f"target.{target.key}"
        raise _missing(Reason.WORKLOAD_NOT_FOUND, kind, target.name, field)

    async def siblings(self, workload: Workload) -> list[AdapterRollout]:
        """The other rollouts that the workload lets in, and that name it."""
        own, others = (workload.kind, workload.name), await self._let_in(workload)
        return [each for each in others if (each.spec.target.kind, each.spec.target.name) == own]

    async def sharing(self, workload: Workload) -> list[Sibling | Problem]:
        """The other rollouts whose models the workload's pods hold."""
        found: list[Sibling | Problem] = []
        for each in await self._let_in(workload):
            target, pool = each.spec.target, each.spec.target.load_into
            holder = (pool.kind, pool.pool) if pool else (target.kind, target.name)
            if holder != (workload.kind, workload.name) or (pool and not each.status.serving):
                continue
            # Its suite's servers will be called from this rollout's profile.
            replay = each.spec.replay.model_copy(
                update={"profile": self._rollout.spec.replay.profile}
            )
            here = each.model_copy(update={"spec": each.spec.model_copy(update={"replay": replay})})
            reader = ClusterReader(self._context, self._key, here)
            try:
                policy = await reader.policy()
                found.append(Sibling(each, await reader.suite(policy), policy))
            except Problem as problem:
                whose = f"the server also holds the model of the rollout {each.metadata.name}"
                found.append(Problem(problem.reason, f"{whose}, and {problem.message}"))
        return found

    async def copies(self, workload: Workload, run: Run) -> Copies:
        around, uid = self.neighbours(), self._rollout.metadata.uid
        labels = ",".join(f"{key}={value}" for key, value in workload.pod_labels.items())
        return Copies(
            own=[pod for pod in await around.list(POD, COPY_LABEL) if owner_of(pod) == uid],
            serving=[] if run.models.pod else serving_pods(await around.list(POD, labels)),
            services=await around.list(SERVICE),
            network_policies=await around.list(NETWORK_POLICY),
            demand=self._context.run_api.demand(run),
        )

    async def _let_in(self, workload: Workload) -> list[AdapterRollout]:
        siblings = []
        for name in permissions.opted_in(workload.body):
            if name != self._key.name and (
                body := await self._context.read(self._key, ROLLOUT, name)
            ):
                with suppress(ValidationError):
                    siblings.append(AdapterRollout.model_validate(body))
        return siblings

    async def serving(
        self, entries: list[TargetEntry], workload: Workload, siblings: list[AdapterRollout]
    ) -> Serving:
        permissions.check_workload(self._rollout, workload.body, siblings)
        serving = Serving(workload, entries, await self._config_maps(workload))
        try:
            serving.check(through_git=self._rollout.spec.target.git is not None)
        except Problem as problem:
            raise Problem(problem.reason, f"{serving.title} {problem.message}") from None
        return serving

    async def _config_maps(self, workload: Workload) -> ConfigMaps:
        found = {
            n: await self._context.read(self._key, CONFIG_MAP, n)
            for n in config_map_names(workload)
        }
        return {name: each.get("data", {}) for name, each in found.items() if each}

    async def pool(self, load_into: LoadInto) -> Pool:
        kind, name = load_into.kind, load_into.pool
        if not (body := await self.neighbours().get(kind, name)):
            raise _missing(Reason.WORKLOAD_NOT_FOUND, kind.name, name, "target.loadInto")
        workload = TARGETS[kind](body)
        listing = await self._context.read(self._key, CONFIG_MAP, config_map_of(name))
        pool = Pool(workload, load_into, await self._config_maps(workload), listing or {})
        permissions.check_pool(self._rollout, pool, await self._let_in(workload))
        pool.check()
        return pool

    async def pool_pods(self, pool: Pool) -> list[PoolPod]:
        return await ask_pods(await self.neighbours().list(POD, pool.selector), pool.status_port)

    async def required(self, requirement: Requirement) -> AdapterRollout | None:
        watched = self._context.settings.namespaces
        if watched is not None and requirement.namespace not in watched:
            return None
        body = await self._context.kube.get(ROLLOUT, requirement.namespace, requirement.rollout)
        if body:
            await identify(self._context.kube, self._context.store, requirement.namespace)
        with suppress(ValidationError):
            return AdapterRollout.model_validate(body) if body else None
        return None

    def have_looked_at(self, requirement: Requirement) -> None:
        """Reconcile a required rollout soon, as its soak grows only when it is reconciled."""
        self._context.queue.hasten(Key(ROLLOUT, requirement.namespace, requirement.rollout), 5)

    async def policy(self) -> GatePolicySpec:
        ref = self._rollout.spec.policy_ref
        policy = GatePolicySpec()
        if ref:
            body = await self._context.read(self._key, POLICY, ref.name)
            if body is None:
                raise _missing(Reason.POLICY_NOT_FOUND, "GatePolicy", ref.name, "policyRef")
            policy = parse_policy(body)
        permissions.check_restrictions(self._rollout, policy)
        return policy

    async def suite(self, policy: GatePolicySpec | Problem) -> SuiteInfo:
        name = self._rollout.spec.suite_ref.name
        body = await self._context.read(self._key, SUITE, name)
        if body is None:
            raise _missing(Reason.SUITE_NOT_FOUND, "EvalSuite", name, "suiteRef")
        status = EvalSuiteStatus.model_validate(body.get("status", {}))
        ready = status.condition("Ready")
        loading = Problem(Reason.SUITE_LOADING, f"the cases of EvalSuite {name} are being read")
        if ready is None or status.observed_generation != body["metadata"]["generation"]:
            raise loading
        if ready.status != "True" or status.digest is None:
            raise Problem(Reason(ready.reason), f"EvalSuite {name}: {ready.message}")
        try:
            cases = await asyncio.to_thread(self._context.store.evidence.cases, status.digest)
            if isinstance(policy, GatePolicySpec) and policy.thresholds:
                await asyncio.to_thread(check_policy, policy, cases)
        except KeyError:
            raise loading from None
        except InputError as error:
            raise Problem(
                Reason.INVALID_POLICY, f"the policy does not fit EvalSuite {name}: {error}"
            ) from None
        named = await asyncio.to_thread(self._context.store.evidence.judges, status.digest)
        check_judges(self._rollout.spec, self._context.settings, named)
        temperature = body["spec"].get("agent", {}).get("sampling", {}).get("temperature")
        tools = await asyncio.to_thread(_tools, self._context.store, status.digest)
        check_suite_servers(self._rollout.spec, self._context.settings, tools.live)
        trials = body["spec"]["trials"]
        return SuiteInfo(status.digest, trials, len(cases), temperature, tools.are_offered)

    async def check_prerequisites(self, suite: SuiteInfo | Problem) -> None:
        """Raise what would stop a job or a patch, before either is begun."""
        kube, settings = self._context.kube, self._context.settings
        namespace, spec, tools = self._rollout.metadata.namespace, self._rollout.spec, None
        secrets = await read_secrets(kube, namespace, spec.replay.secret_refs)
        check_profile(self._rollout, settings, endpoints_in(secrets))
        if isinstance(suite, SuiteInfo):
            tools = await asyncio.to_thread(_tools, self._context.store, suite.digest)
        if tools and (lack := tools.lack) and meets_a_server(spec):
            raise Problem(lack.reason, f"EvalSuite {spec.suite_ref.name}: {lack.message}")
        if git := spec.target.git:
            permissions.check_repository(git, settings.allowed_urls)
            await read_secrets(kube, namespace, filter(None, [git.secret_ref]))
        if spec.verify:
            await address(kube, settings, namespace, spec.verify)
        if spec.verify and tools:
            await check_callable(kube, settings, namespace, tools.live)

    async def job(self, run: Run) -> JobState | Problem | None:
        return await self._context.jobs.state(run)

    def progress(self, run: Run) -> Progress | None:
        return self._context.run_api.progress(run)

    def verification(self, check: str | None) -> Verification | None:
        return self._context.verifier.state(self._key, check)

    def commit(self, *, is_wanted: bool) -> CommitJob | None:
        return self._context.committer.job(self._key, is_wanted=is_wanted)

    def sources(self, request: SourceRequest | None) -> SourceNews:
        return self._context.sources.news(self._key, request)

    async def lost_head(self) -> str | None:
        return await self._context.anchor.lost_head()

    async def is_guarded(self) -> bool:
        """Whether the admission policy works. It may be unbound, so try a dry run of a forgery."""
        forged = {
            "metadata": {"annotations": Action(Verb.APPROVE, by="goldgate:probe").annotations()}
        }
        try:
            await self._context.kube.merge(
                ROLLOUT, self._key.namespace, self._key.name, forged, dryRun="All"
            )
        except ApiError as error:
            if error.status not in (403, 422):
                raise
            return f"ValidatingAdmissionPolicy '{ADMISSION_POLICY}'" in error.message
        return False


def _missing(reason: Reason, kind: str, name: str, field: str) -> Problem:
    message = f"there is no {kind} {name} in this namespace: create it, or correct {field}"
    return Problem(reason, message)


class _Tools(NamedTuple):
    are_offered: bool
    live: Agent
    """The suite's agent with only its servers."""
    lack: Problem | None = None


@lru_cache(maxsize=4096)
def _tools(store: Store, digest: str) -> _Tools:
    suite = store.evidence.suite(digest)
    live = Agent(tool_servers=suite.agent.tool_servers, user=suite.agent.user)
    try:
        check_tools_offered(suite)
    except Problem as problem:
        return _Tools(offers_tools(suite), live, Problem(problem.reason, problem.message))
    return _Tools(offers_tools(suite), live)


class StoredScores:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._suite = cache(store.evidence.suite)

    def with_calibration(self, run: Run) -> Run:
        return with_calibration(self._store.evidence, run)

    def tally(self, run: Run) -> Tally:
        return tally_of(self._store.evidence, run)

    def live(self, run: Run) -> Scores:
        return scores_of(self._store, run, Side.CANDIDATE)

    def reference(self, run_id: str) -> Scores | None:
        return _reference(self._store, run_id)

    def still_violates(self, violations: list[Violation], suite: str) -> bool | None:
        key = digest_of([suite, [each.to_json() for each in violations]])
        if key not in _still_violating:
            _still_violating[key] = still_violates(violations, self._suite(suite))
        return _still_violating[key]


@lru_cache(maxsize=32)
def _reference(store: Store, run_id: str) -> Scores | None:
    run = store.run(run_id)
    return scores_of(store, run, Side.CANDIDATE) if run else None
