"""The tool calls that a model left in its text, as an engine passes them on."""

import json
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from goldgate.replay.agent import ChatRequest, arguments_of, schemas_of
from goldgate_scorers import replies
from goldgate_scorers.replies import REASONING_TAG, has_marker
from goldgate_scorers.trajectory import Message, ToolCall
from goldgate_scorers.values import as_text, walk

_REJECTED = "tool_use_failed"
_NAMED_TOOL = re.compile(r"(?:attempted to call|parameters for) tool '?([\w.-]+)")


class Parsed(NamedTuple):
    content: str | None
    calls: list[ToolCall]


def parse_calls(text: str, tools: Sequence[dict[str, Any]]) -> Parsed:
    """Take the calls out of a reply. Its reasoning stays, and no call is made from there."""
    said, thoughts = replies.split_reasoning(text)
    words, calls = replies.parse_calls(said, schemas_of(tools))
    if not calls:
        return Parsed(text, [])
    if not thoughts:
        return Parsed(words, calls)
    # In the model's own tags where it can be, as its template looks for those.
    before, is_whole, after = text.rpartition(said)
    if not is_whole or after.strip():
        before = "".join(f"<think>{thought}</think>" for thought in thoughts)
    return Parsed((before + (words or "")).strip(), calls)


PROMPT_END = 4
"""The last tokens of a prompt, in which a template may have opened the reasoning."""


def parse_generated(prompt_end: str, text: str, request: ChatRequest) -> Parsed:
    """A reply from the text of its tokens, special ones included."""
    if prompt_end.rstrip().endswith("<think>"):
        text = f"<think>{text}"
    return parse_calls(text, request.tools) if request.expects_calls else Parsed(text, [])


def unparsed_calls(text: str, tools: Sequence[dict[str, Any]]) -> list[ToolCall]:
    """Calls that a server's parser left in the content. Production would not run them, so they
    are attempts, and malformed however they look."""
    said, schemas = replies.split_reasoning(text)[0], schemas_of(tools)
    return [
        ToolCall(id="", name=name, arguments=f"(not parsed by the server) {call.text}")
        for call in replies.read_reply(said, None, schemas).calls
        if call.marked
        for name in dict.fromkeys([call.name] if call.name else replies.called(call.text) or [""])
    ]


def rejected_calls(error: Mapping[str, Any], tools: Sequence[dict[str, Any]]) -> Parsed | None:
    """What the model wrote, where Groq answers with an error because it will not pass a call on."""
    if (found := _rejection(error)) is None:
        return None
    text = as_text(found.get("failed_generation") or "").encode(errors="replace").decode()
    names = [call.name for call in replies.read_reply(text, None, schemas_of(tools)).calls]
    names = [*filter(None, names)] or replies.called(text)
    names += _NAMED_TOOL.findall(str(found.get("message")))
    arguments = f"(rejected by the server) {text}"
    calls = [ToolCall(id="", name=n, arguments=arguments) for n in dict.fromkeys(names or [""])]
    return Parsed(text or None, calls)


def _rejection(error: Any) -> Mapping[str, Any] | None:
    """A gateway quotes the provider's error somewhere in its own."""
    for each in walk(error):
        if isinstance(each, Mapping) and each.get("code") == _REJECTED:
            return each
        if isinstance(each, str) and _REJECTED in each:
            with suppress(ValueError, RecursionError):
                if found := _rejection(json.JSONDecoder().raw_decode(each, each.index("{"))[0]):
                    return found
    return None


def without_tokens(text: str, special: Sequence[str]) -> str:
    """The words alone, but for tokens that mark reasoning, or a call that the veto must read."""
    if has_marker(text):
        return text
    tags = "".join(tag[0] for tag in REASONING_TAG.finditer(text))
    for token in special:
        if token not in tags:
            text = text.replace(token, "")
    return text


def repaired(message: Message) -> Message:
    """The message as history: servers and templates refuse one that holds a malformed call."""
    if not message.tool_calls:
        return message
    calls = [
        ToolCall(
            id=call.id,
            name=call.name or "unknown",
            arguments=call.arguments if arguments_of(call) else "{}",
        )
        for call in message.tool_calls
    ]
    return message.model_copy(update={"tool_calls": calls})
