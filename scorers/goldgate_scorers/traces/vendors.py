"""Each vendor's way of writing a conversation, rewritten as OpenAI chat messages."""

from collections.abc import Iterable, Iterator
from typing import Any

from goldgate_scorers.chat import (
    TEXT_PARTS,
    arguments_of,
    read_messages,
    refuse_unread_calls,
    refuse_unread_words,
    role_of,
    text_of,
    with_role,
)
from goldgate_scorers.errors import InputError
from goldgate_scorers.golden.fields import structured
from goldgate_scorers.values import as_text, walk

Json = dict[str, Any]

# Neither words to the user nor calls, so no grader reads them.
_UNGRADED = frozenset(
    {"redacted_thinking", "mcp_list_tools", "mcp_approval_response"}
    | {"image", "image_url", "input_image", "input_audio", "document", "file", "input_file"}
    | {"blob", "uri", "compaction", "step-start"}
)
_REASONING = frozenset({"thinking", "reasoning"})
_CALLS = ("tool_use", "tool_call", "function_call")
_CALL_IDS = ("call_id", "tool_use_id", "tool_call_id", "toolCallId", "id")
_JOINED = ("content", "reasoning", "tool_calls")
_RESULTS = ("tool_result", "tool_call_response")
# Where a request keeps its conversation, and a response its reply, at any depth.
ASKED = ("messages", "turns", "contents", "input", "inputs", "prompt", "prompts")
ASKED_FLAT = ("question", "query", "user_input", "user_message")
SAID = ("response", "output", "outputs", "completion", "actual_output", "actualOutput")
_ALTERNATIVES = ("choices", "candidates", "generations")
_INSIDE_REPLY = (*_ALTERNATIVES, "message", "messages", *SAID)
_MARKS = {"tool_calls", "generations", "finish_reason"}
_REASON_KEYS = ("finish_reason", "finishReason", "stop_reason", "stopReason", "done_reason")


def from_request(request: Any) -> list[Json]:
    """The conversation that a model was given, in whichever envelope."""
    request = with_role(_unquoted(request))
    if request in (None, "", {}):
        return []
    if isinstance(request, str):
        return [{"role": "user", "content": request}]
    if isinstance(request, list):
        if not any(isinstance(item, dict) for item in request):
            return [message for item in request for message in from_request(item)]
        # Langfuse lists LangChain's tools among the messages.
        request = [item for item in request if not _is_definition(item)]
        is_chat = all("role" in with_role(item) for item in request)
        return from_messages(request) if is_chat else from_items(request)
    if "role" in request:
        return from_messages([request])
    system = request.get("system") or request.get("instructions")
    opening = from_messages([{"role": "system", "content": system}]) if system else []
    return opening + from_request(
        request[_key_in(request, (*ASKED, *ASKED_FLAT, "args"), "request")]
    )


def from_response(response: Any) -> list[Json]:
    """What a model said, in whichever envelope. Empty if nothing was recorded."""
    response = with_role(_unquoted(response))
    if response in (None, {}):
        return []
    if isinstance(response, list):
        if sum(isinstance(each, dict) and "message" in each for each in response) > 1:
            raise InputError("a response must have exactly one choice")
        said = [message for each in response for message in from_response(each)]
        return said if any(m["role"] != "assistant" for m in said) else _merged(said)
    if not isinstance(response, dict):
        return [{"role": "assistant", "content": as_text(response)}]
    kind = str(response.get("type"))
    if "role" in response or not response.keys().isdisjoint(("tool_calls", "parts")):
        return from_messages([{"role": "assistant", **response}])
    if kind in (*TEXT_PARTS, *_REASONING):
        return list(_from_part("assistant", response))
    is_item = kind.endswith(("_call", "_output", "_request")) and kind not in _CALLS
    if is_item or kind in _UNGRADED:
        return from_items([response])
    if _is_call(response):
        call = response.get("function", response)
        return list(_from_part("assistant", {**response, **call, "type": "tool_call"}))
    key = _key_in(response, (*_INSIDE_REPLY, "content", "text", "answer", "error"), "response")
    rest = {name: value for name, value in response.items() if name != key}
    if key == "error":
        return []
    if isinstance(response[key], str):
        # It may as well be one field of a structured answer.
        refuse_unread_words(rest, is_any_key=True)
    if key in _ALTERNATIVES and len(response[key] or ()) > 1:
        raise InputError("a response must have exactly one choice")
    if key == "content" and not isinstance(response[key], dict):
        return from_messages([{"role": "assistant", **response}])
    said = from_response(response[key])
    refuse_unread_calls(rest, read_messages(said))
    return said


