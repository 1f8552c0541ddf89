"""What the operator needs of a place where replay jobs run, and a job's failure in one line."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import datetime
from enum import StrEnum
from typing import Any, Protocol

from goldgate_scorers.text import shorten

ENTRYPOINT = "python -m goldgate.replay.job"


@dataclass(frozen=True)
class JobRequest:
    id: str
    """A DNS-1035 label of at most 40 characters."""
    env: Mapping[str, str] = field(repr=False)
    namespace: str
    owner: Mapping[str, Any]
    """The rollout, as an ownerReference."""
    workers: int = 1
    gpus_per_worker: float = 0
    startup_seconds: float = 1800
    run_seconds: float = 6 * 3600


class JobPhase(StrEnum):
    PENDING = "Pending"
    RUNNING = "Running"
    SUCCEEDED = "Succeeded"
    FAILED = "Failed"
    STOPPED = "Stopped"

    @property
    def finished(self) -> bool:
        return self not in (JobPhase.PENDING, JobPhase.RUNNING)


@dataclass(frozen=True)
class JobState:
    phase: JobPhase
    message: str = ""
    """One short line on why the job waits or how it ended."""
    is_queued: bool = False
    """A queue in the cluster, such as Kueue's, has not admitted it."""
    admitted_at: datetime | None = None


class JobBackend(Protocol):
    """Every call can be repeated, and raises Problem when Ray is unreachable or refuses."""

    async def submit(self, request: JobRequest) -> None:
        """Start the job, unless one with this id exists."""

    async def state(self, namespace: str, id: str) -> JobState | None:
        """None if the job is unknown: never submitted, or gone with its cluster."""

    async def stop(self, namespace: str, id: str) -> None:
        """End the job if it runs, and free what it holds."""

    async def close(self) -> None:
        """Release what the backend itself holds."""


# Ray reports a failure with up to 20,000 characters of log. A condition has room for a line.
LONGEST = 400

_COLOUR = re.compile(r"\x1b\[[0-9;]*m")
_EXIT = re.compile(r"Job entrypoint command failed with exit code (-?\d+)")
_EXCEPTION = re.compile(r"[\w.]*(Error|Exception|Problem)(\(\w+\))?: ")
_RAYS_OWN = re.compile(r"\d{4}-\d\d-\d\d [\d:,]+\s+INFO |Running entrypoint for job ")
# As the job supervisor sees a SIGKILL, and as the shell between it and the driver does.
_KILLED = ("-9", "137")


def summarize(message: str) -> str:
    """The line of a job's message or a traceback that says most."""
    lines = [line.strip() for line in _COLOUR.sub("", message).splitlines()]
    lines = [line for line in lines if line and not _RAYS_OWN.match(line)]
    exited = _EXIT.match(message)
    if exited is None:
        return _key_line(lines)
    if exited[1] in _KILLED:
        return "killed by SIGKILL, which often means that it ran out of memory"
    cause = _key_line(lines[1:])
    return f"exit code {exited[1]}: {cause}" if cause else f"exit code {exited[1]}"


def _key_line(lines: list[str]) -> str:
    # Ray's log lines arrive out of order, so an exception need not be the last.
    raised = [place for place, line in enumerate(lines) if _EXCEPTION.match(line)]
    line, *following = lines[raised[-1] if raised else -1 :] or [""]
    if line.endswith(":") and following:
        line = f"{line} {following[0]}"
    return shorten(line, LONGEST)
