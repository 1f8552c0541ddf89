"""Workers as Ray actors. Only the job loads this, as Ray is slow to import."""

import asyncio
import os
import secrets
from collections.abc import Awaitable, Callable, Mapping
from contextlib import suppress
from typing import Any, NamedTuple, cast

import ray
from ray.exceptions import RayError, RayTaskError

from goldgate.api.models import ModelIdentity, Side
from goldgate.api.reasons import Problem, Reason
from goldgate.gate.evidence import TrialKey
from goldgate.replay import bounds
from goldgate.replay.engines.opening import runtime_of
from goldgate.replay.protocol import (
    Assignment,
    Plan,
    Result,
    Runtime,
)
from goldgate.replay.worker import Worker
from goldgate_scorers.metering import CallCap, CallsSpent, capped

_RESTARTS = 3
_BATCH_SECONDS = 0.04
_CLOSE_SECONDS = 20


def job_worker(plan: Plan, models: Mapping[Side, ModelIdentity]) -> Worker:
    credentials = plan.with_ambient(os.environ)
    engine, judges = plan.replay.engine, plan.needs_judges
    return Worker(plan.suite, engine, models, credentials, plan.credentials, judges=judges)


AskForCalls = Callable[[], Awaitable[int]]


def job_cap(plan: Plan, ask: AskForCalls) -> CallCap:
    return CallCap(0, ask_for_more=ask) if plan.is_capped else CallCap()


class _Advanced(NamedTuple):
    ended: dict[TrialKey, Result | None]
    """None for a trial that ran out of calls."""
    tickets: list[str]
    """Its open requests for calls."""


class _Actor:
    def __init__(self, plan: Plan, models: Mapping[Side, ModelIdentity]) -> None:
        if not plan.replay.gpus_per_worker:
            # Ray hides nothing from an actor that asks for no GPU, and others may hold them.
            os.environ["CUDA_VISIBLE_DEVICES"] = ""
        bounds.limit_to(plan.bounds)
        self._engine = plan.replay.engine
        self._worker = job_worker(plan, models)
        self._tasks: dict[TrialKey, asyncio.Task[Result | None]] = {}
        self._cap = job_cap(plan, self._ask_for_calls)
        self._asked: dict[str, asyncio.Future[int]] = {}

    async def ready(self) -> None:
        """Answers once Ray has placed the actor."""

    async def runtime(self) -> dict[str, str]:
        return await asyncio.to_thread(runtime_of, self._engine)

    async def advance(self, held: list[Assignment], allowed: Mapping[str, int]) -> _Advanced:
        """Start any of the held trials that are new, so that a restarted actor begins again.

        Calls are `allowed` by ticket, so that a restarted actor does not spend them a second time.
        """
        for ticket in allowed.keys() & self._asked.keys():
            self._asked.pop(ticket).set_result(allowed[ticket])
        for assignment in held:
            if assignment.key not in self._tasks:
                self._tasks[assignment.key] = asyncio.create_task(self._run(assignment))
        await asyncio.sleep(_BATCH_SECONDS)
        done = [key for key, task in self._tasks.items() if task.done()]
        return _Advanced({key: self._tasks.pop(key).result() for key in done}, [*self._asked])

    async def _run(self, assignment: Assignment) -> Result | None:
        with capped(self._cap), suppress(CallsSpent):
            return await self._worker.run(assignment)
        return None

    async def _ask_for_calls(self) -> int:
        answer = self._asked[secrets.token_hex(8)] = asyncio.Future()
        return await asyncio.shield(answer)

    async def close(self) -> None:
        for task in self._tasks.values():
            task.cancel()
        await asyncio.gather(*self._tasks.values(), return_exceptions=True)
        await self._worker.aclose()


class _Channel:
    """One call at a time to an actor, with many trials: a Ray call costs more than a trial does."""

    def __init__(self, actor: Any, ask_for_calls: AskForCalls) -> None:
        self.actor = actor
        self._ask_for_calls = ask_for_calls
        self._allowed: dict[str, int] = {}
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
                ended, tickets = await self.actor.advance.remote(held, self._allowed)
                self._allowed = {ticket: await self._ask_for_calls() for ticket in tickets}
                for key, finished in ended.items():
                    _, result = self._held.pop(key)
                    if result.done():
                        continue
                    if finished:
                        result.set_result(finished)
                    else:
                        result.set_exception(CallsSpent())
        except Exception as error:
            cause = _explained(error) if isinstance(error, RayError) else error
            for _, result in self._held.values():
                if not result.done():
                    result.set_exception(cause)


class ActorPool:
    """Asks Ray for its actors only once they are needed."""

    def __init__(
        self, plan: Plan, models: Mapping[Side, ModelIdentity], ask_for_calls: AskForCalls
    ) -> None:
        self._plan = plan
        self._ask_for_calls = ask_for_calls
        self._models = models
        self._channels: list[_Channel] = []
        self._started: asyncio.Future[None] | None = None

    async def run(self, index: int, assignment: Assignment) -> Result:
        await self._placed()
        return await self._channels[index].run(assignment)

    async def runtime(self) -> Runtime:
        """What the workers run on, as their image and hardware need not be the head's."""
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
        self._channels = [_Channel(each, self._ask_for_calls) for each in actors]
        placed = asyncio.gather(*(each.ready.remote() for each in actors))
        try:
            async with asyncio.timeout(self._plan.startup_seconds):
                await placed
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
            async with asyncio.timeout(_CLOSE_SECONDS):
                await closed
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
