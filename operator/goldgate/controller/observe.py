"""Gathers what is known about one rollout, for the operator and for the tests' world alike."""

from collections.abc import Awaitable, Callable
from dataclasses import replace
from datetime import datetime
from functools import partial
from typing import Protocol, TypeVar

from goldgate.api.baseline_file import Violation
from goldgate.api.policy import GatePolicySpec, Requirement
from goldgate.api.reasons import Problem
from goldgate.api.rollout import Action, AdapterRollout, Progress
from goldgate.api.target import LoadInto, TargetEntry
from goldgate.controller.decide import following, outcome
from goldgate.controller.decide.observed import (
    Copies,
    Observed,
    ObservedRun,
    PendingAction,
    References,
    Sibling,
    Stored,
    SuiteInfo,
    Verification,
)
from goldgate.controller.housekeeping import lack_of_room
from goldgate.controller.jobs.backend import JobState
from goldgate.controller.settings import Settings
from goldgate.release.change import CommitJob
from goldgate.release.following import SourceNews, SourceRequest
from goldgate.release.holds import Environment, agrees
from goldgate.release.runs import Run, Scores, Stage, Tally
from goldgate.release.screening import Fingerprint, to_regrade
from goldgate.release.target_state import TargetState, target_key
from goldgate.store.store import Store
from goldgate.targets.pool import Pool, PoolPod
from goldgate.targets.serving import Serving
from goldgate.targets.workload import Neighbours, RolloutProgress, Workload

T = TypeVar("T")


class Surroundings(Protocol):
    """The cluster and Ray, as one rollout sees them. What cannot be used raises a Problem."""

    def now(self) -> datetime: ...
    def watched_since(self) -> float: ...
    async def off_loop(self, work: Callable[[], T]) -> T: ...
    def neighbours(self) -> Neighbours: ...
    async def workload(self) -> Workload: ...
    async def siblings(self, workload: Workload) -> list[AdapterRollout]: ...
    async def serving(
        self, entries: list[TargetEntry], workload: Workload, siblings: list[AdapterRollout]
    ) -> Serving: ...
    async def pool(self, load_into: LoadInto) -> Pool: ...

    async def pool_pods(self, pool: Pool) -> list[PoolPod]: ...

    async def copies(self, workload: Workload, run: Run) -> Copies: ...
    async def sharing(self, workload: Workload) -> list[Sibling | Problem]: ...

    async def required(self, requirement: Requirement) -> AdapterRollout | None: ...
    def have_looked_at(self, requirement: Requirement) -> None: ...
    async def policy(self) -> GatePolicySpec: ...
    async def suite(self, policy: GatePolicySpec | Problem) -> SuiteInfo: ...
    async def check_prerequisites(self, suite: SuiteInfo | Problem) -> None: ...
    async def job(self, run: Run) -> JobState | Problem | None: ...
    def progress(self, run: Run) -> Progress | None: ...
    def verification(self, check: str | None) -> Verification | None: ...
    def commit(self, *, is_wanted: bool) -> CommitJob | None: ...
    def sources(self, request: SourceRequest | None) -> SourceNews: ...

    async def lost_head(self) -> str | None: ...
    async def is_guarded(self) -> bool: ...


class TrialScores(Protocol):
    """Works out scores from trials, labels and kept trajectories. Each call may block."""

    def with_calibration(self, run: Run) -> Run: ...
    def tally(self, run: Run) -> Tally: ...
    def live(self, run: Run) -> Scores: ...
    def reference(self, run_id: str) -> Scores | None: ...
    def still_violates(self, violations: list[Violation], suite: str) -> bool | None: ...


async def observe(
    store: Store,
    settings: Settings,
    rollout: AdapterRollout,
    around: Surroundings,
    scores: TrialScores,
) -> Observed:
    workload = await _or_problem(around.workload())
    siblings = [] if isinstance(workload, Problem) else await around.siblings(workload)
    state, former = await around.off_loop(lambda: _states(store, rollout))
    change = state.change
    serving: Serving | Problem
    if isinstance(workload, Problem):
        serving = workload
    else:
        entries = change.entries if change else rollout.spec.target.entries
        serving = await _or_problem(around.serving(entries, workload, siblings))
    load_into = change.load_into if change else rollout.spec.target.load_into
    if load_into and isinstance(serving, Serving):
        pool = await _or_problem(around.pool(load_into))
        serving = pool if isinstance(pool, Problem) else replace(serving, pool=pool)
    policy = await _or_problem(around.policy())
    pooled = serving.pool if isinstance(serving, Serving) else None
    on_the_server = await around.siblings(pooled.workload) if pooled else siblings
    gated = [entry for each in on_the_server for entry in each.spec.target.entries]
    refs = References(serving, policy, await _or_problem(around.suite(policy)), gated=gated)
    begun = Observed(around.now(), settings, rollout, state, refs)
    seen = await around.off_loop(lambda: _with_stored(store, scores, begun, former, siblings))
    seen = await _with_environments(store, around, await _with_rollout_progress(around, seen))

    gate, drift = await _with_job(around, seen.gate), await _with_job(around, seen.drift)
    run = seen.current_run
    if run is None or run.stage is Stage.QUEUED or rollout.spec.drift:
        refs = replace(refs, unmet=await _or_problem(around.check_prerequisites(refs.suite)))
    if run and run.asked.replay.engine.is_preview and isinstance(serving, Serving):
        if run.stage is Stage.RUNNING:
            seen = replace(seen, copies=await around.copies(serving.workload, run))
        elif run.stage is Stage.DECIDED and not change:
            seen = replace(seen, siblings=await around.sharing(serving.workload))
    action, answered, request = Action.read(rollout.metadata.annotations), seen.last_action, None
    if action and not (answered and answered.id == action.id):
        request = PendingAction(action, await around.is_guarded())
    seen = replace(seen, stored=replace(seen.stored, lost_head=await around.lost_head()))
    return replace(
        seen,
        sources=around.sources(following.request_of(seen)),
        refs=refs,
        gate=gate,
        drift=drift,
        verification=around.verification(change.check if change else None),
        commit=around.commit(is_wanted=bool(change and change.git)),
        request=request,
        watched_since=around.watched_since(),
    )


