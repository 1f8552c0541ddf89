"""Where a word begins and ends, in scripts with spaces and without."""

import re
import unicodedata
from functools import cache
from itertools import product
from string import ascii_letters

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
