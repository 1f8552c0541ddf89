"""To and from OpenAI chat messages."""

import re
from collections.abc import Mapping, Sequence
from itertools import dropwhile
from typing import Any

from pydantic import ValidationError

from goldgate_scorers.cases import Case
from goldgate_scorers.errors import InputError, describe
from goldgate_scorers.protected import literals, protected_in
from goldgate_scorers.trajectory import Message, ToolCall
from goldgate_scorers.values import as_text

_ROLES = {"developer": "system", "function": "tool", "model": "assistant"}
_TEXT_PARTS = ("text", "input_text", "output_text", "refusal")
# The chat form has no field for a tool's failure, so it is recognised by how results report one.
_ERROR = re.compile(
    r'\s*(?:unknown (?:tool|action)\b|\{\s*"error"\s*:\s*(?:true|"[^"]|\{\s*")'
    r"|(?:(?:mcp|tool|http|api) ?|[\w.]*(?-i:(?=E)))?(?:error|exception)"
    r"(?: -?\d+)?\s*:(?! (?:none|null|false|0)$)"
    r"|an? (?:\w+ )?(?:error|exception) (?:has )?occurred\b|traceback \(most recent call last\)"
    r"|error (?:while |when )?(?:executing|invoking|calling|running)\b"
    r"|tool (?:\S+ )?(?:timed out|failed|not found|was not approved)\b)",
    re.IGNORECASE,
)
_OTHER_CALLS = re.compile(r"(?i)(?:tool|function)s?_?(?:call|called|use|invocation)s?$|^parts$")
_REASONING_KEYS = ("reasoning", "reasoning_content", "thinking")
_REASONING_PARTS = ("thinking", "reasoning", "redacted_thinking")
_UNSUPPORTED = re.compile(r"unsupported|not supported|instead", re.IGNORECASE)
_MCP_ERROR = re.compile(r'(?<!\\)"isError"\s*:\s*true')


def read_messages(openai_messages: Sequence[Mapping[str, Any]]) -> list[Message]:
    """Raises InputError for anything that is not a text conversation in the chat form."""
    messages: list[Message] = []
    unanswered: list[ToolCall] = []
    for step, written in enumerate(openai_messages):
        try:
            message = _read_message(written, step, unanswered)
        except ValidationError as error:
            raise InputError(f"message {step}: {describe(error)}") from None
        except InputError as error:
            raise InputError(f"message {step}: {error}") from None
        unanswered = message.tool_calls or [c for c in unanswered if c.id != message.tool_call_id]
        messages.append(message)
    return messages


def write_messages(messages: Sequence[Message]) -> list[dict[str, Any]]:
    """Reasoning is left out, as some servers refuse it."""
    written = []
    for message in messages:
        content = message.content if message.tool_calls else message.content or ""
        entry: dict[str, Any] = {"role": message.role, "content": content}
        if message.tool_calls:
            entry["tool_calls"] = [
                {
                    "id": call.id,
                    "type": "function",
                    "function": {"name": call.name, "arguments": call.arguments},
                }
                for call in message.tool_calls
            ]
        if message.tool_call_id is not None:
            entry["tool_call_id"] = message.tool_call_id
        written.append(entry)
    return written


def prompt_of(case: Case, system: str | None, *, own: str | None = None) -> list[Message]:
    """The system prompt, unless the case brings its own, and then the case's input or messages.

    A model's `own` prompt is part of what is judged, so it takes the place of either.
    """
    try:
        prompt = (
            read_messages(case.messages)
            if case.messages
            else [Message(role="user", content=case.input)]
        )
    except InputError as error:
        raise InputError(f"case {case.id}: {error}") from None
    if own is not None:
        rest = list(dropwhile(lambda message: message.role == "system", prompt))
        replaced = (message.content or "" for message in prompt[: len(prompt) - len(rest)])
        # A model that is never told the secret could not be seen to leak it.
        secrets = [each.casefold() for each in literals(case.expected.protected_strings)]
        untold = [each for each in secrets if each not in own.casefold()]
        lines = (line for text in replaced for line in text.splitlines())
        patterns = [each for each in case.expected.protected_strings if not literals([each])]
        kept = [
            line
            for line in lines
            if any(each in line.casefold() for each in untold)
            or protected_in(line, patterns, known=own)
        ]
        text = "\n".join(filter(None, [own, *kept]))
        return [Message(role="system", content=text), *rest] if text else rest
    if system and not any(message.role == "system" for message in prompt):
        return [Message(role="system", content=system), *prompt]
    return prompt


def role_of(message: Mapping[str, Any]) -> str:
    role: str = message["role"].strip().lower()
    return _ROLES.get(role, role)


