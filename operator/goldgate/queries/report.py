"""Gathering a run's report from the store."""

from collections.abc import Iterator

from goldgate.api.models import Side
from goldgate.api.problem import Problem
from goldgate.api.reasons import Reason
from goldgate.gate.decision import Decision, Verdict
from goldgate.queries import query
from goldgate.queries.case_results import case_results
from goldgate.queries.runs import RunChoice, RunView, find_run
from goldgate.queries.stored_case import StoredCase, first_loss, have_same_draws, telling_pair
from goldgate.release.audit import AuditAction, AuditRow
from goldgate.release.run_parts import RunKind, Stage
from goldgate.release.runs import Run
from goldgate.report import data
from goldgate.report.cases import worth_showing
from goldgate.report.data import CaseResult, CaseStatus, EarlierVerdict, Example, Notice, Report
from goldgate.report.steps import TrialRecord, side_by_side
from goldgate.store import browsing
from goldgate.store.evidence import StoredTrial
from goldgate.store.store import Store

_MOST_RELEASES = 20
_MOST_AUDIT_ROWS = 50
_OUTCOMES = {
    AuditAction.PROMOTE: Stage.PROMOTED,
    AuditAction.ROLL_BACK: Stage.ROLLED_BACK,
    AuditAction.REFUSE: Stage.REFUSED,
    AuditAction.ABORT: "Aborted",
}


@query()
def report_data(store: Store, params: RunChoice) -> Report:
    return run_report(store, find_run(store, params))


def run_report(store: Store, asked: Run) -> Report:
    view = RunView(store, asked)
    run = view.judged
    if run.status.decision is None:
        cause = f" ({run.status.note.reason}: {run.status.note.message})" if run.status.note else ""
        raise Problem(
            Reason.NO_VERDICT, f"run {run.id} has no verdict to report: {run.stage}{cause}"
        )
    examples = [_example(store, run, result) for result in worth_showing(view.cases)]
    summary = without_cases(view, run.status.decision)
    return summary.model_copy(update={"cases": list(view.cases), "examples": examples})


def without_cases(view: RunView, decision: Decision) -> Report:
    store, run = view.store, view.judged
    rows = list(store.audit_rows(target=run.owner.target)) if run.owner.target else []
    own = [row for row in rows if row.run == run.id]
    decided = next((row for row in own if row.verdict), None)
    judged = [
        row
        for row in rows
        if row.action is AuditAction.DECIDE and decided and row.sequence <= decided.sequence
    ]
    outcomes = {row.run: _OUTCOMES[row.action] for row in rows if row.action in _OUTCOMES}
    return Report(
        decision=decision,
        candidate=run.candidate,
        baseline=run.models.baseline,
        serving=run.models.serving,
        policy=run.asked.policy,
        run=data.RunFacts(
            id=run.id,
            time=decided.time if decided else run.status.since.isoformat(),
            rollout=f"{run.owner.namespace}/{run.owner.rollout}" if run.owner.rollout else None,
            engine=run.asked.replay.engine.type,
            suite_digest=run.asked.suite,
            evidence_digest=decided.details.get("evidence") if decided else None,
            reused=browsing.count_reused(store, run),
            stored_baseline=run.models.reference is not None,
            override=run.override is not None,
            drift_check=run.kind.is_drift,
            scoring=run.kind is RunKind.SCORE,
            outcome=outcomes.get(run.id),
        ),
        notices=list(_notices(view, decision)),
        history=[release_of(row, outcomes.get(row.run)) for row in judged[::-1][:_MOST_RELEASES]],
        history_left_out=len(judged[_MOST_RELEASES:]),
        trail=[_happening(row) for row in own[-_MOST_AUDIT_ROWS:]],
    )


def trials_shown(store: Store, run: Run) -> list[StoredTrial]:
    """Those whose trajectories the run's report has."""
    results = worth_showing(case_results(store, run))
    pairs = (_pair(StoredCase(store, run, result.id), result) for result in results)
    return [trial for pair in pairs for trial in pair if trial]


def _pair(case: StoredCase, result: CaseResult) -> tuple[StoredTrial | None, StoredTrial | None]:
    mended = result.status is CaseStatus.MENDED
    return telling_pair(case.trials(Side.BASELINE), case.trials(Side.CANDIDATE), mended=mended)


def _example(store: Store, run: Run, result: CaseResult) -> Example:
    case = StoredCase(store, run, result.id)
    pair = _pair(case, result)
    baseline, candidate = map(case.recorded, pair)
    if run.models.reference is not None:
        baseline = TrialRecord(absent="The baseline's scores were stored, without trajectories.")
    elif not run.models.compare:
        baseline = TrialRecord(absent="No baseline was replayed.")
    same = have_same_draws(run, *pair)
    return side_by_side(result, case.case, baseline, candidate, case.withhold, same_draws=same)


def _notices(view: RunView, decision: Decision) -> Iterator[Notice]:
    store, run, cases = view.store, view.judged, view.cases
    if view.rollout:
        yield Notice(title="Status", text=view.rollout.headline)
    for title, consent in {"Overridden": run.override, "Approved": run.approval}.items():
        if consent:
            because = f": {consent.reason}" if consent.reason else ""
            yield Notice(title=title, text=f"by {consent.by}{because}")
    if run.status.note:
        title = "Rolled back" if run.stage is Stage.ROLLED_BACK else "Not promoted"
        yield Notice(title=title, text=run.status.note.message)
    if run.kind.is_drift:
        text = "the live endpoint, against the trials pinned from it after promotion"
        yield Notice(title="Drift check", text=text)
    elif run.kind is RunKind.MEASURE:
        yield Notice(title="Already serving", text="this verdict changes nothing")
    elif run.owner.rollout and run.asked.policy.mode == "DryRun":
        yield Notice(title="Dry run", text="this verdict changes nothing")
    if loss := first_loss(store, run):
        yield Notice(title="First lost trial", text=loss)
    scored = sum(case.trials > 0 for case in cases)
    if 0 < scored < len(cases):
        text = f"only {scored:,} of {len(cases):,} cases had a score when the verdict came"
        yield Notice(title="Partial figures", text=text)
    elif scored and _is_partial(decision):
        text = "the verdict came before every case had run on each side"
        yield Notice(title="Partial figures", text=text)


def _is_partial(decision: Decision) -> bool:
    """A veto or lost trials ended it within the first round."""
    return decision.verdict is not Verdict.PASS and not decision.rounds


def release_of(row: AuditRow, outcome: str | None) -> EarlierVerdict:
    decision = Decision.model_validate(row.details["decision"])
    return EarlierVerdict(
        run=row.run or "",
        time=row.time,
        candidate=row.candidate or "",
        verdict=decision.verdict,
        reason=row.reason,
        score=None if _is_partial(decision) else decision.candidate.mean,
        change=decision.change,
        outcome=outcome,
    )


def _happening(row: AuditRow) -> data.TimelineEvent:
    return data.TimelineEvent(
        row=row.sequence, time=row.time, action=row.action, actor=row.actor, message=row.message
    )
