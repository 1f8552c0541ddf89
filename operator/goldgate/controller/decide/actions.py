"""Answering what people ask. Each request is answered once, with an audit row."""

from dataclasses import replace

from pydantic import ValidationError

from goldgate.api.baseline_file import BaselineFile, RefusedCandidate
from goldgate.api.models import ModelIdentity
from goldgate.api.policy import GatePolicySpec
from goldgate.api.reasons import Problem, Reason
from goldgate.api.rollout import Action, LastAction, Verb
from goldgate.controller.decide import between_releases, changes, evaluation
from goldgate.controller.decide.observed import Observed, PendingAction
from goldgate.controller.decide.steps import Record, entry, timestamp
from goldgate.gate.decision import Verdict
from goldgate.release.audit import AuditAction
from goldgate.release.history import Pin, Release, ReleaseHistory, is_same
from goldgate.release.phases import awaits_an_environment, may_be_approved
from goldgate.release.runs import Consent, Note, Run, RunKind, Stage
from goldgate.targets.serving import Serving, render
from goldgate_scorers.errors import describe as describe_error


def answer(seen: Observed) -> Record | None:
    if seen.request is None:
        return None
    action = seen.request.action
    try:
        record = _carry_out(seen, seen.request)
    except Problem as problem:
        note = Note(reason=problem.reason, message=f"{action.verb[:32]} refused: {problem.message}")
        actor = action.by if seen.request.is_authenticated else "unauthenticated"
        record = Record(entry(seen, AuditAction.DENY, note, None, actor=actor))
    assert record.entry
    last = LastAction(
        id=action.id,
        action=action.verb[:32],
        accepted=record.entry.action is not AuditAction.DENY,
        message=record.entry.message[:1024],
        time=timestamp(seen.now),
        candidate=seen.candidate.name,
    )
    state = (record.state or seen.state).answering(seen.rollout.metadata.uid, last)
    # Anyone can be refused without end. The status still says so.
    is_kept = last.accepted or not seen.stored.no_room
    return replace(record, entry=record.entry if is_kept else None, state=state)


def _carry_out(seen: Observed, request: PendingAction) -> Record:
    action = request.action
    if not request.is_authenticated:
        raise Problem(
            Reason.ADMISSION_POLICY_MISSING,
            "nothing checks who asked, and a typed name is not believed. Install goldgate's"
            " admission policy, then ask again",
        )
    if action.verb not in tuple(Verb):
        raise Problem(Reason.INVALID_ACTION, f"use one of {', '.join(Verb)}")
    if isinstance(seen.refs.serving, Problem):
        raise seen.refs.serving
    # A baseline file brings back refusals that the database has lost.
    fixes = action.verb == Verb.PIN and not seen.stored.no_room
    if seen.hold and not fixes and action.verb not in (Verb.ABORT, Verb.ROLLBACK):
        raise seen.hold
    if action.verb == Verb.PIN:
        return _pin(seen, seen.refs.serving, action)
    run = seen.gate.run
    # Stopping something is safe whatever has changed since; letting it through is not.
    stop = {Verb.ABORT: _abort, Verb.ROLLBACK: _roll_back}.get(Verb(action.verb))
    # An older database may lack the run that the status names, or have none at all.
    is_lost = (seen.stored.lost_head or not run) and action.run == (seen.rollout.status.run or "")
    if stop and (is_lost or (run and run.id == action.run)):
        return stop(seen, seen.refs.serving, action)
    if run is None or run.id != action.run or not (seen.current_run and seen.inputs):
        raise Problem(Reason.STALE_ACTION, f"{action.run[:64]!r} is not the current run")
    handlers = {Verb.APPROVE: _approve, Verb.RETRY: _retry, Verb.OVERRIDE: _override}
    return handlers[Verb(action.verb)](seen, seen.refs.serving, run, action)


def _note(reason: Reason, action: Action) -> Note:
    because = f": {action.reason[:1024]}" if action.reason else ""
    return Note(reason=reason, message=f"{action.verb} by {action.by}{because}")


def _not_now(cause: str) -> Problem:
    return Problem(Reason.NOT_APPLICABLE, cause)


