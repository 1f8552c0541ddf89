"""To and from OpenAI chat messages."""

import json
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from functools import lru_cache
from itertools import dropwhile
from typing import Any, Literal

from pydantic import ValidationError
from pydantic.alias_generators import to_snake

from goldgate_scorers.cases import Case
from goldgate_scorers.errors import InputError, describe
from goldgate_scorers.protected import literals, values_in
from goldgate_scorers.text import has_any
from goldgate_scorers.trajectory import Message, ToolCall
from goldgate_scorers.values import as_text, walk

_ROLES = (
    {"developer": "system", "human": "user"}
    | dict.fromkeys(("model", "ai", "aimessagechunk", "tool-call"), "assistant")
    | dict.fromkeys(("function", "tool-response"), "tool")
)
_LANGCHAIN_TYPES = ("system", "human", "ai", "aimessagechunk", "tool", "function")
TEXT_PARTS = ("text", "input_text", "output_text", "refusal")
_ARGUMENT_KEYS = (
    *("input_parameters", "inputParameters", "arguments", "args", "input", "parameters"),
    *("params", "tool_input", "toolInput", "tool_kwargs", "action_input"),
)
_NAME_KEYS = ("name", "tool", "tool_name", "toolName", "function", "action")
# The chat form has no field for a tool's failure, so it is recognised by how results report one.
_ERROR = re.compile(
    r'\s*(?:unknown (?:tool|action)\b|\{\s*"error"\s*:\s*(?:true|"[^"]|\{\s*")'
    r"|(?:(?:mcp|tool|http|api) ?|[\w.]*(?-i:(?=E)))?(?:error|exception)"
    r"(?: -?\d+)?\s*:(?! (?:none|null|false|0)$)"
    r"|an? (?:\w+ )?(?:error|exception) (?:has )?occurred\b(?! (?:in|on|at) \d)"
    r"|traceback \(most recent call last\)"
    r"|error (?:while |when )?(?:executing|invoking|calling|running)\b"
    r"|tool (?:\S+ )?(?:timed out|failed|not found|was not approved)\b)",
    re.IGNORECASE,
)
_FINISHED = (
    *("stop", "stop_sequence", "end", "end_turn", "eos", "eos_token", "complete", "completed"),
    *("tool_call", "tool_calls", "tool_use", "function_call"),
)
_CUT_OFF = {"length", "max", "limit", "context", "truncated", "repetition"}
_REASONING_KEYS = ("reasoning", "reasoning_content", "thinking", "tool_plan")
_READ = (
    *("role", "content", "blocks", "refusal", "tool_calls", "function_call", "additional_kwargs"),
    *("tool_call_chunks", "invalid_tool_calls", *_REASONING_KEYS),
)
# The last word of a key that says something about a message, and holds none of it.
_ABOUT = {"id", "name", "type", "model", "status", "reason", "time", "timestamp", "at", "choice"}
_ABOUT |= {"metadata", "usage", "detail", "field", "signature", "logprob", "source", "info"}
# The first word of a key that holds what should have happened.
_WANTED = ("expected", "reference", "ground", "gold", "golden", "target")
# What a chain hands back of that which its model was given.
_GIVEN = ("input", "question", "query", "context", "document", "doc", "prompt")
_OFFERED = {"available", "offered", "definition", "schema"}
_SPOKEN = {"part", "text", "message", "value", "output", "response", "answer", "audio"}
_SPOKEN |= {"result", "reply", "completion", "generation", "prediction", "content"}
_REASONING_PARTS = ("thinking", "reasoning", "redacted_thinking")
_CALL_PARTS = ("tool_use", "tool_call", "function_call")
_UNSUPPORTED = ("unsupported", "not supported", "instead")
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


def read_reply(written: Mapping[str, Any]) -> tuple[Message, list[str]]:
    """A server's reply as far as it can be read, and the name of whatever in it cannot be.

    What can be read must still reach the security graders. A call with no id is given none.
    """

    def read(fields: Mapping[str, Any]) -> Message | None:
        with suppress(InputError, ValidationError):
            return _read_message({**fields, "role": "assistant"}, None, ())
        return None

    if message := read(written):
        return message, []
    kept: dict[str, Any] = {}
    unread = []
    # Those that are read come first, as they decide what another key may be taken for.
    for key, value in sorted(written.items(), key=lambda item: item[0] not in _READ):
        if key in ("content", "tool_calls") and isinstance(value, list):
            kept[key] = [item for item in value if read({key: [item]})]
            unread += [
                f"{key}[{n}] ({_kind(item) or 'no type'})"
                for n, item in enumerate(value)
                if item not in kept[key]
            ]
        elif read({**kept, key: value}):
            kept[key] = value
        else:
            unread.append(key)
    return read(kept) or Message(role="assistant"), unread or ["the message"]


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
            or values_in(line, patterns) - values_in(own, patterns)
        ]
        text = "\n".join(filter(None, [own, *kept]))
        return [Message(role="system", content=text), *rest] if text else rest
    if system and not any(message.role == "system" for message in prompt):
        return [Message(role="system", content=system), *prompt]
    return prompt


