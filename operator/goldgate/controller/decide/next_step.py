"""The order in which a rollout's concerns are taken."""

from dataclasses import replace

from goldgate.api.models import Side
from goldgate.api.reasons import Problem, Reason
from goldgate.api.rollout import Phase
from goldgate.controller.decide import (
    actions,
    between_releases,
    changes,
    drift,
    evaluation,
    following,
    holds,
    loading,
    outcome,
    preview,
    rolling_out,
)
from goldgate.controller.decide.observed import Observed
from goldgate.controller.decide.steps import Record, Step, Wait, supersede
from goldgate.release.judging import with_try, with_vetoes
from goldgate.release.runs import Note, Stage

_SUPERSEDED = Note(
    reason=Reason.SUPERSEDED, message="the rollout, its suite or its policy has changed"
)
_OTHER_POD = Note(reason=Reason.SUPERSEDED, message="the pod that was being judged has changed")


def next_step(seen: Observed) -> Step:
    try:
        step = _next_step(seen)
        if isinstance(step, Wait) and not seen.is_deleted:
            step = drift.attend(seen, step)
        step = holds.unless_held(seen, step)
        if isinstance(step, Wait):
            return between_releases.watch_soak(seen, is_idle=True) or loading.with_next_unloading(
                seen, step
            )
        return step
    except Problem as problem:
        return Wait.pending(problem)


def _next_step(seen: Observed) -> Step:
    if recovered := between_releases.recover_state(seen) or between_releases.catch_up(seen):
        return recovered
    if step := actions.answer(seen) or _supersede(seen) or between_releases.watch_soak(seen):
        return step
    serving = seen.refs.serving
    if isinstance(serving, Problem):
        return changes.give_up(seen, serving) or _wait_for(seen, serving)
    if listing := loading.keep_listed(seen, serving):
        return listing
    if seen.state.change:
        return rolling_out.carry_on(seen, serving, seen.state.change)
    if step := between_releases.watch_pods(seen) or following.watch_files(seen):
        return step
    if lost := between_releases.lost_baseline(seen):
        return _wait_for(seen, lost)
    if isinstance(seen.refs.policy, Problem):
        return _wait_for(seen, seen.refs.policy)
    if step := between_releases.watch_served(seen, serving) or between_releases.watch_fit(
        seen, serving, seen.refs.policy
    ):
        return step
    if step := between_releases.watch_setup(seen, serving):
        return step
    if seen.spec.suspend:
        return Wait(Phase.PENDING, Reason.SUSPENDED, "spec.suspend is set: nothing new is started")
    if isinstance(seen.refs.suite, Problem):
        return _wait_for(seen, seen.refs.suite)

    if step := drift.roll_back_on_alarm(seen, serving):
        return step
    if seen.refs.unmet:
        return _wait_for(seen, seen.refs.unmet)

    run = seen.current_run
    if run is None:
        if step := following.before_a_run(seen):
            return step
        begun = evaluation.begin(seen, serving, seen.refs.suite, seen.refs.policy)
        return between_releases.take_back(seen, serving, begun)
    if run.stage.is_open:
        return evaluation.carry_on(seen, serving, run)
    if run.stage is Stage.CONCLUDED:
        return outcome.record_decision(seen, serving, run)
    step = outcome.follow(seen, serving, run)
    return (following.after_a_run(seen, step) if isinstance(step, Wait) else None) or step


def _supersede(seen: Observed) -> Step | None:
    run = seen.gate.run
    lack, note = seen.stored.no_room, None if seen.current_run else _SUPERSEDED
    is_outdated = run and not note and preview.is_outdated(seen, run)
    note = _OTHER_POD if is_outdated else note or (preview.why_stranded(seen, run) if run else None)
    if run and run.stage.is_open and lack and lack.reason is Reason.RECORD_QUOTA_EXCEEDED:
        # Its policy decides how many more trials it would store.
        note = note or Note.of(lack)
    if run and note and (run.stage.is_undecided or is_outdated):
        # An edit that lands between a violation and its verdict must not erase it.
        sides = {Side.CANDIDATE: run.candidate, **run.models.rivals}
        history = with_vetoes(seen.state.history, run, seen.gate.tally, sides)
        # Withdrawing a candidate that is doing badly must not save a try.
        state = replace(
            seen.state, history=with_try(history, run) if run.status.evidence else history
        )
        is_of_this_target = run.owner.target == state.target and state != seen.state
        return supersede(seen, run, note, state if is_of_this_target else None)
    return None


def _wait_for(seen: Observed, problem: Problem) -> Step:
    """Wait for a reference. A job that has started goes on, as it may be back in a moment."""
    run = seen.current_run
    if run and run.stage is Stage.QUEUED and seen.gate.job is None and not run.override:
        # It would hold a place in the queue for as long as the problem lasts.
        return Record(runs=(run.moved_to(Stage.SUPERSEDED, seen.now),))
    if run and run.stage is Stage.RUNNING and (step := evaluation.check_job(seen, run)):
        return step
    return Wait.pending(problem)
