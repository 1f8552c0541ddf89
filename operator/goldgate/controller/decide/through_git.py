"""A change on its way through Git: the commit, any merge, and the sync."""

from dataclasses import replace

from goldgate.api.meta import Json
from goldgate.api.reasons import Problem, Reason
from goldgate.api.rollout import Phase
from goldgate.api.target import GitTarget, Values
from goldgate.controller.decide import changes, holds
from goldgate.controller.decide.observed import Observed
from goldgate.controller.decide.steps import Record, StartCommit, Step, Wait, amend, entry
from goldgate.release.audit import AuditAction, AuditEntry
from goldgate.release.change import (
    Change,
    ChangeKind,
    ChangeStage,
    CommitRequest,
    CommitResult,
    CommitState,
    branch_of,
)
from goldgate.release.runs import Note
from goldgate.report.data import Report, RunFacts
from goldgate.report.markdown import code, markdown
from goldgate.targets.serving import Serving

_POLL_SECONDS = 30
_SOON_SECONDS = 5


def deliver(seen: Observed, serving: Serving, change: Change, stop: Note | None) -> Step:
    assert change.git
    if change.overtakes and change.takes_back and serving.holds(change.takes_back):
        name = change.leaving.name if change.leaving else None
        row = _synced(seen, change.takes_back, name, ": it was merged before it could be undone")
        return amend(seen, replace(change, overtakes=False, before=serving.explicit), row)
    if change.stage is ChangeStage.AWAITING_SYNC:
        return _follow(seen, serving, change) or _await_sync(seen, serving, change, change.git)
    return _commit(seen, serving, change, change.git, stop)


def _synced(seen: Observed, values: Values, name: str | None, remark: str = "") -> AuditEntry:
    message = f"{seen.spec.target.title} has {seen.describe(values)}{remark}"
    note, after = Note(reason=Reason.SYNCED, message=message), seen.public(values)
    return entry(seen, AuditAction.NOTICE, note, seen.changing_run, after=after, arriving=name)


def start_over(seen: Observed, serving: Serving, change: Change) -> Record:
    """A new workload gets what Git has."""
    is_in_git = change.stage.is_written
    return amend(seen, change.at(ChangeStage.AWAITING_SYNC, seen.now) if is_in_git else change)


def _commit(
    seen: Observed, serving: Serving, change: Change, place: GitTarget, stop: Note | None
) -> Step:
    """Drive the commit. One that `stop` has made unwanted may have been pushed before a crash."""
    is_known = set(serving.explicit.values()) <= {*change.values.values(), *change.replaces}
    if not (is_known or change.undoes):
        stop = changes.changed_by_others(seen, serving, change)
    request, job = _request(seen, change, place, is_stopped=stop is not None), seen.commit
    found = job.result if job and job.request.change == change.id else None
    if stop and isinstance(found, CommitResult) and not (found.is_own or change.is_own_place):
        # It wrote nothing, so there is nothing to see through.
        return _end(seen, serving, change, stop)
    if isinstance(found, CommitResult) and (step := _record(seen, change, place, found)):
        return step
    found = found if job and job.request == request else None
    if job and job.is_running:
        return _waiting(change, place, found, _POLL_SECONDS)
    if isinstance(found, CommitResult) and found.where is CommitState.ABSENT:
        cause = f"{branch_of(change.id)} was closed or deleted without a merge, or was reverted"
        note = _remarked(stop or _not_there(change, place, cause), found)
        return _follow(seen, serving, change) or _end(seen, serving, change, note)
    if isinstance(found, Problem) and found.reason is Reason.GIT_VALUE_DIFFERS and not is_known:
        # Neither Git nor the workload has what was to be undone.
        return _end(seen, serving, change, changes.changed_by_others(seen, serving, change))
    if isinstance(found, Problem) and (step := _leave(seen, serving, change, place, found)):
        return step
    if isinstance(found, Problem) and _has_moved(seen, change) and not seen.is_deleted:
        # Only the policy keeps it from the new place.
        found = seen.refs.policy if isinstance(seen.refs.policy, Problem) else found
    # A workload that has the value shows that the merge has happened.
    is_likely = change.is_proposed and serving.holds(change.values) and not change.undoes
    pause = _SOON_SECONDS if is_likely else _pause(seen)
    if not (job and found) or job.age >= pause:
        return StartCommit(request)
    return _waiting(change, place, found, pause - job.age)


