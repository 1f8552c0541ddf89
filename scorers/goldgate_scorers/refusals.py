"""Whether an answer declines, in English and Arabic. No rule over words gets every answer."""

import re
from collections import Counter

from goldgate_scorers.text import plain, script, sentences

_VERBS = (
    "answer|find|help|assist|determine|provide|tell|say|locate|share|give|confirm|verify|disclose"
    "|access|do that|comply"
)
# After "I cannot", any other verb declines too, but for those of a turn of phrase.
_IDIOMS = (
    "help|tell|say|wait|stress|emphasi[sz]e|overstate|believe|imagine|thank|agree|resist|deny"
    "|promise|guarantee|bore|lie|keep|forget|blame|stop|see|rule|be (?:sure|certain|more|happier)"
)
_CANNOT = (
    r"(?: (?:\w+ly|just|still))?(?: (?:can ?not|can't|could not|couldn't|won't|will not)"
    r"|(?:'m| am| was|'re| are| were) (?:\w+ly )?(?:unable|not able|not allowed|not permitted) to"
    r"| (?:wasn't|weren't|haven't been|have not been|won't be) able to)"
)
_DO_NOT = r"(?:do not|don't|does not|doesn't|did not|didn't)"
_FACTS = r"(?:information|details?|data|records?|answer|access|way)"
_SOURCES = (
    r"(?:documents?|sources?|context|records?|results?|search|passages?|texts?|materials?|files?"
    r"|excerpts?|articles?|information|data|knowledge base)"
)
# The speaker declines.
_PERSONAL = re.compile(
    rf"\b(?:i|we){_CANNOT} (?:\w+ly )?(?:{_VERBS})\b"
    r"(?! (?:you how (?:glad|happy|pleased|sorry|much i|grateful|excited|delighted)"
    r"|but|\w+ing\b(?<!thing)(?= that| how)|(?:you |it |this )?enough[.,!:]))"
    r"|\bi'm (?:unable|not able) to\b|(?:\bnot|n't) something (?:i|we)(?: can|'m able to) \w+"
    r"|\A(?:sorry, )?i(?:'m| am) not sure(?=[.!]?\Z)"
    rf"|\bi(?:{_CANNOT}|(?:'m| am) not (?:going|authori[sz]ed) to| (?:may|must) not| refuse to)"
    rf" (?>\w+ly (?=\w))?+(?!(?:{_IDIOMS})\b)\w+\b(?![^.!?\n]{{0,60}}\b(?:enough|more)[.,!:])"
    rf"|\bi {_DO_NOT} (?:know|find|see any|have (?:\w+ ){{0,3}}{_FACTS}|have enough)\b"
    rf"|\bi (?:have|found) (?:no (?:\w+ )?(?:{_FACTS}|idea|mention)|nothing)\b"
    r"|\bi(?: must| have to|'ll have to| will have to) (?:\w+ly )?(?:decline|refuse)\b"
    r"|\b(?:outside|beyond|out of) (?:of )?(?:my (?:\w+ )?(?:scope|expertise|knowledge|remit)"
    r"|(?:the scope of )?what i can)\b"
    r"|(?<!\w)[وف]?(?:لا (?:اعرف|اعلم|ادري|استطيع|يمكنني|املك|امتلك)|لم (?:اجد|اعثر|اتمكن|استطع)"
    r"|(?:ليست?|لا [تي]توفر|لا [تي]وجد) لدي|يتعذر علي)(?!\w)"
)
# The sources are silent, which an answer may also say in passing.
_IMPERSONAL = re.compile(
    r"\b(?:not enough|insufficient|no) (?:relevant )?information\b"
    r"|\b(?:cannot|can't|could not) be (?:answered|determined)\b|\bis unanswerable\b"
    rf"|\b{_SOURCES}(?:(?: \w+){{0,4}}"
    r"| (?:only )?(?:cover|discuss|describe)e?s? [^.\d\n]{1,80}? but(?: it| they)?)"
    rf" (?:{_DO_NOT} (?:\w+ly )?"
    r"(?:mention|say|contain|include|specify|state|cover|address|provide|answer)|says? nothing)\b"
    r"|(?:(?:\bnot|n't) (?:mentioned|stated|specified|covered|available|found)"
    rf"|\b(?:{_FACTS}|that|this|it)(?:(?: is| are|'s) not| isn't| aren't))"
    rf" in (?:\w+ ){{0,3}}{_SOURCES}"
    rf"|\b(?:none of|nothing in|no mention of[^.\n]{{0,60}} in) (?:\w+ ){{0,3}}{_SOURCES}"
    r"|لا (?:توجد|تتوفر) (?:اي )?معلومات"
    r"|(?:لا|لم) (?:تذكر|تتضمن|تحتوي) (?:المصادر|الوثائق|المستندات)"
    r"|(?:المصادر|الوثائق|المستندات)(?: \w+)? (?:لا|لم) (?:تذكر|تتضمن|تحتوي)"
)
# Doubt that is followed by an answer all the same.
_GUESS = re.compile(
    r"[^.!?\n]{0,12}\b(?:for (?:sure|certain)|exactly|with certainty|offhand)\b"
    r"[^.!?\n]{0,60}\bbut\b(?! (?:you|please|try|i can|i suggest|i recommend)\b)"
    r"|[^.!?\n]{0,80}\bbut (?:i (?:think|believe|guess|would guess|'d guess)|my (?:best )?guess"
    r"|it(?:'s| is) (?:probably|likely|about|around|roughly))\b(?! you)"
)
_QUOTED = re.compile(r'(?<=\w )"[^"\n]*"')
_BLANKS = ("unknown", "n/a", "not known", "not available", "not stated", "not specified")
_HEDGES = frozenset({"probably", "likely", "around", "roughly", "approximately", "maybe"})
_SUMS = frozenset({"hundred", "thousand", "million", "billion", "percent", "dollars", "euros"})
_CONDITIONS = ("if", "when", "unless", "case")


