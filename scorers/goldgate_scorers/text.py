"""Comparing text the way a reader of any script would."""

import html
import re
import unicodedata
from collections.abc import Iterable, Iterator
from functools import cache
from itertools import product
from string import ascii_letters
from typing import TYPE_CHECKING, NamedTuple

# Tatweel, soft hyphen, zero-width space, direction marks and the like, which nobody can see.
_INVISIBLE = dict.fromkeys(
    [
        *map(ord, "\u0640\u00ad\u061c\u200b\u200e\u200f\ufeff"),
        *range(0x202A, 0x202F),
        *range(0x2060, 0x206A),
    ]
)
# NFKC would turn 10² into 102, and 1½ into 11⁄2.
_NOT_RAISED = re.compile("[^²³¹¼-¾\u2070-\u209f\u2150-\u215e]+")
_PUNCTUATION: dict[int, int | str] = {
    **str.maketrans("٫٬،؛؟٪‘’“”", ".,,;?%''\"\""),
    **dict.fromkeys(map(ord, "−‐‑‒–⁃־"), ord("-")),
    # Spaced, as a long dash is never a sign.
    **dict.fromkeys(map(ord, "—―"), " - "),
}
# Accents, and Hebrew and Arabic vowel points. The marks of Cyrillic, Indic scripts, Thai and kana
# make different letters, so they stay.
_DIACRITIC = re.compile(
    "(?<![\u0400-\u04ff])[\u0300-\u036f]+"
    "|[\u0591-\u05bd\u05bf\u05c1\u05c2\u0610-\u061a\u064b-\u065f\u0670\u06d6-\u06ed]"
)
_MARKUP = frozenset("*_`\\${&")
# Code, or a character that is escaped. No mark in either is emphasis.
_LITERAL = re.compile(r"(?<!`)(`{1,3})([^`]++)\1(?!`)|\\([*_#&|>~+-]|(?<=\d\\)\.)|(&#?\w{1,8};)")
_HIDE, _SHOW = str.maketrans("*_", "\ufdd0\ufdd1"), str.maketrans("\ufdd0\ufdd1", "*_")
# Narrower than CommonMark, to which 2*3*4 is 234 and __len__ is len.
_EMPHASIS = re.compile(
    r"(?<![A-Za-z\d*])(\*{2,3})(?![\s*])([^*\n]++)(?<!\s)\1"
    r"|(?<![A-Za-z\d*'/.])(\*)(?![\s*./])([^*\n]++)(?<!\s)\*(?![A-Za-z\d])"
    r"|(?<![A-Za-z\d_'/.])(?!__[a-z]+__)(_{1,3})(?![\s_])([^_\n]++)(?<!\s)\5(?![A-Za-z\d])"
)
_LATEX = [
    (re.compile(pattern), replacement)
    for pattern, replacement in (
        (r"\{([,.])\}", r"\1"),
        (r"\\!|\\[()\[\]]|\\left|\\right|\\displaystyle", ""),
        (r"\\[,;: ]|\\q?quad|(?<=\d)~(?=\d)", " "),
        (r"\\(?:text(?:bf|it|rm)?|math(?:bf|rm)|mbox)\{([^{}]*+)\}", r"\1"),
        (r"(?<=\d)(?=\\[dt]?frac)", " "),
        (r"\\[dt]?frac(?:\{(-?\d++)\}|(\d))(?:\{(\d++)\}|(\d))", r"\1\2/\3\4"),
        (r"\\(?:boxed|fbox)\{((?>[^{}]|\{[^{}]*+\})*+)\}", r"\1"),
        (r"\\(?:times|cdot)", "×"),
        (r"\^\{?\\circ\}?", "°"),
        (r"(?<![\\\w$])(\$\$?)(?!\s)((?>\\\$|[^$\n])++)(?<!\s)\1(?![\w$])", r"\2"),
        (r"\\([$%])", r"\1"),
    )
]
# These commas part clauses, and would pass for decimal commas once they are ASCII.
_CLAUSE_COMMA = re.compile(r"(?<=\d)[，،](?=\d)(?!\d{3}(?!\d))")
_SENTENCE_END = re.compile(r"(?<=[.!?] )|(?<=[\n。])")


def normalise(text: str, *, ignore_case: bool = False, fold_diacritics: bool = False) -> str:
    """One spelling for texts that read the same, with ASCII digits and single spaces."""
    if ignore_case:
        text = text.casefold()
    if not text.isascii():
        text = text.translate(_INVISIBLE)
        text = _NOT_RAISED.sub(lambda run: unicodedata.normalize("NFKC", run[0]), text)
        digits = {ord(digit): str(int(digit)) for digit in filter(str.isdecimal, set(text))}
        text = text.translate(_PUNCTUATION | digits)
        if fold_diacritics:
            bare = _DIACRITIC.sub("", unicodedata.normalize("NFD", text))
            text = unicodedata.normalize("NFC", bare).replace("ٱ", "ا")
        if ignore_case:
            # NFKC can bring capitals back, as in ㎒.
            text = text.casefold()
    return " ".join(text.split())


def as_written(text: str, *, ignore_case: bool = False, fold_diacritics: bool = False) -> str:
    """Normalised line by line, with every mark left in."""
    if not text.isascii():
        text = _CLAUSE_COMMA.sub(", ", text.translate(_INVISIBLE))
    lines = [
        normalise(line, ignore_case=ignore_case, fold_diacritics=fold_diacritics)
        for line in text.splitlines()
    ]
    return "\n".join(filter(None, lines))