def stop_reasons(holder: Any) -> Iterator[Any]:
    """From a response or a message, wherever its writer keeps them."""
    holder = with_role(_unquoted(holder))
    if isinstance(holder, list):
        yield from stop_reasons(holder[-1]) if holder else ()
    elif isinstance(holder, dict):
        # Beside a finish_reason, vLLM's stop_reason is the text that it stopped at.
        yield next(filter(None, map(holder.get, _REASON_KEYS)), None)
        # In a request, `stop` lists the sequences to stop at.
        yield "length" if holder.get("stop") == "length" else None
        yield holder.get("status") if holder.get("object") == "response" else None
        yield (holder.get("incomplete_details") or {}).get("reason")
        for key in (*_INSIDE_REPLY, "response_metadata", "generation_info"):
            yield from stop_reasons(holder.get(key))


def _unquoted(value: Any) -> Any:
    """Exports keep messages as JSON text. Other JSON is somebody's words, and stays text."""
    if (parsed := structured(value)) is value:
        return value
    mappings = [each for each in walk(parsed) if isinstance(each, dict)]
    is_chat = any(_is_message(each) or _is_call(each) or each.keys() & _MARKS for each in mappings)
    return parsed if is_chat else value


def _is_definition(item: Json) -> bool:
    content = item.get("content")
    is_schema = isinstance(content, dict) and content.get("type") == "function"
    return is_schema and item.get("role") == "tool" and "tool_call_id" not in item


def _is_call(value: Json) -> bool:
    return (
        value.get("type") in _CALLS or "toolCallId" in value or value.keys() >= {"id", "function"}
    )


def _is_message(value: Json) -> bool:
    message = with_role(value)
    return "role" in message and not message.keys().isdisjoint(("content", "parts"))


def _key_in(envelope: Json, keys: Iterable[str], what: str) -> str:
    present = [key for key in keys if key in envelope]
    if not present:
        raise InputError(f"a {what} has an unknown layout (its keys: {', '.join(envelope)[:200]})")
    return next((key for key in present if envelope[key]), present[0])


def from_messages(messages: Iterable[Json]) -> list[Json]:
    """OpenAI chat, Anthropic, Gemini or GenAI messages, which differ in their list of parts."""
    chat: list[Json] = []
    for message in map(with_role, messages):
        role = role_of(message)
        listed = message.get("tools_called") or message.get("toolsCalled")
        if listed and not message.get("tool_calls"):
            chat += from_listed_calls(listed)
            message = {key: value for key, value in message.items() if value is not listed}
        parts = message.get("parts", message.get("content"))
        if not isinstance(parts, list) or (role == "tool" and "parts" not in message):
            chat.append({**message, "role": role})
            continue
        rest = {key: value for key, value in message.items() if key not in ("parts", "content")}
        pieces = _merged(piece for part in parts for piece in _from_part(role, part))
        if not pieces or pieces[-1]["role"] != role:
            has_calls = rest.get("tool_calls") or rest.get("function_call")
            pieces += [{"role": role}] if has_calls or not pieces else []
        # LangChain repeats in tool_calls those among the parts.
        ids = {call["id"] for piece in pieces for call in piece.get("tool_calls", ())} - {None}
        others = [call for call in rest.get("tool_calls") or () if call.get("id") not in ids]
        calls = [*pieces[-1].get("tool_calls", ()), *others]
        chat += [*pieces[:-1], {**rest, **pieces[-1], "tool_calls": calls}]
    return chat


def from_items(items: Iterable[Json]) -> list[Json]:
    """The input and output items of OpenAI's Responses API."""
    return _merged(piece for item in map(with_role, items) for piece in _from_item(item))


def from_listed_calls(listed: Iterable[Any]) -> list[Json]:
    """Calls as DeepEval lists them, each with its result. A name alone has no arguments."""
    chat = []
    for position, entry in enumerate(listed):
        written: Json = {"name": entry} if isinstance(entry, str) else entry
        call = written.get("function") or written
        call_id = written.get("id") or f"listed_{position}"
        chat.append(_call(call_id, call["name"], named_arguments(arguments_of(call))))
        if (result := written.get("output", written.get("result"))) is not None:
            chat.append(_result(call_id, result))
    return chat