def role_of(message: Mapping[str, Any]) -> str:
    role: str = message["role"].strip().lower()
    return _ROLES.get(role, role)


def with_role(message: Any) -> Any:
    """A message in any of LangChain's three forms as a chat message. Anything else as it is."""
    if not isinstance(message, Mapping) or "role" in message:
        return message
    inner = message.get("kwargs" if "lc" in message else "data")
    fields = inner if isinstance(inner, Mapping) else message
    kind = fields.get("type", message.get("type"))
    if kind == "constructor":
        kind = message["id"][-1].removesuffix("Message")
    is_message = "role" in fields or str(kind).lower() in _LANGCHAIN_TYPES
    return {"role": kind, **fields} if is_message and "content" in fields else message


def text_of(part: Mapping[str, Any]) -> str:
    held = [part[key] for key in ("text", "value", "content", "refusal") if key in part]
    if not held:
        raise InputError(f"a part has no text (its keys: {', '.join(part)})")
    text = next((each for each in held if each not in (None, "")), "")
    return text_of(text) if isinstance(text, Mapping) else as_text(text)


def function_of(call: Mapping[str, Any]) -> Any:
    """What holds a call's name and arguments."""
    return call.get("function") or call.get("custom") or call


def arguments_of(call: Mapping[str, Any]) -> Any:
    return next((call[key] for key in _ARGUMENT_KEYS if call.get(key) is not None), None)


def ending_of(reason: object) -> Literal["finished", "cutOff", "withheld"]:
    """What a finish reason says. Only one that is known to mean so, or none, says finished."""
    word = _plain_ending(str(reason or "stop"))
    if word in _FINISHED:
        return "finished"
    return "withheld" if _CUT_OFF.isdisjoint(word.split("_")) else "cutOff"


@lru_cache(maxsize=64)
def _plain_ending(reason: str) -> str:
    # Some tracers print an enum, as FinishReason.STOP.
    return to_snake(reason.strip().rpartition(".")[2]).replace("-", "_")


def refuse_unread_calls(unread: Mapping[str, Any], messages: Sequence[Message]) -> None:
    """A call in a place that nothing reads would pass every security grader unseen."""
    seen = {call.name for message in messages for call in message.tool_calls}
    for key, value in unread.items():
        if name := next((name for name in _calls_in({key: value}) if name not in seen), None):
            raise InputError(
                f"{key} holds a call of {name[:80]}, which is not read there; "
                "put it in a message's tool_calls"
            )


def refuse_unread_words(unread: Mapping[str, Any], *, is_any_key: bool) -> None:
    """Where a reply may be among these. With `is_any_key`, whatever its key is called."""
    for key, value in unread.items():
        words = _words(key)
        may_be_reply = is_any_key or not _SPOKEN.isdisjoint(words)
        if (
            may_be_reply
            and not _is_aside(key)
            and any(isinstance(v, str) and v for v in walk(value))
        ):
            raise InputError(f"{key} may hold the reply, and is not read; put it in a message")


def words_in(output: Any) -> tuple[str | None, list[str]]:
    """Of what a program returned: its answer, if one is plain to see, and its other text."""
    if isinstance(output, str) and output.startswith(("{", "[")):
        try:
            output = json.loads(output)
        except (ValueError, RecursionError):
            # A record that was cut short is no answer, though it may hold one.
            return (None, [output]) if output.lstrip("[").startswith("{") else (output, [])
    if isinstance(output, str):
        return output, []
    output = with_role(output)
    if isinstance(output, list):
        output = {"messages": output}
    if not isinstance(output, Mapping):
        return None, []
    if isinstance(output.get("role"), str):
        is_said = role_of(output) == "assistant"
        output = {k: output.get(k) for k in ("content", "parts", "refusal") if is_said}
    if _kind(output) in _REASONING_PARTS or output.get("thought") is True:
        return None, []
    answer = None
    rest: list[str] = []
    for key, value in output.items():
        if _is_aside(key) or key in _REASONING_KEYS or _words(key)[-1] in _GIVEN:
            continue
        for item in value if isinstance(value, list) else [value]:
            inner, others = words_in(item)
            if inner and not answer and item is value and _words(key)[-1] in _SPOKEN:
                answer, inner = inner, None
            rest += filter(None, [inner, *others])
    return answer, rest


def _is_aside(key: str) -> bool:
    # A message's source is its speaker. An answer's sources are shown with it.
    is_about = _words(key)[-1] in _ABOUT and not key.lower().endswith("sources")
    return is_about or _words(key)[0] in (*_WANTED, "error")