async def _with_rollout_progress(around: Surroundings, seen: Observed) -> Observed:
    spec, serving, state = seen.spec, seen.refs.serving, seen.state
    matters = (
        state.change or state.history.served or state.pods or (spec.verify and spec.verify.canary)
    )
    if isinstance(serving, Problem) or not (matters or serving.pool):
        return seen
    if serving.pool and state.change and state.change.loads and not state.change.stage.is_written:
        seen = replace(seen, pool_pods=await around.pool_pods(serving.pool))
    workload = serving.workload.narrowed_to(serving.entries)
    readiness = await _or_problem(workload.headway(around.neighbours()))
    if isinstance(readiness, Problem):
        # That the pods cannot be seen says nothing against the candidate.
        readiness = RolloutProgress(readiness.message, is_paused=True)
    return replace(seen, readiness=readiness)


async def _with_environments(store: Store, around: Surroundings, seen: Observed) -> Observed:
    meta, policy, found = seen.rollout.metadata, seen.refs.policy, []
    for wanted in [] if isinstance(policy, Problem) else policy.requires:
        # One policy may serve both environments.
        if (wanted.namespace, wanted.rollout) == (meta.namespace, meta.name):
            continue
        asked = await around.required(wanted)
        if asked is None or not agrees(asked, meta.namespace):
            found.append(Environment(wanted))
            continue
        around.have_looked_at(wanted)
        key = target_key(asked)
        state = await around.off_loop(partial(store.target_state, key))
        # Any rollout can name a target. Its status does so only once it has been let in.
        state = state if asked.status.target == key else TargetState(target=key)
        tenant = await around.off_loop(partial(store.tenants.key, wanted.namespace))
        found.append(Environment(wanted, state, asked.spec.replay.profile, tenant))
    return replace(seen, stored=replace(seen.stored, environments=found)) if found else seen


def _states(store: Store, rollout: AdapterRollout) -> tuple[TargetState, TargetState | None]:
    """The state to work with, and that of the workload's field which it gated before."""
    now, before = target_key(rollout), rollout.status.target or ""
    is_renamed = before != now and before.split("/")[:2] == now.split("/")[:2]
    former = store.target_state(before) if is_renamed else None
    return (former, None) if former and former.change else (store.target_state(now), former)


def _with_stored(
    store: Store,
    scores: TrialScores,
    seen: Observed,
    former: TargetState | None,
    siblings: list[AdapterRollout],
) -> Observed:
    meta, drift_state = seen.rollout.metadata, seen.state.drift
    gate = _view(store, scores, store.latest_run(meta.namespace, meta.name))
    check = store.run(drift_state.run) if drift_state and drift_state.run else None
    reference = None
    if drift_state and drift_state.reference and not (check and check.stage.is_undecided):
        reference = scores.reference(drift_state.reference)
    changing = (s.metadata.name for s in siblings if store.target_state(target_key(s)).change)
    mark = seen.rollout.status.audit_row
    stored = Stored(
        no_room=lack_of_room(store, seen.settings, meta.namespace),
        last_row=store.last_mark(meta.namespace, meta.name),
        lost_row=mark if mark and not store.has_row(mark) else None,
        tenant=store.tenants.key(meta.namespace),
        former_state=former,
        regraded=_regraded(scores, seen),
        attempts=store.attempts(seen.series) if seen.series else 0,
        busy_sibling=next(changing, None),
        drift_reference=reference,
    )
    return replace(seen, stored=stored, gate=gate, drift=_view(store, scores, check))


def _regraded(scores: TrialScores, seen: Observed) -> dict[Fingerprint, bool | None]:
    suite = seen.refs.suite
    if isinstance(suite, Problem):
        return {}
    return {
        refusal.model.fingerprint: scores.still_violates(refusal.violations, suite.digest)
        for refusal in to_regrade(seen.state.history.refused, suite.digest)
    }


def _view(store: Store, scores: TrialScores, run: Run | None) -> ObservedRun:
    if run and run.stage is Stage.QUEUED:
        return ObservedRun(run, queue=store.queue(run))
    if run and run.stage is Stage.CONCLUDED and run.status.evidence:
        run = scores.with_calibration(run)
        live = scores.live(run) if run.kind.is_drift else {}
        return ObservedRun(run, tally=scores.tally(run), live_scores=live)
    if run and outcome.is_held(run):
        return ObservedRun(run, calibration=scores.with_calibration(run).status.calibration)
    return ObservedRun(run)


async def _with_job(around: Surroundings, view: ObservedRun) -> ObservedRun:
    if not (view.run and view.run.stage.is_open):
        return view
    return replace(view, job=await around.job(view.run), progress=around.progress(view.run))


async def _or_problem(work: Awaitable[T]) -> T | Problem:
    try:
        return await work
    except Problem as problem:
        return problem
