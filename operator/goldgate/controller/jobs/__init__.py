"""Where replay jobs run: an existing Ray cluster, an embedded one, or one that KubeRay builds."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import datetime
from enum import StrEnum
from typing import Any, Protocol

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