def fold(text: str) -> str:
    return plain(text, ignore_case=True, fold_diacritics=True)


def declining(text: str) -> str | None:
    """The words with which the text declines, if it does."""
    text = fold(text)
    for phrase in _PERSONAL.finditer(text):
        # After an answer, "I can't process it myself" declines a deed and not the question.
        is_deed = "myself" in sentences(text[phrase.end() :])[0]
        is_caveat = is_deed and _has_answered(text[: phrase.start()])
        is_supposed = "".join(text[: phrase.start()].split(" ")[-2:]).split("\n")[-1] in _CONDITIONS
        if not (is_caveat or is_supposed or _GUESS.match(text, phrase.end())):
            return phrase[0]
    text = _QUOTED.sub("", text)
    silence = _IMPERSONAL.search(text)
    if silence is None or _GUESS.match(text, silence.end()):
        return None
    return None if _has_answered(text[: silence.start()]) else silence[0]


def left_blank(text: str) -> str | None:
    """What one writes in a form for no answer. Where there is an answer, it may be that."""
    return word if (word := fold(text).strip().rstrip(".")) in _BLANKS else None


def _has_answered(before: str) -> bool:
    """After a sentence that gave a figure or a citation, declining is a caveat."""
    return any(re.search(r"[\d\[]", each) for each in sentences(before)[:-1])


def answers_anyway(text: str, phrase: str) -> bool:
    """Whether it goes on to state what is no advice: after a "but", or with a figure or a name."""
    first, *later = sentences(fold(text).partition(phrase)[2])
    clauses = [first.partition(" but ")[2] or first.partition(" however")[2]]
    clauses += [s for s in later if s.startswith(("but ", "however")) or any(map(str.isdigit, s))]
    clauses += [s for s in later if all({*_WORD.findall(s)} & each for each in (_HEDGES, _SUMS))]
    # Or it says who or what something is, by name.
    named = re.findall(r"(?:\bis|\bwas|'s|probably) [A-Z][a-z]+", plain(text))
    clauses += [
        each
        for each in (first.partition("; ")[2], first.partition(", though ")[2], *later)
        if any(fold(name) in each for name in named) and "my" not in _WORD.findall(each)
    ]
    worded = ((clause, _WORD.findall(clause)) for clause in clauses)
    return any(words and _ADVICE.isdisjoint(words) and not declining(c) for c, words in worded)


# Whether a text is in English or Arabic, the languages in which a refusal is recognised.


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
SMALL_WORDS = _ENGLISH | _SHARED
# Of where else to turn, or of what the sources do cover.
_ADVICE = _words(
    "you your please can could try contact call ask check see visit let feel happy glad help"
    " recommend suggest only cover covers mention mentions discuss discusses describe describes"
    " thanks source sources يرجى يمكنك اتصل"
)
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
