"""Text as HTML in which right-to-left words, numbers and JSON keep their order.

A browser left alone takes a line's direction from its first letter, and lets quotes, commas and
digits join whichever neighbour is stronger, which scrambles {"city": "دبي", "days": 3}.
"""

import regex
from markupsafe import Markup

from goldgate.report.words import visible

_LETTER = r"[\p{Bidi_Class=R}\p{Bidi_Class=AL}]"
_RTL = regex.compile(_LETTER)
_LTR = regex.compile(r"\p{Bidi_Class=L}")
# An explanation may quote an answer that has JSON in it, without escaping its quotes.
_QUOTED = r""""(?:\{"[^{}\n]*+\}|[^"\\]|\\.)*+"|(?<!\w)'[^'\n]*+'"""
_PHRASE = rf"{_LETTER}(?:[^\p{{Bidi_Class=L}}\n\"'(){{}}\[\]:,;]*[{_LETTER}\p{{M}}\d])?"
_ISLAND = regex.compile(f"{_QUOTED}|{_PHRASE}", regex.V1)
_JSON = regex.compile(r"((?:\b[A-Za-z_]\w*+\()\{.*\}\)|\{.*\}|\[\s*+[\"\d].*\])")
_TAG = regex.compile("(<[^>]*>)")
_STARTS_AS_JSON = regex.compile(r"\s*(?:\{|\[\s*[\[{\"\d])")


def inline(text: str) -> Markup:
    """For a left-to-right sentence or JSON: each right-to-left string or phrase stands apart."""
    text, parts, end = visible(text), [], 0
    for island in _ISLAND.finditer(text) if _RTL.search(text) else ():
        if _RTL.search(island[0]):
            parts += [text[end : island.start()], name(island[0])]
            end = island.end()
    return Markup().join([*parts, text[end:]])


def name(text: str) -> Markup:
    """A short text that is all one thing, such as a case's id."""
    text = visible(text)
    if _direction(_JSON.sub(" ", text)) == "ltr":
        return Markup('<bdi dir="ltr">{}</bdi>').format(text)
    return Markup('<bdi dir="rtl">{}</bdi>').format(_with_json_apart(text))


def is_json(text: str) -> bool:
    return bool(_STARTS_AS_JSON.match(text))


def paragraphs(text: str) -> Markup:
    """For prose: each line runs the way that most of its words do."""
    if is_json(text) or not _RTL.search(text):
        return inline(text)
    return Markup().join(map(_line, visible(text).split("\n")))


def marked(before: str, word: str, *, in_json: bool = False) -> Markup:
    """A text that ends in a marked word. They are laid out together, as a phrase may hold both."""
    pieces = _TAG.split((inline if in_json else paragraphs)(before + word))
    left = len(Markup.escape(visible(word.lstrip())))
    for place in reversed(range(0, len(pieces), 2)):
        text = pieces[place]
        if taken := min(left, len(text)):
            pieces[place] = f"{text[:-taken]}<mark>{text[-taken:]}</mark>"
            left -= taken
    return Markup("".join(pieces))


def _line(line: str) -> Markup:
    prose = _JSON.sub(" ", line)
    unquoted = regex.sub(_QUOTED, "", prose)
    if _direction(unquoted if unquoted.strip() else prose) == "ltr":
        return Markup('<p dir="ltr">{}</p>').format(inline(line))
    return Markup('<p dir="rtl">{}</p>').format(_with_json_apart(line))


def _with_json_apart(text: str) -> Markup:
    pieces = _JSON.split(text)
    pieces[1::2] = [Markup('<code dir="ltr">{}</code>').format(inline(p)) for p in pieces[1::2]]
    return Markup().join(pieces)


def _direction(text: str) -> str:
    """Product names and codes are Latin in any language, so right-to-left words count double."""
    rtl, ltr = (sum(bool(script.search(w)) for w in text.split()) for script in (_RTL, _LTR))
    return "rtl" if rtl and 2 * rtl >= ltr else "ltr"
