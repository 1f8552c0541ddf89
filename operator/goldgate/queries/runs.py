"""Finding the run that a person means."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from goldgate.api.models import Side
from goldgate.api.policy import GatePolicySpec
from goldgate.api.rollout import Phase, SeenRollout
from goldgate.evaluation.liveness import as_it_stands
from goldgate.evaluation.scores import scores_of
from goldgate.gate.decision import SideSummary, Verdict
from goldgate.queries import query
from goldgate.queries.case_results import case_results
from goldgate.release.audit import AuditAction
from goldgate.release.phases import phase_of
from goldgate.release.run_parts import RunKind, Stage
from goldgate.release.runs import Run
from goldgate.report.advice import next_steps
from goldgate.report.data import CaseResult
from goldgate.report.standing import status_steps
from goldgate.report.viewer.data import RunLine
from goldgate.store.store import Store
from goldgate_scorers.errors import InputError
from goldgate_scorers.model import Model

_SAID = {
    Phase.PENDING: "is waiting for its turn",
    Phase.EVALUATING: "is being evaluated",
    Phase.AWAITING_APPROVAL: "is awaiting approval",
    Phase.PROMOTING: "may be promoted",
    Phase.PROMOTED: "was promoted",
    Phase.PASSED: "passed a dry run",
    Phase.REJECTED: "was rejected",
    Phase.INCONCLUSIVE: "is held, as the evidence does not settle it",
    Phase.ERROR: "is held by an error",
    Phase.ROLLED_BACK: "was rolled back",
}


class RunChoice(Model):
    """A run by its id, or else a rollout's latest, or else the latest of `check` or `run`."""

    run: str | None = None
    rollout: str | None = None
    namespace: str | None = None
    """None: whichever has a rollout of that name."""


def find_run(store: Store, choice: RunChoice) -> Run:
    if choice.run:
        run = store.run(choice.run)
        if run is None or choice.rollout not in (None, run.owner.rollout):
            whose = f" of {choice.rollout}" if choice.rollout else ""
            raise InputError(f"there is no run {choice.run}{whose}: `goldgate audit list` has them")
        return as_it_stands(run)
    if not choice.rollout:
        if choice.namespace is None and (run := store.latest_run("", "")):
            return with_siblings(store, run)[0]
        raise InputError("name a rollout, or a run with --run: there is none of `check` or `run`")
    if run := store.latest_run(namespace_of(store, choice), choice.rollout):
        return run
    where = f" in namespace {choice.namespace}" if choice.namespace else ""
    raise InputError(f"there is no run of a rollout {choice.rollout}{where}")


def namespace_of(store: Store, choice: RunChoice) -> str:
    namespaces = (
        [choice.namespace] if choice.namespace else store.namespaces_of(choice.rollout or "")
    )
    if len(namespaces) > 1:
        raise InputError(f"{choice.rollout} is in {', '.join(namespaces)}: choose one with -n")
    return next(iter(namespaces), "")


def with_siblings(store: Store, run: Run) -> list[Run]:
    """The runs of all the models that `run` scored together, the best first."""
    runs = store.series_of(run) if run.kind is RunKind.SCORE else [run]
    return sorted(map(as_it_stands, runs), key=_best_first)


def _best_first(run: Run) -> tuple[bool, bool, bool, float]:
    """No mean makes up for a violation, nor for having lost the trials that would lower it."""
    side = run.status.decision.candidate if run.status.decision else SideSummary()
    lost_too_many = side.lost > run.asked.policy.max_lost_trial_fraction * side.trials
    return side.mean is None, run.vetoed, lost_too_many, -(side.mean or 0.0)