def _require_no_change(seen: Observed) -> None:
    if (change := seen.state.change) and change.kind.goes_forward:
        raise _not_now("the workload is being changed; wait for that, or abort it")
    if change:
        how = "merge or close its pull request" if change.is_proposed else "wait for that"
        raise _not_now(f"the workload is on its way back, which cannot be aborted; {how}")


def _approve(seen: Observed, _: Serving, run: Run, action: Action) -> Record:
    if not may_be_approved(run) or run.approval:
        raise _not_now("the run is not awaiting approval")
    approved = replace(run, consent=Consent(by=action.by, reason=action.reason))
    row = entry(seen, AuditAction.APPROVE, _note(Reason.APPROVED, action), run, actor=action.by)
    return Record(row, (approved,))


def _abort(seen: Observed, serving: Serving, action: Action) -> Record:
    note, change, run = _note(Reason.ABORTED, action), seen.state.change, seen.gate.run
    if change and change.kind.goes_forward:
        return changes.undo(seen, serving, change, note, action.by)
    if seen.stored.lost_head and not seen.current_run:
        return _abort_held(seen, note, action.by)
    is_waiting = run and (run.stage is Stage.DECIDED or awaits_an_environment(run))
    _require_no_change(seen)
    if not (run and (run.stage.is_open or is_waiting)):
        raise _not_now("nothing is under way")
    row = entry(seen, AuditAction.ABORT, note, run, actor=action.by)
    # Remembered, or the next edit of the suite would start it again.
    refusal = RefusedCandidate(
        model=run.candidate,
        requested=run.models.requested,
        outcome="Aborted",
        reason=note.reason,
        message=note.message,
    )
    state = None if run.kind is RunKind.MEASURE else seen.state.refusing(refusal)
    return Record(row, (run.moved_to(Stage.REFUSED, seen.now, note=note),), state)


def _abort_held(seen: Observed, note: Note, actor: str) -> Record:
    """Abort a candidate that has no run while the database is behind, but would get one."""
    asked, state = seen.candidate, seen.state
    served, model = state.history.served, asked.unresolved().model_copy(update={"sha256": None})
    if served and (served.requested == asked or (served.model and served.model.name == asked.name)):
        raise _not_now("nothing is under way")
    refusal = RefusedCandidate(
        model=model, requested=asked, outcome="Aborted", reason=note.reason, message=note.message
    )
    state = state.refusing(refusal)
    if change := state.change:
        state = replace(state, change=replace(change, outcome=change.outcome.refusing(refusal)))
    return Record(entry(seen, AuditAction.ABORT, note, None, actor=actor), state=state)


def _retry(seen: Observed, serving: Serving, run: Run, action: Action) -> Record:
    _require_no_change(seen)
    note, history = _note(Reason.RETRIED, action), seen.state.history
    served = history.served
    if seen.state.foreign and seen.may_patch and served and is_same(served.model, run.candidate):
        return between_releases.restore(seen, serving, served, note, actor=action.by)
    if run.stage.is_open or run.stage in (Stage.CONCLUDED, Stage.PROMOTED):
        raise _not_now("the run has not stopped short")
    if run.has_stopped_short:
        raise _not_now("its calls are spent: raise the policy's maxCalls, and it goes on by itself")
    refusals = seen.screening.refusals_of(run.candidate, run.models.requested)
    if run.stage is Stage.REFUSED and any(each.outcome == "RolledBack" for each in refusals):
        # The status shows an Error, and whoever retries that does not mean to lift a block.
        raise _not_now(
            f"it would release {run.candidate.name}, which was rolled back. Finish going back with"
            " `goldgate rollback`, or edit the rollout. A retry then lifts the block"
        )
    extensions = run.asked.extensions + (run.verdict is Verdict.INCONCLUSIVE)
    again = evaluation.next_attempt(seen, serving, run, extensions=extensions)
    row = entry(seen, AuditAction.RETRY, note, run, actor=action.by)
    for refusal in refusals:
        history = history.unblocking(refusal, again.asked.question)
    return Record(row, (again,), replace(seen.state, history=history))


