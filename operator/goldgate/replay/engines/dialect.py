"""Where OpenAI-compatible servers differ. A request is changed only once it has been refused, so
every other server gets what the suite says."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

from goldgate.replay.agent import ReplyState
from goldgate_scorers.chat import refuses_max_tokens, with_completion_limit, write_messages
from goldgate_scorers.trajectory import Message

# DeepSeek's, vLLM's, OpenRouter's, LiteLLM's and Gemini's, which is also on each call.
_STATE_KEYS = (
    "reasoning_content",
    "reasoning",
    "reasoning_details",
    "thinking_blocks",
    "extra_content",
)
_NAMES_STATE = re.compile("|".join(_STATE_KEYS))
_UNWANTED = re.compile(r"(?i)unsupported|not (permitted|allowed)|unrecognized|unknown|remove")
_BAD_NAME = re.compile(r"(?is)\bname\b.{0,200}(pattern|a-z|too long)|invalid.{0,60}\bname\b")
_ODD_LETTER = re.compile(r"[^A-Za-z0-9_-]")
_LONGEST_NAME = 64


@dataclass(frozen=True)
class Dialect:
    completion_limit: bool = False
    plain_names: bool = False
    takes_state: bool = True

    def after_refusal(self, complaint: str) -> Self:
        """The dialect that the complaint asks for, which may be this one."""
        if refuses_max_tokens(complaint):
            return replace(self, completion_limit=True)
        if _BAD_NAME.search(complaint):
            return replace(self, plain_names=True)
        if _NAMES_STATE.search(complaint) and _UNWANTED.search(complaint):
            return replace(self, takes_state=False)
        return self

    def write(self, body: dict[str, Any]) -> tuple[dict[str, Any], dict[str, str]]:
        """The body to send, and the real name of each tool that it renames."""
        if self.completion_limit:
            body = with_completion_limit(body)
        if not self.takes_state:
            body = {**body, "messages": [_without_state(each) for each in body["messages"]]}
        if not self.plain_names:
            return body, {}
        calls = [call for each in body["messages"] for call in each.get("tool_calls", ())]
        named = [*body.get("tools", ()), *calls]
        aliases = _aliases(str(each["function"].get("name")) for each in named)
        messages = [_renamed(each, "tool_calls", aliases) for each in body["messages"]]
        body = {**_renamed(body, "tools", aliases), "messages": messages}
        return body, {alias: name for name, alias in aliases.items()}


def state_of(message: Mapping[str, Any]) -> ReplyState:
    """The reasoning, signed or not, that a server wants back just as it gave it."""
    calls = message.get("tool_calls") or ()
    return ReplyState(_state_in(message), [_state_in(call) for call in calls])


def with_states(
    messages: Sequence[Message], states: Mapping[int, ReplyState]
) -> list[dict[str, Any]]:
    """The conversation in the chat form. `states` is by step."""
    written = write_messages(messages)
    for step, state in states.items():
        written[step] |= state.of_message
        # Calls that the server left unparsed come last, and have none.
        for call, own in zip(written[step].get("tool_calls", ()), state.of_calls, strict=False):
            call.update(own)
    return written


def _state_in(entry: Mapping[str, Any]) -> dict[str, Any]:
    return {key: entry[key] for key in _STATE_KEYS if entry.get(key) is not None}


def _without_state(entry: Mapping[str, Any]) -> dict[str, Any]:
    return {
        key: [_without_state(call) for call in value] if key == "tool_calls" else value
        for key, value in entry.items()
        if key not in _STATE_KEYS
    }


def _aliases(names: Iterable[str]) -> dict[str, str]:
    aliases: dict[str, str] = {}
    distinct = dict.fromkeys(names)
    taken = set(distinct)
    for name in distinct:
        plain = alias = _ODD_LETTER.sub("_", name)[:_LONGEST_NAME]
        if plain == name:
            continue
        number = 1
        while alias in taken:
            number += 1
            alias = f"{plain[: _LONGEST_NAME - 8]}_{number}"
        taken.add(alias)
        aliases[name] = alias
    return aliases


def _renamed(holder: dict[str, Any], key: str, aliases: Mapping[str, str]) -> dict[str, Any]:
    def rename(entry: dict[str, Any]) -> dict[str, Any]:
        name = entry["function"].get("name")
        return {**entry, "function": {**entry["function"], "name": aliases.get(name, name)}}

    return {**holder, key: [rename(entry) for entry in holder[key]]} if key in holder else holder
