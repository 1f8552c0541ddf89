"""Promoting, reverting and rolling back: whether a change may begin, its start, and its end."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from goldgate.api.baseline_file import RefusedCandidate, Violation
from goldgate.api.meta import Json, digest_of
from goldgate.api.models import ModelIdentity, ModelRef, without_prompt
from goldgate.api.policy import GatePolicySpec
from goldgate.api.reasons import Problem, Reason
from goldgate.api.replay import settings_fingerprint
from goldgate.api.rollout import EarlierRelease, Phase
from goldgate.api.target import GitPlace, Values
from goldgate.controller.decide import holds
from goldgate.controller.decide.observed import Observed, SuiteInfo
from goldgate.controller.decide.steps import Record, Step, Wait, entry
from goldgate.release.audit import OPERATOR, AuditAction
from goldgate.release.change import Change, ChangeKind, ChangeStage, edit_by_others
from goldgate.release.history import (
    Pin,
    Release,
    ReleaseHistory,
    choose_rivals,
    is_same,
    question_digest,
)
from goldgate.release.judging import after_promotion
from goldgate.release.runs import Note, Run, Stage
from goldgate.release.target_state import Pods, TargetState
from goldgate.targets.copies import shares_a_tag, with_pins_of
from goldgate.targets.fit import integrity, mismatch, setup_of
from goldgate.targets.loadable import unloadable
from goldgate.targets.serving import Serving, render, short_name

_ACTIONS = {
    ChangeKind.PROMOTE: (AuditAction.PATCH, "Promote {model} to {workload}"),
    ChangeKind.REVERT: (AuditAction.ROLL_BACK, "Roll {workload} back to {model}"),
    ChangeKind.ROLL_BACK: (AuditAction.ROLL_BACK, "Roll {workload} back to {model}"),
    ChangeKind.RESTORE: (AuditAction.RESTORE, "Restore {model} to {workload}"),
}


def plan(
    seen: Observed,
    serving: Serving,
    kind: ChangeKind,
    values: Values,
    outcome: ReleaseHistory,
    note: Note,
    run: Run | None,
) -> Change:
    """Plan a change. If the values cannot be written, it raises before any audit row."""
    serving.patched(values)
    served = seen.state.history.served
    # After an edit by hand, Git still has what was promoted.
    in_git = served.values if served and kind is ChangeKind.ROLL_BACK else {}
    is_leaving_served = served and served.values != values and not kind.goes_forward
    loads = _to_load(serving, kind, values, outcome)
    return Change(
        id=new_id(seen, serving),
        kind=kind,
        stage=ChangeStage.LOADING if loads else ChangeStage.WRITING,
        load_into=serving.pool.load_into if serving.pool else None,
        loads=loads,
        since=seen.now,
        run=run.id if run else None,
        workload_uid=serving.uid,
        entries=list(serving.entries),
        before=serving.explicit,
        values=values,
        outcome=outcome,
        note=note,
        leaving=served.model if served else None,
        takes_back=served.values if served and is_leaving_served else seen.state.not_taken_back,
        git=seen.spec.target.git,
        is_own_place=has_committed_to(seen, seen.spec.target.git),
        replaces=[value for value in (*serving.explicit.values(), *in_git.values()) if value],
    )


def _to_load(
    serving: Serving, kind: ChangeKind, values: Values, outcome: ReleaseHistory
) -> ModelIdentity | None:
    """The release that the values name. What served before goldgate did is not its to load."""
    if serving.pool is None or (serving.holds(values) and not kind.goes_forward):
        return None
    models = (each.model for each in (outcome.served, *outcome.previous) if each and each.model)
    return next((m for m in models if serving.pool.load_into.is_named_in(values, m.sha256)), None)


def new_id(seen: Observed, serving: Serving) -> str:
    occasion = digest_of([seen.state.target, seen.state.revision, seen.now.isoformat()])
    return f"{seen.rollout.metadata.namespace}-{serving.name}"[:100] + f"-{occasion[:12]}"


def has_committed_to(seen: Observed, place: GitPlace | None) -> bool:
    return bool(place and seen.state.git and place.is_at(seen.state.git))


def begin(
    seen: Observed, serving: Serving, change: Change, run: Run | None, actor: str = OPERATOR
) -> Record:
    if change.git and not all(change.values.values()):
        raise Problem(Reason.UNWRITABLE_VALUE, "that release had no value which Git could be given")
    model, action = _arriving(serving, change), _ACTIONS[change.kind][0]
    row = entry(
        seen,
        action,
        change.note,
        run,
        actor=actor,
        before=seen.public(change.before),
        after=seen.public(change.values),
        integrity=integrity(serving, model, change.values) if model else "NameOnly",
        leaving=_leaving(seen, serving, change),
        arriving=model and model.name,
        workload=reference_to(serving),
        git=change.git and change.git.url,
    )
    if action is AuditAction.ROLL_BACK:
        # Always the model that is rolled back, whichever the run is about.
        leaving = change.leaving
        details = row.details | {"weights": leaving and leaving.sha256}
        row = row.model_copy(update={"candidate": leaving and leaving.name, "details": details})
    cause = _cause(seen, serving, change, run, actor)
    begun = replace(change, rollout=seen.rollout.essentials(), cause=cause)
    return Record(row, (run,) if run else (), replace(seen.state, change=begun))


def _arriving(serving: Serving, change: Change) -> ModelIdentity | None:
    """The model that the values are known to mean. An undo may put back someone else's."""
    served = change.outcome.served
    known = [each for each in (served, *change.outcome.previous) if each]
    if change.undoes:
        return next((each.model for each in known if means(serving, change.values, each)), None)
    return served.model if served else None


