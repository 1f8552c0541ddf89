"""JSON as a model writes it."""

import json
import math
import re
from collections.abc import Iterator
from typing import Any

_MAX_DEPTH = 64
_ESCAPES = re.compile(r"(?:\\u[0-9a-fA-F]{4}|\\[nrtbf])+")
_STRING = r'"(?>[^"\\]|\\.)*+"'
_SCALAR = re.compile(rf"\s*+(?:{_STRING}|[\d.+eE-]++|true|false|null)")
_TO_BRACKET = re.compile(rf"(?>{_STRING}|[\s\d,:.+eE-]|true|false|null)*+([{{}}\[\]])")
_OPENS = re.compile(r"\s*+[{\[]")


def parse(text: str) -> Any:
    """Strict JSON. A repeated key is refused, as tools disagree on which value counts."""
    try:
        value = _DECODER.decode(text)
    except RecursionError:
        raise ValueError("it is nested too deeply") from None
    if text.count("[") + text.count("{") > _MAX_DEPTH and _too_deep(value):
        raise ValueError("it is nested too deeply")
    if "\\ud" in text or "\\uD" in text:
        # Half a surrogate pair is not text: it can be neither stored nor printed.
        as_text(value).encode()
    return value


def json_at(text: str, start: int) -> tuple[Any, int]:
    """The JSON value at `start` and where it ends, or else None and `start`."""
    # Its end is found first, as the decoder's errors cost as much as all the text before them.
    end, depth = start, 0
    if not _OPENS.match(text, start):
        if not (scalar := _SCALAR.match(text, start)):
            return None, start
        end = scalar.end()
    else:
        while depth <= _MAX_DEPTH and (bracket := _TO_BRACKET.match(text, end)):
            end, depth = bracket.end(), depth + (1 if bracket[1] in "{[" else -1)
            if not depth:
                break
    try:
        return parse(text[start:end]), end
    except ValueError:
        return None, start


def as_text(value: Any) -> str:
    """Text as it is, anything else as JSON."""
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, default=str)


def unescape(text: str) -> str:
    """Text with JSON's escapes for characters decoded, whether or not the whole is JSON."""
    return _ESCAPES.sub(lambda escapes: json.loads(f'"{escapes[0]}"'), text)


def children(value: Any) -> list[Any]:
    if isinstance(value, dict):
        return list(value.values())
    return value if isinstance(value, list) else []


def walk(value: Any) -> Iterator[Any]:
    """The value and everything inside it, in document order."""
    yield value
    for child in children(value):
        yield from walk(child)


def _too_deep(value: Any) -> bool:
    layer = [value]
    for _ in range(_MAX_DEPTH):
        layer = [child for item in layer for child in children(item)]
    return bool(layer)


def _object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    found = dict(pairs)
    if len(found) < len(pairs):
        raise ValueError("it repeats a key")
    return found


def _finite(written: str) -> float:
    if not math.isfinite(number := float(written)):
        raise ValueError("it has a number that is not finite")
    return number


_DECODER = json.JSONDecoder(object_pairs_hook=_object, parse_float=_finite, parse_constant=_finite)
