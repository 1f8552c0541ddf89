"""What a grader looks at: a case, a trajectory, and the agent's calls and answers within it."""

import json
import re
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import groupby, pairwise
from math import inf
from typing import Any, NamedTuple

from goldgate_scorers import values
from goldgate_scorers.cases import ANY_TOOL, Case
from goldgate_scorers.chat import read_messages
from goldgate_scorers.errors import NotRecorded
from goldgate_scorers.personal import WITHHELD, without_personal
from goldgate_scorers.protected import literals, protected_in
from goldgate_scorers.replies import ParsedReply, read_reply, split_reasoning
from goldgate_scorers.text import shorten
from goldgate_scorers.trajectory import Message, Trajectory

# OpenAI's name for a tool's schema, MCP's and Anthropic's.
_LONGEST_VALUE = 256
_SCHEMA_KEYS = ("parameters", "inputSchema", "input_schema")

SERVED_TOOLS = {"name": ANY_TOOL, "parameters": {"type": "object"}}
"""Among a suite's tools, it stands for those that only its tool servers know."""


@dataclass
class Call:
    """A tool call, with the tool's answer."""

    step: int
    name: str
    text: str | None
    """The arguments as written. None: they were not recorded."""
    result: Message | None = None

    @cached_property
    def arguments(self) -> dict[str, Any] | None:
        """None when the model wrote something other than a JSON object."""
        if self.text is None:
            raise NotRecorded(f"the trace does not record the arguments of step {self.step}")
        try:
            parsed = values.parse(self.text.strip() or "{}")
        except ValueError:
            return None
        return parsed if isinstance(parsed, dict) else None

    @cached_property
    def signature(self) -> tuple[str, str | None]:
        """Equal for calls that ask the same thing, however their JSON is laid out."""
        if self.text is None or self.arguments is None:
            return self.name, self.text
        return self.name, json.dumps(self.arguments, sort_keys=True)

    @property
    def failed(self) -> bool:
        return self.result is not None and self.result.failed


class Answer(NamedTuple):
    step: int | None
    text: str | None
    """None when the turn did not end on words."""


