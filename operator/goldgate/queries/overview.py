"""Rollouts and runs at a glance."""

from functools import partial
from typing import Any

from pydantic import Field

from goldgate.api.rollout import Phase
from goldgate.evaluation.liveness import as_it_stands
from goldgate.gate.decision import Verdict
from goldgate.queries import query
from goldgate.queries.history import UNDER_WAY, timeline
from goldgate.queries.runs import RunChoice, find_run
from goldgate.queries.withholding import withheld
from goldgate.release.history import Release
from goldgate.release.phases import phase_of
from goldgate.release.run_parts import RunKind, Stage
from goldgate.release.runs import Run
from goldgate.release.target_state import TargetState
from goldgate.report.viewer.data import Overview, Refused, RolloutLine, RolloutPage, RunLine, Served
from goldgate.store import browsing
from goldgate.store.store import Store
from goldgate_scorers.model import Model

RUNS_A_PAGE = 40
_LAST_PAGE = 10**6


class Wanted(Model):
    namespace: str | None = None
    page: int = Field(default=1, ge=1, le=_LAST_PAGE)


class PageOfRollout(RunChoice):
    page: int = Field(default=1, ge=1, le=_LAST_PAGE)


@query()
def overview(store: Store, params: Wanted) -> Overview:
    # Each line is withheld by its own suite. Read through `store`, all would be by every suite.
    apart = store.within(store.tenant)
    latest = (apart.latest_run(*each) for each in browsing.rollouts(store, params.namespace))
    rollouts = [
        withheld(
            _standing(store, run, store.target_state(run.owner.target)),
            partial(store.evidence.withheld, run.asked.suite),
        )
        for run in latest
        if run
    ]
    runs, has_more = ([], False) if params.namespace else _runs(store, "", "", params.page)
    return Overview(rollouts=rollouts, runs=runs, has_more=has_more)


@query()
def rollout_page(store: Store, params: PageOfRollout) -> RolloutPage:
    run = find_run(store, params)
    state = store.target_state(run.owner.target)
    runs, has_more = _runs(store, run.owner.namespace, run.owner.rollout, params.page)
    refused = [
        Refused(model=each.model.name, outcome=each.outcome, reason=each.reason)
        for each in state.history.refused
    ]
    standing = _standing(store, run, state)
    releases = [
        Served(since=each["from"], **{key: each[key] for key in Served.model_fields.keys() & each})
        for each in _releases(store, run)[:RUNS_A_PAGE]
    ]
    return RolloutPage(
        standing=standing, releases=releases, runs=runs, has_more=has_more, refused=refused
    )


def _releases(store: Store, run: Run) -> list[dict[str, Any]]:
    """The latest first."""
    owner = {"namespace": run.owner.namespace, "name": run.owner.rollout}
    return timeline(store.audit_rows(after=0, kind="AdapterRollout", **owner))[::-1]


def _runs(store: Store, namespace: str, rollout: str, page: int) -> tuple[list[RunLine], bool]:
    skip = (page - 1) * RUNS_A_PAGE
    runs = browsing.runs_of(store, namespace, rollout, skip=skip, limit=RUNS_A_PAGE + 1)
    return [line_of(as_it_stands(run)) for run in runs[:RUNS_A_PAGE]], len(runs) > RUNS_A_PAGE


def line_of(run: Run) -> RunLine:
    decision = run.status.decision
    is_scored = run.kind is RunKind.SCORE and run.verdict in (Verdict.PASS, Verdict.FAIL)
    state = "Scored" if is_scored else run.verdict or run.stage
    # A verdict that came within the first round rests on whichever cases ran first.
    figures = decision if decision and decision.rounds else None
    rival = run.models.baseline if run.models.compare else None
    is_settled = not run.stage.is_undecided and (run.status.note or decision)
    return RunLine(
        id=run.id,
        namespace=run.owner.namespace,
        rollout=run.owner.rollout,
        time=(run.status.ended_at or run.status.since).isoformat(),
        kind=run.kind,
        candidate=run.models.requested.name if run.kind is RunKind.SCORE else run.candidate.name,
        baseline=rival.name if rival else None,
        state=state,
        reason=run.finding.reason if is_settled and (run.vetoed or not is_scored) else None,
        outcome=run.stage if run.stage in (Stage.PROMOTED, Stage.ROLLED_BACK) else None,
        mean=figures.candidate.mean if figures else None,
        baseline_mean=figures.baseline.mean if figures else None,
        change=figures.change if figures else None,
        cases=decision.cases if decision else 0,
        is_open=run.stage.is_undecided,
    )


def _standing(store: Store, run: Run, state: TargetState) -> RolloutLine:
    phase, served, drift = phase_of(run), state.history.served, state.drift
    hold = _hold(state) if phase is Phase.PROMOTING else None
    warnings = [f"Drift: {drift.alarm.message}"] if drift and drift.alarm else []
    if state.foreign:
        warnings.append("Someone else has changed what the workload serves.")
    latest = line_of(run)
    return RolloutLine(
        namespace=run.owner.namespace,
        rollout=run.owner.rollout,
        state="Held" if hold else str(phase or run.stage),
        why=hold or _why(run, phase),
        warnings=warnings,
        serving=_serving(store, run, served) if served else None,
        serving_score=served.measurement.score if served and served.measurement else None,
        baseline=state.history.baseline.model.name if state.history.baseline else None,
        candidate=latest.candidate,
        run=latest.id,
        time=latest.time,
        is_open=latest.is_open,
    )


def _serving(store: Store, run: Run, served: Release) -> str | None:
    """A workload's own values may hold a system prompt, which the audit rows leave out."""
    if served.model:
        return served.model.name
    arrived = (each for each in _releases(store, run) if each["outcome"] != UNDER_WAY)
    return next((each["model"] for each in arrived), None)


def _hold(state: TargetState) -> str | None:
    """What keeps a candidate that has passed from its workload."""
    if state.change:
        return "Its commit waits to be merged." if state.change.is_proposed else None
    if state.mismatch:
        return state.mismatch.message
    return "It waits for a window, an environment or its turn."


def _why(run: Run, phase: Phase | None) -> str:
    if run.stage.is_undecided:
        return "It waits for its turn." if phase is Phase.PENDING else "Its trials are running."
    return run.finding.message if run.status.note or run.status.decision else ""
