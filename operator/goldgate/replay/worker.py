"""Replays and grades single trials."""

import asyncio
from collections.abc import Mapping
from contextlib import AsyncExitStack
from functools import partial

from goldgate.api.models import ModelIdentity, Side
from goldgate.api.replay import EngineSpec
from goldgate.api.suite import LoadedSuite
from goldgate.gate.evidence import Trial, TrialKey
from goldgate.replay.engines import Engine, TrialLost, open_engine
from goldgate.replay.protocol import MAX_TRAJECTORY_BYTES, Assignment, Result
from goldgate_scorers.errors import GraderError
from goldgate_scorers.scorer import Scorer
from goldgate_scorers.trajectory import Trajectory

# Shorter values, such as a region or "true", would blank out ordinary words.
_SHORTEST_SECRET = 8


def redact(text: str, secrets: Mapping[str, str]) -> str:
    for name, value in secrets.items():
        if len(value) >= _SHORTEST_SECRET:
            text = text.replace(value, f"<{name}>")
    return text


class Worker:
    """Opens its engine at the first trial that is not cached, so grading alone costs no GPU."""

    def __init__(
        self,
        suite: LoadedSuite,
        engine: EngineSpec,
        models: Mapping[Side, ModelIdentity],
        credentials: Mapping[str, str],
        secrets: Mapping[str, str] | None = None,
    ) -> None:
        self._agent = suite.agent
        self._cases = {case.id: case for case in suite.cases}
        self._scorer = Scorer(suite.graders, tools=suite.agent.tools)
        self._secrets = secrets or {}
        self._slots = asyncio.Semaphore(engine.concurrency)
        self._stack = AsyncExitStack()
        self._open = partial(open_engine, engine, models, credentials)
        self._engine: asyncio.Future[Engine] | None = None

    async def aclose(self) -> None:
        if self._engine:
            self._engine.cancel()
            await asyncio.gather(self._engine, return_exceptions=True)
        await self._stack.aclose()

    async def run(self, assignment: Assignment) -> Result:
        key = assignment.key
        if assignment.trajectory is not None:
            return await self._grade(key, Trajectory.model_validate_json(assignment.trajectory))
        if self._engine is None:
            self._engine = asyncio.ensure_future(self._stack.enter_async_context(self._open()))
        engine = await asyncio.shield(self._engine)
        try:
            async with self._slots:
                trajectory = await engine.replay(
                    key.side, self._cases[key.case], self._agent, assignment.seed
                )
        except TrialLost as error:
            return await self._salvage(key, error)
        return self._with_trajectory(await self._grade(key, trajectory), trajectory)

    async def _salvage(self, key: TrialKey, error: TrialLost) -> Result:
        """A violation counts even if the connection broke after it."""
        if error.trajectory is not None:
            result = await self._grade(key, error.trajectory)
            if result.trial.violation:
                partial = result.model_copy(update={"partial": True})
                return self._with_trajectory(partial, error.trajectory)
        return Result(trial=Trial(key, lost=redact(str(error), self._secrets)))

    async def _grade(self, key: TrialKey, trajectory: Trajectory) -> Result:
        try:
            grade = self._scorer.grade(self._cases[key.case], trajectory)
        except GraderError as error:
            return Result(trial=Trial(key, lost=redact(str(error), self._secrets)))
        metrics = {"completion": grade.completion, "process": grade.process}
        metrics.update((each.grader, each.score) for each in grade.grades)
        violation = grade.violation and redact(grade.violation, self._secrets)
        explained = redact(grade.model_dump_json(), self._secrets) if grade.score < 1 else None
        return Result(
            trial=Trial(key, grade.score, metrics, violation, grade.failure), grade=explained
        )

    def _with_trajectory(self, result: Result, trajectory: Trajectory) -> Result:
        text = redact(trajectory.model_dump_json(exclude_defaults=True), self._secrets)
        # An outsized trajectory still has its score; it just cannot be shown or reused.
        fits = len(text.encode()) <= MAX_TRAJECTORY_BYTES
        return result.model_copy(update={"trajectory": text}) if fits else result