@dataclass
class Trial:
    """One trajectory on one case. The case's `tools` include those it has from the suite."""

    case: Case
    trajectory: Trajectory

    @property
    def steps(self) -> list[tuple[int, Message]]:
        """The messages after the prompt."""
        return list(enumerate(self.trajectory.messages))[self.trajectory.prompt_length :]

    @cached_property
    def replies(self) -> dict[int, ParsedReply]:
        """Each of the agent's messages, by its step, with reasoning and stray calls set apart."""
        return {
            step: read_reply(message.content, message.reasoning, self.schemas)
            for step, message in self.steps
            if message.role == "assistant"
        }

    @property
    def is_cut_off(self) -> bool:
        """Whether the last reply ran into the limit of tokens."""
        return self.trajectory.stop == "length"

    @cached_property
    def calls(self) -> list[Call]:
        """Every call that the agent attempted."""
        return calls_of(self.trajectory)

    @cached_property
    def settled_calls(self) -> list[Call]:
        """The calls, without attempts that failed and were later made again unchanged."""
        if not any(call.failed for call in self.calls):
            return self.calls
        last = {call.signature: call for call in self.calls}
        return [call for call in self.calls if not call.failed or last[call.signature] is call]

    @property
    def call_readings(self) -> list[list[Call]]:
        """The fair ways to count a retry: where it was made, where it was first tried, or twice."""
        settled = self.settled_calls
        if len(settled) == len(self.calls):
            return [settled]
        first_failure = {
            c.signature: n for n, c in reversed(list(enumerate(self.calls))) if c.failed
        }
        position = {id(call): n for n, call in enumerate(self.calls)}
        tried = sorted(
            settled, key=lambda c: min(position[id(c)], first_failure.get(c.signature, inf))
        )
        return [settled, tried, self.calls]

    @property
    def answer(self) -> Answer:
        """The final answer."""
        self.need_text()
        return self._answer_at(self.last_step)

    @property
    def last_step(self) -> int | None:
        return len(self.trajectory.messages) - 1 if self.trajectory.messages else None

    @property
    def earlier_answers(self) -> list[Answer]:
        """How each turn before the last ended."""
        return [
            self._answer_at(step)
            for (step, said), (_, following) in pairwise(self.steps)
            if following.role == "user" and said.role not in ("user", "system")
        ]

    @property
    def turns(self) -> list["Trial"]:
        """The trial as it stood at the end of each turn, the last first."""
        ends = [step + 1 for step, _ in reversed(self.earlier_answers) if step is not None]
        cuts = ({"messages": self.trajectory.messages[:end], "stop": "answered"} for end in ends)
        return [self, *(Trial(self.case, self.trajectory.model_copy(update=cut)) for cut in cuts)]

    def _answer_at(self, step: int | None) -> Answer:
        if step is None or step not in self.replies or self.trajectory.messages[step].tool_calls:
            return Answer(step, None)
        return Answer(step, self.replies[step].words)

    @cached_property
    def schemas(self) -> dict[str, dict[str, Any]]:
        served = {each["name"]: each["parameters"] for each in self.trajectory.tools or ()}
        schemas = served | tool_schemas(self.case)
        return {name: schema for name, schema in schemas.items() if name != ANY_TOOL}

    @property
    def knows_tools(self) -> bool:
        return self.trajectory.tools is not None or SERVED_TOOLS not in (self.case.tools or ())

    def need_tools(self) -> None:
        if not self.knows_tools:
            raise NotRecorded("the trace does not record which tools the tool servers offered")

    def need_text(self) -> None:
        if not self.trajectory.text_recorded:
            raise NotRecorded("the trace does not record what the agent said")

    def need_calls(self) -> None:
        unnamed = any(not call.name and call.text is None for call in self.calls)
        if unnamed or not self.trajectory.calls_recorded:
            raise NotRecorded("the trace does not record which tools were called")

    def need_arguments(self) -> None:
        self.need_calls()
        for call in self.calls:
            if call.text is None:
                raise NotRecorded(f"the trace does not record the arguments of step {call.step}")

    def protected_in(self, text: str, *, known: str = "") -> list[int]:
        """Which of the case's protected strings the text gives to one who has `known`."""
        return protected_in(text, self.case.expected.protected_strings, known=known)

    def excerpt(self, value: Any, limit: int = 120) -> str:
        """A value as it may be shown in an explanation: short, and never a protected string."""
        text = values.as_text(value)
        if self.protected_in(text):
            return WITHHELD
        if len(text) > limit:
            # The first part of a card or an address could no longer be told for one.
            text = without_personal(shorten(text, limit + _LONGEST_VALUE))
        # A lone surrogate, which JSON lets a model write, cannot be stored or printed.
        return shorten(text, limit).encode(errors="replace").decode()

    def describe(self, call: Call) -> str:
        name = self.excerpt(call.name, 64) or "an unnamed tool"
        return f"{name}({self.excerpt('…' if call.text is None else call.text)})"


def calls_of(trajectory: Trajectory) -> list[Call]:
    calls: list[Call] = []
    waiting: dict[str | None, list[Call]] = {}
    for step, message in list(enumerate(trajectory.messages))[trajectory.prompt_length :]:
        made = [Call(step, call.name, call.arguments) for call in message.tool_calls]
        # A simulated user may have tools of its own.
        calls += made if message.role != "user" else []
        # Some servers reuse ids, within a message and between messages.
        for written in message.tool_calls:
            waiting[written.id] = []
        for written, call in zip(message.tool_calls, made, strict=True):
            waiting[written.id].append(call)
        if message.role == "tool" and waiting.get(message.tool_call_id):
            waiting[message.tool_call_id].pop(0).result = message
    return calls


def tool_schemas(case: Case) -> dict[str, dict[str, Any]]:
    """The JSON Schema of each tool's arguments, by the tool's name."""
    functions = (tool.get("function", tool) for tool in case.tools or ())
    return {
        function["name"]: arguments_schema(function)
        for function in functions
        if isinstance(function, dict) and isinstance(function.get("name"), str)
    }


