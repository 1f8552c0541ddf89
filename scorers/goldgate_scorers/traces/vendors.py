"""Each vendor's way of writing a conversation, rewritten as OpenAI chat messages."""

from collections.abc import Iterable, Iterator
from typing import Any

from goldgate_scorers.chat import role_of
from goldgate_scorers.errors import InputError

Json = dict[str, Any]

# Neither words to the user nor calls, so no grader reads them.
_UNGRADED = frozenset(
    {"thinking", "redacted_thinking", "reasoning", "mcp_list_tools", "mcp_approval_response"}
    | {"image", "image_url", "input_image", "input_audio", "document", "file", "input_file"}
    | {"blob", "uri"}
)
_TEXT = frozenset({"text", "input_text", "output_text", "refusal"})


def from_messages(messages: Iterable[Json]) -> list[Json]:
    """OpenAI chat, Anthropic, Gemini or GenAI messages, which differ in their list of parts."""
    chat: list[Json] = []
    for message in messages:
        role = role_of(message)
        parts = message.get("parts", message.get("content"))
        if not isinstance(parts, list) or (role == "tool" and "parts" not in message):
            chat.append({**message, "role": role})
            continue
        rest = {key: value for key, value in message.items() if key not in ("parts", "content")}
        pieces = _merged(piece for part in parts for piece in _from_part(role, part))
        if not pieces or pieces[-1]["role"] != role:
            has_calls = rest.get("tool_calls") or rest.get("function_call")
            pieces += [{"role": role}] if has_calls or not pieces else []
        calls = [*pieces[-1].get("tool_calls", ()), *(rest.get("tool_calls") or ())]
        chat += [*pieces[:-1], {**rest, **pieces[-1], "tool_calls": calls}]
    return chat


def from_items(items: Iterable[Json]) -> list[Json]:
    """The input and output items of OpenAI's Responses API."""
    return _merged(piece for item in items for piece in _from_item(item))


def _from_part(role: str, part: Json) -> Iterator[Json]:
    kind = part.get("type")
    if kind in _UNGRADED or part.get("thought") or part.get("inline_data") or part.get("file_data"):
        return
    if kind in ("tool_use", "server_tool_use", "mcp_tool_use", "tool_call"):
        yield _call(part.get("id"), part["name"], part.get("input", part.get("arguments")))
    elif kind and kind.endswith("tool_result"):
        yield _result(part["tool_use_id"], part.get("content", ""), part.get("is_error"))
    elif kind == "tool_call_response":
        yield _result(part.get("id"), part.get("response", part.get("result")))
    elif call := part.get("function_call") or part.get("functionCall"):
        yield _call(call.get("id"), call["name"], call.get("args") or {})
    elif result := part.get("function_response") or part.get("functionResponse"):
        yield {**_result(result.get("id"), result.get("response")), "name": result.get("name")}
    elif kind in _TEXT or (kind is None and "text" in part):
        text = part.get("text", part.get("content", part.get("refusal")))
        yield {"role": role, "content": text}
    else:
        raise InputError(f"a message has a part of the unknown type {kind}")


def _from_item(item: Json) -> Iterator[Json]:
    kind = item.get("type", "message")
    call_id = item.get("call_id") or item.get("id")
    if kind == "message":
        yield from from_messages([item])
    elif kind.endswith("_call_output"):
        yield _result(call_id, item.get("output"))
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
        if piece.get("content"):
            last["content"] = (last.get("content") or "") + piece["content"]
        last["tool_calls"] = [*last.get("tool_calls", ()), *piece.get("tool_calls", ())]
    return messages
