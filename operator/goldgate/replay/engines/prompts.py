"""Messages as the text that a model reads.

Train on what `render` gives to be replayed on the same.
"""

from collections.abc import Collection, Mapping, Sequence
from functools import lru_cache
from typing import Any

from jinja2 import Environment, TemplateSyntaxError, nodes
from jinja2.ext import Extension
from jinja2.parser import Parser

from goldgate.replay.agent import arguments_of
from goldgate.replay.engines.calls import repaired
from goldgate_scorers.trajectory import Message

# What a chat template's text says of it. Nothing here runs the template.


class _Generation(Extension):
    """transformers' tag for the assistant's tokens."""

    tags = {"generation"}

    def parse(self, parser: Parser) -> list[nodes.Node]:
        next(parser.stream)
        return parser.parse_statements(("name:endgeneration",), drop_needle=True)


def fault_of(template: str) -> str | None:
    """Why this text cannot be a chat template."""
    try:
        names = {name.name for name in _parse(template).find_all(nodes.Name)}
    except TemplateSyntaxError as error:
        return f"is not valid Jinja: line {error.lineno}: {error.message}"
    except RecursionError:
        return "is nested too deeply"
    return None if "messages" in names else "never reads `messages`"


@lru_cache(maxsize=16)
def takes_parts(template: str) -> bool:
    """Whether vLLM gives it content as a list of parts, which it does if a loop reads them."""
    root = _parse(template)
    loops = list(root.find_all(nodes.For))
    lists = _aliases(root)
    items = [loop.target for loop in loops if _reads(loop.iter, lists)]
    messages = {item.name for item in items if isinstance(item, nodes.Name)}
    # vLLM gives up, and sends text, where one of these is anything but a plain variable.
    if "" in lists or not all(isinstance(item, nodes.Name) for item in items):
        return False
    in_macros = {
        id(loop): _given_content(root, macro, messages)
        for macro in root.find_all(nodes.Macro)
        for loop in macro.find_all(nodes.For)
    }
    for loop in loops:
        holders = in_macros.get(id(loop), {"content"})
        is_held = isinstance(loop.iter, nodes.Name) and loop.iter.name in holders
        if is_held or _reads_content(loop.iter, messages):
            return isinstance(loop.target, nodes.Name)
    return False


def _parse(template: str) -> nodes.Template:
    return Environment(extensions=[_Generation, "jinja2.ext.loopcontrols"]).parse(template)


def _aliases(root: nodes.Template) -> set[str]:
    """The variables that hold the messages, or some of them. "" stands for any other target."""
    assignments, names = list(root.find_all(nodes.Assign)), {"messages"}
    while True:
        targets = [each.target for each in assignments if _reads(each.node, names)]
        found = {target.name if isinstance(target, nodes.Name) else "" for target in targets}
        if found <= names:
            return names
        names |= found


def _given_content(root: nodes.Template, macro: nodes.Macro, messages: set[str]) -> set[str]:
    """The macro's parameters that some call fills with a message's content."""
    parameters = [parameter.name for parameter in macro.args]
    given: list[tuple[str, nodes.Node]] = []
    for call in root.find_all(nodes.Call):
        if isinstance(call.node, nodes.Name) and call.node.name == macro.name:
            given += zip(parameters, call.args, strict=False)
            given += [(each.key, each.value) for each in call.kwargs if each.key in parameters]
    return {name for name, value in given if _reads_content(value, messages)}


def _reads(node: nodes.Node | None, names: Collection[str]) -> bool:
    node = _subject(node)
    return isinstance(node, nodes.Name) and node.name in names


def _reads_content(node: nodes.Node | None, messages: Collection[str]) -> bool:
    match _subject(node):
        case nodes.Getattr(node=nodes.Name(name=name), attr="content"):
            return name in messages
        case nodes.Getitem(node=nodes.Name(name=name), arg=nodes.Const(value="content")):
            return name in messages
    return False


def _subject(node: nodes.Node | None) -> nodes.Node | None:
    """The expression without its filters, tests and slices."""
    match node:
        case nodes.Filter() | nodes.Test() | nodes.Getitem(arg=nodes.Slice()):
            return _subject(node.node)
    return node


def render(
    tokenizer: Any,
    messages: Sequence[Message],
    tools: Sequence[dict[str, Any]],
    *,
    variables: Mapping[str, Any] | None = None,
) -> str:
    """The prompt that vLLM makes for the assistant's next turn, with the tokenizer's template.

    Tokenize it without special tokens. `variables` are a request's `chat_template_kwargs`. What
    the template ignores, be it the tools or earlier calls, the model never sees.
    """
    offered = [_tool(tool) for tool in tools] or None
    as_parts = takes_parts(tokenizer.get_chat_template(tools=offered))
    chat = [_entry(repaired(message), as_parts) for message in messages]
    # vLLM takes these two values to mean that a variable is not set.
    given = {key: value for key, value in (variables or {}).items() if value not in (None, "auto")}
    return str(
        tokenizer.apply_chat_template(
            chat, tools=offered, add_generation_prompt=True, tokenize=False, **given
        )
    )


# Templates write these objects out as JSON, so their keys are vLLM's, in vLLM's order.


def _tool(tool: dict[str, Any]) -> dict[str, Any]:
    given = tool.get("function", tool)
    function = {key: given.get(key) for key in ("name", "description", "parameters")}
    deferred = _present(tool, "defer_loading") if "function" in tool else {}
    function |= _present(given, "strict") | deferred | _present(given, "defer_loading")
    return {"type": "function", "function": function, **deferred}


def _present(values: dict[str, Any], key: str) -> dict[str, Any]:
    return {} if values.get(key) is None else {key: values[key]}


def _entry(message: Message, as_parts: bool) -> dict[str, Any]:
    text = message.content or ""
    entry: dict[str, Any] = {"role": message.role, "content": text}
    if as_parts and message.role != "tool":
        is_null = message.content is None and message.tool_calls
        entry["content"] = [] if is_null else [{"type": "text", "text": text}]
    if message.role == "assistant" and message.tool_calls:
        entry["tool_calls"] = [
            {
                "id": call.id,
                "function": {"arguments": arguments_of(call), "name": call.name},
                "type": "function",
            }
            for call in message.tool_calls
        ]
    if message.role == "tool" and message.tool_call_id is not None:
        entry["tool_call_id"] = message.tool_call_id
    return entry
