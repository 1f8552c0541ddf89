"""What can still be made out in a malformed tool call. An attempt counts, however it is written."""

import re
from collections.abc import Iterator

from goldgate_scorers.values import unescape

# A key and its value, or list of values, in text that is nearly JSON or is a Python call.
_PAIR = re.compile(
    r"""(?<![\w-])([\w-]+)\\?["']?\s*[:=]\s*(?=(\[[^\]\[{]{0,4096}|\\?"[^"\\]*|'[^']*|[\w.-]+))"""
)
_CALLED = re.compile(r"<function=([\w.-]+)|(?<![\w.-])([\w.-]+)(?:\(|\[ARGS\])")
_MARKER = re.compile(r"<\|?tool_call\|?>|<\|python_tag\|>|\[TOOL_CALLS\]|<function=")


def pairs(text: str) -> Iterator[tuple[str, list[str]]]:
    for key, value in _PAIR.findall(unescape(text)):
        items = value[1:].split(",") if value.startswith("[") else [value]
        given = [item for item in items if item.strip() not in ("null", "None")]
        yield key, [bare for item in given if (bare := item.strip(" \n\\\"'"))]


def tool_names(text: str) -> list[str]:
    """The words that stand where a tool's name would."""
    keyed = [value[0] for key, value in pairs(text) if key == "name" and value]
    return keyed + [tagged or called for tagged, called in _CALLED.findall(text)]


def unparsed_call(content: str) -> str | None:
    """A call that a server could not parse, and so left among the agent's words."""
    marker = _MARKER.search(content)
    return content[marker.start() :] if marker else None
