"""Keeps workers busy with the trials that the gate asks for, until it has seen enough."""

import asyncio
import os
from collections.abc import Awaitable, Callable, Mapping, Sequence
from contextlib import suppress
from typing import Any, cast

import ray
from ray.exceptions import RayError, RayTaskError

from goldgate.api.models import ModelIdentity, Side
from goldgate.api.reasons import Problem, Reason
from goldgate.gate.evidence import TrialKey
from goldgate.replay import bounds
from goldgate.replay.engines.opening import runtime_of
from goldgate.replay.protocol import (
    MAX_TRAJECTORY_BYTES,
    Assignment,
    Exchange,
    Plan,
    Result,
    Runtime,
    WorkRequest,
)
from goldgate.replay.worker import Worker


async def until_one_ends(*work: Awaitable[None]) -> None:
    """Then the others are cancelled. Unlike a TaskGroup, it raises that one's error as it is."""
    tasks = [asyncio.ensure_future(each) for each in work]
    try:
        done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
        for task in done:
            task.result()
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)


Run = Callable[[Assignment], Awaitable[Result]]

_WAITING_POLL_SECONDS = 0.2
_BUSY_POLL_SECONDS = 2.0


async def dispatch(
    exchange: Exchange,
    workers: Sequence[Run],
    grade: Run,
    concurrency: int,
    *,
    queued: int = 0,
    gather_seconds: float = 0.03,
) -> None:
    """`grade` takes the trials that come with a cached trajectory.

    With more trials `queued` and longer to gather them, quick ones are reported in larger batches.
    """
    # More lanes than slots, so that a worker's next trial is there when a slot frees.
    lanes = [run for _ in range(2 * concurrency) for run in workers]
    state = _Dispatcher(len(lanes) * 3 // 2 + queued, gather_seconds)
    await until_one_ends(state.feed(exchange), *(state.lane(run, grade) for run in lanes))


class _Dispatcher:
    def __init__(self, room: int, gather_seconds: float) -> None:
        self._room = room
        self._gather_seconds = gather_seconds
        self._queue: asyncio.Queue[Assignment] = asyncio.Queue()
        self._holding: set[TrialKey] = set()
        self._results: list[Result] = []
        self._has_results = asyncio.Event()
        self._has_batch = asyncio.Event()

    async def lane(self, run: Run, grade: Run) -> None:
        while True:
            assignment = await self._queue.get()
            result = await (run if assignment.trajectory is None else grade)(assignment)
            self._results.append(result)
            self._has_results.set()
            if len(self._results) >= min(len(self._holding), self._room // 3):
                self._has_batch.set()

    async def feed(self, exchange: Exchange) -> None:
        while True:
            results = self._take_results()
            self._holding.difference_update(result.trial.key for result in results)
            room = self._room - len(self._holding)
            response = await exchange(
                WorkRequest(results=results, holding=list(self._holding), room=room)
            )
            if response.done:
                return
            for assignment in response.assignments:
                self._holding.add(assignment.key)
                self._queue.put_nowait(assignment)
            poll = _BUSY_POLL_SECONDS if self._holding else _WAITING_POLL_SECONDS
            with suppress(TimeoutError):
                await asyncio.wait_for(self._has_results.wait(), poll)
                await asyncio.wait_for(self._has_batch.wait(), self._gather_seconds)

    def _take_results(self) -> list[Result]:
        """As many as fit in one request."""
        taken: list[Result] = []
        size = 0
        while self._results and size < MAX_TRAJECTORY_BYTES:
            taken.append(self._results.pop(0))
            size += len(taken[-1].trajectory or "")
        if not self._results:
            self._has_results.clear()
            self._has_batch.clear()
        return taken


# Workers as Ray actors.

_RESTARTS = 3
_BATCH_SECONDS = 0.04
_CLOSE_SECONDS = 20


def job_worker(plan: Plan, models: Mapping[Side, ModelIdentity]) -> Worker:
    credentials = plan.with_ambient(os.environ)
    engine, judges = plan.replay.engine, plan.needs_judges
    return Worker(plan.suite, engine, models, credentials, plan.credentials, judges=judges)


class _Actor:
    def __init__(self, plan: Plan, models: Mapping[Side, ModelIdentity]) -> None:
        if not plan.replay.gpus_per_worker:
            # Ray hides nothing from an actor that asks for no GPU, and others may hold them.
            os.environ["CUDA_VISIBLE_DEVICES"] = ""
        bounds.limit_to(plan.bounds)
        self._engine = plan.replay.engine
        self._worker = job_worker(plan, models)
        self._tasks: dict[TrialKey, asyncio.Task[Result]] = {}

    async def ready(self) -> None:
        """Answers once Ray has placed the actor."""

    async def runtime(self) -> dict[str, str]:
        return await asyncio.to_thread(runtime_of, self._engine)

    async def advance(self, held: list[Assignment]) -> list[Result]:
        """Given all that it should be running, so that a restarted actor simply begins again."""
        for assignment in held:
            if assignment.key not in self._tasks:
                self._tasks[assignment.key] = asyncio.create_task(self._worker.run(assignment))
        await asyncio.sleep(_BATCH_SECONDS)
        done = [key for key, task in self._tasks.items() if task.done()]
        return [self._tasks.pop(key).result() for key in done]

    async def close(self) -> None:
        for task in self._tasks.values():
            task.cancel()
        await asyncio.gather(*self._tasks.values(), return_exceptions=True)
        await self._worker.aclose()


class _Channel:
    """One call at a time to an actor, with many trials: a Ray call costs more than a trial does."""

    def __init__(self, actor: Any) -> None:
        self.actor = actor
        self._held: dict[TrialKey, tuple[Assignment, asyncio.Future[Result]]] = {}
        self._calling: asyncio.Task[None] | None = None

    async def run(self, assignment: Assignment) -> Result:
        result: asyncio.Future[Result] = asyncio.Future()
        self._held[assignment.key] = (assignment, result)
        if self._calling is None or self._calling.done():
            self._calling = asyncio.create_task(self._call_while_needed())
        return await result

    async def _call_while_needed(self) -> None:
        try:
            while held := [each for each, result in self._held.values() if not result.done()]:
                for finished in await self.actor.advance.remote(held):
                    _, result = self._held.pop(finished.trial.key)
                    if not result.done():
                        result.set_result(finished)
        except RayError as error:
            for _, result in self._held.values():
                if not result.done():
                    result.set_exception(_explained(error))


class ActorPool:
    """Asks Ray for its actors only once they are needed."""

    def __init__(self, plan: Plan, models: Mapping[Side, ModelIdentity]) -> None:
        self._plan = plan
        self._models = models
        self._channels: list[_Channel] = []
        self._started: asyncio.Future[None] | None = None

    async def run(self, index: int, assignment: Assignment) -> Result:
        await self._placed()
        return await self._channels[index].run(assignment)

    async def runtime(self) -> Runtime:
        """Asked of the workers, whose image and hardware need not be the head's."""
        await self._placed()
        try:
            found = await asyncio.gather(*(each.actor.runtime.remote() for each in self._channels))
        except RayError as error:
            raise _explained(error) from None
        distinct = {tuple(sorted(each.items())) for each in found}
        return Runtime(workers=[dict(each) for each in sorted(distinct)])

    async def _placed(self) -> None:
        if self._started is None:
            self._started = asyncio.ensure_future(self._start())
        await asyncio.shield(self._started)

    async def _start(self) -> None:
        replay = self._plan.replay
        await asyncio.to_thread(ray.init, address="auto", logging_level="WARNING")
        options = {
            # With none at all, Ray would also place it on a head that offers none.
            "num_cpus": 0.001,
            "num_gpus": replay.gpus_per_worker,
            "scheduling_strategy": "SPREAD",
            # A restarted actor is rebuilt from its arguments, and the call in flight is repeated.
            "max_restarts": _RESTARTS,
            "max_task_retries": -1,
        }
        if replay.engine.loads_weights:
            # Ray would give an actor one thread, which is slow for a model on the CPU.
            threads = max(1, int(ray.cluster_resources().get("CPU", 1)) // replay.workers)
            options["runtime_env"] = {"env_vars": {"OMP_NUM_THREADS": str(threads)}}
        actor = ray.remote(_Actor).options(**options)
        actors = [actor.remote(self._plan, self._models) for _ in range(replay.workers)]
        self._channels = list(map(_Channel, actors))
        placed = asyncio.gather(*(each.ready.remote() for each in actors))
        try:
            await asyncio.wait_for(placed, self._plan.startup_seconds)
        except TimeoutError:
            raise Problem(
                Reason.WORKERS_UNAVAILABLE,
                f"Ray found no room for {replay.workers} workers with {replay.gpus_per_worker:g}"
                f" GPUs each in {self._plan.startup_seconds:g} s: add GPUs, or lower replay.workers"
                " or replay.gpusPerWorker",
            ) from None

    async def close(self) -> None:
        if self._started:
            self._started.cancel()
        closed = asyncio.gather(*(each.actor.close.remote() for each in self._channels))
        with suppress(RayError, TimeoutError):
            await asyncio.wait_for(closed, _CLOSE_SECONDS)
        for each in self._channels:
            ray.kill(each.actor)


def _explained(error: Exception) -> Exception:
    if isinstance(error, RayTaskError):
        return cast(Exception, error.cause)
    cause = str(error).partition("\n")[0]
    return Problem(
        Reason.JOB_FAILED,
        f"a Ray worker keeps dying, most often for lack of memory: lower replay.engine.concurrency"
        f" or use larger workers ({cause})",
    )