def _pause(seen: Observed) -> float:
    return min(_POLL_SECONDS, seen.settings.source_poll_seconds)


def _request(
    seen: Observed, change: Change, place: GitTarget, *, is_stopped: bool
) -> CommitRequest:
    [value], present, run = change.values.values(), seen.spec.target.git, seen.changing_run
    # People may merge during a freeze, but goldgate does not push.
    is_held = change.kind is ChangeKind.PROMOTE and (not run or holds.before_patch(seen, run))
    withdraws = change.id if is_stopped else change.withdraws or change.undoes
    return CommitRequest(
        change=change.id,
        # With the Secret that it names now.
        place=present if present and present.is_at(place) else place,
        value=value or "",
        replaces=tuple(change.replaces),
        item=change.entries[0].item,
        message=change.cause,
        report=_report(seen, change),
        workload=seen.spec.target.workload,
        is_own_place=change.is_own_place,
        may_push=change.stage is ChangeStage.WRITING and not is_stopped,
        may_land=change.is_proposed and not (is_stopped or is_held),
        withdraws=None if change.stage.is_written else withdraws,
    )


def _report(seen: Observed, change: Change) -> str:
    """The pull request's text. Others read it, so it has no trial, and only the status's words."""
    run, meta = seen.changing_run, seen.rollout.metadata
    rollout = f"{meta.namespace}/{meta.name}"
    why = f"{change.note.reason}: {code(change.note.message, 1000)}"
    text = f"{why}\n\nThe rollout {code(rollout)} waits for this. Closing it says no.\n"
    if not (change.kind is ChangeKind.PROMOTE and run and (decision := run.status.decision)):
        return text
    first, *others = decision.findings
    said = [first, *(each for each in others if each.reason.is_always_said)]
    facts = RunFacts(
        id=run.id,
        time=run.status.since.isoformat(),
        rollout=rollout,
        engine=run.asked.replay.engine.type,
        suite_digest=run.asked.suite,
        override=run.override is not None,
    )
    report = Report(
        decision=decision.model_copy(update={"findings": said}),
        candidate=run.candidate,
        baseline=run.models.baseline,
        serving=run.models.serving,
        policy=run.asked.policy,
        run=facts,
    )
    return f"{markdown(report)}\n{text}"


def _record(seen: Observed, change: Change, place: GitTarget, found: CommitResult) -> Step | None:
    # A squashed merge leaves no trace of the commit.
    is_made = found.is_own or change.is_proposed
    if found.where is CommitState.LANDED:
        reason = Reason.COMMITTED if is_made else Reason.AWAITING_SYNC
        branch, stage = place.branch, ChangeStage.AWAITING_SYNC
    elif found.where is CommitState.PROPOSED and not change.is_proposed:
        reason, branch = Reason.AWAITING_MERGE, branch_of(change.id)
        stage = ChangeStage.AWAITING_MERGE
    else:
        return None
    message = f"{branch} of {place.url} has {seen.describe(change.values)} at {found.commit:.12}"
    where: Json = {"git": place.url, "branch": branch, "file": place.file, "path": place.path}
    if is_made:
        where |= {"commit": found.commit, "awaitsSync": True}
    else:
        message += f" already, under {place.path} in {place.file}, so nothing was committed"
    if found.pull_request:
        where["pullRequest"] = found.pull_request
    note = _remarked(Note(reason=reason, message=message), found)
    row = entry(seen, AuditAction.COMMIT, note, seen.changing_run, **where)
    change = replace(change, is_own_place=change.is_own_place or found.is_own)
    return amend(seen, change.at(stage, seen.now), row)


def _remarked(note: Note, found: CommitResult) -> Note:
    return Note(reason=note.reason, message="; ".join([note.message, *found.remarks]))


def _has_moved(seen: Observed, change: Change) -> bool:
    present = seen.spec.target.git
    return not (present and change.git and present.is_at(change.git))


def _follow(seen: Observed, serving: Serving, change: Change) -> Record | None:
    """Move a rollback to wherever the rollout writes now, once the old place has answered."""
    is_checked = not isinstance(seen.refs.policy, Problem)
    if change.kind.goes_forward or not (is_checked and _has_moved(seen, change)):
        return None
    moved = replace(
        change.at(ChangeStage.WRITING, seen.now),
        id=changes.new_id(seen, serving),
        git=seen.spec.target.git,
        is_own_place=changes.has_committed_to(seen, seen.spec.target.git),
        withdraws=change.id if change.is_proposed else change.withdraws,
    )
    return changes.begin(seen, serving, moved, seen.changing_run)