def judged_in(store: Store, run: Run) -> Run:
    """The gate does not replay a candidate that it remembers, so its evidence lies further back."""
    if (
        run.status.evidence
        or run.status.decision
        or run.stage.is_undecided
        or run.stage is Stage.SUPERSEDED
    ):
        return run
    rows = store.audit_rows(
        action=AuditAction.DECIDE.value,
        namespace=run.owner.namespace,
        target=run.owner.target,
        candidate=run.candidate.name,
    )
    for row in reversed([row for row in rows if row.verdict != Verdict.ERROR]):
        earlier = store.run(row.run or "")
        is_same = earlier and earlier.candidate.fingerprint == run.candidate.fingerprint
        if earlier and is_same and earlier.sequence < run.sequence:
            return earlier
    return run


@dataclass(frozen=True)
class RunView:
    """A run as `explain`, reports and the viewer all show it."""

    store: Store
    run: Run

    @cached_property
    def judged(self) -> Run:
        """The run whose evidence speaks for this one."""
        judged, status = judged_in(self.store, self.run), self.run.status
        if judged is self.run or not status.note:
            return judged
        # What has become of the candidate since, such as a rollback, is the later run's to say.
        return replace(judged, status=replace(judged.status, stage=status.stage, note=status.note))

    @cached_property
    def cases(self) -> Sequence[CaseResult]:
        return case_results(self.store, self.judged)

    @cached_property
    def is_latest(self) -> bool:
        """It is the run that its rollout's status is about."""
        owner = self.run.owner
        latest = self.store.latest_run(owner.namespace, owner.rollout) if owner.rollout else None
        return latest is not None and latest.id == self.run.id

    @cached_property
    def rollout(self) -> SeenRollout | None:
        owner = self.run.owner
        return self.store.status(owner.namespace, owner.rollout) if self.is_latest else None

    @property
    def next_steps(self) -> list[str]:
        if self.rollout:
            return status_steps(self.rollout, has_evidence=True)
        run, phase = self.run, phase_of(self.run)
        reason = None if phase is Phase.AWAITING_APPROVAL else run.finding.reason
        it = f"{run.owner.rollout} -n {run.owner.namespace}"
        return next_steps(phase, reason, it, run.id) if self.is_latest else []

    @property
    def summary(self) -> str:
        """What the run's own record says. What holds it up now is for the status to say."""
        run, phase = self.run, phase_of(self.run)
        if run.kind.is_drift:
            said = "was checked for drift" if run.status.decision else "is being checked for drift"
        elif run.kind is RunKind.MEASURE and phase in (Phase.PROMOTED, Phase.EVALUATING):
            said = "was serving already, and is only measured"
        elif run.kind is RunKind.SCORE:
            said = "was scored, with no verdict" if run.status.decision else "is being scored"
        elif phase:
            said = _SAID[phase]
        else:
            said = "was superseded" if run.stage is Stage.SUPERSEDED else "was checked"
        if run.override:
            said += f", under an override by {run.override.by} that runs only the security round"
        elif run.kind is RunKind.REVERT:
            said += ", as an earlier release that runs only the security round"
        elif run.approval:
            said += f", with the approval of {run.approval.by}"
        because = f": {run.status.note.message.rstrip('.')}" if run.status.note else ""
        return f"{run.candidate.name} {said}{because}."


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


class PilotChoice(RunChoice):
    side: Side | None = None
    """Default: the baseline, from which a drop is measured, if the run replayed it."""


class Pilot(Model):
    run: str
    side: Side
    trials: int
    policy: GatePolicySpec
    scores: dict[str, list[float]]


@query(verbatim=True)
def pilot(store: Store, params: PilotChoice) -> Pilot:
    run = judged_in(store, find_run(store, params))
    is_replayed = run.models.compare and run.models.reference is None
    side = params.side or (Side.BASELINE if is_replayed else Side.CANDIDATE)
    scores = scores_of(store, run, side)
    cases = len(run.counted(store.evidence.cases(run.asked.suite)))
    if len(scores) < cases:
        raise InputError(
            f"run {run.id} has the {side}'s scores for {len(scores):,} of {cases:,} cases:"
            " choose another with --run, from `goldgate audit list --action Decide`"
        )
    return Pilot(
        run=run.id, side=side, trials=run.asked.trials, policy=run.asked.policy, scores=scores
    )
