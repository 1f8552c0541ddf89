"""The effects that a decision can ask for. Each can be repeated after a crash."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from goldgate.api.meta import Json
from goldgate.api.problem import Problem
from goldgate.api.reasons import Reason
from goldgate.api.rollout import Phase, Verify
from goldgate.controller.decide.observed import Observed
from goldgate.gate.decision import Verdict
from goldgate.release.audit import OPERATOR, AuditAction, AuditEntry
from goldgate.release.change import Change
from goldgate.release.commits import CommitRequest
from goldgate.release.edits import edit_of
from goldgate.release.run_parts import Note
from goldgate.release.runs import Run
from goldgate.release.target_state import TargetState
from goldgate.targets.serving import Patch


@dataclass(frozen=True)
class Record:
    """One transaction."""

    entry: AuditEntry | None = None
    runs: tuple[Run, ...] = ()
    state: TargetState | None = None


@dataclass(frozen=True)
class StartJob:
    run: Run


@dataclass(frozen=True)
class PatchWorkload:
    patch: Patch
    then: Record
    """Notes that it went in. A patch that is undone at once must not be made again and again."""


@dataclass(frozen=True)
class StartCommit:
    request: CommitRequest


@dataclass(frozen=True)
class DeletePods:
    names: Sequence[str]
    then: Record


@dataclass(frozen=True)
class StartVerifying:
    check: str
    run: Run
    verify: Verify
    pod_labels: Json


@dataclass(frozen=True)
class Wait:
    """Nothing can be done now. This is what the status says."""

    phase: Phase
    reason: Reason
    message: str
    requeue_after: float | None = None
    """Seconds until the next look, if no change is seen before. Without it, the phase is final."""
    drift_due_after: float | None = None
    """When to look again for the sake of a drift check."""

    @classmethod
    def pending(cls, problem: Problem) -> "Wait":
        # Secrets are not watched, and Ray or the database coming back sends no event.
        return cls(Phase.PENDING, problem.reason, problem.message, requeue_after=10)


Step = Record | StartJob | PatchWorkload | StartCommit | DeletePods | StartVerifying | Wait


def amend(seen: Observed, change: Change, row: AuditEntry | None = None) -> Record:
    return Record(row, state=replace(seen.state, change=change))


def entry(
    seen: Observed,
    action: AuditAction,
    note: Note,
    run: Run | None,
    *,
    actor: str = OPERATOR,
    verdict: Verdict | None = None,
    **details: Any,
) -> AuditEntry:
    meta = seen.rollout.metadata
    if run:
        details = {"weights": run.candidate.sha256, "integrity": run.candidate.integrity, **details}
    if action in (AuditAction.DECIDE, AuditAction.SUPERSEDE):
        # The edit that brought the run, or ended it.
        details |= edit_of(meta.to_json())
    return AuditEntry(
        action=action,
        reason=note.reason,
        message=note.message,
        namespace=meta.namespace,
        name=meta.name,
        uid=meta.uid,
        actor=actor,
        target=seen.state.target,
        run=run.id if run else None,
        verdict=verdict,
        candidate=run.candidate.name if run else None,
        details=details,
    )
