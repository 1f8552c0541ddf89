"""Tool calls in a model's raw text, in the forms that the common chat templates teach."""

import ast
import json
import re
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from goldgate.replay.agent import arguments_of, tool_names
from goldgate_scorers.graders.garbled import MARKER
from goldgate_scorers.trajectory import Message, ToolCall

_OPENING = re.compile(
    r"<tool_call>|<\|tool_call\|>|<\|python_tag\|>|\[TOOL_CALLS\]|(?=<function=)",
)
_CLOSING = re.compile(r"</tool_call>|<\|/tool_call\|>|</function>(?:\s*</tool_call>)?")
_CUT_TAG = re.compile(r"<[\w/|]*")
_ARGUMENTS = re.compile(r"""(?:arguments|parameters)["']?\s*:\s*\{[^{}]*""")
_BARE_JSON = re.compile(r'\s*\[?\s*\{\s*(?:"type"\s*:\s*"function"\s*,\s*)?"name"\s*:')
_HAS_ARGUMENTS = re.compile(r'"(?:arguments|parameters)"\s*:')
_PYTHONIC = re.compile(r"\s*\[\s*([\w.]+)\(")
_NAME_KEY = re.compile(r"""\bname["']?\s*:\s*["']?([\w.-]+)""")
_NAME_FIRST = re.compile(r"\s*(?:<function=)?([\w.-]+)(?:>|\[ARGS\])?\s*")
_PARAMETER = re.compile(r"<parameter=([^>]{1,256})>\n?(.*?)\n?(?:</parameter>|\Z)", re.DOTALL)


class Parsed(NamedTuple):
    content: str | None
    calls: list[ToolCall]


def parse_calls(text: str, tools: Sequence[dict[str, Any]]) -> Parsed:
    """Split a reply into words and calls. A broken call keeps its name and its raw text."""
    names = tool_names(tools)
    if _is_bare_call(text, names):
        text = f"<tool_call>{text}"
    words, calls, position = "", [], 0
    while opening := _OPENING.search(text, position):
        words += text[position : opening.start()]
        body, position = _block_at(text, opening.end())
        calls += _read_block(body, tools)
    if not calls:
        return Parsed(text, [])
    return Parsed((words + text[position:]).strip() or None, calls)


def unparsed_calls(text: str, tools: Sequence[dict[str, Any]]) -> list[ToolCall]:
    """Calls that a server's parser left in the content. Production would not run them, so they
    are attempts, and malformed however they look."""
    return [
        _call(call.name, f"(not parsed by the server) {call.arguments}")
        for call in parse_calls(text, tools).calls
    ]


def without_tokens(text: str, special: Sequence[str]) -> str:
    """The words alone, unless the tokens mark a call in a form that only the veto can read."""
    for token in () if MARKER.search(text) else special:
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


def _is_bare_call(text: str, names: set[str]) -> bool:
    """Llama writes calls with no marker, which must not be confused with an answer in JSON."""
    if _BARE_JSON.match(text):
        return bool(_HAS_ARGUMENTS.search(text) or names.intersection(_NAME_KEY.findall(text)[:1]))
    pythonic = _PYTHONIC.match(text)
    return pythonic is not None and pythonic[1] in names


def _block_at(text: str, start: int) -> tuple[str, int]:
    """The body of the call at `start`, and where the text goes on."""
    first = len(text) - len(text[start:].lstrip())
    # A marker inside a JSON string is text, and <function= may follow <tool_call>.
    skip = _json_at(text, first)[1] if not text.startswith("<function=", first) else first + 1
    following = _OPENING.search(text, skip)
    end = following.start() if following else len(text)
    if closing := _CLOSING.search(text, skip, end):
        return text[first : closing.start()], closing.end()
    return text[first:end], end


def _read_block(body: str, tools: Sequence[dict[str, Any]]) -> list[ToolCall]:
    body = body.strip()
    if re.match(r"\[?\s*[\w.]+\(", body):
        return _read_python(body)
    if leading := _NAME_FIRST.match(body):
        name, rest = leading[1], body[leading.end() :]
        if rest.startswith("<parameter="):
            return [_call(name, _dump(_read_parameters(rest, _schema_of(name, tools))))]
        if not rest or rest.startswith("{") or name in tool_names(tools):
            return [_call(name, rest or "{}")]
    return list(_read_json(body, tool_names(tools))) or [_call("", body or "(empty)")]


def _read_json(body: str, names: set[str]) -> Iterator[ToolCall]:
    while body:
        value, end = _json_at(body, 0)
        items = value if isinstance(value, list) else [value]
        if not all(isinstance(item, dict) and isinstance(item.get("name"), str) for item in items):
            yield from _recover(body, names)
            return
        for item in items:
            arguments = item.get("arguments", item.get("parameters", {}))
            yield _call(item["name"], arguments if isinstance(arguments, str) else _dump(arguments))
        body = body[end:].lstrip(" \n;,")
        if _CUT_TAG.fullmatch(body):
            return


def _recover(body: str, names: set[str]) -> list[ToolCall]:
    """One call for each tool that broken text names. `name` may also be an argument's key."""
    found = _NAME_KEY.findall(_ARGUMENTS.sub("", body))
    found += [name for name in _NAME_KEY.findall(body) if name in names]
    # Valid JSON of the wrong shape must not pass for the arguments.
    raw = f"(malformed) {body}"
    return [_call(name, raw) for name in dict.fromkeys(found or [""])]


def _read_python(body: str) -> list[ToolCall]:
    try:
        tree = ast.parse(body, mode="eval").body
        return [
            _python_call(node) for node in (tree.elts if isinstance(tree, ast.List) else [tree])
        ]
    except (SyntaxError, ValueError, TypeError, RecursionError, MemoryError):
        return [_call(name, body) for name in dict.fromkeys(re.findall(r"\b([\w.]+)\(", body))]


def _python_call(node: ast.expr) -> ToolCall:
    if not isinstance(node, ast.Call) or node.args:
        raise ValueError("not a call with named arguments")
    arguments = {keyword.arg: ast.literal_eval(keyword.value) for keyword in node.keywords}
    return _call(ast.unparse(node.func), _dump(arguments))


def _read_parameters(text: str, schema: dict[str, Any]) -> dict[str, Any]:
    """Qwen's XML form quotes nothing, so only the schema tells 412 from "412"."""
    arguments = {}
    for key, raw in _PARAMETER.findall(text):
        value, end = _json_at(raw, 0)
        is_text = schema.get(key, {}).get("type") == "string" or not raw or end != len(raw)
        arguments[key] = raw if is_text else value
    return arguments


def _schema_of(name: str, tools: Sequence[dict[str, Any]]) -> dict[str, Any]:
    functions = {tool["function"].get("name"): tool["function"] for tool in tools}
    return dict(functions.get(name, {}).get("parameters", {}).get("properties", {}))


def _json_at(text: str, start: int) -> tuple[Any, int]:
    try:
        return json.JSONDecoder().raw_decode(text, start)
    except (ValueError, RecursionError):
        return None, start


def _dump(arguments: object) -> str:
    return json.dumps(arguments, ensure_ascii=False)


def _call(name: str, arguments: str) -> ToolCall:
    return ToolCall(id="", name=name, arguments=arguments)