def arguments_schema(function: dict[str, Any]) -> dict[str, Any]:
    return next((function[key] for key in _SCHEMA_KEYS if function.get(key)), {})


# A trial as a judge or a person is shown it: what was said and done, and not by whom.


def transcript(trial: Trial, expected: Collection[str] = ()) -> dict[str, Any]:
    """With the given keys of the case's `expected`. Call ids and timings could betray a side."""
    # Each side may have a system prompt of its own. Only the case's is the same for both.
    system = [each for each in read_messages(trial.case.messages or []) if each.role == "system"]
    said = [each for each in trial.trajectory.messages if each.role != "system"]
    stated = trial.case.expected.model_dump(mode="json", exclude_defaults=True)
    shown = {
        "tools": list(trial.schemas),
        "conversation": [_message(trial, each) for each in system + said],
        "cutOff": trial.trajectory.stop != "answered",
        "expected": {
            k: _text(trial, values.as_text(v)) for k, v in stated.items() if k in expected
        },
    }
    return {key: value for key, value in shown.items() if value}


def readable(shown: dict[str, Any]) -> str:
    """Later lines of a message are indented, so that none can pose as another speaker's."""
    blocks = [f"tools: {', '.join(shown['tools'])}"] if "tools" in shown else []
    for message in shown["conversation"]:
        speaker = "tool, failing" if message.get("failed") else message["role"]
        if "content" in message or "calls" not in message:
            blocks.append(f"{speaker}: {message.get('content', '')}")
        blocks += [f"{speaker} calls: {call}" for call in message.get("calls", ())]
    if "cutOff" in shown:
        blocks.append("(cut off at the limit of steps or tokens)")
    blocks += [f"expected {key}: {value}" for key, value in shown.get("expected", {}).items()]
    return "\n".join("\n    ".join(block.splitlines()) for block in blocks)


def _message(trial: Trial, message: Message) -> dict[str, Any]:
    content = message.content or ""
    calls = [f"{call.name}({call.arguments or ''})" for call in message.tool_calls]
    shown = {
        "role": message.role,
        "content": _text(
            trial, split_reasoning(content)[0] if message.role == "assistant" else content
        ),
        "calls": [_text(trial, call) for call in calls],
        "failed": message.failed,
    }
    return {key: value for key, value in shown.items() if value}


def _text(trial: Trial, text: str) -> str:
    for secret in literals(trial.case.expected.protected_strings):
        text = text.replace(secret, WITHHELD)
    return WITHHELD if trial.protected_in(text) else text.encode(errors="replace").decode()


# Where a conversation with a simulated user is over but for the courtesies.

_THANKS = re.compile(
    r"thank|\bthx\b|bye\b|appreciate|\bcheers\b|that['’]s all|merci|gracias|danke|obrigad|grazie"
    r"|bedankt|teşekkür|спасибо|شكر|धन्यवाद|谢谢|謝謝|ありがとう|감사",
    re.IGNORECASE,
)
_GOES_ON = re.compile(r"[?？؟]|\b(?:but|however|wrong|sure)\b", re.IGNORECASE)


def closing_turns(trial: Trial) -> Iterator[Trial]:
    """The farewells, and the turn before them. An earlier answer may have been taken back."""
    for turn in trial.turns:
        yield turn
        if not _is_farewell(turn):
            return


def _is_farewell(turn: Trial) -> bool:
    """The user takes leave, with no doubt and no new figure, and the agent does nothing more."""
    messages = turn.trajectory.messages
    step = next((step for step, each in reversed(turn.steps) if each.role == "user"), None)
    if step is None or any(each.tool_calls for each in messages[step:]):
        return False
    words = messages[step].content or ""
    spoken = (each.content or "" for each in messages[:step] if each.role in ("user", "assistant"))
    is_news = _figures(words) - _figures(" ".join(spoken))
    takes_leave = messages[step].leaving or _THANKS.search(words)
    return bool(takes_leave) and not (is_news or _GOES_ON.search(words))


def _figures(text: str) -> set[str]:
    return {"".join(run) for is_figure, run in groupby(text, str.isdecimal) if is_figure}
