"""Keeping a target's state in step with its workload, and recovering it from the status."""

from dataclasses import replace

from goldgate.api.baseline_file import RefusedCandidate
from goldgate.api.meta import Json
from goldgate.api.models import ModelIdentity, with_prompt, without_prompt
from goldgate.api.policy import GatePolicySpec
from goldgate.api.reasons import Problem, Reason
from goldgate.api.rollout import REFUSALS_SHOWN, EarlierRelease, RefusedModel, UnfinishedChange
from goldgate.api.target import Values
from goldgate.controller.decide import changes
from goldgate.controller.decide.observed import Observed
from goldgate.controller.decide.steps import Record, Step, entry
from goldgate.release.audit import OPERATOR, AuditAction
from goldgate.release.change import Change, ChangeKind, ChangeStage, edit_by_others
from goldgate.release.history import Pin, Release, ReleaseHistory, is_same
from goldgate.release.holds import soaks_at
from goldgate.release.runs import Note, Stage
from goldgate.release.target_state import Pods, Soak, TargetState
from goldgate.targets.fit import setup_of, ungated_changes
from goldgate.targets.serving import Serving, render, unescape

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
    edit: Json = {}
    if note.reason is not Reason.NOT_ROLLED_BACK:
        edit, updated = edit_by_others(serving), replace(updated, not_taken_back=None)
    if foreign is None and served.model:
        edit["arriving"] = served.model.name
    elif seen.spec.replay.engine.is_preview:
        edit["arriving"] = changes.name_as_it_stands(serving)
    row = entry(seen, AuditAction.NOTICE, note, None, before=before, after=after, **edit)
    return Record(row, state=updated)


def watch_pods(seen: Observed) -> Record | None:
    """Note it once pods have come to run what is said to serve."""
    pods, readiness = seen.state.pods, seen.readiness
    if pods is None or readiness.waiting or (pods is Pods.ABSENT and not readiness.has_pods):
        return None
    return Record(state=replace(seen.state, pods=None if readiness.has_pods else Pods.ABSENT))


def watch_soak(seen: Observed, *, is_idle: bool = False) -> Record | None:
    """Record at once that a soak begins, stops or is lost, and when idle that it goes on."""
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
    elif seen.readiness.has_pods and not seen.readiness.waiting:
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


def watch_setup(seen: Observed, serving: Serving) -> Record | None:
    """Report it when the server's image or flags change, other than through a gate."""
    state, served = seen.state, seen.state.history.served
    if served is None:
        return None
    now = setup_of(serving, seen.spec.replay.engine)
    if served.setup is None:
        history = replace(state.history, served=replace(served, setup=now))
        return Record(state=replace(state, history=history)) if now else None
    gated = [*seen.refs.gated, *([] if serving.pool else serving.entries)]
    changed, note = ungated_changes(served.setup, now, gated), None
    if changed:
        message = f"{', '.join(changed)} changed under the promoted model, with no verdict"
        remedy = "put that back, or gate such changes with the preview engine"
        note = Note(reason=Reason.SERVER_CHANGED, message=f"{message}: {remedy}")
    if note == state.server_changed:
        return None
    row = entry(seen, AuditAction.NOTICE, note, None) if note else None
    return Record(row, state=replace(state, server_changed=note))


def restore(
    seen: Observed, serving: Serving, served: Release, note: Note, actor: str = OPERATOR
) -> Record:
    outcome = replace(seen.state.history, served=replace(served, patched=True))
    change = changes.plan(seen, serving, ChangeKind.RESTORE, served.values, outcome, note, None)
    return changes.begin(seen, serving, change, None, actor)


