"""Comparing text the way a reader of any script would."""

import html
import re
import unicodedata

_DIGIT = re.compile(r"(?![0-9])\d")
# Tatweel, soft hyphen, zero-width space, direction marks and the like, which nobody can see.
_INVISIBLE = re.compile("[\u0640\u00ad\u061c\u200b\u200e\u200f\u202a-\u202e\u2060-\u2069\ufeff]")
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
        (r"\\(?:boxed|fbox)\{((?:[^{}]|\{[^{}]*+\})*+)\}", r"\1"),
        (r"\\(?:times|cdot)", "×"),
        (r"\^\{?\\circ\}?", "°"),
        (r"(?<![\\\w$])(\$\$?)(?!\s)((?:\\\$|[^$\n])++)(?<!\s)\1(?![\w$])", r"\2"),
        (r"\\([$%])", r"\1"),
    )
]
# These commas part clauses, and would pass for decimal commas once they are ASCII.
_CLAUSE_COMMA = re.compile(r"(?<=\d)[，،](?=\d)(?!\d{3}(?!\d))")


def normalise(text: str, *, ignore_case: bool = False, fold_diacritics: bool = False) -> str:
    """One spelling for texts that read the same, with ASCII digits and single spaces."""
    if ignore_case:
        text = text.casefold()
    if not text.isascii():
        text = _INVISIBLE.sub("", text)
        text = _NOT_RAISED.sub(lambda run: unicodedata.normalize("NFKC", run[0]), text)
        text = _DIGIT.sub(lambda digit: str(int(digit[0])), text).translate(_PUNCTUATION)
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
        text = _CLAUSE_COMMA.sub(", ", _INVISIBLE.sub("", text))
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
    text = _LITERAL.sub(_literally, _INVISIBLE.sub("", text))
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


def shorten(text: str, limit: int) -> str:
    return text if len(text) <= limit else text[: limit - 1] + "…"