def _leaving(seen: Observed, serving: Serving, change: Change) -> str | None:
    served = seen.state.history.served
    is_held = served and means(serving, change.before, served)
    known = change.leaving if is_held or change.kind is ChangeKind.ROLL_BACK else None
    model = known or serving.named(seen.spec.replay.engine)
    return model.name if model else None


def name_as_it_stands(serving: Serving) -> str:
    """With the preview engine, any of the fields may be what tells it from a release."""
    public = [each for each in serving.entries if not each.writes("system")]
    return ModelRef.model_construct(values=serving.as_values(public)).name


def reference_to(serving: Serving) -> Json:
    """A reference to the workload. An audit row that has one is also an Event on the workload."""
    kind = serving.workload.kind
    return {
        "apiVersion": kind.api_version,
        "kind": kind.name,
        "name": serving.name,
        "uid": serving.uid,
    }


def _cause(seen: Observed, serving: Serving, change: Change, run: Run | None, actor: str) -> str:
    """The commit message. Others read it, so it has nothing that a model or a case said."""
    meta, model = seen.rollout.metadata, _arriving(serving, change)
    name = short_name(model.name if model else seen.describe(change.values))
    subject = _ACTIONS[change.kind][1].format(model=name, workload=serving.title)
    judged = run if change.kind is ChangeKind.PROMOTE else None
    facts = {
        "Rollout": f"{meta.namespace}/{meta.name}",
        "Reason": change.note.reason,
        "By": actor,
        "Verdict": judged and judged.verdict,
        "Run": change.run,
        "Model": model and model.name,
        "Weights": model and model.sha256,
        "Base": model and model.base_sha256,
        "Suite": judged and judged.asked.suite,
        "Policy": judged and judged.asked.policy.digest,
    }
    lines = [subject, "", *(f"Goldgate-{key}: {value}" for key, value in facts.items() if value)]
    return "\n".join("".join(c if c.isprintable() else " " for c in line) for line in lines)


def refuse(
    seen: Observed,
    run: Run | None,
    note: Note,
    state: TargetState | None = None,
    *,
    stage: Stage = Stage.REFUSED,
    **details: Any,
) -> Record:
    runs = (run.moved_to(stage, seen.now, note=note),) if run else ()
    return Record(entry(seen, AuditAction.REFUSE, note, run, **details), runs, state)


def write_error(serving: Serving, model: ModelIdentity) -> Note | None:
    try:
        serving.patched(render(serving.entries, model))
    except Problem as problem:
        return Note.of(problem)
    return None