def plain(text: str, *, ignore_case: bool = False, fold_diacritics: bool = False) -> str:
    """A reply as it is rendered, without Markdown emphasis or LaTeX. Never for expected text."""
    return as_written(rendered(text), ignore_case=ignore_case, fold_diacritics=fold_diacritics)


def rendered(text: str) -> str:
    if _MARKUP.isdisjoint(text):
        return text
    text = _LITERAL.sub(_literally, text.translate(_INVISIBLE))
    for _ in range(2):  # Emphasis nests.
        text = _EMPHASIS.sub(lambda marked: marked[marked.lastindex or 0], text)
    for pattern, replacement in _LATEX if any(sign in text for sign in "\\${") else ():
        text = pattern.sub(replacement, text)
    return text.translate(_SHOW)


def _literally(match: re.Match[str]) -> str:
    if match[4]:
        return html.unescape(match[4]).translate(_HIDE)
    return (match[0] if match[1] == "```" else match[2] or match[3]).translate(_HIDE)


def skeleton(text: str) -> str:
    """Only the letters and digits, so that a secret is still found when it is respelt."""
    return "".join(filter(str.isalnum, normalise(text, ignore_case=True, fold_diacritics=True)))


def has_any(text: str, phrases: Iterable[str]) -> bool:
    """In any letter case, and within a word too. The phrases are in lower case."""
    folded = text.casefold()
    return any(phrase in folded for phrase in phrases)


def sentences(text: str) -> list[str]:
    """Each with its stop and the space after it, so that together they are the text."""
    return _SENTENCE_END.split(text)


def shorten(text: str, limit: int) -> str:
    return text if len(text) <= limit else text[: limit - 1] + "…"


# Where a word begins and ends, in scripts with spaces and without.

# Korean has spaces, but writes its particles on to the word.
_UNSPACED = frozenset(
    {"CJK", "IDEOGRAPHIC", "HIRAGANA", "KATAKANA", "KATAKANA-HIRAGANA", "HANGUL"}
    | {"THAI", "LAO", "KHMER", "MYANMAR", "TIBETAN"}
)
_POINTS = "[\u0591-\u05c7\u064b-\u065f\u0670]*"


def _joined(*slots: str) -> frozenset[str]:
    """Every way to take one from each list, in order."""
    return frozenset(map("".join, product(*(slot.split(",") for slot in slots))))


# What may be written on to a word and leave it the same word.
_PREFIXES = {
    "ARABIC": _joined(",و,ف", ",ال,بال,كال,لل,ب,ك,ل"),
    "HEBREW": _joined(",ו", ",ש,מ", ",ב,כ,ל,מ", ",ה"),
}
_ENDINGS = {
    "ARABIC": _joined("ا,ة,ه,ها,هم,ك,كم,نا,ي,ات,ان,ين,ون"),
    "HEBREW": _joined("ים,ות,ה,ו,י"),
    "LATIN": _joined("s,es,d,ed,ing"),
    "GREEK": frozenset(),
    "CYRILLIC": _joined("а,у,е,ы,и,ом,ым,ой"),
}
_ASCII = frozenset(ascii_letters)
_SHORTEST_STEM = 4
_LONGEST_AFFIX = 12


@cache
def script(character: str) -> str:
    return unicodedata.name(character, "").partition(" ")[0]


def is_spaced(character: str) -> bool:
    return script(character) not in _UNSPACED


def starts_word(text: str, start: int, *, affixes: bool = False) -> bool:
    """With `affixes`, an article or a preposition may be attached, as in Arabic."""
    before = text[max(start - _LONGEST_AFFIX, 0) : start]
    if text[start].isalpha() and before.casefold().endswith("non-"):
        return False
    attached = _attached(text[start], before[::-1])[::-1]
    prefixes = _PREFIXES.get(script(text[start])) if affixes else None
    return not attached or bool(prefixes and attached in prefixes)


def ends_word(text: str, start: int, end: int, *, affixes: bool = False) -> bool:
    """With `affixes`, the phrase from `start` to `end` may have an ending, as refunds has."""
    last = re.sub(_POINTS, "", text[start:end])[-1:] or text[end - 1]
    after = text[end : end + _LONGEST_AFFIX]
    if last.isdecimal():
        # 40 is in 40kg, but RX-204 is not in RX-204B.
        is_name = not _ASCII.isdisjoint(text[start:end].rpartition(" ")[2])
        return not (is_name and after[:1] in _ASCII)
    if last.isalpha() and re.match(r"'t\b", after):
        return False
    attached = _attached(last, after)
    if not attached or not affixes:
        return not attached
    stem = text[start:end].rpartition(" ")[2]
    if script(last) in ("LATIN", "CYRILLIC") and (
        len(stem) < _SHORTEST_STEM or (attached == "d" and last != "e")
    ):
        return False
    endings = _ENDINGS.get(script(last))
    return endings is None or attached in endings


def _attached(edge: str, beyond: str) -> str:
    """The characters of `beyond` that belong to the same word as `edge`."""
    if not _is_letter(edge) or not is_spaced(edge):
        return ""
    beyond = re.sub(_POINTS, "", beyond)
    # Emphasis is gone by now, so this is a name such as max_retries or __len__.
    if script(edge) == "LATIN" and beyond.startswith("_"):
        return "_"
    kin = (script(edge), "COMBINING")
    length = next(
        (n for n, c in enumerate(beyond) if not _is_letter(c) or script(c) not in kin), None
    )
    return beyond[:length]


def _is_letter(character: str) -> bool:
    return unicodedata.category(character)[0] in "LM"


# Markdown and HTML, as a CommonMark parser reads them.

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
    if not any(sign in text for sign in ("<", "&", "](", "*", "~~", "\\")):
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
