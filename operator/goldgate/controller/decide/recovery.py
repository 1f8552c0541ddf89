"""Bringing a target's state up to what the rollout's status remembers."""

from dataclasses import replace

from goldgate.api.baseline_file import RefusedCandidate
from goldgate.api.models import ModelIdentity
from goldgate.api.problem import Problem
from goldgate.api.prompts import with_prompt, without_prompt
from goldgate.api.reasons import Reason
from goldgate.api.rollout import REFUSALS_SHOWN, EarlierRelease, RefusedModel, UnfinishedChange
from goldgate.api.target import Values
from goldgate.controller.decide import changes, earlier
from goldgate.controller.decide.beginning import plan
from goldgate.controller.decide.observed import Observed
from goldgate.controller.decide.steps import Record, entry
from goldgate.release.audit import AuditAction
from goldgate.release.change import Change, ChangeKind, ChangeStage
from goldgate.release.history import Pin, Release, ReleaseHistory, is_same
from goldgate.release.run_parts import Note, Stage
from goldgate.release.target_state import TargetState
from goldgate.targets.serving import Serving
from goldgate.targets.values import render, unescape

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
    """With a new database or a renamed field, the baseline must not slide to what is serving."""
    status, state, former = seen.rollout.status, seen.state, seen.stored.former_state
    if isinstance(seen.refs.serving, Problem):
        return None
    if former and _is_heir(state, former):
        history = ReleaseHistory(baseline=former.history.baseline or state.history.baseline)
        for refusal in reversed([*former.history.refused, *state.history.refused]):
            history = history.refusing(refusal)
        state = replace(state, inherited=(former.target, former.revision))
        note = Note(reason=Reason.BASELINE_KEPT, message=f"carried over from {former.target}")
    elif _is_only_in_status(seen) and (baseline := _whole(seen, status.baseline)):
        history = ReleaseHistory(baseline=Pin(model=baseline))
        message = "the database lacked the baseline, which the rollout's status still had"
        note = Note(reason=Reason.BASELINE_RECOVERED, message=message)
    else:
        return None
    model = _whole(seen, status.serving)
    if model and _fits(seen.refs.serving, model):
        values = render(seen.refs.serving.entries, model)
        if seen.refs.serving.holds(values):
            served = Release(values=values, model=model, baseline=history.baseline, patched=True)
            history = history.serving(served, [])
    pinned = history.baseline.model.to_json() if history.baseline else None
    row = entry(seen, AuditAction.PIN, note, None, baseline=pinned)
    return Record(row, state=replace(state, history=history))


def lost_baseline(seen: Observed) -> Problem | None:
    """Of what `recover_state` has left."""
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


def _whole(seen: Observed, model: ModelIdentity | None) -> ModelIdentity | None:
    """A model from the status, with its prompt if that is still written anywhere."""
    former, serving = seen.stored.former_state, seen.refs.serving
    served = former and former.history.served
    refs = (seen.spec.candidate, seen.spec.baseline, served.model if served else None)
    known = [ref.system for ref in refs if ref]
    history = seen.state.history
    known += [
        each.model.system for each in (history.served, *history.previous) if each and each.model
    ]
    if isinstance(serving, Serving):
        values = (*serving.effective.values(), *serving.initial.values())
        known += [unescape(value) for value in values if value]
    return with_prompt(model, known)


def _is_heir(state: TargetState, former: TargetState) -> bool:
    """Another field keeps a state of its own. The same one in a named container does not."""
    is_same_field = state.target.partition("@")[0] == former.target.partition("@")[0]
    is_new = former.history != ReleaseHistory() and state.inherited != (
        former.target,
        former.revision,
    )
    return is_new and not state.change and (is_same_field or state.history == ReleaseHistory())