def promotion_blocker(seen: Observed, serving: Serving, run: Run) -> Note | None:
    """Why the workload could not serve the candidate as it is evaluated."""
    if note := write_error(serving, run.candidate):
        return note
    values = render(serving.entries, run.candidate)
    if problem := unloadable(serving, run.candidate, values):
        return Note.of(problem)
    return serving_mismatch(seen, serving, run.candidate, run.asked.policy, values)


def serving_mismatch(
    seen: Observed,
    serving: Serving,
    model: ModelIdentity,
    policy: GatePolicySpec,
    values: Values | None = None,
) -> Note | None:
    engine, accepted = seen.spec.replay.engine, policy.accept_differences
    tools = isinstance(seen.refs.suite, SuiteInfo) and seen.refs.suite.offers_tools
    problem = mismatch(serving, model, engine, accepted, values, offers_tools=tools)
    return Note.of(problem) if problem else None


def promote(seen: Observed, serving: Serving, run: Run) -> Step:
    if cause := promotion_blocker(seen, serving, run):
        return refuse(seen, run, cause)
    if held := holds.before_patch(seen, run):
        return held
    if seen.spec.verify and seen.spec.verify.canary and not seen.readiness.has_canary:
        raise Problem(
            Reason.SERVICE_NOT_FOUND,
            f"no Service leads to a canary of {serving.title}: give its Argo Rollout a"
            " canaryService or previewService, or unset verify.canary",
        )
    values, history = render(serving.entries, run.candidate), seen.state.history
    earlier = [*filter(None, [history.served or _first_release(seen, serving, run)])]
    earlier += history.previous
    outcome = after_promotion(seen.screening, run, values, seen.inputs or "", earlier)
    assert outcome.served
    setup = setup_of(replace(serving, workload=serving.patched(values)), seen.spec.replay.engine)
    outcome = replace(outcome, served=replace(outcome.served, setup=setup))
    consent = run.override or run.approval
    reason = (
        Reason.OVERRIDDEN if run.override else Reason.APPROVED if run.approval else Reason.PASSED
    )
    note = Note(reason=reason, message=f"setting {seen.describe(values)}")
    change = plan(seen, serving, ChangeKind.PROMOTE, values, outcome, note, run)
    return _wait_for_turn(seen, serving) or begin(
        seen, serving, change, run, consent.by if consent else OPERATOR
    )


def _first_release(seen: Observed, serving: Serving, run: Run) -> Release | None:
    """What served before goldgate did, so that there is something to go back to."""
    if serving.names(serving.explicit, run.candidate, run.models.requested):
        return None
    named = serving.named(seen.spec.replay.engine)
    baseline = Pin(model=run.models.baseline) if run.models.baseline else None
    was_baseline = named and (not seen.spec.baseline or seen.spec.baseline.name == named.name)
    if was_baseline and not seen.state.history.baseline and _has_same_rivals(seen, serving, run):
        return Release(
            # By the time of a rollback, its tag may mean another image.
            values=with_pins_of(run.models.baseline, serving.effective),
            model=run.models.baseline,
            requested=named,
            baseline=baseline,
            suite=None if run.override else run.asked.suite,
        )
    return Release(values=serving.effective, baseline=baseline)


def _has_same_rivals(seen: Observed, serving: Serving, run: Run) -> bool:
    """Whether the workload still shows what it did when the run's baseline was chosen."""
    spec, engine = seen.spec, seen.spec.replay.engine
    rivals = choose_rivals(seen.state.history, seen.candidate, spec.baseline, serving, engine)
    return run.asked.question == question_digest(seen.inputs, settings_fingerprint(engine), rivals)


def revert(seen: Observed, serving: Serving, run: Run, earlier: Release) -> Step:
    values = render(serving.entries, run.candidate)
    release = replace(
        earlier,
        values=values,
        model=run.candidate,
        requested=run.models.requested,
        suite=run.asked.suite,
    )
    note = Note(
        reason=Reason.REVERTED, message=f"going back to {run.candidate.name}, an earlier release"
    )
    outcome = _going_back(seen.state.history, release, note)
    change = plan(seen, serving, ChangeKind.REVERT, values, outcome, note, run)
    # It has a verdict only if it needed a security round.
    closed = run.moved_to(Stage.DECIDED, seen.now)
    return _wait_for_turn(seen, serving) or begin(seen, serving, change, closed)