def take_back(seen: Observed, serving: Serving, begun: Record) -> Record:
    """Naming the promoted release again, in place of what the workload holds, asks for it back."""
    served, last, asked = seen.state.history.served, seen.gate.run, seen.candidate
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
    verb = "retry" if served.requested == seen.candidate else "rollback"
    if foreign == seen.state.not_taken_back:
        return Note(
            reason=Reason.NOT_ROLLED_BACK,
            message=f"{seen.spec.target.title} has {seen.describe(foreign)}, as the way back to"
            f" {seen.describe(served.values)} has not reached it. `goldgate {verb}` makes it again",
        )
    return Note(
        reason=Reason.CHANGED_BY_OTHERS,
        message=f"someone else set {seen.describe(foreign)} in place of"
        f" {seen.describe(served.values)}, and goldgate will not fight them. Make it the candidate"
        f" to have it judged, or `goldgate {verb}` to put the promoted value back"
        + (hint if is_custom and not seen.spec.target.git else ""),
    )


_CAUGHT_UP = Note(
    reason=Reason.STATE_RECOVERED,
    message="the database lacks rows that the cluster remembers: what it had under way is dropped,"
    " and what the rollout's status says is taken over",
)
_LOST = Note(
    reason=Reason.STATE_RECOVERED,
    message="the database has lost a change that was under way: a promotion is undone, and a way"
    " back is finished",
)


def recover_state(seen: Observed) -> Record | None:
    """Recover the baseline after a new database or a renamed field, so that it never slides."""
    status, state, former = seen.rollout.status, seen.state, seen.stored.former_state
    if isinstance(seen.refs.serving, Problem):
        return None
    if former and _inherits_from(state, former):
        history = ReleaseHistory(baseline=former.history.baseline or state.history.baseline)
        for refusal in reversed([*former.history.refused, *state.history.refused]):
            history = history.refusing(refusal)
        state = replace(state, inherited=(former.target, former.revision))
        note = Note(reason=Reason.BASELINE_KEPT, message=f"carried over from {former.target}")
    elif _is_only_in_status(seen) and (baseline := _with_known_prompt(seen, status.baseline)):
        history = ReleaseHistory(baseline=Pin(model=baseline))
        message = "the database lacked the baseline, which the rollout's status still had"
        note = Note(reason=Reason.BASELINE_RECOVERED, message=message)
    else:
        return None
    model = _with_known_prompt(seen, status.serving)
    if model and _fits(seen.refs.serving, model):
        values = render(seen.refs.serving.entries, model)
        if seen.refs.serving.holds(values):
            served = Release(values=values, model=model, baseline=history.baseline, patched=True)
            history = history.serving(served, [])
    pinned = history.baseline.model.to_json() if history.baseline else None
    row = entry(seen, AuditAction.PIN, note, None, baseline=pinned)
    return Record(row, state=replace(state, history=history))


def lost_baseline(seen: Observed) -> Problem | None:
    """The error to report if `recover_state` could not recover the baseline."""
    baseline = seen.rollout.status.baseline
    if baseline is None or not _is_only_in_status(seen):
        return None
    return Problem(
        Reason.BASELINE_LOST,
        f"the database lacks the baseline {baseline.name}, and the status has only the digest of"
        " its system prompt: restore the database, or `goldgate baseline import` its file",
    )


def _is_only_in_status(seen: Observed) -> bool:
    is_same_target = seen.stored.former_state or seen.rollout.status.target == seen.state.target
    return bool(is_same_target) and seen.state.history == ReleaseHistory()


def _with_known_prompt(seen: Observed, model: ModelIdentity | None) -> ModelIdentity | None:
    """A model from the status, with its prompt if that is still written anywhere."""
    former, serving = seen.stored.former_state, seen.refs.serving
    served = former and former.history.served
    refs = (seen.candidate, seen.spec.baseline, served.model if served else None)
    known = [ref.system for ref in refs if ref]
    history = seen.state.history
    known += [
        each.model.system for each in (history.served, *history.previous) if each and each.model
    ]
    if isinstance(serving, Serving):
        values = (*serving.effective.values(), *serving.initial.values())
        known += [unescape(value) for value in values if value]
    return with_prompt(model, known)


