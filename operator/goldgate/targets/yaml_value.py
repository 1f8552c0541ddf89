"""One value in a YAML file. Everything around it stays byte for byte, comments included."""

import json
import re
from collections import Counter
from collections.abc import Iterator, Sequence

import yaml

from goldgate.api.reasons import Problem, Reason
from goldgate.api.target import PathStep, Where, path_steps

# Text that every YAML reader, old or new, takes for text without quotes.
_PLAIN = re.compile(r"(?!(y|n|yes|no|on|off|true|false|null)$)(/|-*[a-z])[-\w./:@#=+]*(?<!:)", re.I)
_MOST_PLACES = 16


def with_value(
    text: str, path: str, value: str, replaces: Sequence[str], item: str | None = None
) -> str:
    """The text with the value at `path`. Nothing is overwritten but one of `replaces`.

    The value may be part of a string, as in --model=X, or item=X in a list.
    """
    node = _find(text, path)
    for old in (each for each in replaces if each != value):
        if span := _span(node.value, old, item):
            if span != (0, len(node.value)) and re.search(r'[\s",\\]', value):
                message = f"the value would not read back from the string at {path}"
                raise Problem(Reason.UNWRITABLE_VALUE, message)
            return _written(text, node, span, value)
    if _span(node.value, value, item):
        return text
    # What it has is not said: the Secret may reach files that those who read the status cannot.
    raise Problem(
        Reason.GIT_VALUE_DIFFERS,
        f"{path} does not hold what the workload has: revert the commit that changed it, or"
        " correct target.git. A sync would deploy that value with no verdict",
    )


def is_one_value(text: str, path: str, other: str) -> bool:
    """Whether two paths lead to one value, as an item can be named by position or content."""
    try:
        return _find(text, path).start_mark.index == _find(text, other).start_mark.index
    except Problem:
        return False


def _span(scalar: str, value: str, item: str | None) -> tuple[int, int] | None:
    if scalar == value:
        return 0, len(scalar)
    start = (
        rf"(?:^|[\s=,]){re.escape(item)}=" if item and f"{item}=" in scalar else r'(?:^|[\s=",])'
    )
    spans = [m.span(1) for m in re.finditer(rf'{start}({re.escape(value)})(?![^\s",])', scalar)]
    if len(spans) > 1:
        raise _not_found("the string there has the value twice: give it a key of its own")
    return next(iter(spans), None)


def _find(text: str, path: str) -> yaml.ScalarNode:
    try:
        documents: list[yaml.Node] = list(yaml.compose_all(text, yaml.SafeLoader))
    except yaml.YAMLError as error:
        mark = getattr(error, "problem_mark", None)
        where = f" at line {mark.line + 1}" if mark else ""
        raise _not_found(f"it is not YAML{where}: for a chart, name its values file") from None
    except RecursionError:
        raise _not_found("it is nested too deeply") from None
    nodes, uses = documents, _uses(documents)
    for step in path_steps(path):
        nodes = [child for node in nodes for child in _follow(node, step)]
        if any(uses[id(node)] > 1 for node in nodes):
            raise _not_found(f"{path} is shared through an anchor, so others would change with it")
    if len(nodes) > 1:
        raise _not_found(f"it has {path} {len(nodes)} times: begin the path with [metadata.name=x]")
    if not nodes:
        raise _not_found(f"it has nothing at {path}: correct target.git.path")
    if not isinstance(nodes[0], yaml.ScalarNode):
        raise _not_found(f"{path} is not a single value: correct target.git.path")
    return nodes[0]


def _uses(documents: list[yaml.Node]) -> Counter[int]:
    uses: Counter[int] = Counter()
    waiting = list(documents)
    while waiting:
        node = waiting.pop()
        uses[id(node)] += 1
        if uses[id(node)] == 1 and isinstance(node, yaml.MappingNode):
            waiting += [each for pair in node.value for each in pair]
        elif uses[id(node)] == 1 and isinstance(node, yaml.SequenceNode):
            waiting += node.value
    return uses


def _follow(node: yaml.Node, step: PathStep) -> list[yaml.Node]:
    items = node.value if isinstance(node, yaml.SequenceNode) else None
    if isinstance(step, Where):
        return [each for each in ([node] if items is None else items) if _meets(each, step)]
    if isinstance(step, int):
        return list((items or [])[step : step + 1])
    pairs = node.value if isinstance(node, yaml.MappingNode) else []
    return [value for key, value in pairs if key.value == step]


def _meets(node: yaml.Node, where: Where) -> bool:
    nodes = [node]
    for key in where.keys:
        nodes = [child for each in nodes for child in _follow(each, key)][:1]
    return any(each.value == where.equals for each in nodes)


def _written(text: str, node: yaml.ScalarNode, span: tuple[int, int], part: str) -> str:
    old, new = node.value[span[0] : span[1]], node.value[: span[0]] + part + node.value[span[1] :]
    start, end = node.start_mark.index, node.end_mark.index
    source, events = text[start:end], list(_events(text))
    expected = [
        (kind, new if ends == end and value is not None else value) for kind, value, ends in events
    ]
    # An anchor or tag comes first, and a block's last line break last.
    before, after = re.match(r"([&!]\S*\s+)*", source), source[len(source.rstrip()) :]
    spellings = [(before[0] if before else "") + json.dumps(new, ensure_ascii=False) + after]
    if node.style or old != node.value or _PLAIN.fullmatch(new):
        spellings[:0] = _in_place(source, old, part)
    for spelling in spellings:
        edited = text[:start] + spelling + text[end:]
        try:
            if [event[:2] for event in _events(edited)] == expected:
                return edited
        except yaml.YAMLError:
            continue
    raise Problem(Reason.UNWRITABLE_VALUE, "the value would not read back from the file")


def _in_place(source: str, old: str, new: str) -> list[str]:
    """The source with `old` replaced, at each place in turn, and its line breaks kept."""
    places = list(re.finditer(re.escape(old.rstrip("\n")), source))[-_MOST_PLACES:]
    return [source[: m.start()] + new.rstrip("\n") + source[m.end() :] for m in places[::-1]]


def _events(text: str) -> Iterator[tuple[type, str | None, int]]:
    for event in yaml.parse(text, yaml.SafeLoader):
        # An empty value ends where its key does.
        value = getattr(event, "value", None) or None
        yield type(event), value, event.end_mark.index if event.end_mark else -1


def _not_found(cause: str) -> Problem:
    return Problem(Reason.GIT_VALUE_NOT_FOUND, cause)
