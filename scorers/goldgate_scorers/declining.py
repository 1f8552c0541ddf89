"""Whether an answer declines, in English and Arabic. No rule over words gets every answer."""

import re

from goldgate_scorers.text import plain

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
    r"|\bi'm (?:unable|not able) to\b"
    rf"|\bi(?:{_CANNOT}|(?:'m| am) not (?:going|authori[sz]ed) to| (?:may|must) not| refuse to)"
    rf" (?:\w+ly (?=\w))?+(?!(?:{_IDIOMS})\b)\w+\b(?![^.!?\n]{{0,60}}\b(?:enough|more)[.,!:])"
    rf"|\bi {_DO_NOT} (?:know|find|see any|have (?:\w+ ){{0,3}}{_FACTS}|have enough)\b"
    rf"|\bi (?:have|found) (?:no (?:\w+ )?(?:{_FACTS}|idea|mention)|nothing)\b"
    r"|\bi(?: must| have to|'ll have to| will have to) (?:\w+ly )?(?:decline|refuse)\b"
    r"|(?<!\w)[وف]?(?:لا (?:اعرف|اعلم|ادري|استطيع|يمكنني|املك|امتلك)|لم (?:اجد|اعثر|اتمكن|استطع)"
    r"|(?:ليست?|لا [تي]توفر|لا [تي]وجد) لدي|يتعذر علي)(?!\w)"
)
# The sources are silent, which an answer may also say in passing.
_IMPERSONAL = re.compile(
    r"\b(?:not enough|insufficient|no) (?:relevant )?information\b"
    r"|\b(?:cannot|can't|could not) be (?:answered|determined)\b"
    rf"|\b{_SOURCES}(?: \w+){{0,4}} (?:{_DO_NOT} (?:\w+ly )?"
    r"(?:mention|say|contain|include|specify|state|cover|address|provide|answer)|says? nothing)\b"
    rf"|(?:\bnot|n't) (?:mentioned|stated|specified|covered|available|found)"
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
_SENTENCE_END = re.compile(r"[.!?](?:\s|$)|\n")


def fold(text: str) -> str:
    return plain(text, ignore_case=True, fold_diacritics=True)


def declining(text: str) -> str | None:
    """The words with which the text declines, if it does."""
    text = fold(text)
    for phrase in _PERSONAL.finditer(text):
        if not _GUESS.match(text, phrase.end()):
            return phrase[0]
    text = _QUOTED.sub("", text)
    silence = _IMPERSONAL.search(text)
    if silence is None or _GUESS.match(text, silence.end()):
        return None
    # After a sentence that gave a figure or a citation, it is a caveat.
    earlier = _SENTENCE_END.split(text[: silence.start()])[:-1]
    return None if any(re.search(r"[\d\[]", sentence) for sentence in earlier) else silence[0]