def _leave(
    seen: Observed, serving: Serving, change: Change, place: GitTarget, problem: Problem
) -> Step | None:
    """Give up a failing place that no rollout names now. A rollback outlasts an outage."""
    if change.kind.goes_forward:
        is_over = seen.is_deleted or _has_moved(seen, change)
    else:
        is_late = change.seconds_waited(seen.now) >= seen.spec.target.timeout_seconds
        is_over = seen.is_deleted and is_late
    if not is_over:
        return _follow(seen, serving, change)
    message = f"no rollout names this place in {place.url} now, and {problem.message}"
    return _end(seen, serving, change, Note(reason=Reason.SUPERSEDED, message=message))


def _not_there(change: Change, place: GitTarget, cause: str) -> Note:
    if change.kind.goes_forward:
        message = f"the change is not on {place.branch}: {cause}. `goldgate retry` makes it again"
    else:
        message = (
            f"the way back was not found on {place.branch}: {cause}. `goldgate rollback` asks again"
        )
    return Note(reason=Reason.NOT_MERGED, message=message)


def _end(seen: Observed, serving: Serving, change: Change, note: Note) -> Step:
    if change.kind.goes_forward:
        return changes.abandon(seen, note)
    return changes.gone_back(seen, serving, change, note)


def _waiting(
    change: Change, place: GitTarget, found: CommitResult | Problem | None, left: float
) -> Wait:
    if isinstance(found, Problem):
        return Wait(Phase.PENDING, found.reason, f"{change.subject}: {found.message}", left)
    if not change.is_proposed:
        message = f"{change.subject}: committing to {place.url}"
        return Wait(Phase.PROMOTING, Reason.COMMITTING, message, left)
    what = f"{branch_of(change.id)} into {place.branch} of {place.url}"
    said = [f"merge {(found and found.pull_request) or what}", *(found.remarks if found else ())]
    message = f"{change.subject}: {'; '.join(said)}"
    return Wait(Phase.PROMOTING, Reason.AWAITING_MERGE, message, left)


def _await_sync(seen: Observed, serving: Serving, change: Change, place: GitTarget) -> Step:
    if serving.holds(change.values):
        follows_arrival = change.kind.goes_forward or (change.undoes and not change.overtakes)
        is_news = follows_arrival or change.before != change.values
        row = _synced(seen, change.values, None) if is_news else None
        return amend(seen, change.at(ChangeStage.ROLLING_OUT, seen.now), row)
    # What it undoes may still be on its way.
    is_foreign = not set(serving.explicit.values()) <= {*change.before.values(), *change.replaces}
    request, job = _request(seen, change, place, is_stopped=False), seen.commit
    found = job.result if job and job.request == request else None
    if isinstance(found, CommitResult) and found.where is CommitState.ABSENT and not is_foreign:
        cause = "someone took it back before it was synced"
        return _end(seen, serving, change, _not_there(change, place, cause))
    left = seen.spec.target.timeout_seconds - change.seconds_waited(seen.now)
    if not is_foreign and left > 0:
        until_asked = _pause(seen) - (job.age if job and not job.is_running else 0)
        if job is None or until_asked <= 0:
            return StartCommit(request)
        message = f"{seen.describe(change.values)} is in Git, and {serving.title} is not synced yet"
        return Wait(Phase.PROMOTING, Reason.AWAITING_SYNC, message, min(left, until_asked))
    if not change.kind.goes_forward:
        return changes.gone_back(seen, serving, change)
    if is_foreign:
        return changes.abandon(seen, changes.changed_by_others(seen, serving, change))
    message = (
        f"the value in Git did not reach {serving.title} within target.timeoutSeconds: check that"
        " it is synced from target.git, then `goldgate retry`"
    )
    note = Note(reason=Reason.ROLLOUT_TIMED_OUT, message=message)
    if not change.is_own_place:
        # It only found the value there, which may be another environment's.
        return changes.abandon(seen, note)
    return changes.undo(seen, serving, change, note, blocks=False)
