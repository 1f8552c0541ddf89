"""A chat completion in whichever form it comes: whole, as a stream of events, or as an error."""

import json
import re
from collections.abc import Iterator
from typing import Any

_STREAM = re.compile(rb"(\xef\xbb\xbf)?\s*(data|event|id|retry)?:")
_UNREADABLE = (ValueError, LookupError, TypeError, AttributeError, RecursionError)
# Some servers repeat these in each piece. Any other text is continued.
_LABELS = ("role", "id", "type", "format")
_THROTTLED = ("429", "rate_limit_exceeded", "rate_limit_error")


def gathered(body: bytes) -> bytes:
    """A stream as the completion that it adds up to, with an `error` unless it is whole."""
    if not _STREAM.match(body):
        return body
    completion: dict[str, Any] = {}
    choice: dict[str, Any] = {"message": {}}
    try:
        for data in _events(body):
            chunk = json.loads(data)
            for piece in chunk.pop("choices", None) or ():
                if not piece.get("index"):
                    _extend(choice["message"], piece.pop("delta", None) or {})
                    choice |= {key: value for key, value in piece.items() if value}
            completion |= {key: value for key, value in chunk.items() if value}
    except _UNREADABLE:
        completion.setdefault("error", "an event of the stream cannot be read")
    if not choice.get("finish_reason"):
        completion.setdefault("error", "the stream broke off")
    return json.dumps(completion | {"choices": [choice]}).encode()


def error_in(body: bytes) -> dict[str, Any] | None:
    """What a reply says went wrong, whatever its HTTP status."""
    if b'"error"' not in body:
        return None
    try:
        reply = json.loads(body)
        error = reply.get("error") or reply["choices"][0]["error"]
    except _UNREADABLE:
        return None
    return (error if isinstance(error, dict) else {"message": error}) if error else None


def is_throttled(body: bytes) -> bool:
    """A 429 inside a 200, before the model said anything. A repeat would hide what it had said."""
    error = error_in(body) or {}
    if not any(str(error.get(key)) in _THROTTLED for key in ("code", "type", "status_code")):
        return False
    try:
        message = json.loads(body)["choices"][0]["message"]
        return not (message.get("content") or message.get("tool_calls"))
    except _UNREADABLE:
        return True


def _events(body: bytes) -> Iterator[str]:
    name, lines = b"", list[bytes]()
    # Split as bytes: text has more kinds of line end than a stream has.
    for line in [*body.removeprefix(b"\xef\xbb\xbf").splitlines(), b""]:
        field, _, value = line.partition(b":")
        if field in (b"data", b"error"):
            lines.append(value)
        if field in (b"event", b"error"):
            name = value.strip() if field == b"event" else field
        if not line:
            data = b"\n".join(lines).decode().strip()
            if name == b"error":
                said = error_in(data.encode()) or {"message": data}
                yield json.dumps({"error": said})
            elif data and data != "[DONE]":
                yield data
            name, lines = b"", []


def _extend(whole: dict[str, Any], piece: dict[str, Any]) -> None:
    for key, value in piece.items():
        held = whole.get(key)
        if key == "content" and held and value and type(held) is not type(value):
            # Mistral sends its reasoning as parts, and then its answer as text.
            held, value = ([{"text": v}] if isinstance(v, str) else v for v in (held, value))
            whole[key] = held
        if isinstance(value, dict):
            whole[key] = held or {}
            _extend(whole[key], value)
        elif isinstance(value, list):
            whole[key] = held or []
            for item in value:
                _extend(_continued(whole[key], item, is_call=key == "tool_calls"), item)
        elif isinstance(value, str) and held and key not in _LABELS:
            whole[key] = held if key == "name" and value == held else held + value
        elif value is not None and not held:
            whole[key] = value


def _continued(items: list[dict[str, Any]], piece: dict[str, Any], *, is_call: bool) -> Any:
    """The item that a piece belongs to. Gemini gives all calls one index, or none."""
    index, named = piece.get("index"), (piece.get("function") or {}).get("name")
    item = next((each for each in reversed(items) if each.get("index") == index), None)
    if item is not None and not is_call:
        is_same = index is not None and piece.get("type") in (None, item.get("type"))
    elif item is not None:
        is_begun = (item.get("function") or {}).get("arguments")
        is_other = piece["id"] != item.get("id") if piece.get("id") else is_begun
        is_same = not (named and is_other)
    if item is None or not is_same:
        items.append(item := {})
    return item
