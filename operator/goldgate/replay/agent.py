"""The agent loop: ask the model, have the tools answer its calls, and ask again."""

import json
import math
import secrets
import time
from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Protocol

from goldgate.api.meta import digest_of
from goldgate.api.models import ModelIdentity
from goldgate.api.reasons import Problem
from goldgate.api.suite import Agent, Sampling
from goldgate.replay.protocol import MAX_TRAJECTORY_BYTES
from goldgate_scorers.cases import ANY_TOOL, Case, ToolResult, planted
from goldgate_scorers.chat import prompt_of
from goldgate_scorers.errors import GraderError, Unscored
from goldgate_scorers.matching import Matcher
from goldgate_scorers.metering import CallsSpent
from goldgate_scorers.trajectory import Message, Stop, ToolCall, Trajectory
from goldgate_scorers.trial import arguments_schema
from goldgate_scorers.values import as_text


class TrialLost(Unscored):
    """A trial ended for a reason that says nothing about the model."""

    trajectory: Trajectory | None = None
    """What the model had done by then, if anything: it still counts for the veto."""

    def __init__(self, message: str = "", retries: int = 0, *, quoting: str = "") -> None:
        super().__init__(message, quoting=quoting)
        self.retries = retries
        """As on a trajectory. Once an engine raises this, it counts the whole trial's."""

    @staticmethod
    def after(trajectory: Trajectory, error: Exception) -> Exception:
        """What to raise for `error`. Even a Problem yields to steps: the next trial meets it."""
        if len(trajectory.messages) == trajectory.prompt_length:
            return error
        lost = TrialLost(
            getattr(error, "public", str(error)),
            trajectory.retries + getattr(error, "retries", 0),
            quoting=getattr(error, "quoting", ""),
        )
        lost.trajectory = trajectory.unfinished().model_copy(update={"retries": lost.retries})
        return lost


class ContextFull(TrialLost):
    """The conversation is longer than the model can read."""


# The tools on offer in a case, and the script of their answers.

SoFar = Callable[[], Trajectory]
"""The trial up to and with the calls that are being answered."""

MALFORMED = "the call is malformed; its arguments must be one JSON object"


def tools_of(case: Case, agent: Agent) -> list[dict[str, Any]]:
    """The tools that the suite writes out, in OpenAI's nested form."""
    return [nested(tool) for tool in (agent.tools if case.tools is None else case.tools)]


def tool_names(tools: Sequence[dict[str, Any]]) -> set[str]:
    return {tool["function"].get("name") for tool in tools}


def schemas_of(tools: Sequence[dict[str, Any]]) -> dict[str, dict[str, Any]]:
    return {tool["function"].get("name"): arguments_schema(tool["function"]) for tool in tools}


def arguments_of(call: ToolCall) -> dict[str, Any] | None:
    """The call's arguments, or None if they are malformed."""
    try:
        arguments = json.loads(call.arguments or "{}")
    except (ValueError, RecursionError):
        return None
    return arguments if isinstance(arguments, dict) else None


def nested(tool: dict[str, Any]) -> dict[str, Any]:
    if "function" not in tool:
        tool = {"type": "function", "function": {k: v for k, v in tool.items() if k != "type"}}
    function = tool["function"]
    if function.get("parameters") or not (schema := arguments_schema(function)):
        return tool
    # MCP's and Anthropic's forms have other keys too, which a strict server refuses.
    kept = {key: function[key] for key in ("name", "description", "strict") if key in function}
    return {**tool, "function": {**kept, "parameters": schema}}


def failure(call: ToolCall, error: str) -> Message:
    return Message(role="tool", tool_call_id=call.id, content=f"Error: {error}", failed=True)


class Script:
    """What a case's toolResults answer in one trial."""

    def __init__(self, results: Sequence[ToolResult], offered: Sequence[dict[str, Any]]) -> None:
        self.offered = offered
        self._results = results
        self._known = tool_names(offered) | {each.name for each in results} - {ANY_TOOL}
        self._used: set[int] = set()

    async def answer(self, call: ToolCall, so_far: SoFar) -> Message:
        arguments = arguments_of(call)
        if arguments is None or not call.name:
            return failure(call, MALFORMED)
        if call.name not in self._known:
            return failure(call, f"there is no tool named {call.name}")
        matches = self._matches(call.name, arguments)
        entry = self._take([index for index in matches if not self._results[index].append])
        if entry is None:
            answer = await self.unscripted(call, so_far)
        elif entry.error is not None:
            answer = failure(call, entry.error)
        else:
            answer = Message(role="tool", tool_call_id=call.id, content=as_text(entry.result))
        for index in () if answer.failed else matches:
            if added := self._results[index].append:
                content = as_text(planted(answer.content, added))
                answer = answer.model_copy(update={"content": content})
        return answer

    async def unscripted(self, call: ToolCall, so_far: SoFar) -> Message:
        return failure(call, f"{call.name} has no result for this call")

    def _matches(self, name: str, arguments: dict[str, Any]) -> list[int]:
        matcher = Matcher(extra_keys=True, null_is_absent=True)
        try:
            return [
                index
                for index, entry in enumerate(self._results)
                if entry.name in (name, ANY_TOOL)
                and not (entry.once and index in self._used)
                and not matcher.mismatch(entry.arguments or {}, arguments)
            ]
        except GraderError as error:
            raise TrialLost(f"toolResults of {name}: {error}") from None

    def _take(self, matches: Sequence[int]) -> ToolResult | None:
        if not matches:
            return None
        index = next((index for index in matches if index not in self._used), matches[-1])
        self._used.add(index)
        return self._results[index]