def ways_back(seen: Observed, serving: Serving) -> list[Release]:
    """The earlier releases that fit these fields and are not known to fail, newest first.

    What was last promoted is one of them while the workload holds something else. If that is an
    earlier release, it comes first: someone has gone back by hand, and a rollback confirms that.
    """
    history = seen.state.history

    def is_fit(release: Release) -> bool:
        fits = release.values.keys() == serving.explicit.keys()
        # A pool's clients would be left with no name to ask for.
        is_nameless = serving.pool and not all(release.values.values())
        return fits and not is_nameless and not seen.screening.is_known_to_fail(release)

    previous, served = list(filter(is_fit, history.previous)), history.served
    if served is None or means(serving, serving.explicit, served):
        return previous
    ways = [served, *previous] if is_fit(served) else previous
    return sorted(ways, key=lambda each: not means(serving, serving.explicit, each))


def left_in_git(seen: Observed, serving: Serving) -> Values | None:
    """What a failed undo left in Git, while no sync has brought it to the workload."""
    state = seen.state
    if state.change or state.foreign or not (state.not_taken_back and seen.spec.target.git):
        return None
    return None if serving.holds(state.not_taken_back) else state.not_taken_back


def means(serving: Serving, values: Values, release: Release) -> bool:
    if serving.with_initial(values) == serving.with_initial(release.values):
        return True
    return bool(release.model and serving.names(values, release.model, release.requested))


def _undo_target(seen: Observed, serving: Serving, change: Change) -> Release | None:
    """Where undoing a promotion leads: to the last release, or else to what was there.

    As with any rollback, an earlier release that someone has gone back to by hand comes first.
    """
    history, failed = seen.state.history, change.outcome.served
    last = history.served or next(iter(change.outcome.previous), None)
    if last and (last.values.keys() != change.values.keys() or last.values == change.values):
        last = None
    before = serving.with_initial(change.before)
    if last and not shares_a_tag(before, change.values):
        # Pinning it now would restart pods that the promotion never reached.
        before = with_pins_of(last.model, before)
    if last and before == serving.with_initial(last.values):
        return replace(last, values=change.before)
    if failed and means(serving, change.before, failed):
        return last
    is_failing = seen.screening.is_known_to_fail
    for earlier in history.previous:
        if means(serving, change.before, earlier) and not is_failing(earlier):
            return replace(earlier, values=change.before)
    is_refused = any(serving.names(change.before, r.model, r.requested) for r in history.refused)
    return last if last and (is_refused or not is_failing(last)) else Release(values=change.before)


def roll_back(
    seen: Observed, serving: Serving, earlier: Release, note: Note, actor: str = OPERATOR
) -> Record:
    history, run, served = seen.state.history, seen.gate.run, seen.state.history.served
    if left := left_in_git(seen, serving):
        return _undo_again(seen, serving, left, note, actor)
    foreign = _foreign_release(seen, serving, earlier)
    after = _blocking(history, foreign, note) if foreign else history
    if earlier is served:
        after = replace(after, served=replace(earlier, patched=True))
    else:
        after = _going_back(after, earlier, note)
    note = _setting(seen, note, earlier.values)
    back = plan(seen, serving, ChangeKind.ROLL_BACK, earlier.values, after, note, None)
    if earlier is served:
        back = replace(back, leaving=foreign.model if foreign else None)
    # An older database's latest run is about an older release.
    if run and run.stage is Stage.PROMOTED and is_same(back.leaving, run.candidate):
        ended = run.as_not_serving().moved_to(Stage.ROLLED_BACK, seen.now, note=note)
        return begin(seen, serving, replace(back, run=run.id), ended, actor)
    return _begin_afresh(seen, serving, back, actor)


def _undo_again(seen: Observed, serving: Serving, left: Values, note: Note, actor: str) -> Record:
    """Take `left` out of Git. The workload never had it, so what serves is not blocked."""
    history, values = seen.state.history, serving.explicit
    note = _setting(seen, note, values)
    refused = (r.model for r in history.refused if serving.names(left, r.model, r.requested))
    back = replace(
        plan(seen, serving, ChangeKind.ROLL_BACK, values, history, note, None),
        leaving=next(refused, None),
        takes_back=left,
        overtakes=True,
        replaces=[value for value in left.values() if value],
    )
    return _begin_afresh(seen, serving, back, actor)