def _inherits_from(state: TargetState, former: TargetState) -> bool:
    """Whether a state inherits the former one: it is empty, or of the same field renamed."""
    is_same_field = state.target.partition("@")[0] == former.target.partition("@")[0]
    was_inherited = state.inherited == (former.target, former.revision)
    is_new = former.history != ReleaseHistory() and not was_inherited
    return is_new and not state.change and (is_same_field or state.history == ReleaseHistory())


def catch_up(seen: Observed) -> Record | None:
    """Take over what the status remembers, once for each loss of rows such as by a restore."""
    stored, state, serving = seen.stored, seen.state, seen.refs.serving
    lost = [mark for mark in (stored.lost_head, stored.lost_row) if mark]
    if set(lost) <= set(state.recovered) or isinstance(serving, Problem) or lost_baseline(seen):
        return None
    state = replace(state, recovered=lost)
    if stored.lost_row and stored.lost_row not in seen.state.recovered:
        history = _as_in_status(seen, serving)
        change = _lost_change(seen, serving, history)
        state = replace(state, history=history, change=change, drift=None, soaks=[], foreign=None)
        state = replace(state, followed=seen.rollout.status.followed)
    elif not state.change or serving.holds(state.change.values):
        return Record(state=state)
    else:
        state = replace(state, change=_lost_change(seen, serving, state.history))
    # A Pass from before the backup is screened again, against what has been refused since.
    state = replace(state, pins=state.pins + 1)
    known = (state.history.served, state.change.outcome.served if state.change else None)
    model = next((each.model for each in known if each and serving.holds(each.values)), None)
    if state.change and state.change.takes_back and serving.holds(state.change.takes_back):
        model = model or state.change.leaving
    row = entry(
        seen,
        AuditAction.NOTICE,
        _CAUGHT_UP,
        None,
        lost=lost,
        after=seen.public(serving.effective),
        arriving=model and model.name,
        weights=model and model.sha256,
    )
    check = seen.drift.run
    is_orphaned = check and check.stage.is_open and state.drift is None
    ended = (check.moved_to(Stage.SUPERSEDED, seen.now),) if check and is_orphaned else ()
    return Record(row, ended, state)


def _lost_change(seen: Observed, serving: Serving, history: ReleaseHistory) -> Change | None:
    """The change that the status tells of, if it may have been written. It has no run or row."""
    status, shown = seen.rollout.status, seen.rollout.status.change
    if shown is None or status.target != seen.state.target:
        return None
    model = _with_known_prompt(seen, shown.model)
    values = render(serving.entries, model) if model and _fits(serving, model) else {}
    if shown.back_to:
        back = next(iter(_known_releases(seen, serving, [shown.back_to], history)), None)
        if back is None:
            return None
        outcome = history if shown.undoes else history.serving(back, history.previous)
        change = changes.plan(
            seen, serving, ChangeKind.ROLL_BACK, back.values, outcome, _LOST, None
        )
        replaces = [*change.replaces, *filter(None, values.values())]
        return replace(
            change,
            id=shown.id,
            undoes=shown.undoes,
            leaving=model,
            replaces=replaces,
            takes_back=values or None,
            overtakes=bool(shown.undoes and values) and not serving.holds(values),
        )
    if not (values and (serving.holds(values) or seen.spec.target.git)):
        return None
    outcome = replace(history, served=Release(values=values, model=model), previous=[])
    change = changes.plan(seen, serving, ChangeKind.PROMOTE, values, outcome, _LOST, None)
    before = _known_releases(seen, serving, status.earlier or [], history)
    return replace(
        change,
        id=shown.id,
        stage=ChangeStage.ROLLING_OUT if serving.holds(values) else ChangeStage.WRITING,
        before=before[0].values if before else change.before,
    )


def _fits(serving: Serving, model: ModelIdentity) -> bool:
    return not changes.write_error(serving, model)


