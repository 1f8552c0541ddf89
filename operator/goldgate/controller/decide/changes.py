"""Promoting, reverting and rolling back: whether it may begin, and what will stand then."""

from collections.abc import Sequence
from dataclasses import replace

from goldgate.api.baseline_file import RefusedCandidate, Violation
from goldgate.api.models import ModelIdentity
from goldgate.api.policy import GatePolicySpec
from goldgate.api.problem import Problem
from goldgate.api.reasons import Reason
from goldgate.api.rollout import Phase
from goldgate.api.target import Values
from goldgate.controller.decide import holds
from goldgate.controller.decide.beginning import begin, plan
from goldgate.controller.decide.observed import Observed, SuiteInfo
from goldgate.controller.decide.steps import (
    Record,
    Step,
    Wait,
    entry,
)
from goldgate.release.audit import OPERATOR, AuditAction
from goldgate.release.change import Change, ChangeKind
from goldgate.release.history import Pin, Release, ReleaseHistory, is_same
from goldgate.release.judging import after_promotion
from goldgate.release.run_parts import Note, Stage
from goldgate.release.runs import Run
from goldgate.targets.fit import mismatch
from goldgate.targets.serving import Serving
from goldgate.targets.values import render


def refuse(seen: Observed, run: Run, note: Note, *, stage: Stage = Stage.REFUSED) -> Record:
    row = entry(seen, AuditAction.REFUSE, note, run)
    return Record(row, (run.moved_to(stage, seen.now, note=note),))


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
    return serving_mismatch(
        seen, serving, run.candidate, run.asked.policy, render(serving.entries, run.candidate)
    )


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
    if seen.spec.verify and seen.spec.verify.canary and not seen.headway.has_canary:
        raise Problem(
            Reason.SERVICE_NOT_FOUND,
            f"no Service leads to a canary of {serving.title}: give its Argo Rollout a"
            " canaryService or previewService, or unset verify.canary",
        )
    values, history = render(serving.entries, run.candidate), seen.state.history
    earlier = [*filter(None, [history.served or _first_release(seen, serving, run)])]
    earlier += history.previous
    outcome = after_promotion(seen.screening, run, values, seen.inputs or "", earlier)
    consent = run.override or run.approval
    reason = (
        Reason.OVERRIDDEN if run.override else Reason.APPROVED if run.approval else Reason.PASSED
    )
    note = Note(reason=reason, message=f"setting {seen.describe(values)}")
    change = plan(seen, serving, ChangeKind.PROMOTE, values, outcome, note, run)
    return _in_turn(seen, serving) or begin(
        seen, serving, change, run, consent.by if consent else OPERATOR
    )


def _first_release(seen: Observed, serving: Serving, run: Run) -> Release | None:
    """What served before goldgate did, so that there is something to go back to."""
    if serving.names(serving.explicit, run.candidate, run.models.requested):
        return None
    named = serving.named(seen.spec.replay.engine)
    baseline = Pin(model=run.models.baseline) if run.models.baseline else None
    was_baseline = named and (not seen.spec.baseline or seen.spec.baseline.name == named.name)
    if was_baseline and not seen.state.history.baseline:
        return Release(
            values=serving.effective,
            model=run.models.baseline,
            requested=named,
            baseline=baseline,
            suite=None if run.override else run.asked.suite,
        )
    return Release(values=serving.effective, baseline=baseline)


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
    outcome = going_back(seen.state.history, release, note)
    change = plan(seen, serving, ChangeKind.REVERT, values, outcome, note, run)
    # It has a verdict only if it needed a security round.
    closed = run.moved_to(Stage.DECIDED, seen.now)
    return _in_turn(seen, serving) or begin(seen, serving, change, closed)


def ways_back(seen: Observed, serving: Serving) -> list[Release]:
    """The earlier releases that fit these fields and are not known to fail, newest first.

    What was last promoted is one of them while the workload holds something else. If that is an
    earlier release, someone has gone back by hand, and a rollback must not undo that.
    """
    history = seen.state.history

    def is_fit(release: Release) -> bool:
        fits = release.values.keys() == serving.explicit.keys()
        return fits and not seen.screening.is_known_to_fail(release)

    previous, served = list(filter(is_fit, history.previous)), history.served
    is_held = any(is_in(serving, serving.explicit, each) for each in (served, *previous) if each)
    return [served, *previous] if served and is_fit(served) and not is_held else previous