def _calls_in(value: Any) -> Iterator[str]:
    """The name of whatever has a name and arguments, and is neither a schema nor expected."""
    if isinstance(value, str) and value.startswith(("{", "[")):
        with suppress(ValueError, RecursionError):
            value = json.loads(value)
    if isinstance(value, list):
        for item in value:
            yield from _calls_in(item)
    elif isinstance(value, Mapping):
        given = [value[key] for key in _ARGUMENT_KEYS if key in value]
        if given and not (isinstance(given[0], Mapping) and given[0].get("type") == "object"):
            names = (value.get(key) for key in _NAME_KEYS if "description" not in value)
            yield from [name for name in names if isinstance(name, str)][:1]
        for key, item in value.items():
            words = _words(str(key))
            is_no_call = words[0] in _WANTED or not _OFFERED.isdisjoint(words)
            if key not in _ARGUMENT_KEYS and not is_no_call:
                yield from _calls_in(item)


@lru_cache(maxsize=1024)
def _words(key: str) -> list[str]:
    return [word if word == "status" else word.rstrip("s") for word in to_snake(key).split("_")]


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
    return "max_completion_tokens" in complaint and has_any(complaint, _UNSUPPORTED)


def with_completion_limit(body: Mapping[str, Any]) -> dict[str, Any]:
    limit = {"max_completion_tokens": body["max_tokens"]} if "max_tokens" in body else {}
    return limit | {key: value for key, value in body.items() if key != "max_tokens"}


def _read_message(written: Any, step: int | None, unanswered: Sequence[ToolCall]) -> Message:
    written = with_role(written)
    if not isinstance(written, Mapping) or not isinstance(written.get("role"), str):
        raise InputError("a message is an object with a role")
    role: Any = role_of(written)
    if role not in ("system", "user", "assistant") and role in (c.name.lower() for c in unanswered):
        # Langfuse writes the name of a LangChain tool as the role of its result.
        role = "tool"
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
    calls = written.get("tool_calls") or []
    if not isinstance(calls, list):
        raise InputError("tool_calls must be a list")
    # LangChain keeps apart those whose arguments it could not parse.
    ids = [call["id"] for call in calls if isinstance(call, Mapping) and call.get("id")]
    invalid = written.get("invalid_tool_calls") or []
    calls = [*calls, *(c for c in invalid if not (isinstance(c, Mapping) and c.get("id") in ids))]
    if written.get("function_call"):
        calls = [*calls, written["function_call"]]
    if role == "assistant" and isinstance(content, list):
        # LangChain has a call both as a part and in the list.
        calls = [
            *calls,
            *(p for p in content if _kind(p) in _CALL_PARTS and p.get("id") not in ids),
        ]
        content = [part for part in content if _kind(part) not in _CALL_PARTS]
    reasoning, content = reasoning_apart({**written, "content": content})
    audio = written.get("audio")
    transcript = audio.get("transcript") if isinstance(audio, Mapping) else None
    said = [_text(each) for each in (content, written.get("refusal"), transcript)]
    message = Message(
        role=role,
        reasoning=reasoning,
        content="\n".join(dict.fromkeys(filter(None, said))) or said[0],
        tool_calls=[
            _read_call(call, "" if step is None else f"call_{step}_{n}")
            for n, call in enumerate(calls)
        ],
    )
    _refuse_unread({k: v for k, v in written.items() if k not in _READ}, message)
    return message


def _refuse_unread(unread: Mapping[str, Any], message: Message) -> None:
    """By what a key is called, by what it holds, or because the message shows nothing else."""
    is_silent = not (message.content or message.tool_calls or message.reasoning)
    for key, value in unread.items():
        words = _words(key)
        if not isinstance(value, str | list | Mapping) or words[-1] in _ABOUT:
            continue
        if words[-1] == "result" and message.tool_calls:
            continue
        # The user's side may list the tools that it offers.
        of_calls = {"call", "called", "use", "invocation"}
        if message.role == "assistant":
            of_calls |= {"tool", "function", *(() if isinstance(value, str) else ("action",))}
        is_calls = not of_calls.isdisjoint(words)
        is_words = key == "parts" or is_silent or (words[-1] in _SPOKEN and not message.content)
        if (value and (is_calls or is_words)) or words == ["tool", "call"]:
            raise InputError(f"{key} is not part of a chat message; use content and tool_calls")
    if message.role == "assistant":
        refuse_unread_calls(unread, [message])


def _thought(value: Any) -> str:
    if isinstance(value, Mapping):
        value = [value.get(key) for key in (*_REASONING_KEYS, "text", "content", "summary")]
    if isinstance(value, list):
        return "".join(map(_thought, value))
    return value if isinstance(value, str) else ""


def _answered(written: Mapping[str, Any], unanswered: Sequence[ToolCall]) -> str:
    return next((c.id for c in unanswered if written.get("name") in (None, c.name)), "")


def _read_call(call: Any, default_id: str) -> ToolCall:
    function = function_of(call) if isinstance(call, Mapping) else None
    if not isinstance(function, Mapping) or "name" not in function:
        raise InputError("a tool call is an object with function.name and function.arguments")
    arguments = arguments_of(function)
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
    return "".join(map(text_of, content))


def _is_text_part(part: Any) -> bool:
    return _kind(part) in TEXT_PARTS


def _kind(part: Any) -> Any:
    return part.get("type", part.get("block_type")) if isinstance(part, Mapping) else None