def _as_in_status(seen: Observed, serving: Serving) -> ReleaseHistory:
    status, history = seen.rollout.status, seen.state.history
    for each in reversed(status.refused or []):
        history = history.refusing(_refusal(seen, each))
    if status.target != seen.state.target:
        return history
    known = [each for each in (history.served, *history.previous) if each]
    # During a promotion, the status lists only where undoing it leads.
    shown = [] if status.change else _known_releases(seen, serving, status.earlier or [], history)
    known = [*shown, *(each for each in known if each not in shown)]
    baseline = _with_known_prompt(seen, status.baseline)
    if baseline and not (history.baseline and is_same(history.baseline.model, baseline)):
        history = replace(history, baseline=Pin(model=baseline))
    if not (known or status.serving):
        return history
    release, doubt = _release_in_status(seen, serving, known), status.condition("Unverified")
    unverified = doubt.message if doubt else None
    return history.serving(
        replace(release, baseline=history.baseline, unverified=unverified), known
    )


def _known_releases(
    seen: Observed, serving: Serving, listed: list[EarlierRelease], history: ReleaseHistory
) -> list[Release]:
    """The listed releases whose values are known exactly, with the history's baseline."""
    found = []
    for shown in listed:
        model = _with_known_prompt(seen, shown.identity)
        tried: list[Values] = [
            {field: (shown.values or {}).get(field) for field in serving.explicit}
        ]
        tried += [render(serving.entries, model)] if model and _fits(serving, model) else []
        pin = history.baseline or (Pin(model=model) if model else None)
        made = (Release(values=values, model=model, baseline=pin) for values in tried)
        releases = filter(None, (history.served, *history.previous, *made))
        found += [each for each in releases if changes.id_of(each) == shown.id][:1]
    return found


def _release_in_status(seen: Observed, serving: Serving, known: list[Release]) -> Release:
    shown = seen.rollout.status.serving
    same = next((each for each in known if is_same(without_prompt(each.model), shown)), None)
    model = same.model if same else _with_known_prompt(seen, shown)
    if same and same.values == serving.effective:
        return same
    if model is None or changes.write_error(serving, model):
        return Release(values=serving.effective)
    values = render(serving.entries, model)
    if same and same.values == values:
        return same
    if serving.names(serving.explicit, model):
        return Release(values=serving.effective, model=model)
    return Release(values=values, model=model, patched=True)


def _refusal(seen: Observed, shown: RefusedModel) -> RefusedCandidate:
    is_candidate = shown.model.name == seen.candidate.name
    return RefusedCandidate(
        model=_with_known_prompt(seen, shown.model) or shown.model,
        requested=seen.candidate if is_candidate else None,
        outcome=shown.outcome,
        reason=Reason(shown.reason),
        message="only the rollout's status remembered this, as the database had lost it",
        vetoed=shown.veto_suite is not None,
        veto_suite=shown.veto_suite or None,
    )


def refusals_to_show(state: TargetState) -> list[RefusedModel]:
    """The refusals that no edit lifts. A rollback counts from when it is asked for."""
    change = state.change
    history = change.outcome if change and change.kind is ChangeKind.ROLL_BACK else state.history
    return [
        RefusedModel(
            model=without_prompt(each.model) or each.model,
            outcome=each.outcome,
            reason=each.reason,
            veto_suite=(each.veto_suite or "") if each.vetoed else None,
        )
        for each in history.refused
        if each.is_blocked or each.vetoed
    ][:REFUSALS_SHOWN]


def change_to_show(seen: Observed) -> UnfinishedChange | None:
    change = seen.state.change
    if change is None or not (change.kind.goes_forward or change.git):
        return None
    release = change.outcome.served or Release(values={})
    if change.kind.goes_forward:
        return UnfinishedChange(id=change.id, model=without_prompt(release.model))
    return UnfinishedChange(
        id=change.id,
        model=without_prompt(change.leaving),
        back_to=changes.listed(seen, Release(values=change.values) if change.undoes else release),
        undoes=change.undoes,
    )