def is_in(serving: Serving, values: Values, release: Release) -> bool:
    if serving.with_initial(values) == serving.with_initial(release.values):
        return True
    return bool(release.model and serving.names(values, release.model, release.requested))


def way_out(seen: Observed, serving: Serving, change: Change) -> Release | None:
    """Where undoing a promotion leads: to what was there, or else to the last release.

    What was there will not do if it is the candidate itself, or blocked or vetoed.
    """
    history, failed = seen.state.history, change.outcome.served
    last = history.served or next(iter(change.outcome.previous), None)
    if last and (last.values.keys() != change.values.keys() or last.values == change.values):
        last = None
    if last and serving.with_initial(change.before) == serving.with_initial(last.values):
        return replace(last, values=change.before)
    if failed and is_in(serving, change.before, failed):
        return last
    barred = (each for each in history.refused if each.is_blocked or each.vetoed)
    if last and any(serving.names(change.before, each.model, each.requested) for each in barred):
        return last
    return Release(values=change.before)


def roll_back(
    seen: Observed, serving: Serving, earlier: Release, note: Note, actor: str = OPERATOR
) -> Record:
    history, run, served = seen.state.history, seen.gate.run, seen.state.history.served
    stranger = _stranger(seen, serving, earlier)
    after = blocking(history, stranger, note) if stranger else history
    if earlier is served:
        after = replace(after, served=replace(earlier, patched=True))
    else:
        after = going_back(after, earlier, note)
    note = Note(
        reason=note.reason, message=f"{note.message}; setting {seen.describe(earlier.values)}"
    )
    back = plan(seen, serving, ChangeKind.ROLL_BACK, earlier.values, after, note, None)
    if earlier is served:
        back = replace(back, leaving=stranger.model if stranger else None)
    # An older database's latest run is about an older release.
    if run and run.stage is Stage.PROMOTED and is_same(back.leaving, run.candidate):
        ended = run.as_not_serving().moved_to(Stage.ROLLED_BACK, seen.now, note=note)
        return begin(seen, serving, replace(back, run=run.id), ended, actor)
    # Whatever is being judged starts afresh, as its baseline may just have changed.
    afresh = replace(seen, state=replace(seen.state, pins=seen.state.pins + 1))
    return begin(afresh, serving, back, None, actor)


def _stranger(seen: Observed, serving: Serving, earlier: Release) -> Release | None:
    """The model that the workload holds, if that is neither what was promoted nor `earlier`."""
    values, run, history = serving.explicit, seen.gate.run, seen.state.history
    if any(is_in(serving, values, each) for each in (history.served, earlier) if each):
        return None
    known = [(each.model, each.requested) for each in history.previous]
    known += [(each.model, each.requested) for each in history.refused]
    known += [(run.candidate, run.models.requested)] if run else []
    known.append((seen.spec.candidate.unresolved(), seen.spec.candidate))
    for model, requested in known:
        if model and serving.names(values, model, requested):
            return Release(values=values, model=model, requested=requested)
    # Its weights were never hashed, so it is blocked by its name.
    named = serving.named(seen.spec.replay.engine)
    asked = named and named.model_copy(update={"sha256": None})
    return Release(values=values, model=asked.unresolved(), requested=asked) if asked else None


def going_back(history: ReleaseHistory, release: Release, note: Note) -> ReleaseHistory:
    """An earlier release serves, with the baseline of its time. The present one is blocked."""
    if history.served:
        history = blocking(history, history.served, note)
    return history.serving(replace(release, patched=True), history.previous)


def blocking(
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


def _in_turn(seen: Observed, serving: Serving) -> Wait | None:
    if seen.stored.busy_sibling:
        message = f"the rollout {seen.stored.busy_sibling} is changing {serving.title} first"
        return Wait(Phase.PROMOTING, Reason.WAITING_FOR_TURN, message, requeue_after=2)
    if pause := serving.workload.pause():
        return Wait(Phase.PROMOTING, Reason.WORKLOAD_PAUSED, f"{serving.title} {pause}")
    return None
