"""A change of a workload that is under way, its commit, and who else has edited an object."""

from dataclasses import dataclass, field, replace
from datetime import datetime
from enum import Enum, StrEnum, auto

from goldgate.api.meta import GROUP, Json
from goldgate.api.models import ModelIdentity
from goldgate.api.reasons import Problem
from goldgate.api.target import GitTarget, LoadInto, TargetEntry, Values
from goldgate.release.history import ReleaseHistory
from goldgate.release.runs import Note
from goldgate.targets.serving import Serving


class ChangeKind(StrEnum):
    PROMOTE = "Promote"
    REVERT = "Revert"
    """The candidate is an earlier release."""
    ROLL_BACK = "RollBack"
    RESTORE = "Restore"
    """The workload has lost the promoted value."""

    @property
    def goes_forward(self) -> bool:
        """Whether it puts the candidate in, and so is undone if the pods do not take it."""
        return self in (ChangeKind.PROMOTE, ChangeKind.REVERT)


class ChangeStage(StrEnum):
    """The stages of a change, in order. A delivery leaves out those that it has no use for."""

    LOADING = "Loading"
    """The pods of a pool are loading what the values name."""
    WRITING = "Writing"
    AWAITING_MERGE = "AwaitingMerge"
    """It is on a branch of its own."""
    AWAITING_SYNC = "AwaitingSync"
    """It is written, and something else has to bring it to the workload."""
    ROLLING_OUT = "RollingOut"
    VERIFYING = "Verifying"

    @property
    def is_written(self) -> bool:
        return self not in (ChangeStage.LOADING, ChangeStage.WRITING, ChangeStage.AWAITING_MERGE)

    @property
    def has_arrived(self) -> bool:
        """The workload has been given the values."""
        return self in (ChangeStage.ROLLING_OUT, ChangeStage.VERIFYING)


@dataclass(frozen=True, kw_only=True)
class Change:
    """A patch or commit that has its audit row, and is not yet seen through."""

    id: str = ""
    kind: ChangeKind
    stage: ChangeStage = ChangeStage.WRITING
    since: datetime | None = None
    """When it entered the stage, or was last paused or resumed. Deadlines count from then."""
    run: str | None = None
    workload_uid: str
    entries: list[TargetEntry]
    """It is seen through with these, even if the rollout's have been edited."""
    load_into: LoadInto | None = None
    loads: ModelIdentity | None = None
    """What that pool must have before the values are written."""
    before: Values
    values: Values
    outcome: ReleaseHistory
    """How things stand once it is through."""
    note: Note
    leaving: ModelIdentity | None = None
    """The model that it replaces."""
    undoes: str | None = None
    """The id of the change that it cuts short."""
    takes_back: Values | None = None
    """goldgate's own values, which stay in Git if this way back fails."""
    overtakes: bool = False
    """What it undoes has not been seen in the workload, but may yet be merged or synced."""
    cause: str = ""
    """As a commit's message. Its first line is the workload's change-cause."""
    git: GitTarget | None = None
    replaces: list[str] = field(default_factory=list)
    """The values that may be overwritten in Git."""
    is_own_place: bool = False
    """The target has committed to `git`, with this change or an earlier one."""
    withdraws: str | None = None
    """An id that it had at another place, where it was proposed."""
    stale_failure: str | None = None
    """Marks a failure that the workload reported before it had the values."""
    stale_revision: str | None = None
    """That of the workload's template before it had the values."""
    is_paused: bool = False
    stuck_pods: list[str] = field(default_factory=list)
    """Those that an audit row says are to be deleted."""
    has_replaced_pods: bool = False
    canary_ready_at: datetime | None = None
    is_canary_verified: bool = False
    unverified: dict[str, str] = field(default_factory=dict)
    """Why the check of the "canary" or the "server" showed nothing, once an audit row says so."""
    rollout: Json | None = None
    """As it was when it began this, which is seen through even if it is deleted."""

    def at(self, stage: ChangeStage, now: datetime) -> "Change":
        return replace(self, stage=stage, since=now)

    def seconds_waited(self, now: datetime) -> float:
        return (now - (self.since or now)).total_seconds()

    @property
    def subject(self) -> str:
        return self.cause.partition("\n")[0]

    @property
    def is_proposed(self) -> bool:
        return self.stage is ChangeStage.AWAITING_MERGE

    @property
    def check(self) -> str | None:
        """Names the check of the live server that is due, if one is."""
        if self.stage is ChangeStage.VERIFYING:
            return self.run
        if self.stage is ChangeStage.LOADING:
            return f"{self.run}/loaded"
        return (
            f"{self.run}/canary" if self.canary_ready_at and not self.is_canary_verified else None
        )


