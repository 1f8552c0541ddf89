"""A change on its way through Git: the commit, any merge, and the sync."""

from goldgate.api.git import GitTarget
from goldgate.api.meta import Json
from goldgate.api.problem import Problem
from goldgate.api.reasons import Reason
from goldgate.api.rollout import Phase
from goldgate.controller.decide.endings import abandon, changed_by_others, gone_back, undo
from goldgate.controller.decide.observed import Observed
from goldgate.controller.decide.steps import Record, StartCommit, Step, Wait, amend, entry
from goldgate.release.audit import AuditAction
from goldgate.release.change import Change, ChangeStage
from goldgate.release.commits import CommitRequest, Found, Whereabouts, branch_of
from goldgate.release.run_parts import Note
from goldgate.targets.serving import Serving

_POLL_SECONDS = 30
_SOON_SECONDS = 5


def deliver(seen: Observed, serving: Serving, change: Change, stop: Note | None) -> Step:
    assert change.git
    if change.stage is ChangeStage.AWAITING_SYNC:
        return _await_sync(seen, serving, change)
    return _commit(seen, serving, change, change.git, stop)


def start_over(seen: Observed, serving: Serving, change: Change) -> Record:
    """A new workload gets what Git has."""
    is_in_git = change.stage.is_written
    return amend(seen, change.at(ChangeStage.AWAITING_SYNC, seen.now) if is_in_git else change)


def _commit(
    seen: Observed, serving: Serving, change: Change, place: GitTarget, stop: Note | None
) -> Step:
    """`stop` says why it is no longer wanted. Even so, it may have been pushed before a crash."""
    is_known = set(serving.explicit.values()) <= {*change.values.values(), *change.replaces}
    if not (is_known or change.undoes):
        stop = changed_by_others(seen, serving, change)
    request, job = _request(seen, change, place, is_stopped=stop is not None), seen.commit
    found = job.result if job and job.request.change == change.id else None
    if isinstance(found, Found) and (step := _record(seen, change, place, found)):
        return step
    found = found if job and job.request == request else None
    if job and job.is_running:
        return _waiting(change, place, found, _POLL_SECONDS)
    if found == Found(Whereabouts.ABSENT):
        message = (
            f"the change is not on {place.branch}: {branch_of(change.id)} was deleted without a"
            " merge, or its commit was reverted"
        )
        return _end(seen, serving, change, stop or Note(reason=Reason.NOT_MERGED, message=message))
    if isinstance(found, Problem) and (seen.is_deleted or request.place != seen.spec.target.git):
        message = f"no rollout names this place in {place.url} now, and {found.message}"
        return _end(seen, serving, change, Note(reason=Reason.SUPERSEDED, message=message))
    # A workload that has the value shows that the merge has happened.
    is_likely = change.is_proposed and serving.holds(change.values) and not change.undoes
    pause = _SOON_SECONDS if is_likely else min(_POLL_SECONDS, seen.settings.source_poll_seconds)
    if not (job and found) or job.age >= pause:
        return StartCommit(request)
    return _waiting(change, place, found, pause - job.age)


def _request(
    seen: Observed, change: Change, place: GitTarget, *, is_stopped: bool
) -> CommitRequest:
    [value], present = change.values.values(), seen.spec.target.git
    return CommitRequest(
        change=change.id,
        # With the Secret that it names now.
        place=present if present and present.is_at(place) else place,
        value=value or "",
        replaces=tuple(change.replaces),
        item=change.entries[0].item,
        message=change.cause,
        may_push=not (is_stopped or change.is_proposed),
        withdraws=change.id if is_stopped else change.undoes,
    )


def _record(seen: Observed, change: Change, place: GitTarget, found: Found) -> Step | None:
    if found.where is Whereabouts.LANDED:
        reason, branch = Reason.COMMITTED, place.branch
        change = change.at(ChangeStage.AWAITING_SYNC, seen.now)
    elif found.where is Whereabouts.PROPOSED and not change.is_proposed:
        reason, branch = Reason.AWAITING_MERGE, branch_of(change.id)
        change = change.at(ChangeStage.AWAITING_MERGE, seen.now)
    else:
        return None
    message = f"{branch} of {place.url} has {seen.describe(change.values)} at {found.commit:.12}"
    where: Json = {"git": place.url, "branch": branch, "file": place.file, "path": place.path}
    note = Note(reason=reason, message=message)
    row = entry(seen, AuditAction.COMMIT, note, seen.changing_run, commit=found.commit, **where)
    return amend(seen, change, row)


def _end(seen: Observed, serving: Serving, change: Change, note: Note) -> Step:
    if change.kind.goes_forward:
        return abandon(seen, note)
    return gone_back(seen, serving, change, note)


def _waiting(change: Change, place: GitTarget, found: Found | Problem | None, left: float) -> Wait:
    subject = change.subject
    if isinstance(found, Problem):
        return Wait(Phase.PENDING, found.reason, f"{subject}: {found.message}", left)
    if change.is_proposed:
        message = f"{subject}: merge {branch_of(change.id)} into {place.branch} of {place.url}"
        return Wait(Phase.PROMOTING, Reason.AWAITING_MERGE, message, left)
    return Wait(Phase.PROMOTING, Reason.COMMITTING, f"{subject}: committing to {place.url}", left)


def _await_sync(seen: Observed, serving: Serving, change: Change) -> Step:
    if serving.holds(change.values):
        return amend(seen, change.at(ChangeStage.ROLLING_OUT, seen.now))
    # What it undoes may still be on its way.
    is_foreign = not set(serving.explicit.values()) <= {*change.before.values(), *change.replaces}
    left = seen.spec.target.timeout_seconds - change.seconds_waited(seen.now)
    if not is_foreign and left > 0:
        message = f"{seen.describe(change.values)} is in Git, and {serving.title} is not synced yet"
        return Wait(Phase.PROMOTING, Reason.AWAITING_SYNC, message, requeue_after=left)
    if not change.kind.goes_forward:
        return gone_back(seen, serving, change)
    if is_foreign:
        return abandon(seen, changed_by_others(seen, serving, change))
    message = (
        f"the commit did not reach {serving.title} within target.timeoutSeconds: check that it is"
        " synced from target.git"
    )
    return undo(seen, serving, change, Note(reason=Reason.ROLLOUT_TIMED_OUT, message=message))
