"""What can still be made out in a malformed tool call. An attempt counts, however it is written."""

import re
from collections.abc import Iterator

from goldgate_scorers.values import unescape

# A key and its value, or list of values, in text that is nearly JSON or is a Python call.
_PAIR = re.compile(
    r"""(?<![\w-])([\w-]+)\\?["']?\s*[:=]\s*(?=(\[[^\]\[{]{0,4096}|\\?"[^"\\]*|'[^']*|[\w.-]+))"""
)
_TAGGED_PAIR = re.compile(
    r'<(?:parameter=|parameter name="|arg_key>)([\w-]+)(?:"?>|</arg_key>\s*<arg_value>)([^<]*)'
)
_QUOTE_TOKEN = re.compile(r'<escape>|<\|"\|>')
_CALLED = re.compile(r"<function=([\w.-]+)|(?<![\w.-])([\w.-]+)(?:\(|\[ARGS\])")
_QUOTED = re.compile(r""""[^"]*"|'[^']*'""")
# Each family of models spells its own tag: <tool_call>, <|tool_call_start|>, <TOOLCALL>.
MARKER = re.compile(
    r"<(?![^<>\s]{0,48}(?:/|end|arg))[^<>\s]{0,24}(?:tool|function)[_▁]?call[^<>\s]{0,16}>"
    r"|<\|(?:python_tag|start_action|action_start)\|>|\[TOOL_CALLS\]|```tool_(?:code|call)"
    r'|<invoke name="|to=functions\.|functools(?=\[\{)|(?=<function=)',
    re.IGNORECASE,
)
_NAME_FIRST = re.compile(
    r'\s*(?:function<[^<>]*>|call:)?([\w.-]+)(?=\s*(?:[<{]|json|```)|">|:\d|\[ARGS\])'
)
_NAME_KEY = r"""\b(?:(?:tool_|recipient_)?name|tool|function)["']?\s*:\s*["']?([\w.-]+)"""
_BRACE_OR_NAME = re.compile(r"[{}]|" + _NAME_KEY)
_OPENS_WITH_CALL = re.compile(
    r"""\s*(?:```\w*\s*)?(?:\[\s*)?(?:print\()?[\w.]+\((?:\s*\w+\s*=|[{"'\d)])"""
)
_JSON_LINE = re.compile(r"^[ \t]*(?:\[[ \t]*)?\{(?:.|\n(?![\n{]))*", re.MULTILINE)
_HAS_ARGUMENTS = re.compile(r"""["'](?:arguments|parameters|args|(?:tool_)?input)["']\s*:""")
_REACT = re.compile(r'\baction"?:\s*"?([\w.-]+)[",\s]+action[ _]input"?:(.*)', re.IGNORECASE)


def pairs(text: str) -> Iterator[tuple[str, list[str]]]:
    text = _TAGGED_PAIR.sub(r' \1="\2" ', _QUOTE_TOKEN.sub('"', unescape(text)))
    for key, value in _PAIR.findall(text):
        items = value[1:].split(",") if value.startswith("[") else [value]
        given = [item for item in items if item.strip() not in ("null", "None")]
        yield key, [bare for item in given if (bare := item.strip(" \n\\\"'"))]


def called(text: str) -> list[str]:
    """The tools that are called, as opposed to an argument that happens to be a name."""
    if first := _NAME_FIRST.match(text):
        return [first[1]]
    depth = 0
    keyed: dict[int, list[str]] = {}
    for token in _BRACE_OR_NAME.finditer(text):
        if token[1]:
            keyed.setdefault(depth, []).append(token[1])
        else:
            depth += 1 if token[0] == "{" else -1
    written = [name for name in _written_calls(_QUOTED.sub("", text)) if name != "print"]
    outermost = keyed[min(keyed)] if keyed else []
    return (outermost or written) if text.lstrip(" \n[").startswith("{") else (written or outermost)


def tool_names(text: str) -> list[str]:
    """Every word that stands where a tool's name might, as broken brackets can mislead."""
    keyed = [value[0] for key, value in pairs(text) if key == "name" and value]
    return called(text) + keyed + _written_calls(text)


def marked_calls(content: str) -> list[str]:
    """Calls that no parser took up, and so were left among the agent's words."""
    return MARKER.split(content)[1:]


def unmarked_calls(content: str) -> Iterator[tuple[str, str]]:
    """The name and text of what is laid out as a call. It may also be an answer in JSON or code."""
    words = MARKER.split(content, maxsplit=1)[0]
    blocks = [block for block in _JSON_LINE.findall(words) if _HAS_ARGUMENTS.search(block)]
    if _OPENS_WITH_CALL.match(words):
        blocks.append(words.strip().partition("\n\n")[0])
    yield from ((name, block) for block in blocks for name in dict.fromkeys(called(block)))
    yield from _REACT.findall(words)


def _written_calls(text: str) -> list[str]:
    return [tagged or name for tagged, name in _CALLED.findall(text)]