@dataclass(frozen=True, kw_only=True)
class CommitRequest:
    """What to commit. However often it is carried out, it makes one commit at most."""

    change: str
    place: GitTarget
    value: str
    replaces: tuple[str, ...]
    item: str | None = None
    message: str
    report: str = ""
    """The text of its pull request, if it needs one."""
    workload: str = ""
    is_own_place: bool = False
    """The target has committed there before, so it need not ask who else names the place."""
    may_push: bool = True
    """A first commit, to whichever branch takes it."""
    may_land: bool = False
    """While its proposal stands, the branch is tried again, as a refusal may pass."""
    withdraws: str | None = None
    """A change whose own branch is to be deleted first, so that nobody can merge it."""

    @property
    def own_branch(self) -> str:
        return branch_of(self.change)

    @property
    def trailer(self) -> str:
        return f"Goldgate-Change: {self.change}"


def branch_of(change: str) -> str:
    return f"goldgate/{change}"


class CommitState(Enum):
    LANDED = auto()
    """The value is on the branch."""
    PROPOSED = auto()
    """It is on a branch of goldgate's own."""
    ABSENT = auto()


@dataclass(frozen=True)
class CommitResult:
    where: CommitState
    commit: str = ""
    is_own: bool = True
    """Or else the value was there already."""
    pull_request: str | None = None
    """Its URL."""
    remarks: tuple[str, ...] = ()
    """What could not be done on the side, and is left to people."""


@dataclass(frozen=True)
class CommitJob:
    request: CommitRequest
    is_running: bool = False
    result: CommitResult | Problem | None = None
    """Of the last time that this request was carried out."""
    age: float = 0
    """Seconds since then."""


# Ours, the OCI's, Config Sync's and Fleet's. Argo CD and Flux can be told to write the first.
_COMMIT_KEYS = (
    *(f"{GROUP}/commit", "org.opencontainers.image.revision"),
    *("configmanagement.gke.io/token", "fleet.cattle.io/commit"),
)
_LONGEST = 256


def edit_of(metadata: Json) -> Json:
    """Who last edited an object, and in which commit. The editor chooses both: they are hints."""
    writes = [
        entry
        for entry in metadata.get("managedFields", [])
        if not entry.get("subresource") and entry.get("manager") != "goldgate-cli"
    ]
    # Whoever only removes a field is left owning none, so an earlier manager must not be blamed.
    latest = max((entry.get("time", "") for entry in writes), default="")
    last = [entry for entry in writes if entry.get("time", "") == latest]
    is_known = len(last) == 1 and "f:spec" in last[0].get("fieldsV1", {})
    marks = metadata.get("labels", {}) | metadata.get("annotations", {})
    found = {
        "fieldManager": last[0].get("manager") if is_known else None,
        "commit": next((marks[key] for key in _COMMIT_KEYS if key in marks), None),
    }
    return {key: text[:_LONGEST] for key, text in found.items() if text}


def edit_by_others(serving: Serving) -> Json:
    """Who last edited the workload. Empty if a value was removed, as nothing shows by whom."""
    return {} if None in serving.explicit.values() else edit_of(serving.workload.body["metadata"])
