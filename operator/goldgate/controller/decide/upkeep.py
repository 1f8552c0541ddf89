"""Keeping the gate's memory and the Deployment in step between releases."""

from goldgate.api.problem import Problem
from goldgate.controller.decide import changes
from goldgate.controller.decide.observed import Observed
from goldgate.controller.decide.steps import Record, Step, entry
from goldgate.controller.target.deployment import Serving
from goldgate.controller.target.values import describe, render
from goldgate.store.audit import AuditAction
from goldgate.store.memory import ChangeKind, Pin, Release, Standing
from goldgate.store.runs import Note


def recover_memory(seen: Observed) -> Record | None:
    """With a new database, the baseline must not slide to whatever is serving."""
    status, memory = seen.rollout.status, seen.memory
    if memory.revision or status.baseline is None or status.target != memory.target:
        return None
    pin = Pin(model=status.baseline)
    served = None
    if status.serving and not isinstance(seen.serving, Problem):
        values = render(seen.spec.target.set, status.serving)
        if seen.serving.holds(values):
            served = Release(values=values, model=status.serving, baseline=pin, patched=True)
    note = Note(
        reason="BaselineRecovered",
        message=f"the database lacked the baseline {pin.model.name}, which the status still had",
    )
    row = entry(seen, AuditAction.PIN, note, None, baseline=pin.model.to_json())
    standing = Standing(baseline=pin, served=served)
    return Record(row, memory=memory.but(standing=standing, last_action=status.last_action))


def watch_served(seen: Observed, serving: Serving) -> Step | None:
    """Restore what a new Deployment or container never had. Anything else is only reported."""
    memory, served = seen.memory, seen.memory.standing.served
    if served is None or served.values.keys() != serving.explicit.keys():
        return None
    is_new = memory.deployment_uid != serving.uid
    is_incomplete = serving.explicit == served.values and not memory.patch_was_undone
    in_place = (
        serving.holds(served.values) if served.patched else serving.effective == served.values
    )
    if not in_place and (is_new or is_incomplete) and seen.may_patch:
        cause = "a new Deployment" if is_new else "a container"
        note = Note(reason="Restored", message=f"{cause} lacked {describe(served.values)}")
        return restore(seen, serving, served, note)

    foreign = None if serving.effective == served.values else serving.effective
    updated = memory.but(foreign=foreign, deployment_uid=serving.uid)
    if foreign == memory.foreign:
        return Record(memory=updated) if is_new else None
    if foreign is None:
        note = Note(reason="ServingRestored", message=f"{describe(served.values)} is back in place")
    else:
        note = foreign_note(foreign, served)
    row = entry(seen, AuditAction.NOTICE, note, None, before=served.values, after=serving.effective)
    return Record(row, memory=updated)


def restore(seen: Observed, serving: Serving, served: Release, note: Note, **by: str) -> Record:
    outcome = seen.memory.standing_with(served=served.model_copy(update={"patched": True}))
    change = changes.plan(serving, ChangeKind.RESTORE, served.values, outcome, note, None)
    return changes.begin(seen, change, None, **by)


def foreign_note(foreign: dict[str, str | None], served: Release) -> Note:
    return Note(
        reason="ChangedByOthers",
        message=f"someone else set {describe(foreign)} in place of {describe(served.values)}, and"
        " goldgate will not fight them. Make it the candidate to have it judged, or"
        " `goldgate retry` to put the promoted value back",
    )
