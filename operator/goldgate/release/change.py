"""A change of a workload that is under way."""

from dataclasses import dataclass, field
from datetime import datetime
from enum import StrEnum

from goldgate.api.git import GitTarget
from goldgate.api.meta import Json
from goldgate.api.models import ModelIdentity
from goldgate.api.target import TargetEntry, Values
from goldgate.release.history import ReleaseHistory
from goldgate.release.run_parts import Note


class ChangeKind(StrEnum):
    PROMOTE = "Promote"
    REVERT = "Revert"
    """The candidate is an earlier release."""
    ROLL_BACK = "RollBack"
    RESTORE = "Restore"
    """The workload has lost the promoted value."""

    @property
    def goes_forward(self) -> bool:
        """It puts the candidate in, and is undone if the pods do not take it."""
        return self in (ChangeKind.PROMOTE, ChangeKind.REVERT)


@dataclass(frozen=True, kw_only=True)
class Change:
    """A patch or commit that has its audit row, and is not yet seen through."""

    id: str = ""
    kind: ChangeKind
    run: str | None = None
    deployment_uid: str
    entries: list[TargetEntry]
    """It is seen through with these, even if the rollout's have been edited."""
    before: Values
    values: Values
    outcome: ReleaseHistory
    """How things stand once it is through."""
    note: Note
    leaving: ModelIdentity | None = None
    """The model that it replaces."""
    undoes: str | None = None
    """The id of the change that it cuts short."""
    cause: str = ""
    """As a commit's message. Its first line is the workload's change-cause."""
    git: GitTarget | None = None
    replaces: list[str] = field(default_factory=list)
    """The values that may be overwritten in Git."""
    is_proposed: bool = False
    """It is on a branch of its own, and waits to be merged."""
    stale_failure: str | None = None
    """Marks a failure that the workload reported before it had the values."""
    patched_at: datetime | None = None
    """Or when it was found on the branch."""
    synced_at: datetime | None = None
    """When it came from Git to the workload."""
    is_paused: bool = False
    resumed_at: datetime | None = None
    stuck_pods: list[str] = field(default_factory=list)
    """Those that an audit row says are to be deleted."""
    has_replaced_pods: bool = False
    canary_ready_at: datetime | None = None
    is_canary_verified: bool = False
    rolled_out_at: datetime | None = None
    rollout: Json | None = None
    """As it was when it began this, which is seen through even if it is deleted."""

    @property
    def check(self) -> str | None:
        """Names the check of the live server that is due, if one is."""
        if self.rolled_out_at:
            return self.run
        return (
            f"{self.run}/canary" if self.canary_ready_at and not self.is_canary_verified else None
        )
