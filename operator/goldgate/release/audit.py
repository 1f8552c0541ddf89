"""Audit rows, and the hash chain that holds them together."""

from collections.abc import Iterable, Iterator
from enum import StrEnum
from typing import Any

from goldgate.api.meta import digest_of
from goldgate.api.models import prompt_digest
from goldgate.api.reasons import Reason
from goldgate_scorers.model import Model

OPERATOR = "goldgate"
GENESIS = "0" * 64


class AuditAction(StrEnum):
    DECIDE = "Decide"
    PATCH = "Patch"
    COMMIT = "Commit"
    PROMOTE = "Promote"
    ROLL_BACK = "RollBack"
    RESTORE = "Restore"
    REFUSE = "Refuse"
    SUPERSEDE = "Supersede"
    APPROVE = "Approve"
    ABORT = "Abort"
    RETRY = "Retry"
    OVERRIDE = "Override"
    PIN = "Pin"
    DENY = "Deny"
    NOTICE = "Notice"
    DRIFT = "Drift"
    CHANGE_CASES = "ChangeCases"
    CHANGE_POLICY = "ChangePolicy"
    CARRY = "Carry"


class AuditEntry(Model):
    action: AuditAction
    reason: Reason
    message: str
    namespace: str
    kind: str = "AdapterRollout"
    name: str
    uid: str = ""
    actor: str = OPERATOR
    target: str | None = None
    run: str | None = None
    verdict: str | None = None
    """Set on the one row that records a decision."""
    candidate: str | None = None
    details: dict[str, Any] = {}


class AuditRow(AuditEntry):
    sequence: int
    time: str
    previous_hash: str
    hash: str
    tenant: str | None = None
    """Tells the namespace from an earlier one of its name."""

    @property
    def expected_hash(self) -> str:
        # Fields that are None are left out, so that adding one keeps old rows valid.
        return digest_of(self.model_dump(mode="json", exclude={"hash"}, exclude_none=True))

    def listed(self) -> dict[str, Any]:
        """The row as the command line prints it: every key, always."""
        rollout = self.name if self.kind == "AdapterRollout" else None
        return {"rollout": rollout, **self.model_dump(mode="json")}


class ChainHead(Model):
    sequence: int = 0
    hash: str = GENESIS

    @property
    def mark(self) -> str:
        return f"{self.sequence}:{self.hash}"


def chain(entry: AuditEntry, head: ChainHead, time: str, tenant: str | None = None) -> AuditRow:
    fields = {name: _storable(value) for name, value in entry}
    fields["details"] = without_private_text(entry.details)
    row = AuditRow(
        **fields,
        sequence=head.sequence + 1,
        time=time,
        previous_hash=head.hash,
        hash="",
        tenant=tenant,
    )
    return row.model_copy(update={"hash": row.expected_hash})


def without_private_text(details: Any) -> Any:
    """Details without trajectories, and with a prompt's digest only, as rows never expire."""
    if isinstance(details, list):
        return [without_private_text(each) for each in details]
    if not isinstance(details, dict):
        return details
    return {
        key: prompt_digest(value)
        if key == "system" and isinstance(value, str) and value
        else without_private_text(value)
        for key, value in details.items()
        if not (key == "trajectory" and isinstance(value, dict) and "messages" in value)
    }


def _storable(value: Any) -> Any:
    # A model's text reaches messages, and PostgreSQL cannot hold NUL.
    return value.replace("\0", "\\0") if isinstance(value, str) and "\0" in value else value


def edit_fault(row: AuditRow) -> str | None:
    return None if row.hash == row.expected_hash else f"row {row.sequence} was edited"


def chain_faults(rows: Iterable[AuditRow], anchor: ChainHead | None) -> Iterator[str]:
    """Every sign that rows were edited or removed. `anchor` is a head kept elsewhere."""
    head = ChainHead()
    for row in rows:
        if row.sequence != head.sequence + 1:
            yield f"rows {head.sequence + 1} to {row.sequence - 1} were removed"
        elif row.previous_hash != head.hash:
            yield f"row {row.sequence} does not follow from row {head.sequence}"
        if fault := edit_fault(row):
            yield fault
        if anchor and anchor.sequence == row.sequence and anchor.hash != row.hash:
            yield f"row {row.sequence} is not the one that the cluster remembers"
        head = ChainHead(sequence=row.sequence, hash=row.hash)
    if anchor and anchor.sequence > head.sequence:
        yield f"the table ends at row {head.sequence}, but the cluster saw row {anchor.sequence}"
