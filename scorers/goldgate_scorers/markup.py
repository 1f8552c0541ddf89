"""Markdown and HTML, as a CommonMark parser reads them."""

import html
from collections.abc import Iterable, Iterator
from functools import cache
from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    from markdown_it import MarkdownIt
    from markdown_it.token import Token

# These part what is on either side. Any other tag may stand in the middle of a word.
_BREAKS = frozenset(
    {"br", "hr", "p", "div", "pre", "blockquote", "li", "dd", "dt", "td", "th", "tr", "option"}
    | {"h1", "h2", "h3", "h4", "h5", "h6", "sup", "sub"}
)


class Block(NamedTuple):
    language: str
    code: str


def split_fences(text: str) -> tuple[str, list[Block]]:
    """The prose, and the fenced blocks of code."""
    if "```" not in text and "~~~" not in text:
        return text, []
    lines, blocks = text.replace("\r\n", "\n").replace("\r", "\n").split("\n"), []
    for token in _parser().parse(text):
        if token.type == "fence" and token.map:
            first, end = token.map
            lines[first:end] = [""] * (end - first)
            blocks.append(Block(token.info.strip(), token.content))
    return "\n".join(lines), blocks


def sole_block(text: str) -> str | None:
    """The code, if the text is one fenced block and nothing else."""
    prose, blocks = split_fences(text.strip())
    return blocks[0].code if len(blocks) == 1 and not prose.strip() else None


def displayed(text: str) -> str:
    """What a chat window shows: no tags, comments, emphasis or addresses of links."""
    if not any(sign in text for sign in ("<", "&", "](", "*", "~~")):
        return text
    return html.unescape("".join(_shown(_parser().parseInline(text))))


def _shown(tokens: Iterable["Token"]) -> Iterator[str]:
    for token in tokens:
        if token.children:
            yield from _shown(token.children)
        elif token.type == "html_inline":
            name = "".join(token.content.strip("</>").lower().split()[:1])
            yield "\n" * (name in _BREAKS)
        else:
            yield "\n" if token.type.endswith("break") else token.content


@cache
def _parser() -> "MarkdownIt":
    from markdown_it import MarkdownIt

    return MarkdownIt("commonmark").enable("strikethrough")
