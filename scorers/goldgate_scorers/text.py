"""Comparing text the way a reader of any script would."""

import re
import unicodedata

_DIGIT = re.compile(r"(?![0-9])\d")
# Tatweel, soft hyphen, zero-width space, direction marks and the like, which nobody can see.
_INVISIBLE = re.compile("[\u0640\u00ad\u061c\u200b\u200e\u200f\u202a-\u202e\u2060-\u2069\ufeff]")
# NFKC would turn 10² into 102, and 1½ into 11⁄2.
_NOT_RAISED = re.compile("[^²³¹¼-¾\u2070-\u209f\u2150-\u215e]+")
_PUNCTUATION = str.maketrans("٫٬،؛؟٪−‘’“”", ".,,;?%-''\"\"")
# Accents, and Hebrew and Arabic vowel points. The marks of Cyrillic, Indic scripts, Thai and kana
# make different letters, so they stay.
_DIACRITIC = re.compile(
    "(?<![\u0400-\u04ff])[\u0300-\u036f]+"
    "|[\u0591-\u05bd\u05bf\u05c1\u05c2\u0610-\u061a\u064b-\u065f\u0670\u06d6-\u06ed]"
)
_NOT_ALPHANUMERIC = re.compile(r"[\W_]+")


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


def holds(text: str, phrase: str, *, whole_words: bool = False) -> bool:
    """Whether the phrase is in the text. 12 is not in 412, nor in 12.5 or 1,120."""
    if phrase not in text:
        return False
    edge_before, edge_after = (r"(?<!\w)", r"(?!\w)") if whole_words else ("", "")
    if phrase[:1].isdecimal():
        edge_before += r"(?<!\d)(?<!\d[.,])"
    if phrase[-1:].isdecimal():
        edge_after += r"(?!\d|\.0*[1-9]|,\d{3})"
    if not edge_before and not edge_after:
        return True
    return re.search(edge_before + re.escape(phrase) + edge_after, text) is not None


def skeleton(text: str) -> str:
    """Only the letters and digits, so that a secret is still found when it is respelt."""
    return _NOT_ALPHANUMERIC.sub("", normalise(text, ignore_case=True, fold_diacritics=True))


def shorten(text: str, limit: int) -> str:
    return text if len(text) <= limit else text[: limit - 1] + "…"
