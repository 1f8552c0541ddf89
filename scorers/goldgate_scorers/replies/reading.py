"""What a reply says, and which calls it leaves in its text or its reasoning."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from goldgate_scorers import values
from goldgate_scorers.declining import declining
from goldgate_scorers.languages import is_foreign
from goldgate_scorers.markup import split_fences
from goldgate_scorers.replies import garbled, syntax
from goldgate_scorers.replies.calls import Schemas, Written, is_laid_out, read_body, split_calls
from goldgate_scorers.trajectory import ToolCall

_OPENS_WITH_CALL = re.compile(
    r"""\s*+(?:```\w*+\s*+)?(?:\[\s*+)?(?:print\()?[\w.]++\((?:\s*+\w++\s*=|[{"'\d)])"""
)
_JSON_LINE = re.compile(r"^[ \t]*(?:\[[ \t]*)?\{(?:.|\n(?![\n{]))*+", re.MULTILINE)
_HAS_ARGUMENTS = re.compile(rf"""["'](?:{"|".join(syntax.ARGUMENT_KEYS)})["']\s*:""")
_REACT = re.compile(r'\baction"?:\s*+"?([\w.-]++)[",\s]++action[ _]input"?:(.*)', re.IGNORECASE)
_BARE_JSON = re.compile(
    r'\s*+\[?\s*+\{\s*+(?:"type"\s*:\s*"function"\s*,\s*)?"name"\s*:\s*"?([\w.-]*)'
)
_BARE_PYTHON = re.compile(r"\s*+\[\s*+([\w.]+)\(")


class LeftCall(NamedTuple):
    """A call that no parser took up."""

    name: str
    """Empty when the call is broken, and `garbled` must make out what it can of the text."""
    text: str
    marked: bool = True
    """False for what may as well be an answer in JSON or code."""


class ParsedReply(NamedTuple):
    said: str | None
    """The content without its reasoning: all that a user would be shown."""
    words: str | None
    """The same without calls: what may be taken for an answer."""
    reasoning: str
    calls: list[LeftCall]


def read_reply(content: str | None, reasoning: str | None, schemas: Schemas) -> ParsedReply:
    """`reasoning` is what the server gave apart from the content."""
    said, inline = split_reasoning(content or "")
    thoughts = [thought for thought in (reasoning, *inline) if thought]
    calls = [call for thought in thoughts for call in _complete_calls(thought, schemas)]
    words, bodies = split_calls(_without_examples(said))
    marked = [call for body in bodies for call in _after_marker(body, schemas)]
    calls += [*marked, *_unmarked(words)]
    words = words.strip() if any(call.marked for call in marked) else said
    if content is None:
        return ParsedReply(None, None, "\n".join(thoughts), calls)
    return ParsedReply(said, words, "\n".join(thoughts), calls)


def split_reasoning(content: str) -> tuple[str, list[str]]:
    """What is said, and each piece of inline reasoning."""
    tags = list(syntax.REASONING_TAG.finditer(content))
    # A tag inside an answer in JSON is text.
    if not tags or not content[values.json_at(content, 0)[1] :].strip():
        return content, []
    said: list[str] = []
    thoughts: list[str] = []
    start, opening = 0, None
    for tag in tags:
        if opening is None and _is_mentioned(content, tag):
            continue
        if tag["opening"]:
            opening = opening or tag
            continue
        if opening:
            said.append(content[start : opening.start()])
        # With no opening tag, the chat template wrote it into the prompt.
        thoughts.append(content[opening.end() if opening else start : tag.start()])
        start, opening = tag.end(), None
    if opening and not content[start : opening.start()].rpartition("\n")[2].strip():
        said.append(content[start : opening.start()])
        thoughts.append(content[opening.end() :])
    else:
        said.append(content[start:])
    return ("".join(said).strip(), thoughts) if thoughts else (content, [])


def parse_calls(said: str, schemas: Schemas) -> tuple[str | None, list[ToolCall]]:
    """For an engine that has only raw text: its words and its calls, which have no ids yet."""
    words, bodies = split_calls(f"<tool_call>{said}" if _is_bare_call(said, schemas) else said)
    calls = [
        # Valid JSON of the wrong shape must not pass for the arguments.
        ToolCall(id="", name=call.name, arguments=_arguments(call) or f"(malformed) {call.text}")
        for body in bodies
        for call in read_body(body, schemas)
    ]
    return (words.strip() or None, calls) if calls else (said, [])


def _without_examples(said: str) -> str:
    """Without the blocks of code that are only shown to the user. No server has run them."""
    prose, blocks = split_fences(said)
    # A block may be part of a call, or be the marker itself.
    openings = (f"```{block.language}" for block in blocks)
    if not blocks or any(map(syntax.MARKER.search, (prose, *openings))):
        return said
    if declining(prose):
        return prose
    # Parsers look for these anywhere, and would run them.
    if syntax.MARKER.search(said) or _REACT.search(said):
        return said
    # A model that calls a tool stops for the result. In another language it may be declining.
    goes_on = prose.rstrip().count("\n") == said.rstrip().count("\n") and prose.strip()
    return prose if goes_on or is_foreign(prose) else said


def _is_mentioned(content: str, tag: re.Match[str]) -> bool:
    before, after = content[max(tag.start() - 1, 0) : tag.start()], content[tag.end() :][:1]
    return before == "`" or (before == after and before in ("'", '"'))


def _arguments(call: Written) -> str | None:
    return None if call.arguments is None else values.as_text(call.arguments)


def _complete_calls(thought: str, schemas: Schemas) -> Iterator[LeftCall]:
    """Anything less is the model weighing a call."""
    words, bodies = split_calls(thought)
    found = [(body, True) for body in bodies if is_laid_out(body) or body in schemas]
    # With no marker, only a call that the reasoning ends on was meant to be made.
    last = "".join(_JSON_LINE.findall(words)[-1:]).strip()
    if _HAS_ARGUMENTS.search(last) and values.json_at(last, 0)[1] == len(last):
        found += [(last, False)] if thought.rstrip().endswith(last) else []
    for body, marked in found:
        first = syntax.NAME_FIRST.fullmatch(body)
        # A name alone is a whole call only if a tag closes it.
        if first and thought.rstrip().endswith(body):
            continue
        for call in read_body(body, schemas):
            if arguments := _arguments(call):
                yield LeftCall(call.name, arguments, marked)


def _after_marker(body: str, schemas: Schemas) -> list[LeftCall]:
    if not is_laid_out(body):
        first = syntax.NAME_FIRST.match(body)
        return [LeftCall(first[1], body, marked=first.end() == len(body))] if first else []
    calls = read_body(body, schemas)
    if any(call.arguments is None for call in calls):
        return [LeftCall("", body)]
    return [LeftCall(call.name, _arguments(call) or "") for call in calls]


def _unmarked(words: str) -> Iterator[LeftCall]:
    blocks = [block for block in _JSON_LINE.findall(words) if _HAS_ARGUMENTS.search(block)]
    if _OPENS_WITH_CALL.match(words):
        blocks.append(words.strip().partition("\n\n")[0])
    for block in blocks:
        yield from (LeftCall(name, block, False) for name in dict.fromkeys(garbled.called(block)))
    yield from (LeftCall(name, text, False) for name, text in _REACT.findall(words))


def _is_bare_call(text: str, schemas: Schemas) -> bool:
    """Llama writes calls with no marker, which must not be confused with an answer in JSON."""
    if named := _BARE_JSON.match(text):
        return bool(_HAS_ARGUMENTS.search(text) or named[1] in schemas)
    pythonic = _BARE_PYTHON.match(text)
    return pythonic is not None and pythonic[1] in schemas
