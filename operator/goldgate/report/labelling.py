"""The labelling page's words, in the languages that it speaks, and an item as turns."""

from typing import NamedTuple

_WORDS = {
    "title": ("Does this conversation pass?", "هل هذه المحادثة مقبولة؟"),
    "passes_if": ("It passes if", "تُقبل إذا تحقق ما يلي"),
    "pass": ("Pass", "مقبولة"),
    "fail": ("Fail", "مرفوضة"),
    "skip": ("Skip", "تخطَّ"),
    "back": ("Back", "رجوع"),
    "waiting": ("Waiting", "المتبقي"),
    "as": ("Labelling as", "التقييم باسم"),
    "blind": (
        "You are shown neither the model nor its grade. Each label is stored at once.",
        "لا يظهر لك النموذج ولا درجته. يُحفظ كل تقييم فورًا.",
    ),
    "done": ("Nothing is waiting for a label", "لا توجد محادثات بانتظار التقييم"),
    "end": ("That was the last one", "كانت هذه آخر محادثة"),
    "skipped": ("See those that you skipped", "اعرض المحادثات التي تخطيتها"),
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
    parts = ("\n".join(lines).partition(":") for lines in blocks)
    return [
        Turn(head, said.lstrip(" ")) if colon else Turn("", head) for head, colon, said in parts
    ]
