"""Keeping the target's state and the workload in step between releases."""

from dataclasses import replace

from goldgate.api.policy import GatePolicySpec
from goldgate.api.problem import Problem
from goldgate.api.reasons import Reason
from goldgate.controller.decide import changes
from goldgate.controller.decide.beginning import begin, plan
from goldgate.controller.decide.observed import Observed
from goldgate.controller.decide.steps import Record, Step, entry
from goldgate.release.audit import OPERATOR, AuditAction
from goldgate.release.change import ChangeKind
from goldgate.release.edits import edit_by_others
from goldgate.release.environments import soaks_at
from goldgate.release.history import Release
from goldgate.release.run_parts import Note
from goldgate.release.target_state import Pods, Soak
from goldgate.targets.serving import Serving

_NOTED_EVERY_SECONDS = 5


def watch_served(seen: Observed, serving: Serving) -> Step | None:
    """Restore what a new workload or container never had. Anything else is only reported."""
    state, served = seen.state, seen.state.history.served
    if served is None or served.values.keys() != serving.explicit.keys():
        return None
    is_new = state.workload_uid != serving.uid
    is_incomplete = serving.explicit == served.values and not state.patch_was_undone
    in_place = (
        serving.holds(served.values) if served.patched else serving.effective == served.values
    )
    # With target.git, whatever it has is Git's word.
    if not in_place and (is_new or is_incomplete) and seen.may_patch and not seen.spec.target.git:
        cause = f"a new {serving.workload.kind.name}" if is_new else "a container"
        note = Note(
            reason=Reason.RESTORED, message=f"{cause} lacked {seen.describe(served.values)}"
        )
        return restore(seen, serving, served, note)

    foreign = None if serving.effective == served.values else serving.effective
    updated = replace(state, foreign=foreign, workload_uid=serving.uid)
    if foreign == state.foreign:
        return Record(state=updated) if is_new else None
    if foreign is None:
        note = Note(
            reason=Reason.SERVING_RESTORED,
            message=f"{seen.describe(served.values)} is back in place",
        )
    else:
        note = foreign_note(seen, foreign, served)
    before, after = seen.public(served.values), seen.public(serving.effective)
    edit = edit_by_others(serving)
    row = entry(seen, AuditAction.NOTICE, note, None, before=before, after=after, **edit)
    return Record(row, state=updated)


def watch_pods(seen: Observed) -> Record | None:
    """Note it once pods have come to run what is said to serve."""
    pods, headway = seen.state.pods, seen.headway
    if pods is None or headway.waiting or (pods is Pods.ABSENT and not headway.has_pods):
        return None
    return Record(state=replace(seen.state, pods=None if headway.has_pods else Pods.ABSENT))


def watch_soak(seen: Observed, *, is_idle: bool = False) -> Record | None:
    """A soak begins, stops or is lost at once. That it goes on is noted when all is quiet."""
    state, serving, uid = seen.state, seen.refs.serving, seen.rollout.metadata.uid
    served, last = state.history.served, next(iter(state.soaks), None)
    witness = None
    if isinstance(serving, Problem):
        if not (last and last.witness and last.witness.startswith(f"{uid}/")):
            # Any rollout can name this target.
            return None
    elif served and serving.effective != served.values:
        # Nothing else finds this out while the policy is missing.
        is_swapped = not state.change and serving.uid == state.workload_uid
        state = replace(state, foreign=serving.effective) if is_swapped else state
    elif seen.headway.has_pods and not seen.headway.waiting:
        witness = f"{uid}/{seen.rollout.metadata.generation}/{serving.uid}/{seen.watched_since}"
    soaks = soaks_at(state, seen.now, witness)
    if soaks == state.soaks:
        return None
    goes_on = witness and last and last.witness and _outline(soaks) == _outline(state.soaks)
    is_due = last and seen.seconds_since(last.seen_at or last.since) >= _NOTED_EVERY_SECONDS
    if goes_on and not (is_idle and is_due):
        return None
    return Record(state=replace(seen.state, soaks=soaks))


def _outline(soaks: list[Soak]) -> list[object]:
    return [(each.model, each.until) for each in soaks]


def watch_fit(seen: Observed, serving: Serving, policy: GatePolicySpec) -> Record | None:
    """Report it when the container comes to differ from the replay."""
    state, served = seen.state, seen.state.history.served
    model = served.model if served and not state.foreign else None
    note = changes.serving_mismatch(seen, serving, model, policy) if model else None
    if note == state.mismatch or isinstance(seen.refs.suite, Problem):
        return None
    row = entry(seen, AuditAction.NOTICE, note, None) if note else None
    return Record(row, state=replace(state, mismatch=note))


def restore(
    seen: Observed, serving: Serving, served: Release, note: Note, actor: str = OPERATOR
) -> Record:
    outcome = replace(seen.state.history, served=replace(served, patched=True))
    change = plan(seen, serving, ChangeKind.RESTORE, served.values, outcome, note, None)
    return begin(seen, serving, change, None, actor)


def take_back(seen: Observed, serving: Serving, begun: Record) -> Record:
    """Naming the promoted release again, in place of what the workload holds, asks for it back."""
    served, last, asked = seen.state.history.served, seen.gate.run, seen.spec.candidate
    if not (served and served.model and seen.state.foreign and last and seen.may_patch):
        return begun
    is_named = served.requested == asked or served.model.name == asked.name
    is_asked = is_named and served.model.resolves(asked) and last.models.requested != asked
    if not (is_asked and serving.names(serving.explicit, last.candidate, last.models.requested)):
        return begun
    note = Note(reason=Reason.RESTORED, message=f"{asked.name} is the candidate again")
    # With its run, so that it is done once.
    return replace(restore(seen, serving, served, note), runs=begun.runs)


def foreign_note(seen: Observed, foreign: dict[str, str | None], served: Release) -> Note:
    serving = seen.refs.serving
    is_custom = isinstance(serving, Serving) and not serving.workload.is_built_in
    hint = (
        ". A client-side apply does this to a custom resource: sync server-side, or use target.git"
    )
    verb = "retry" if served.requested == seen.spec.candidate else "rollback"
    return Note(
        reason=Reason.CHANGED_BY_OTHERS,
        message=f"someone else set {seen.describe(foreign)} in place of"
        f" {seen.describe(served.values)}, and goldgate will not fight them. Make it the candidate"
        f" to have it judged, or `goldgate {verb}` to put the promoted value back"
        + hint
        * (is_custom and not seen.spec.target.git),
    )
