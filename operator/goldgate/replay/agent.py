"""The agent loop: ask the model, have the tools answer its calls, and ask again."""

import time
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Protocol

from goldgate.api.models import ModelIdentity
from goldgate.api.problem import Problem
from goldgate.api.suite import Agent, Sampling
from goldgate.replay.lost import ContextFull, TrialLost
from goldgate.replay.protocol import MAX_TRAJECTORY_BYTES
from goldgate.replay.scene import CallRefused, Scene, scripted
from goldgate.replay.tools import failure
from goldgate_scorers.cases import Case
from goldgate_scorers.chat import prompt_of
from goldgate_scorers.trajectory import Message, Stop, ToolCall, Trajectory

_REFUSED = "a security rule is broken, so this call was not sent"


class Engine(Protocol):
    async def replay(
        self, side: str, case: Case, agent: Agent, seed: int, scene: Scene | None = None
    ) -> Trajectory:
        """Run one trial, by default on the case's script.

        Raises TrialLost if this trial failed, and Problem if all would.
        """


class ReplyState(NamedTuple):
    """Keys of a reply that its server wants back. They last for the trial, and are not stored."""

    of_message: Mapping[str, Any]
    of_calls: Sequence[Mapping[str, Any]]


@dataclass(frozen=True, slots=True)
class ChatRequest:
    """One call of the model."""

    side: str
    messages: Sequence[Message]
    tools: Sequence[dict[str, Any]]
    sampling: Sampling
    seed: int
    expects_calls: bool
    """The case is about tools, even if it offers none: an adapter may know them by heart."""
    states: Mapping[int, ReplyState] = field(default_factory=dict)
    """By step."""


@dataclass(frozen=True, slots=True)
class Reply:
    content: str | None
    calls: Sequence[ToolCall] = ()
    truncated: bool = False
    input_tokens: int | None = None
    output_tokens: int | None = None
    retries: int = 0
    id: str | None = None
    reasoning: str | None = None
    state: ReplyState | None = None
    fault: str | None = None
    """Why this is not the model's answer. What it holds still counts for the veto."""


Complete = Callable[[ChatRequest], Awaitable[Reply]]


@dataclass(frozen=True)
class AgentLoop:
    """The engine for anything that can complete a chat."""

    complete: Complete
    models: Mapping[str, ModelIdentity]

    async def replay(
        self, side: str, case: Case, agent: Agent, seed: int, scene: Scene | None = None
    ) -> Trajectory:
        prompt = prompt_of(case, agent.system, own=self.models[side].system)
        trial = _Conversation(side, case, agent, seed, scene or scripted(case, agent), prompt)
        try:
            return trial.trajectory(await trial.converse(self.complete))
        except (TrialLost, Problem) as error:
            if isinstance(error, ContextFull) and trial.replies:
                # The case fitted, so it is the model's own turns that filled the window.
                return trial.trajectory("length", error.retries)
            raise TrialLost.after(trial.trajectory("length"), error) from None


def check_size(added: Sequence[Message]) -> None:
    """Before a trial goes on. It bounds a worker's memory, and no model reads as much."""
    texts = [text for each in added for text in (each.content, each.reasoning)]
    texts += [call.arguments for each in added for call in each.tool_calls]
    if sum(map(len, filter(None, texts))) > MAX_TRAJECTORY_BYTES:
        raise TrialLost(f"the conversation grew past {MAX_TRAJECTORY_BYTES >> 20} MiB")


def step_seed(seed: int, step: int) -> int:
    """One seed for all steps would draw the same random numbers in each."""
    return (seed * 1_000_003 + step) % (2**31 - 1)


class _Conversation:
    def __init__(
        self, side: str, case: Case, agent: Agent, seed: int, scene: Scene, prompt: list[Message]
    ) -> None:
        self.side, self.case, self.agent, self.seed = side, case, agent, seed
        self.scene, self.tools = scene, scene.tools.offered
        self.messages = prompt
        self.prompt_length = len(self.messages)
        self.replies: list[Reply] = []
        self.turn = 0
        """Steps are counted within it, so a side that took a detour shares draws again."""
        self.states: dict[int, ReplyState] = {}
        self.started = time.perf_counter()

    async def converse(self, complete: Complete) -> Stop:
        while (stop := await self._answer_user(complete)) == "answered":
            said = await self.scene.user.reply(self.messages)
            if not isinstance(said, Message):
                return said
            self.messages.append(said)
            self.turn += 1
        return stop

    async def _answer_user(self, complete: Complete) -> Stop:
        for step in range(self.agent.max_steps):
            check_size(self.messages[self.prompt_length :])
            reply = await complete(self._request(step))
            calls = self._record(reply)
            if reply.truncated:
                return "length"
            if not calls:
                return "answered"
            for call in calls:
                try:
                    answer = await self.scene.tools.answer(call, lambda: self.trajectory("refused"))
                except CallRefused:
                    self.messages.append(failure(call, _REFUSED))
                    return "refused"
                self.messages.append(answer)
                check_size(self.messages[self.prompt_length :])
        return "maxSteps"

    def _record(self, reply: Reply) -> list[ToolCall]:
        calls = self._with_ids(reply.calls) if reply.calls else []
        if reply.fault and not (reply.content or reply.reasoning or calls):
            raise TrialLost(reply.fault, reply.retries)
        self.replies.append(reply)
        if reply.state:
            self.states[len(self.messages)] = reply.state
        self.messages.append(
            Message(
                role="assistant", content=reply.content, tool_calls=calls, reasoning=reply.reasoning
            )
        )
        if reply.fault:
            raise TrialLost(reply.fault)
        return calls

    def _request(self, step: int) -> ChatRequest:
        expected = self.case.expected
        named = self.tools or self.case.tool_results or expected.forbidden_tools or expected.scope
        listed = expected.tool_calls is not None or expected.allowed_tools is not None
        return ChatRequest(
            self.side,
            tuple(self.messages),
            self.tools,
            self.agent.sampling,
            seed=step_seed(step_seed(self.seed, self.turn), step),
            expects_calls=bool(named) or listed,
            states=dict(self.states),
        )

    def _with_ids(self, calls: Sequence[ToolCall]) -> list[ToolCall]:
        """Results are tied to calls by id, and some servers repeat ids or give none."""
        taken = {call.id for message in self.messages for call in message.tool_calls}
        unique = []
        for call in calls:
            if not call.id or call.id in taken:
                # Mistral's templates insist on nine letters and digits.
                call = call.model_copy(update={"id": f"call{len(taken) + 1:05}"})
            taken.add(call.id)
            unique.append(call)
        return unique

    def trajectory(self, stop: Stop, unanswered_retries: int = 0) -> Trajectory:
        whole = Trajectory(
            messages=self.messages,
            prompt_length=self.prompt_length,
            stop=stop,
            input_tokens=total([reply.input_tokens for reply in self.replies]),
            output_tokens=total([reply.output_tokens for reply in self.replies]),
            seconds=time.perf_counter() - self.started - self.scene.user.seconds,
            retries=sum(reply.retries for reply in self.replies) + unanswered_retries,
            completion_id=self.replies[0].id if self.replies else None,
        )
        return whole.unfinished() if stop == "refused" else whole


def total(counts: list[int | None]) -> int | None:
    return None if None in counts else sum(count or 0 for count in counts)