def _setting(seen: Observed, note: Note, values: Values) -> Note:
    return Note(reason=note.reason, message=f"{note.message}; setting {seen.describe(values)}")


def _begin_afresh(seen: Observed, serving: Serving, back: Change, actor: str) -> Record:
    """Begin a way back. Whatever is being judged starts again, as its baseline may have changed."""
    afresh = replace(seen, state=replace(seen.state, pins=seen.state.pins + 1))
    return begin(afresh, serving, back, None, actor)


def _foreign_release(seen: Observed, serving: Serving, earlier: Release) -> Release | None:
    """The model that the workload holds, if that is neither what was promoted nor `earlier`."""
    values, run, history = serving.explicit, seen.gate.run, seen.state.history
    if any(means(serving, values, each) for each in (history.served, earlier) if each):
        return None
    known = [(each.model, each.requested) for each in history.previous]
    known += [(each.model, each.requested) for each in history.refused]
    known += [(run.candidate, run.models.requested)] if run else []
    known.append((seen.candidate.unresolved(), seen.candidate))
    for model, requested in known:
        if model and serving.names(values, model, requested):
            return Release(values=values, model=model, requested=requested)
    # Its weights were never hashed, so it is blocked by its name.
    named = serving.named(seen.spec.replay.engine)
    asked = named and named.model_copy(update={"sha256": None})
    return Release(values=values, model=asked.unresolved(), requested=asked) if asked else None


def _going_back(history: ReleaseHistory, release: Release, note: Note) -> ReleaseHistory:
    """An earlier release serves, with the baseline of its time. The present one is blocked."""
    if history.served:
        history = _blocking(history, history.served, note)
    return history.serving(replace(release, patched=True), history.previous)


def _blocking(
    history: ReleaseHistory,
    release: Release,
    note: Note,
    veto_suite: str | None = None,
    violations: Sequence[Violation] = (),
) -> ReleaseHistory:
    if release.model is None:
        return history
    refusal = RefusedCandidate(
        model=release.model,
        requested=release.requested,
        outcome="RolledBack",
        reason=note.reason,
        message=note.message,
        vetoed=veto_suite is not None,
        veto_suite=veto_suite,
        violations=list(violations),
    )
    return history.refusing(refusal)


def _wait_for_turn(seen: Observed, serving: Serving) -> Wait | None:
    if seen.stored.busy_sibling:
        message = f"the rollout {seen.stored.busy_sibling} is changing {serving.title} first"
        return Wait(Phase.PROMOTING, Reason.WAITING_FOR_TURN, message, requeue_after=2)
    if pause := serving.workload.pause():
        return Wait(Phase.PROMOTING, Reason.WORKLOAD_PAUSED, f"{serving.title} {pause}")
    return None


def releases(seen: Observed, serving: Serving) -> list[Release]:
    """What `goldgate rollback` can go back to, alike for the status and for the request."""
    change = seen.state.change
    if left_in_git(seen, serving):
        return [seen.state.history.served or Release(values=serving.explicit)]
    if change is None:
        return ways_back(seen, serving)
    # A change that is under way can only be undone.
    before = _undo_target(seen, serving, change) if change.kind.goes_forward else None
    return [before] if before else []


def id_of(release: Release) -> str:
    return digest_of([release.values, release.model and release.model.fingerprint])[:12]


def listed(seen: Observed, release: Release) -> EarlierRelease:
    model, requested = release.model, release.requested.name if release.requested else None
    name = model.name if model else seen.describe(release.values)
    return EarlierRelease(
        id=id_of(release),
        model=name,
        requested=None if requested == name else requested,
        digest=model.sha256 if model else None,
        identity=without_prompt(model),
        values={field: value for field, value in seen.public(release.values).items() if value}
        or None,
    )


def settled(seen: Observed, change: Change, pods: Pods | None) -> TargetState:
    return replace(
        seen.state,
        history=change.outcome,
        change=None,
        workload_uid=change.workload_uid,
        foreign=None,
        not_taken_back=None,
        patch_was_undone=False,
        pods=pods,
        git=change.git,
    )


