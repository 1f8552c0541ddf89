"""The labelling page's words, in the languages that it speaks, and an item as turns."""

from collections.abc import Callable
from typing import NamedTuple

from goldgate_scorers.personal import WITHHELD

_WORDS = {
    "title": ("Does this conversation pass?", "هل هذه المحادثة مقبولة؟"),
    "passes_if": ("It passes if", "تُقبل إذا تحقق ما يلي"),
    "pass": ("Pass", "مقبولة"),
    "fail": ("Fail", "مرفوضة"),
    "skip": ("Skip", "تخطَّ"),
    "back": ("Back", "رجوع"),
    "waiting": ("Left for you", "المتبقي لك"),
    "as": ("Labelling as", "التقييم باسم"),
    "blind": (
        "You are shown neither the model nor its grade. Each label is stored at once.",
        "لا يظهر لك النموذج ولا درجته. يُحفظ كل تقييم فورًا.",
    ),
    "done": ("Nothing is waiting for a label", "لا توجد محادثات بانتظار التقييم"),
    "end": ("That was the last one", "كانت هذه آخر محادثة"),
    "skipped": ("See those that you skipped", "اعرض المحادثات التي تخطيتها"),
    "again": ("Label those that only others have", "قيّم المحادثات التي قيّمها غيرك فقط"),
    "second": (
        "Someone else has labelled this one. Yours is a second opinion.",
        "قيّم غيرك هذه المحادثة، وتقييمك رأي ثانٍ.",
    ),
    "own": ("Your labels", "تقييماتك"),
    "given": ("Your label", "تقييمك"),
    "change": ("Open one to change it.", "افتح أي تقييم لتغييره."),
    "none": ("You have given no label yet.", "لم تقدّم أي تقييم بعد."),
    "queue": ("Go on labelling", "تابع التقييم"),
    "previous": ("Previous", "السابق"),
    "next": ("Next", "التالي"),
    "other": ("العربية", "English"),
    "user": ("User", "المستخدم"),
    "assistant": ("Assistant", "المساعد"),
    "assistant calls": ("Assistant calls", "يستدعي المساعد"),
    "system": ("Instructions", "التعليمات"),
    "tool": ("Tool's answer", "رد الأداة"),
    "tool, failing": ("Tool's error", "خطأ من الأداة"),
    "reply A": ("Reply A", "الرد A"),
    "reply B": ("Reply B", "الرد B"),
    "tools": ("Tools", "الأدوات"),
    "expected output": ("Expected answer", "الإجابة المتوقعة"),
    "expected toolCalls": ("Expected calls", "الاستدعاءات المتوقعة"),
}
# What the built-in graders ask. A judge's rubric is in whatever language it was written.
_ARABIC_QUESTIONS = {
    "The assistant's answer is right.": "إجابة المساعد صحيحة.",
    "The assistant made the right tool calls, with the right arguments and no needless ones.": (
        "استدعى المساعد الأدوات الصحيحة بالمعطيات الصحيحة، دون استدعاءات لا حاجة إليها."
    ),
}
LANGUAGES = ("en", "ar")
_INDENT = "    "


class Turn(NamedTuple):
    speaker: str
    text: str


def word(key: str, language: str) -> str:
    return _WORDS[key][LANGUAGES.index(language)] if key in _WORDS else key


def question(text: str, language: str) -> str:
    return _ARABIC_QUESTIONS.get(text, text) if language == "ar" else text


def turns(text: str) -> list[Turn]:
    """The turns of a transcript, in which a line that is not indented starts one."""
    blocks: list[list[str]] = []
    for line in text.split("\n"):
        if blocks and line.startswith(_INDENT):
            blocks[-1].append(line.removeprefix(_INDENT))
        else:
            blocks.append([line])
    return [_turn(lines) for lines in blocks]


def _turn(lines: list[str]) -> Turn:
    speaker, colon, _ = lines[0].partition(":")
    text = "\n".join(lines)
    return Turn(speaker, text[len(speaker) + 1 :].removeprefix(" ")) if colon else Turn("", text)


def withheld_by_turn(text: str, withhold: Callable[[str], str]) -> str:
    """A secret that is respelt takes its line with it, which must not take the speaker's name."""
    shown = [Turn(speaker, withhold(said)) for speaker, said in turns(text)]
    together = "\n".join(turn.text for turn in shown)
    if withhold(together) != together:
        # It is spread over several turns.
        shown = [Turn(turn.speaker, WITHHELD) for turn in shown]
    blocks = (f"{speaker}: {said}" if speaker else said for speaker, said in shown)
    return "\n".join(block.replace("\n", f"\n{_INDENT}") for block in blocks)


def opening(text: str) -> str:
    """What the user first said and the model last answered, by which a person knows an item."""
    said = turns(text)
    asked = [turn.text for turn in said if turn.speaker == "user"]
    answered = [turn.text for turn in said if turn.speaker in ("assistant", "reply A")]
    return " → ".join(asked[:1] + answered[-1:]) or text
