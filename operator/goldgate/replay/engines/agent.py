"""The engine that calls a team's own agent. docs/agents.md gives the contract."""

import sys
import time
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager
from functools import partial
from typing import Any, Literal

from pydantic import AliasChoices, ConfigDict, Field, ValidationError

from goldgate.api.models import ModelIdentity
from goldgate.api.reasons import Problem, Reason
from goldgate.api.replay import EngineSpec
from goldgate.api.suite import Agent
from goldgate.replay.agent import (
    TRIAL_HEADER,
    Engine,
    ReplyState,
    Scene,
    TrialLost,
    check_size,
    scripted,
    step_seed,
    total,
)
from goldgate.replay.engines.endpoint import state_of, with_states
from goldgate.replay.engines.server import (
    ModelServer,
    connect,
    declared_fallback,
    describe_listing,
    named_in,
    others_called,
    own_reply,
    reply_id,
)
from goldgate_scorers.cases import Case
from goldgate_scorers.chat import prompt_of, read_messages
from goldgate_scorers.client import ApiKey, Response
from goldgate_scorers.errors import InputError, describe
from goldgate_scorers.metering import CallsSpent
from goldgate_scorers.model import Model
from goldgate_scorers.traces.vendors import from_items
from goldgate_scorers.trajectory import Message, Stop, Trajectory

AGENT_KEY = "AGENT_API_KEY"


class AgentTurn(Model):
    """The agent's answer to one message of the user."""

    model_config = ConfigDict(extra="ignore")

    messages: list[dict[str, Any]] = Field(validation_alias=AliasChoices("messages", "output"))
    stop: Literal["answered", "maxSteps", "length"] = "answered"
    error: str | None = None
    input_tokens: int | None = None
    output_tokens: int | None = None
    completion_id: Any = None
    scores: Any = None
    reward: Any = None

    @property
    def numbers(self) -> dict[str, float]:
        """Its scores. One that is no number is missed by the grader that wants it."""
        named = {"reward": self.reward, **(self.scores if isinstance(self.scores, dict) else {})}
        numbers = {name: n for name, n in named.items() if isinstance(n, int | float)}
        return {name: float(n) for name, n in numbers.items() if abs(n) <= sys.float_info.max}

    def chat(self) -> list[dict[str, Any]]:
        """A chat message has a role. Most items of the Responses API have only a type."""
        if all("role" in each for each in self.messages):
            return self.messages
        try:
            return from_items(self.messages)
        except (LookupError, TypeError, AttributeError):
            raise InputError("an entry is neither a chat message nor a Responses item") from None


class RemoteAgent:
    def __init__(
        self, server: ModelServer, models: Mapping[str, ModelIdentity], extra: Mapping[str, Any]
    ) -> None:
        self._server, self._models, self._extra = server, models, extra
        self._names = {model.name for model in models.values()}

    async def check_models(self) -> None:
        listed = self._server.listed(await self._server.probe(self._server.url))
        for model in self._models.values():
            if listed is not None and model.name not in listed:
                raise self._server.not_served(model.name, describe_listing(listed))
        self._names.update(listed or ())

    async def replay(
        self, side: str, case: Case, agent: Agent, seed: int, scene: Scene | None = None
    ) -> Trajectory:
        scene, model = scene or scripted(case, agent), self._models[side].name
        prompt = prompt_of(case, agent.system, own=self._models[side].system)
        started = time.perf_counter()
        about = {"trial": scene.id, "metadata": case.metadata}
        body = {**about, **self._extra, "model": model, **_setting(case, agent, scene)}
        messages: list[Message] = list(prompt)
        turns: list[AgentTurn] = []
        states: dict[int, ReplyState] = {}
        retries = 0

        def trajectory(stop: Stop) -> Trajectory:
            return Trajectory(
                messages=messages,
                prompt_length=len(prompt),
                stop=stop,
                input_tokens=total([turn.input_tokens for turn in turns]),
                output_tokens=total([turn.output_tokens for turn in turns]),
                seconds=time.perf_counter() - started - scene.user.seconds,
                retries=retries,
                completion_id=reply_id(turns[0].completion_id) if turns else None,
                scores={name: n for turn in turns for name, n in turn.numbers.items()} or None,
            )

        try:
            while True:
                check_size(messages[len(prompt) :])
                so_far = {
                    "messages": with_states(messages, states),
                    "seed": step_seed(seed, len(turns)),
                }
                # A second try at the turn would make its calls again.
                server, once = self._server, bool(agent.tool_servers)
                more = {TRIAL_HEADER: scene.id}
                send = partial(server.post, server.url, body | so_far, more=more, once=once)
                response = await own_reply(server, model, send, self._stand_in, once=once)
                turn, chat, added = self._read(model, response)
                retries += response.retries
                turns.append(turn)
                if chat is turn.messages:
                    states |= enumerate(map(state_of, chat[: len(added)]), len(messages))
                messages += added
                if turn.error or not added:
                    raise TrialLost("the agent failed", quoting=(turn.error or "no messages")[:300])
                said = await scene.user.reply(messages) if turn.stop == "answered" else turn.stop
                if not isinstance(said, Message):
                    return trajectory(said)
                messages.append(said)
        except (TrialLost, Problem, CallsSpent) as error:
            raise TrialLost.after(trajectory("length"), error) from None

    async def _stand_in(self, asked: str, response: Response) -> str | None:
        """An agent may run on any models, so only another of its own names gives it away."""
        named = named_in(response)
        is_another = named and others_called(named, asked, self._names)
        return declared_fallback(asked, named, response.headers) or (named if is_another else None)

    def _read(
        self, model: str, response: Response
    ) -> tuple[AgentTurn, list[dict[str, Any]], list[Message]]:
        if response.status != 200:
            raise self._server.refusal(model, response)
        try:
            turn = AgentTurn.model_validate_json(response.body)
            added = read_messages(chat := turn.chat())
        except ValidationError as error:
            raise self._off_contract(describe(error)) from error
        except InputError as error:
            raise self._off_contract(str(error)) from error
        if any(each.role == "system" for each in added) or (added and added[0].role == "user"):
            raise self._off_contract("messages has a system message, or starts with the user's")
        # The agent's own simulated user signs off, and no answer is owed to that.
        while added and added[-1].role == "user":
            added.pop()
        marked = {"simulated": True}
        return turn, chat, [m.model_copy(update=marked) if m.role == "user" else m for m in added]

    def _off_contract(self, fault: str) -> Problem:
        return Problem(
            Reason.INVALID_TRAJECTORY,
            f"The answer of {self._server.name} cannot be read: {fault[:300]}. Reply with "
            '{"messages": [...]}, the new assistant and tool messages.',
        )


@asynccontextmanager
async def open_engine(
    spec: EngineSpec,
    models: Mapping[str, ModelIdentity],
    credentials: Mapping[str, str],
    key: ApiKey | None = None,
) -> AsyncIterator[Engine]:
    async with connect(spec, key or ApiKey.find(credentials, AGENT_KEY)) as server:
        agent = RemoteAgent(server, models, spec.extra_body)
        await agent.check_models()
        yield agent


def _setting(case: Case, agent: Agent, scene: Scene) -> dict[str, Any]:
    """All that the agent may know of the case. What is expected of it is not among that."""
    return {
        "case": case.id,
        "tools": scene.tools.offered,
        "toolResults": [result.to_json() for result in case.tool_results],
        "toolServers": [
            server.model_dump(include={"name", "url", "hidden"}) for server in agent.tool_servers
        ],
        "maxSteps": agent.max_steps,
        "sampling": agent.sampling.to_json(),
    }
