"""Runs each rollout's Git work as a task, so that a slow server holds up no reconcile."""

import asyncio
import time
from collections import defaultdict
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import replace
from functools import partial

from pydantic import ValidationError

from goldgate.api.reasons import Problem, Reason
from goldgate.api.rollout import AdapterRollout
from goldgate.api.target import GitTarget
from goldgate.controller.git.repository import carry_out, may_push
from goldgate.controller.loop.work_queue import Key, WorkQueue
from goldgate.controller.settings import Settings
from goldgate.kube.client import ROLLOUT, UNREACHABLE, ApiError, Kube, read_secrets
from goldgate.release.change import CommitJob, CommitRequest, CommitResult
from goldgate.release.permissions import check_repository, rivals_in_git
from goldgate.targets.yaml_value import is_one_value

_SECONDS = 180
_AT_ONCE_PER_NAMESPACE = 2
_CLAIM_SECONDS = 30
# Or a namespace could hold up another's commit with a thousand rollouts.
_TRIED_PER_NAMESPACE = 3


class _Claims:
    """Finds out whether another rollout commits to the same value.

    Anyone can name a place. So across namespaces it counts only between two rollouts that may both
    push there, and neither learns the other's name.
    """

    def __init__(self, kube: Kube, settings: Settings) -> None:
        self._kube = kube
        self._settings = settings

    async def check(
        self, namespace: str, request: CommitRequest, secret: Mapping[str, str], text: str
    ) -> None:
        """Raise if the value is taken. In the file's `text`, two paths may lead to one value."""
        named = rivals_in_git(namespace, request, await self._rollouts())
        paths = {place.path for _, place in named}
        same = await asyncio.to_thread(
            lambda: {path for path in paths if is_one_value(text, path, request.place.path)}
        )
        elsewhere = defaultdict[str, list[GitTarget]](list)
        for rival, place in named:
            if place.path not in same:
                continue
            if rival.metadata.namespace == namespace:
                raise _taken(f"the rollout {rival.metadata.name}", request)
            if place not in (places := elsewhere[rival.metadata.namespace]):
                places.append(place)
        if not (elsewhere and await may_push(request.place, secret, self._settings.allowed_urls)):
            return
        if any(await asyncio.gather(*(self._may_push(*each) for each in elsewhere.items()))):
            raise _taken("a rollout of another namespace", request)

    async def _rollouts(self) -> list[AdapterRollout]:
        found = []
        for namespace in self._settings.scopes:
            for body in await self._kube.list(ROLLOUT, namespace):
                if body["spec"]["target"].get("git"):
                    with suppress(ValidationError):
                        found.append(AdapterRollout.model_validate(body))
        return found

    async def _may_push(self, namespace: str, places: list[GitTarget]) -> bool:
        allowed = self._settings.allowed_urls
        for place in places[:_TRIED_PER_NAMESPACE]:
            with suppress(Problem, TimeoutError):
                check_repository(place, allowed)
                secret = await read_secrets(self._kube, namespace, filter(None, [place.secret_ref]))
                async with asyncio.timeout(_CLAIM_SECONDS):
                    if await may_push(place, secret, allowed):
                        return True
        return False


def _taken(rival: str, request: CommitRequest) -> Problem:
    message = (
        f"{rival} also names {request.place.path}: give each workload a value of its own, and"
        " correct target.git in the rollout that was copied"
    )
    return Problem(Reason.FIELD_TAKEN, f"{request.place.file}: {message}")


class Committer:
    """Keeps its results in memory only: after a restart, the repository says what was done."""

    def __init__(self, kube: Kube, settings: Settings, queue: WorkQueue) -> None:
        self._kube = kube
        self._settings = settings
        self._queue = queue
        self._claims = _Claims(kube, settings)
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
