"""The three ends of a change: it is through, it is undone, or it is given up."""

from dataclasses import replace

from goldgate.api.meta import Json
from goldgate.api.problem import Problem
from goldgate.api.reasons import Reason
from goldgate.controller.decide.beginning import begin, plan
from goldgate.controller.decide.changes import blocking, way_out
from goldgate.controller.decide.observed import Observed
from goldgate.controller.decide.steps import Record, entry
from goldgate.release.audit import OPERATOR, AuditAction
from goldgate.release.change import Change, ChangeKind
from goldgate.release.edits import edit_by_others
from goldgate.release.history import Release, ReleaseHistory, is_same
from goldgate.release.run_parts import Note, Stage
from goldgate.release.target_state import Pods, TargetState
from goldgate.targets.serving import Serving

NEVER_WRITTEN = Note(reason=Reason.SUPERSEDED, message="it was never patched in")


def settled(seen: Observed, change: Change, pods: Pods | None) -> TargetState:
    return replace(
        seen.state,
        history=change.outcome,
        change=None,
        workload_uid=change.workload_uid,
        foreign=None,
        patch_was_undone=False,
        pods=pods,
        git=change.git,
    )


def gone_back(seen: Observed, serving: Serving, change: Change, note: Note | None = None) -> Record:
    """If the values are not in place, that is reported like any change by someone else."""
    is_in_place = serving.holds(change.values)
    is_returning = is_in_place and change.kind is ChangeKind.ROLL_BACK
    state = settled(seen, change, Pods.RETURNING if is_returning else seen.state.pods)
    state = replace(state, patch_was_undone=not is_in_place)
    if note is None:
        return Record(state=state)
    # It was given up, so the status must not say RolledBack, nor the place count as its own.
    run = seen.changing_run
    runs = (run.moved_to(Stage.REFUSED, seen.now, note=note),) if run else ()
    row = entry(seen, AuditAction.REFUSE, note, run)
    return Record(row, runs, replace(state, git=seen.state.git))


def undo(
    seen: Observed,
    serving: Serving,
    change: Change,
    note: Note,
    actor: str = OPERATOR,
    *,
    blocks: bool = True,
) -> Record:
    """Take a promotion back. A fault of the platform `blocks` no candidate."""
    run, history, failed = seen.changing_run, seen.state.history, change.outcome.served
    served = history.served.model if history.served else None
    if blocks and failed and not is_same(failed.model, served):
        veto_suite = run.asked.suite if run and note.reason is Reason.SECURITY_VIOLATION else None
        kept = [seen.verification.violation] if seen.verification else []
        violations = [each for each in kept if each and veto_suite]
        history = blocking(history, failed, note, veto_suite, violations)
    before = way_out(seen, serving, change)
    if before is None and change.git and not change.stage.is_written:
        # Its proposal has to be withdrawn.
        before = Release(values=change.before)
    if before is None:
        return _left_in_place(seen, change, history, note, actor)
    back = replace(
        plan(seen, serving, ChangeKind.ROLL_BACK, before.values, history, note, run),
        leaving=failed.model if failed else None,
        undoes=change.id,
        git=change.git,
        is_own_place=change.is_own_place or change.stage.has_arrived,
        replaces=[
            value
            for value in (*change.values.values(), *change.before.values())
            if value and value not in before.values.values()
        ],
    )
    ended = run and run.moved_to(
        Stage.ROLLED_BACK if blocks else Stage.REFUSED, seen.now, note=note
    )
    return begin(seen, serving, back, ended, actor)


def _left_in_place(
    seen: Observed, change: Change, history: ReleaseHistory, note: Note, actor: str
) -> Record:
    """With nothing to go back to, the candidate is remembered as rejected, not as rolled back."""
    message = (
        f"{note.message}. The workload held {seen.describe(change.before)} already, and no earlier"
        " release is known, so nothing was undone: set another value, or release another candidate"
    )
    run, note = seen.changing_run, Note(reason=note.reason, message=message)
    for refusal in history.refused:
        if refusal not in seen.state.history.refused:
            history = history.refusing(refusal.model_copy(update={"outcome": "Rejected"}))
    runs = (run.moved_to(Stage.REFUSED, seen.now, note=note),) if run else ()
    row = entry(seen, AuditAction.REFUSE, note, run, actor=actor, written=change.stage.has_arrived)
    return Record(row, runs, replace(seen.state, history=history, change=None))


def abandon(seen: Observed, note: Note) -> Record:
    run, state, serving = seen.changing_run, replace(seen.state, change=None), seen.refs.serving
    details: Json = {"written": bool(seen.state.change and seen.state.change.stage.has_arrived)}
    if note.reason is Reason.CHANGED_BY_OTHERS and isinstance(serving, Serving):
        details |= {
            "after": seen.public(serving.effective),
            **edit_by_others(serving),
        }
    if note.reason in (Reason.WINDOW_CLOSED, Reason.AWAITING_ENVIRONMENT, Reason.NOT_ASKABLE):
        # Its verdict stands, and the change is begun again in time.
        return Record(entry(seen, AuditAction.NOTICE, note, run, **details), state=state)
    stage = Stage.SUPERSEDED if note.reason is Reason.SUPERSEDED else Stage.REFUSED
    runs = (run.moved_to(stage, seen.now, note=note),) if run else ()
    return Record(entry(seen, AuditAction.REFUSE, note, run, **details), runs, state)


def give_up(seen: Observed, problem: Problem) -> Record | None:
    """On a change that cannot go on, unless the rollout is there to wait until it can."""
    change = seen.state.change
    if change is None:
        return None
    if seen.is_deleted:
        message = f"no rollout names it now, and its patch cannot be followed: {problem.message}"
        return abandon(seen, Note(reason=Reason.DELETED, message=message))
    if change.entries != seen.spec.target.set and problem.reason.means_field_is_gone:
        message = "the field that was being changed is gone"
        return abandon(seen, Note(reason=Reason.SUPERSEDED, message=message))
    return None


def changed_by_others(seen: Observed, serving: Serving, change: Change) -> Note:
    remedy = "If Git declares the field, have the GitOps tool ignore it, or use target.git; then"
    message = (
        f"someone else set {seen.describe(serving.explicit)} during the rollout."
        f" {'To go on,' if change.git else remedy} `goldgate retry`"
    )
    return Note(reason=Reason.CHANGED_BY_OTHERS, message=message)
