"""Finding the run that a person means."""

from typing import Any

from goldgate.api.models import Side
from goldgate.evaluation.liveness import as_it_stands
from goldgate.evaluation.scores import scores_of
from goldgate.gate.decision import SideSummary, Verdict
from goldgate.queries import query
from goldgate.release.audit import AuditAction
from goldgate.release.run_parts import RunKind, Stage
from goldgate.release.runs import Run
from goldgate.store import browsing
from goldgate.store.store import Store
from goldgate_scorers.errors import InputError
from goldgate_scorers.model import Model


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
    namespaces = store.namespaces_of(choice.rollout)
    if choice.namespace is None and len(namespaces) > 1:
        raise InputError(f"{choice.rollout} is in {', '.join(namespaces)}: choose one with -n")
    namespace = choice.namespace or next(iter(namespaces), "")
    if run := store.latest_run(namespace, choice.rollout):
        return run
    where = f" in namespace {choice.namespace}" if choice.namespace else ""
    raise InputError(f"there is no run of a rollout {choice.rollout}{where}")


def with_siblings(store: Store, run: Run) -> list[Run]:
    """The runs of all the models that `run` scored together, the best first."""
    runs = browsing.series_of(store, run) if run.kind is RunKind.SCORE else [run]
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


class PilotChoice(RunChoice):
    side: Side | None = None
    """Default: the baseline, from which a drop is measured, if the run replayed it."""


@query()
def pilot(store: Store, params: PilotChoice) -> dict[str, Any]:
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
    about = {
        "run": run.id,
        "side": side,
        "trials": run.asked.trials,
        "policy": run.asked.policy.to_json(),
    }
    return {**about, "scores": scores}