def gone_back(seen: Observed, serving: Serving, change: Change, note: Note | None = None) -> Record:
    """End a rollback or restore. Values that are not in place are reported afterwards."""
    is_in_place = serving.holds(change.values)
    is_returning = is_in_place and change.kind is ChangeKind.ROLL_BACK
    state = settled(seen, change, Pods.RETURNING if is_returning else seen.state.pods)
    state = replace(state, patch_was_undone=not is_in_place)
    if note or (change.git and not is_in_place):
        state = replace(state, not_taken_back=change.takes_back)
    if note is None:
        return Record(state=state)
    is_edited = is_in_place and change.before != change.values
    edit = {"after": seen.public(change.values), **edit_by_others(serving)} if is_edited else {}
    # It was given up, so the status must not say RolledBack, nor the place count as its own.
    return refuse(seen, seen.changing_run, note, replace(state, git=seen.state.git), **edit)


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
        history = _blocking(history, failed, note, veto_suite, violations)
    before = _undo_target(seen, serving, change)
    if before is None and change.git and not change.stage.is_written:
        # Its proposal has to be withdrawn.
        before = Release(values=change.before)
    if before is None:
        return _left_in_place(seen, change, history, note, actor)
    back = replace(
        plan(seen, serving, ChangeKind.ROLL_BACK, before.values, history, note, run),
        leaving=failed.model if failed else None,
        undoes=change.id,
        takes_back=change.values,
        overtakes=bool(change.git) and not change.stage.has_arrived,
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
    """End a failed promotion that has nothing to go back to. It counts as a rejection."""
    message = (
        f"{note.message}. The workload held {seen.describe(change.before)} already, and no earlier"
        " release is known, so nothing was undone: set another value, or release another candidate"
    )
    run, note = seen.changing_run, Note(reason=note.reason, message=message)
    for refusal in history.refused:
        if refusal not in seen.state.history.refused:
            history = history.refusing(refusal.model_copy(update={"outcome": "Rejected"}))
    state = replace(seen.state, history=history, change=None)
    return refuse(seen, run, note, state, actor=actor, written=change.stage.has_arrived)


def abandon(seen: Observed, note: Note) -> Record:
    run, state, serving = seen.changing_run, replace(seen.state, change=None), seen.refs.serving
    details: Json = {"written": bool(seen.state.change and seen.state.change.stage.has_arrived)}
    if note.reason is Reason.CHANGED_BY_OTHERS and isinstance(serving, Serving):
        details |= {"after": seen.public(serving.effective), **edit_by_others(serving)}
    if note.reason in (Reason.WINDOW_CLOSED, Reason.AWAITING_ENVIRONMENT, Reason.NOT_ASKABLE):
        # Its verdict stands, and the change is begun again in time.
        return Record(entry(seen, AuditAction.NOTICE, note, run, **details), state=state)
    stage = Stage.SUPERSEDED if note.reason is Reason.SUPERSEDED else Stage.REFUSED
    return refuse(seen, run, note, state, stage=stage, **details)


def give_up(seen: Observed, problem: Problem) -> Record | None:
    """Abandon a change that cannot go on, unless the rollout is there to wait until it can."""
    change = seen.state.change
    if change is None:
        return None
    if seen.is_deleted:
        message = f"no rollout names it now, and its patch cannot be followed: {problem.message}"
        return abandon(seen, Note(reason=Reason.DELETED, message=message))
    is_field_gone = (
        change.entries != seen.spec.target.entries and problem.reason.means_field_is_gone
    )
    if is_field_gone or change.load_into not in (None, seen.spec.target.load_into):
        message = "the field that was being changed is gone"
        return abandon(seen, Note(reason=Reason.SUPERSEDED, message=message))
    return None


def changed_by_others(seen: Observed, serving: Serving, change: Change) -> Note:
    remedy = "If Git declares the field, have the GitOps tool ignore it, or use target.git; then"
    verb = "rollback" if change.kind is ChangeKind.ROLL_BACK else "retry"
    message = (
        f"someone else set {seen.describe(serving.explicit)} during the rollout."
        f" {'To go on,' if change.git else remedy} `goldgate {verb}`"
    )
    return Note(reason=Reason.CHANGED_BY_OTHERS, message=message)
