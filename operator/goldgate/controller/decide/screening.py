"""What is done about a candidate before any trial is spent on it."""

from goldgate.api.reasons import Reason
from goldgate.controller.decide import changes, holds
from goldgate.controller.decide.observed import Observed
from goldgate.controller.decide.steps import Record, Step, entry
from goldgate.release.audit import AuditAction
from goldgate.release.history import Release, is_same
from goldgate.release.run_parts import Note, RunKind, Stage
from goldgate.release.runs import Run
from goldgate.targets.serving import Serving
from goldgate.targets.values import REVERSIBLE, render

_NOTHING_TO_WAIVE = Note(
    reason=Reason.SUPERSEDED, message="the candidate is serving already, so it is measured in full"
)


def screen(seen: Observed, serving: Serving, run: Run) -> Step | None:
    """None lets it be replayed."""
    served = seen.state.history.served
    if note := changes.write_error(serving, run.candidate):
        return changes.refuse(seen, run, note)
    if is_serving(seen, serving, run):
        measured = served and served.measurement
        if measured and measured.inputs == seen.inputs:
            return Record(runs=(run.moved_to(Stage.PROMOTED, seen.now),))
        if run.kind.is_security_round:
            # Its Pass would stand as the release's measurement, though it compares nothing.
            row = entry(seen, AuditAction.SUPERSEDE, _NOTHING_TO_WAIVE, run)
            return Record(row, (run.moved_to(Stage.SUPERSEDED, seen.now),))
        return None
    if note := _refusal(seen, run) or changes.promotion_blocker(seen, serving, run):
        stage = Stage.ROLLED_BACK if note.reason is Reason.BLOCKED else Stage.REFUSED
        return changes.refuse(seen, run, note, stage=stage)
    earlier = release_to_revert_to(seen, serving, run)
    if run.kind is RunKind.REVERT:
        return None
    if earlier is None:
        return _hold(seen, run)
    measured_on = earlier.measurement and earlier.measurement.inputs
    if earlier.suite == run.asked.suite or measured_on == seen.inputs:
        return changes.revert(seen, serving, run, earlier)
    return None if run.override else Record(runs=(run.as_revert(),))


def _hold(seen: Observed, run: Run) -> Record | None:
    """Its job is ended: the wait may take days, and after it the trials may cost nothing."""
    if not (held := holds.before_trials(seen, run)):
        return None
    note = Note(reason=held.reason, message=held.message)
    row = entry(seen, AuditAction.NOTICE, note, run)
    return Record(row, (run.moved_to(Stage.REFUSED, seen.now, note=note),))


def _refusal(seen: Observed, run: Run) -> Note | None:
    if not run.override:
        return seen.screening.refusal(run.candidate, run.models.requested, run.asked.question)
    is_lifted = run.asked.policy.override == "LiftVeto"
    return None if is_lifted else seen.screening.veto(run.candidate, run.models.requested)


def release_to_revert_to(seen: Observed, serving: Serving, run: Run) -> Release | None:
    """The candidate, if it is an earlier release that needs no comparison."""
    previous = seen.state.history.previous
    earlier = next((each for each in previous if is_same(each.model, run.candidate)), None)
    if earlier is None or not (seen.may_patch and seen.screening.is_in_good_standing(earlier)):
        return None
    return earlier if _is_written_as_before(serving, earlier) else None


def _is_written_as_before(serving: Serving, earlier: Release) -> bool:
    """With another template, the same model could be made to mean any value."""
    is_plain = all(entry.value in REVERSIBLE for entry in serving.entries)
    same_fields = earlier.values.keys() == serving.explicit.keys()
    same_values = earlier.model and render(serving.entries, earlier.model) == earlier.values
    return same_fields and bool(is_plain or same_values)


def is_serving(seen: Observed, serving: Serving, run: Run) -> bool:
    """Whether there would be nothing to promote."""
    served, candidate = seen.state.history.served, run.candidate
    if served and not is_same(served.model, candidate):
        return False
    if served and served.requested == run.models.requested and not served.patched:
        return served.values.keys() == serving.effective.keys()
    if served:
        return render(serving.entries, candidate) == served.values
    return serving.names(serving.explicit, candidate, run.models.requested)
