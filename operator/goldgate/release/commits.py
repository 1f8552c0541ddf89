"""What is asked of a Git repository, and what came of it."""

from dataclasses import dataclass
from enum import Enum, auto

from goldgate.api.git import GitTarget
from goldgate.api.problem import Problem


@dataclass(frozen=True, kw_only=True)
class CommitRequest:
    """However often it is carried out, it makes one commit at most."""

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