def catch_up(seen: Observed) -> Record | None:
    """Once for each loss of rows, as after an older backup is restored."""
    stored, state, serving = seen.stored, seen.state, seen.refs.serving
    lost = [mark for mark in (stored.lost_head, stored.lost_row) if mark]
    if set(lost) <= set(state.recovered) or isinstance(serving, Problem) or lost_baseline(seen):
        return None
    state = replace(state, recovered=lost)
    if stored.lost_row and stored.lost_row not in seen.state.recovered:
        history = _as_in_status(seen, serving)
        change = _lost_change(seen, serving, history)
        state = replace(state, history=history, change=change, drift=None, soaks=[], foreign=None)
    elif not state.change or serving.holds(state.change.values):
        return Record(state=state)
    else:
        state = replace(state, change=_lost_change(seen, serving, state.history))
    # A Pass from before the backup is screened again, against what has been refused since.
    state = replace(state, pins=state.pins + 1)
    served = state.history.served
    model = served.model if served and serving.holds(served.values) else None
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
    """The one that the status tells of, if it may have been written. It has no run or audit row."""
    status, shown = seen.rollout.status, seen.rollout.status.change
    if shown is None or status.target != seen.state.target:
        return None
    model = _whole(seen, shown.model)
    values = render(serving.entries, model) if model and _fits(serving, model) else {}
    if shown.back_to:
        back = next(iter(_made_out(seen, serving, [shown.back_to], history)), None)
        if back is None:
            return None
        outcome = history if shown.undoes else history.serving(back, history.previous)
        change = plan(seen, serving, ChangeKind.ROLL_BACK, back.values, outcome, _LOST, None)
        replaces = [*change.replaces, *filter(None, values.values())]
        return replace(change, id=shown.id, undoes=shown.undoes, leaving=model, replaces=replaces)
    if not (values and (serving.holds(values) or seen.spec.target.git)):
        return None
    outcome = replace(history, served=Release(values=values, model=model), previous=[])
    change = plan(seen, serving, ChangeKind.PROMOTE, values, outcome, _LOST, None)
    before = _made_out(seen, serving, status.earlier or [], history)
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
    shown = [] if status.change else _made_out(seen, serving, status.earlier or [], history)
    known = [*shown, *(each for each in known if each not in shown)]
    baseline = _whole(seen, status.baseline)
    if baseline and not (history.baseline and is_same(history.baseline.model, baseline)):
        history = replace(history, baseline=Pin(model=baseline))
    if not (known or status.serving):
        return history
    release, doubt = _release_in_status(seen, serving, known), status.condition("Unverified")
    unverified = doubt.message if doubt else None
    return history.serving(
        replace(release, baseline=history.baseline, unverified=unverified), known
    )


def _made_out(
    seen: Observed, serving: Serving, listed: list[EarlierRelease], history: ReleaseHistory
) -> list[Release]:
    """Those whose values are known exactly. The history's baseline is no later than theirs."""
    found = []
    for shown in listed:
        model = _whole(seen, shown.identity)
        tried: list[Values] = [
            {field: (shown.values or {}).get(field) for field in serving.explicit}
        ]
        tried += [render(serving.entries, model)] if model and _fits(serving, model) else []
        pin = history.baseline or (Pin(model=model) if model else None)
        made = (Release(values=values, model=model, baseline=pin) for values in tried)
        releases = filter(None, (history.served, *history.previous, *made))
        found += [each for each in releases if earlier.id_of(each) == shown.id][:1]
    return found


def _release_in_status(seen: Observed, serving: Serving, known: list[Release]) -> Release:
    shown = seen.rollout.status.serving
    same = next((each for each in known if is_same(without_prompt(each.model), shown)), None)
    model = same.model if same else _whole(seen, shown)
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
    is_candidate = shown.model.name == seen.spec.candidate.name
    return RefusedCandidate(
        model=_whole(seen, shown.model) or shown.model,
        requested=seen.spec.candidate if is_candidate else None,
        outcome=shown.outcome,
        reason=Reason(shown.reason),
        message="only the rollout's status remembered this, as the database had lost it",
        vetoed=shown.veto_suite is not None,
        veto_suite=shown.veto_suite or None,
    )


def refusals_to_show(state: TargetState) -> list[RefusedModel]:
    """Those that no edit lifts. A rollback counts from when it is asked for."""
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
        back_to=earlier.listed(seen, Release(values=change.values) if change.undoes else release),
        undoes=change.undoes,
    )