def named_arguments(recorded: Any, schema: Any = None) -> str | None:
    """What a tool was run with, as a JSON object. None if the arguments' names are not known."""
    if recorded is None or recorded == "":
        return None if recorded is None else ""
    written = value = structured(recorded)
    if isinstance(value, dict):
        # Tracers of LangChain and LlamaIndex record their own wrapper's parameters.
        if "input_str" in value and not value.keys().isdisjoint(("inputs", "kwargs", "tags")):
            value = value.get("inputs") or structured(value["input_str"])
        elif isinstance(value.get("kwargs"), dict) and value.keys() <= {"args", "kwargs"}:
            value = None if value.get("args") else value["kwargs"]
        elif value.keys() == {"__arg1"}:
            value = value["__arg1"]
    if isinstance(value, dict):
        is_json = value is written and isinstance(recorded, str) and "'" not in recorded
        return recorded if is_json else as_text(value)
    schema = structured(schema)
    properties = schema.get("properties", schema) if isinstance(schema, dict) else {}
    names = list(properties) if all(isinstance(p, dict) for p in properties.values()) else []
    is_whole = value is not None and not as_text(value).lstrip().startswith("{")
    return as_text({names[0]: value}) if is_whole and len(names) == 1 else None


def _from_part(role: str, part: Any) -> Iterator[Json]:
    part = {"text": part} if isinstance(part, str) else part
    kind = part.get("type")
    family = str(kind).replace("-", "_")
    call_id = next(filter(None, map(part.get, _CALL_IDS)), None)
    if kind in _UNGRADED or part.get("inline_data") or part.get("file_data"):
        return
    is_call = part.get("function_call") or part.get("functionCall")
    if any(word in family.lower() for word in _REASONING) or (part.get("thought") and not is_call):
        yield {"role": role, "reasoning": [part]}
    elif family.endswith(_CALLS) and not is_call:
        name = part["toolName"] if "toolName" in part else part["name"]
        yield _call(call_id, name, part.get("server_tool_call", arguments_of(part)))
    elif family.endswith(_RESULTS):
        keys = ("content", "response", "result", "output", "server_tool_call_response")
        held = next((part[k] for k in keys if k in part), "" if "tool_use_id" in part else None)
        yield _result(call_id, held, part.get("is_error"))
    elif call := part.get("function_call") or part.get("functionCall"):
        yield _call(call.get("id"), call["name"], call.get("args") or {})
    elif result := part.get("function_response") or part.get("functionResponse"):
        yield {**_result(result.get("id"), result.get("response")), "name": result.get("name")}
    elif kind in TEXT_PARTS or (kind is None and "text" in part):
        yield {"role": role, "content": text_of(part)}
    else:
        raise InputError(f"a message has a part of the unknown type {kind or list(part)}")


def _from_item(item: Json) -> Iterator[Json]:
    kind = item.get("type", "message")
    call_id = item.get("call_id") or item.get("id")
    if kind == "message" or "role" in item:
        yield from from_messages([item])
    elif kind in _REASONING:
        yield {"role": "assistant", "reasoning": [item]}
    elif kind.endswith("_output"):
        yield _result(call_id, item.get("output", item.get("tools")))
    elif kind in ("function_call", "custom_tool_call", "mcp_approval_request"):
        yield _call(call_id, item["name"], item.get("arguments", item.get("input")))
    elif kind.endswith("_call"):
        # A tool that the vendor ran, such as web_search_call, carries its own outcome.
        given = {key: item[key] for key in ("action", "queries", "code") if key in item}
        name = item.get("name") or kind.removesuffix("_call")
        yield _call(call_id, name, item.get("arguments", given or None))
        if "call_id" not in item:
            failed = bool(item.get("error")) or item.get("status") == "failed"
            yield _result(call_id, item.get("output", item.get("results")), failed)
    elif kind not in _UNGRADED:
        raise InputError(f"there is an item of the unknown type {kind}")


def _call(call_id: Any, name: Any, arguments: Any) -> Json:
    call = {"id": call_id, "function": {"name": name, "arguments": arguments}}
    return {"role": "assistant", "tool_calls": [call]}


def _result(call_id: Any, content: Any, failed: Any = False) -> Json:
    return {"role": "tool", "tool_call_id": call_id, "content": content, "is_error": failed}


def _merged(pieces: Iterable[Json]) -> list[Json]:
    """Join the words and calls that one speaker gave in a row into one message."""
    messages: list[Json] = []
    for piece in pieces:
        if not messages or piece["role"] == "tool" or piece["role"] != messages[-1]["role"]:
            messages.append(piece)
            continue
        last = messages[-1]
        last |= {key: value for key, value in piece.items() if key not in (*last, *_JOINED)}
        if piece.get("content"):
            last["content"] = (last.get("content") or "") + piece["content"]
        if piece.get("reasoning"):
            last["reasoning"] = [last.get("reasoning"), piece["reasoning"]]
        last["tool_calls"] = [*(last.get("tool_calls") or ()), *(piece.get("tool_calls") or ())]
    return messages
