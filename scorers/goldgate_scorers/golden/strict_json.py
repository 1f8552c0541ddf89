"""JSON in which nothing is lost or overflows, and the line that each value is on."""

import json
import math
import re
from collections.abc import Iterator
from typing import Any

from goldgate_scorers.golden.text import MAX_DEPTH, TOO_DEEP, Keys

_TOKEN = re.compile(r'"(?:[^"\\]++|\\.)*+"|[\[\]{},]|[^\s\[\]{},:"]+')
_SURROGATE = re.compile(r"\\u[dD][89a-fA-F]")


def _finite(text: str) -> float:
    if not math.isfinite(number := float(text)):
        raise ValueError(f"{text[:20]} is not a finite number; write null, or put it in quotes")
    return number


def _unique(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(mapping := dict(pairs)) < len(pairs):
        raise ValueError("duplicate key")
    return mapping


DECODER = json.JSONDecoder(object_pairs_hook=_unique, parse_float=_finite, parse_constant=_finite)


def loads(text: str) -> Any:
    """Like json.loads, but every refusal is a JSONDecodeError, which has a line."""
    try:
        value = DECODER.decode(text)
        if text.count("{") + text.count("[") > MAX_DEPTH and _is_too_deep(value):
            raise ValueError(TOO_DEEP)
        if _SURROGATE.search(text):
            json.dumps(value, ensure_ascii=False).encode()
    except json.JSONDecodeError:
        raise
    except (ValueError, RecursionError) as error:
        # The fast parser does not say where, so a slow one goes over the text again.
        cause, offset = next(_faults(text), (str(error), 0))
        raise json.JSONDecodeError(cause, text, offset) from None
    return value


def json_line_of(text: str, keys: Keys) -> int:
    """The line of the value at keys, or else of the nearest value around it."""
    depth = found = 0
    for path, _, offset in _tokens(text):
        if tuple(path[:depth]) != keys[:depth] or depth == len(keys):
            break
        if tuple(path) == keys[: depth + 1]:
            depth, found = depth + 1, offset
    return text.count("\n", 0, found) + 1


def _is_too_deep(value: Any) -> bool:
    level = [value] if isinstance(value, dict | list) else []
    for _ in range(MAX_DEPTH):
        children = (v.values() if isinstance(v, dict) else v for v in level)
        level = [c for group in children for c in group if isinstance(c, dict | list)]
    return bool(level)


def _tokens(text: str) -> Iterator[tuple[list[str | int], str, int]]:
    """Each scalar and opening bracket with its path and offset. A key comes as ":"."""
    path: list[str | int] = []
    key_is_next = False
    for match in _TOKEN.finditer(text):
        token = match.group()
        if token in ("]", "}"):
            path.pop()
            key_is_next = False
        elif token == ",":
            if isinstance(path[-1], int):
                path[-1] += 1
            else:
                key_is_next = True
        elif key_is_next:
            path[-1], key_is_next = json.loads(token), False
            yield path, ":", match.start()
        else:
            yield path, token, match.start()
            if token in ("[", "{"):
                key_is_next = token == "{"
                path.append("" if key_is_next else 0)


def _faults(text: str) -> Iterator[tuple[str, int]]:
    keys_at_depth: dict[int, set[str | int]] = {}
    for path, token, offset in _tokens(text):
        if token in ("[", "{"):
            keys_at_depth[len(path) + 1] = set()
            if len(path) >= MAX_DEPTH:
                yield TOO_DEEP, offset
            continue
        if token == ":":
            if path[-1] in keys_at_depth[len(path)]:
                yield f"duplicate key {path[-1]!r}", offset
            keys_at_depth[len(path)].add(path[-1])
        try:
            str(path[-1] if token == ":" else DECODER.decode(token)).encode()
        except UnicodeEncodeError:
            yield "a \\u escape is half of a surrogate pair, which is not text", offset
        except ValueError as error:
            yield str(error), offset
