"""Workers as Ray actors."""

import asyncio
import os
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import ray
from ray.exceptions import RayActorError, RayError, RayTaskError

from goldgate.api.models import ModelIdentity, Side
from goldgate.api.problem import Problem
from goldgate.replay.protocol import Assignment, Plan, Result
from goldgate.replay.worker import Worker

_RESTARTS = 3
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
        self._worker = job_worker(plan, models)

    async def ready(self) -> None:
        """Answers once Ray has placed the actor."""

    async def run(self, assignment: Assignment) -> Result:
        return await self._worker.run(assignment)

    async def close(self) -> None:
        await self._worker.aclose()


class ActorPool:
    """Asks Ray for its actors at the first trial that needs a model."""

    def __init__(self, plan: Plan, models: Mapping[Side, ModelIdentity]) -> None:
        self._plan = plan
        self._models = models
        self._actors: list[Any] = []
        self._started: asyncio.Future[None] | None = None

    async def run(self, index: int, assignment: Assignment) -> Result:
        if self._started is None:
            self._started = asyncio.ensure_future(self._start())
        await asyncio.shield(self._started)
        try:
            result: Result = await self._actors[index].run.remote(assignment)
        except RayTaskError as error:
            raise error.cause from None
        except RayActorError as error:
            raise Problem(
                "WorkerDied",
                f"a Ray worker died {_RESTARTS + 1} times, most often for lack of memory: lower"
                f" replay.engine.concurrency or use larger workers ({_first_line(error)})",
            ) from error
        return result

    async def _start(self) -> None:
        replay = self._plan.replay
        await asyncio.to_thread(ray.init, address="auto", logging_level="WARNING")
        options = {
            "num_cpus": 0,
            "num_gpus": replay.gpus_per_worker,
            "scheduling_strategy": "SPREAD",
            "max_concurrency": 4 * replay.engine.concurrency + 4,
            # A restarted actor is rebuilt from its arguments, and repeats the calls in flight.
            "max_restarts": _RESTARTS,
            "max_task_retries": -1,
        }
        if replay.engine.loads_weights:
            # Ray would give an actor one thread, which is slow for a model on the CPU.
            threads = max(1, int(ray.cluster_resources().get("CPU", 1)) // replay.workers)
            options["runtime_env"] = {"env_vars": {"OMP_NUM_THREADS": str(threads)}}
        actor = ray.remote(_Actor).options(**options)
        self._actors = [actor.remote(self._plan, self._models) for _ in range(replay.workers)]
        placed = asyncio.gather(*(each.ready.remote() for each in self._actors))
        try:
            await asyncio.wait_for(placed, self._plan.startup_seconds)
        except TimeoutError:
            raise Problem(
                "WorkersUnavailable",
                f"Ray found no room for {replay.workers} workers with {replay.gpus_per_worker:g}"
                f" GPUs each in {self._plan.startup_seconds:g} s: add GPUs, or lower replay.workers"
                " or replay.gpusPerWorker",
            ) from None

    async def close(self) -> None:
        if self._started:
            self._started.cancel()
        closed = asyncio.gather(*(each.close.remote() for each in self._actors))
        with suppress(RayError, TimeoutError):
            await asyncio.wait_for(closed, _CLOSE_SECONDS)
        for each in self._actors:
            ray.kill(each)


def _first_line(error: Exception) -> str:
    return str(error).partition("\n")[0]