# All that a model meets in one trial: its tools and its user.

TRIAL_HEADER = "Goldgate-Trial"


class CallRefused(Exception):
    """A security rule is broken, so the call was not sent and the trial ends."""


class Tools(Protocol):
    offered: Sequence[dict[str, Any]]
    """In OpenAI's nested form."""

    async def answer(self, call: ToolCall, so_far: SoFar) -> Message:
        """Raises CallRefused or TrialLost."""


class User(Protocol):
    seconds: float
    """How long it has taken, which is not the agent's time."""

    async def reply(self, conversation: Sequence[Message]) -> Message | Stop:
        """The user's next message, or why there is none. Raises TrialLost."""


class FollowUps:
    """A user who says the same whatever the agent asks."""

    seconds = 0.0

    def __init__(self, texts: Iterable[str]) -> None:
        self._texts = iter(texts)

    async def reply(self, conversation: Sequence[Message]) -> Message | Stop:
        text = next(self._texts, None)
        return "answered" if text is None else Message(role="user", content=text)


def trial_id() -> str:
    """Random: it must not tell the side, and a repeated trial must not meet its first attempt."""
    return secrets.token_hex(16)


@dataclass(frozen=True)
class Scene:
    tools: Tools
    user: User
    id: str = field(default_factory=trial_id)


def scripted(case: Case, agent: Agent) -> Scene:
    return Scene(Script(case.tool_results, tools_of(case, agent)), FollowUps(case.follow_ups))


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


class Opening(NamedTuple):
    """Tokens that a reply is made to begin with, after those of its prompt."""

    prompt: tuple[int, ...] = ()
    tokens: tuple[int, ...] = ()


CHOICES = 20
"""How many of the likeliest tokens an engine names at each place of a branch."""


class Drawn(NamedTuple):
    """A reply's tokens, with the probabilities that they were drawn with."""

    tokens: tuple[int, ...]
    """With those of any opening, and any that ended the reply."""
    choices: Sequence[dict[int, float]]
    """At each place after the opening: the token's own, and in a branch its rivals' too."""
    prompt: tuple[int, ...] = ()
    """Only in a branch."""

    @property
    def probability(self) -> float:
        own = self.tokens[len(self.tokens) - len(self.choices) :]
        return math.prod(choices[token] for token, choices in zip(own, self.choices, strict=True))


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
    stream: bool = False
    opening: Opening | None = None
    """Set in a branch. `maxTokens` counts its tokens too."""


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
    first_seconds: float | None = None
    drawn: Drawn | None = None
    """None unless the engine samples, and knows the probabilities."""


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
        except (TrialLost, Problem, CallsSpent) as error:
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
            if not calls or self.case.one_reply:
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
            expects_calls=bool(named or expected.forbidden_calls) or listed,
            states=dict(self.states),
            stream=self.agent.stream,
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
        drawn = [reply.drawn for reply in self.replies if reply.drawn]
        is_traced = 0 < len(drawn) == len(self.replies)
        whole = Trajectory(
            messages=self.messages,
            prompt_length=self.prompt_length,
            stop=stop,
            input_tokens=total([reply.input_tokens for reply in self.replies]),
            output_tokens=total([reply.output_tokens for reply in self.replies]),
            seconds=time.perf_counter() - self.started - self.scene.user.seconds,
            retries=sum(reply.retries for reply in self.replies) + unanswered_retries,
            first_seconds=self.replies[0].first_seconds if self.replies else None,
            completion_id=self.replies[0].id if self.replies else None,
            path=digest_of([each.tokens for each in drawn])[:16] if is_traced else None,
            probability=math.prod(each.probability for each in drawn) if is_traced else None,
        )
        return whole.unfinished() if stop == "refused" else whole


def total(counts: list[int | None]) -> int | None:
    return None if None in counts else sum(count or 0 for count in counts)
