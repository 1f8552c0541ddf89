"""A change that goldgate writes to the workload itself."""

from dataclasses import replace

from goldgate.api.reasons import Reason
from goldgate.controller.decide.changes import abandon, begin
from goldgate.controller.decide.observed import Observed
from goldgate.controller.decide.steps import PatchWorkload, Record, Step, amend
from goldgate.release.change import Change, ChangeStage
from goldgate.release.runs import Note
from goldgate.targets.serving import Serving


def deliver(seen: Observed, serving: Serving, change: Change, stop: Note | None) -> Step:
    patched = amend(seen, change.at(ChangeStage.ROLLING_OUT, seen.now))
    if serving.holds(change.values):
        return patched
    if stop:
        return abandon(seen, stop)
    cause = change.subject + (f", in {change.run}" if change.run else "")
    return PatchWorkload(serving.patch(change.values, cause), then=patched)


def start_over(seen: Observed, serving: Serving, change: Change) -> Record:
    message = f"setting {seen.describe(change.values)} again"
    note = Note(reason=Reason.WORKLOAD_RECREATED, message=message)
    again = replace(change.at(ChangeStage.WRITING, seen.now), before=serving.explicit, note=note)
    return begin(seen, serving, again, seen.changing_run)
