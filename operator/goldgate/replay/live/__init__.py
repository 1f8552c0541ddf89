"""Trials with live parts: tool servers, and a simulated user."""

from collections.abc import AsyncIterator, Mapping
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass
from typing import TYPE_CHECKING

from goldgate.api.reasons import Problem
from goldgate.api.replay import EngineSpec
from goldgate.api.suite import Agent, LoadedSuite
from goldgate.replay.agent import FollowUps, Scene, Script, TrialLost, User, tools_of, trial_id
from goldgate_scorers.cases import Case
from goldgate_scorers.chat import prompt_of
from goldgate_scorers.trajectory import Message, Trajectory

if TYPE_CHECKING:
    from goldgate.replay.live.sandbox import LiveTools, Sandbox
    from goldgate.replay.live.user import Simulator


@dataclass(frozen=True)
class LiveTrial:
    """One trial, from its setup to its end state."""

    scene: Scene
    live: "LiveTools | None" = None

    async def ended(self, trajectory: Trajectory) -> Trajectory:
        """With all that grading it again will need of the servers."""
        if self.live is None:
            return trajectory
        trajectory = trajectory.model_copy(update={"tools": self.live.served})
        if trajectory.stop == "refused":
            return trajectory
        try:
            self.live.check_kept_hidden(trajectory)
            return trajectory.model_copy(update={"state": await self.live.end_state()})
        except (TrialLost, Problem) as error:
            raise TrialLost.after(trajectory, error) from None


@dataclass(frozen=True)
class LiveParts:
    agent: Agent
    sandbox: "Sandbox | None" = None
    simulator: "Simulator | None" = None

    @asynccontextmanager
    async def visit(self, case: Case, seed: int) -> AsyncIterator[LiveTrial]:
        user: User = FollowUps(case.follow_ups)
        if case.user and self.simulator:
            user = self.simulator.play(case.user, seed)
        if self.sandbox is None:
            yield LiveTrial(Scene(Script(case.tool_results, tools_of(case, self.agent)), user))
            return
        id = trial_id()
        async with self.sandbox.prepared(case, id) as tools:
            try:
                yield LiveTrial(Scene(tools, user, id), tools)
            except TrialLost as lost:
                if lost.trajectory:
                    lost.trajectory = lost.trajectory.model_copy(update={"tools": tools.served})
                raise

    async def rehearse(self, case: Case) -> None:
        """A trial with no model in it, so that what it raises cannot be a model's doing."""
        async with self.visit(case, seed=0) as visit:
            said = [*prompt_of(case, None), Message(role="assistant", content="How can I help?")]
            await visit.scene.user.reply(said)
            await visit.ended(Trajectory(messages=[]))


@asynccontextmanager
async def open_stage(
    suite: LoadedSuite, engine: EngineSpec, keys: Mapping[str, str], places: Mapping[str, str]
) -> AsyncIterator[LiveParts]:
    """Raises the Problem that every trial would meet. `places` are those of --tool-server."""
    agent, sandbox, simulator = suite.agent, None, None
    async with AsyncExitStack() as stack:
        if agent.tool_servers:
            from goldgate.replay.live.sandbox import open_sandbox

            sandbox = await open_sandbox(suite, engine, keys, places)
        if agent.user:
            from goldgate.replay.live.user import open_simulator

            simulator = await stack.enter_async_context(open_simulator(agent.user, engine, keys))
        yield LiveParts(agent, sandbox, simulator)
