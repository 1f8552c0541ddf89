"""The first token at which the two trials of a pair differ. Up to there they are one text."""

from collections.abc import Callable, Sequence
from itertools import zip_longest
from os.path import commonprefix

import regex

from goldgate.report.bidi import is_json
from goldgate.report.data import Parting
from goldgate_scorers.trajectory import Message

_CONTEXT = 60
# Servers do not say where their tokens end, so a word stands for them, or a sign of a script that
# has no spaces.
_LETTER = r"[\w--[\p{Han}\p{Hiragana}\p{Katakana}]]"
_WORD_START = regex.compile(rf"{_LETTER}{{0,24}}\Z", regex.V1)
_TOKEN = regex.compile(rf"\s{{0,8}}(?:{_LETTER}{{1,48}}|\X)|", regex.V1)


def parting(
    baseline: Sequence[Message],
    candidate: Sequence[Message],
    safe: Callable[[str], str],
    *,
    first_step: int,
    quotes_reasoning: bool,
) -> Parting | None:
    """None if they are the same throughout. `safe` withholds what may not be shown."""
    for step, pair in enumerate(zip_longest(baseline, candidate), first_step):
        for in_reasoning, read in ((True, _thought), (False, _said)):
            one, other = (safe(read(message)) if message else "" for message in pair)
            if one == other:
                continue
            alike = commonprefix([one, other])  # noqa: RUF071
            in_json = not in_reasoning and all(_is_json_at(len(alike), m, safe) for m in pair)
            found = Parting(step=step, in_reasoning=in_reasoning, in_json=in_json)
            is_quoted = quotes_reasoning or not in_reasoning
            return found.model_copy(update=_quoted(alike, one, other)) if is_quoted else found
    return None


def _thought(message: Message) -> str:
    return message.reasoning or ""


def _said(message: Message) -> str:
    calls = (f"{call.name}({call.arguments or ''})" for call in message.tool_calls)
    return " ".join(filter(None, [message.content, *calls]))


def _is_json_at(place: int, message: Message | None, safe: Callable[[str], str]) -> bool:
    text = safe(message.content or "") if message else ""
    return is_json(text) or bool(message and message.tool_calls and place >= len(text))


def _quoted(alike: str, one: str, other: str) -> dict[str, str]:
    begun = _WORD_START.search(alike[-_CONTEXT:])
    at = len(alike) - len(begun[0] if begun else "")
    tokens = [_TOKEN.match(text, at) for text in (one, other)]
    if tokens[0] and tokens[1] and tokens[0][0] == tokens[1][0]:
        # One word ended where they parted.
        at = len(alike)
        tokens = [_TOKEN.match(text, at) for text in (one, other)]
    baseline, candidate = (token[0] if token else "" for token in tokens)
    before = "…" * (at > _CONTEXT) + one[max(at - _CONTEXT, 0) : at]
    return {"before": before, "baseline": baseline, "candidate": candidate}