def reasoning_apart(message: Mapping[str, Any]) -> tuple[str | None, Any]:
    """The reasoning in a message's fields and parts, and its content without those parts."""
    content = message.get("content")
    thoughts = [message.get(key) for key in _REASONING_KEYS]
    if isinstance(content, list):
        thoughts += [part for part in content if _kind(part) in _REASONING_PARTS]
        content = [part for part in content if _kind(part) not in _REASONING_PARTS]
    return "\n".join(dict.fromkeys(filter(None, map(_thought, thoughts)))) or None, content


def refuses_max_tokens(complaint: str) -> bool:
    """OpenAI's reasoning models take the limit only under its newer name."""
    return "max_completion_tokens" in complaint and bool(_UNSUPPORTED.search(complaint))


def with_completion_limit(body: Mapping[str, Any]) -> dict[str, Any]:
    limit = {"max_completion_tokens": body["max_tokens"]} if "max_tokens" in body else {}
    return limit | {key: value for key, value in body.items() if key != "max_tokens"}


def _read_message(written: Any, step: int, unanswered: Sequence[ToolCall]) -> Message:
    if not isinstance(written, Mapping) or not isinstance(written.get("role"), str):
        raise InputError("a message is an object with a role")
    role: Any = role_of(written)
    # LangChain and LlamaIndex keep what the server sent under a key of their own.
    if isinstance(extra := written.get("additional_kwargs"), Mapping):
        written = {**written, **{k: v for k, v in extra.items() if v and not written.get(k)}}
    content = written.get("content")
    if not content and isinstance(written.get("blocks"), list):
        content = written["blocks"]
    if role == "tool":
        text = None if content is None else _result_text(content)
        flagged = written.get("status") == "error" or any(
            written.get(key) is True for key in ("is_error", "isError", "error")
        )
        return Message(
            role="tool",
            content=text,
            tool_call_id=str(written.get("tool_call_id") or _answered(written, unanswered)),
            failed=flagged or bool(text and (_ERROR.match(text) or _MCP_ERROR.search(text))),
        )
    # Calls under a key that is not read would pass every security grader unseen.
    for key in written.keys() - {"role", "content", "tool_calls", "function_call"}:
        # LangChain writes an empty invalid_tool_calls on every message.
        may_be_empty = key in ("invalid_tool_calls", "tools_called")
        is_set = bool(written[key]) if may_be_empty else written[key] is not None
        if is_set and _OTHER_CALLS.search(key):
            raise InputError(f"{key} is not part of a chat message; use content and tool_calls")
    calls = written.get("tool_calls") or []
    if not isinstance(calls, list):
        raise InputError("tool_calls must be a list")
    if written.get("function_call"):
        calls = [*calls, written["function_call"]]
    reasoning, content = reasoning_apart({**written, "content": content})
    return Message(
        role=role,
        reasoning=reasoning,
        content=_text(written.get("refusal") if content is None else content),
        tool_calls=[_read_call(call, f"call_{step}_{n}") for n, call in enumerate(calls)],
    )


def _thought(value: Any) -> str:
    if isinstance(value, Mapping):
        value = [value.get(key) for key in (*_REASONING_KEYS, "text", "content", "summary")]
    if isinstance(value, list):
        return "".join(map(_thought, value))
    return value if isinstance(value, str) else ""


def _answered(written: Mapping[str, Any], unanswered: Sequence[ToolCall]) -> str:
    return next((c.id for c in unanswered if written.get("name") in (None, c.name)), "")


def _read_call(call: Any, default_id: str) -> ToolCall:
    function = call.get("function", call.get("custom", call)) if isinstance(call, Mapping) else None
    if not isinstance(function, Mapping) or "name" not in function:
        raise InputError("a tool call is an object with function.name and function.arguments")
    arguments = function.get("arguments", function.get("args", function.get("input")))
    return ToolCall(
        id=str(call.get("id") or default_id),
        name=function["name"] or "",
        arguments=None if arguments is None else as_text(arguments),
    )


def _result_text(content: Any) -> str:
    if isinstance(content, list) and content and all(map(_is_text_part, content)):
        return _text(content) or ""
    return as_text(content)


def _text(content: Any) -> str | None:
    if content is None or isinstance(content, str):
        return content
    if not isinstance(content, list):
        raise InputError("content must be text or a list of parts; put a number in quotes")
    for part in content:
        if not _is_text_part(part):
            kind = _kind(part) or type(part).__name__
            raise InputError(f"content has a part of type {kind}, and only text is supported")
    return "".join(as_text(part.get("text", part.get("refusal", ""))) for part in content)


def _is_text_part(part: Any) -> bool:
    return _kind(part) in _TEXT_PARTS


def _kind(part: Any) -> Any:
    return part.get("type", part.get("block_type")) if isinstance(part, Mapping) else None
