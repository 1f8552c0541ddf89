"""What a decision can ask for: a repeatable effect, or a wait and the conditions that show it."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from typing import Any, Literal, NamedTuple

from goldgate.api.meta import Condition, Json, Status
from goldgate.api.reasons import Problem, Reason
from goldgate.api.rollout import Phase, Verify
from goldgate.controller.decide.observed import Observed
from goldgate.gate.decision import Verdict
from goldgate.release.audit import OPERATOR, AuditAction, AuditEntry
from goldgate.release.change import Change, CommitRequest, edit_of
from goldgate.release.runs import Note, Run, Stage
from goldgate.release.target_state import TargetState
from goldgate.targets.serving import Patch


@dataclass(frozen=True)
class Record:
    """Write to the store, in one transaction."""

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
class ListVersions:
    """Tell a pool's sidecars which versions of the adapter to have."""

    config_map: str
    patch: Json


@dataclass(frozen=True)
class StartCommit:
    request: CommitRequest


@dataclass(frozen=True)
class DeletePods:
    names: Sequence[str]
    then: Record


@dataclass(frozen=True)
class StartCopy:
    pod: Json
    run: Run
    if_no_room: "Step | None"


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
    due_after: float | None = None
    """When to look again for the sake of a drift check, or of a version to unload."""

    @classmethod
    def pending(cls, problem: Problem) -> "Wait":
        # Secrets are not watched, and Ray or the database coming back sends no event.
        return cls(Phase.PENDING, problem.reason, problem.message, requeue_after=10)


Step = (
    Record
    | StartJob
    | PatchWorkload
    | ListVersions
    | StartCommit
    | DeletePods
    | StartCopy
    | StartVerifying
    | Wait
)


def supersede(seen: Observed, run: Run, note: Note, state: TargetState | None = None) -> Record:
    row = entry(seen, AuditAction.SUPERSEDE, note, run)
    return Record(row, (run.moved_to(Stage.SUPERSEDED, seen.now),), state)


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


# An Event's note holds no more, and status stays small.
_MESSAGE_BYTES = 1024


class Claim(NamedTuple):
    type: str
    status: Literal["True", "False", "Unknown"]
    reason: Reason
    message: str


def timestamp(moment: datetime) -> str:
    return moment.strftime("%Y-%m-%dT%H:%M:%SZ")


def shorten(message: str) -> str:
    data = message.encode(errors="replace")
    if len(data) <= _MESSAGE_BYTES:
        return data.decode()
    return data[: _MESSAGE_BYTES - 3].decode(errors="ignore") + "..."


def kstatus(reason: Reason, message: str, *, ready: bool, stalled: bool = False) -> list[Claim]:
    """The conditions that kstatus, and so Flux and `kubectl wait`, read."""
    if ready:
        return [Claim("Ready", "True", reason, message)]
    busy = Claim("Stalled" if stalled else "Reconciling", "True", reason, message)
    return [Claim("Ready", "False", reason, message), busy]


def conditions(
    old: Status, claims: Sequence[Claim], generation: int, now: datetime
) -> list[Condition]:
    def since(claim: Claim) -> str:
        before = old.condition(claim.type)
        if before and before.status == claim.status:
            return before.last_transition_time
        return timestamp(now)

    return [
        Condition(
            type=claim.type,
            status=claim.status,
            reason=claim.reason,
            message=shorten(claim.message),
            last_transition_time=since(claim),
            observed_generation=generation,
        )
        for claim in claims
    ]
