"""Runs each rollout's Git work as a task, so that a slow server holds up no reconcile."""

import asyncio
import time
from collections import defaultdict
from collections.abc import Callable
from dataclasses import replace
from functools import partial

from goldgate.api.problem import Problem
from goldgate.api.reasons import Reason
from goldgate.controller.git.claims import Claims
from goldgate.controller.git.repository import carry_out
from goldgate.controller.loop.work_queue import Key, WorkQueue
from goldgate.controller.settings import Settings
from goldgate.kube.client import UNREACHABLE, ApiError, Kube
from goldgate.kube.secrets import read_secrets
from goldgate.release.commits import CommitJob, CommitRequest, CommitResult
from goldgate.release.permissions import check_repository

_SECONDS = 180
_AT_ONCE_PER_NAMESPACE = 2


class Committer:
    """Holds results in memory only: after a restart, the repository says what was done."""

    def __init__(self, kube: Kube, settings: Settings, queue: WorkQueue) -> None:
        self._kube = kube
        self._settings = settings
        self._queue = queue
        self._claims = Claims(kube, settings)
        self._jobs: dict[Key, tuple[CommitJob, float]] = {}
        self._tasks: set[asyncio.Task[None]] = set()
        self._turns = defaultdict[str, asyncio.Semaphore](
            lambda: asyncio.Semaphore(_AT_ONCE_PER_NAMESPACE)
        )

    def start(self, key: Key, request: CommitRequest, may_write: Callable[[], bool]) -> None:
        """A job is never cut short for another, as its push could still land after that one."""
        last = self.job(key, is_wanted=True)
        result = last.result if last and last.request == request else None
        self._jobs[key] = CommitJob(request, True, result), time.monotonic()
        task = asyncio.create_task(self._run(key, request, may_write))
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)

    def job(self, key: Key, *, is_wanted: bool) -> CommitJob | None:
        if key not in self._jobs:
            return None
        job, since = self._jobs[key]
        if not (is_wanted or job.is_running):
            del self._jobs[key]
        return replace(job, age=time.monotonic() - since)

    async def _run(self, key: Key, request: CommitRequest, may_write: Callable[[], bool]) -> None:
        result: CommitResult | Problem = Problem(Reason.GIT_UNAVAILABLE, "see the operator's log")
        place, allowed = request.place, self._settings.allowed_urls
        try:
            check_repository(place, allowed)
            secret = await read_secrets(self._kube, key.namespace, filter(None, [place.secret_ref]))
            claims = partial(self._claims.check, key.namespace, request, secret)
            async with self._turns[key.namespace], asyncio.timeout(_SECONDS):
                result = await carry_out(request, secret, allowed, may_write, claims)
        except Problem as problem:
            result = problem
        except TimeoutError:
            result = Problem(Reason.GIT_UNAVAILABLE, f"{place.url} did not answer in time")
        except (ApiError, OSError, *UNREACHABLE) as error:
            result = Problem(Reason.GIT_UNAVAILABLE, f"git could not be started: {error}")
        finally:
            self._jobs[key] = CommitJob(request, False, result), time.monotonic()
            self._queue.add(key)