def _roll_back(seen: Observed, serving: Serving, action: Action) -> Record:
    note, change = _note(Reason.ROLLED_BACK, action), seen.state.change
    options = changes.releases(seen, serving)
    chosen = next((each for each in options if action.data in ("", changes.id_of(each))), None)
    if change and change.kind.goes_forward and chosen:
        return changes.undo(seen, serving, change, note, action.by)
    _require_no_change(seen)
    if isinstance(seen.refs.policy, GatePolicySpec) and not seen.may_patch:
        raise _not_now("the policy is a dry run, which never patches")
    if isinstance(seen.refs.policy, Problem) and seen.spec.target.git != seen.state.git:
        # Nothing has checked the new place.
        raise seen.refs.policy
    if not options:
        raise _not_now("every earlier release with these fields is known to fail, or there is none")
    if chosen is None:
        raise _not_now("that is no longer a release to go back to: see status.earlier")
    return changes.roll_back(seen, serving, chosen, note, action.by)


def _override(seen: Observed, serving: Serving, run: Run, action: Action) -> Record:
    _require_no_change(seen)
    if not action.reason.strip():
        raise Problem(Reason.INVALID_ACTION, "an override needs a reason")
    if run.asked.policy.override == "Never" or not seen.may_patch:
        raise Problem(Reason.NOT_ALLOWED, "the policy allows no override")
    if run.stage in (Stage.PROMOTED, Stage.CONCLUDED) or run.kind is RunKind.MEASURE:
        raise _not_now("the candidate is serving, or its verdict is just being recorded")
    is_vetoed = run.vetoed or seen.screening.veto(run.candidate, run.models.requested)
    if is_vetoed and run.asked.policy.override != "LiftVeto":
        raise Problem(
            Reason.VETO_STANDS, "the candidate has a security veto, which this policy keeps"
        )
    consent = Consent(by=action.by, reason=action.reason)
    again = evaluation.next_attempt(seen, serving, run).as_override(consent, run.candidate)
    closed = (run.moved_to(Stage.SUPERSEDED, seen.now),) if run.stage.is_open else ()
    row = entry(
        seen, AuditAction.OVERRIDE, _note(Reason.OVERRIDDEN, action), again, actor=action.by
    )
    return Record(row, (*closed, again))


def _may_restore_served_from_file(
    seen: Observed, history: ReleaseHistory, served: ModelIdentity
) -> bool:
    """Whether what a file says was serving may be patched in with no verdict, like an override."""
    allows = isinstance(seen.refs.policy, GatePolicySpec) and seen.refs.policy.override != "Never"
    is_refused = any(is_same(refusal.model, served) for refusal in history.refused)
    return allows and history.served is None and not is_refused


def _pin(seen: Observed, serving: Serving, action: Action) -> Record:
    _require_no_change(seen)
    try:
        file = BaselineFile.model_validate_json(action.data)
    except ValidationError as error:
        raise Problem(Reason.INVALID_ACTION, describe_error(error)) from None
    if not seen.spec.replay.engine.can_replay(file.baseline):
        raise Problem(Reason.INVALID_ACTION, "the rollout's engine cannot replay this baseline")
    pin, history = Pin(model=file.baseline), seen.state.history
    for refusal in reversed(file.refused):
        history = history.refusing(refusal)
    history = replace(history, tries=max(history.tries, file.tries, key=lambda each: each.count))
    served, workload_uid = history.served, seen.state.workload_uid
    if file.served and _may_restore_served_from_file(seen, history, file.served):
        values = render(serving.entries, file.served)
        served = Release(values=values, model=file.served, patched=True, draws=file.served_draws)
        workload_uid = None
    # Without `served` it restores nothing: a person has chosen what a candidate must match.
    is_chosen = file.served is None
    is_compared = file.compare_served and not is_chosen
    served = served and replace(served, baseline=pin, is_compared=is_compared)
    state = replace(
        seen.state,
        history=replace(history, baseline=pin, served=served),
        workload_uid=workload_uid,
        pins=seen.state.pins + 1,
    )
    note = _note(Reason.BASELINE_SET, action)
    note = Note(reason=note.reason, message=f"the baseline is {pin.model.name} ({note.message})")
    before = seen.state.history.baseline
    was = before and before.model.to_json()
    row = entry(
        seen, AuditAction.PIN, note, None, actor=action.by, before=was, after=file.to_json()
    )
    return Record(row, (), state)
