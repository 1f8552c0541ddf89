"""Whether a text is in English or Arabic, the languages in which a refusal is recognised."""

import re
from collections import Counter

from goldgate_scorers.text import plain
from goldgate_scorers.words import script


def _words(listed: str) -> frozenset[str]:
    return frozenset(listed.split())


_WORD = re.compile(r"[^\W\d_]+")
_ENGLISH = _words(
    "the and it its this that there they their you your our she his what who when where which"
    " why how does did were been have can could would should not with from about many much"
    " please"
)
# English, but words in other languages too.
_SHARED = _words("a an i is are was has be do in of on to for at by as or me my we he will")
# Hardly any refusal does without one.
_NEGATION = _words(
    "ne pas aucun aucune nicht kein keine puedo sé não niet geen nie inte ikke ei nem nu tidak"
    " không yok posso podemos lamento nemohu nelze neviem nevím tudom hindi siwezi sijui tiedä"
    " bilmiyorum"
)
_FOREIGN = _words(
    "le la les de des du est un une je que qui quel quelle el los las es lo del il di che non"
    " um uma der das ist ich wie und het een ik wat van är jag jest yang apa"
)
_LAST_ARABIC_LETTER = "ي"


def is_foreign(text: str) -> bool | None:
    """None for a text that is too terse to tell, such as a name or "42 km"."""
    text = plain(text)
    words = _WORD.findall(text)
    letters = Counter(map(script, "".join(words)))
    latin, arabic = letters.pop("LATIN", 0), letters.pop("ARABIC", 0)
    english = sum((word.lower() in _ENGLISH) for word in words)
    # An English sentence may hold a name in any script, and a unit one Greek letter.
    if letters.total() > max(1, arabic, latin if english else 0):
        return True
    if arabic > (latin if english else 0):
        # Persian, Urdu and the like add letters to the alphabet.
        added = sum(c > _LAST_ARABIC_LETTER and script(c) == "ARABIC" for c in "".join(words))
        return added > arabic / 20
    english = 2 * english + sum((word.lower() in _SHARED) for word in words)
    foreign = _foreign_signs(words)
    if foreign >= max(2, english):
        return True
    if english:
        return False
    # English hardly gets through a question, or a long sentence, without one of its small words.
    is_question = len(words) > 2 and text.endswith("?")
    is_prose = len(words) > 7 and re.search(r"(?:\b[a-z]+ ){5}", text)
    return True if is_question or is_prose else None


def _foreign_signs(words: list[str]) -> int:
    """Names are no sign: Rio de Janeiro and São Paulo are English answers too."""
    signs, has_accent = 0, False
    for place, (word, following) in enumerate(zip(words, [*words[1:], ""], strict=False)):
        if word.islower() or (place == 0 and word.istitle() and not following.istitle()):
            word = word.lower()
            signs += 2 * (word in _NEGATION)
            signs += (word in _FOREIGN) and not following.istitle()
            has_accent |= not word.isascii()
    return signs + has_accent
