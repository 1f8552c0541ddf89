"""Labelling in a terminal."""

import sys
from collections.abc import Callable, Sequence

from goldgate.cli.labels.files import ANSWERS, label_of, visible
from goldgate.store.labels import Item

_PROMPT = "[p]ass, [f]ail, [s]kip, [b]ack or [q]uit: "
_MOVES = {"s": 1, "skip": 1, "b": -1, "back": -1}


def ask_about(items: Sequence[Item], store: Callable[[str, bool], object]) -> int:
    """Each label is stored at once, so stopping loses none. Returns how many were given."""
    labelled, position = set(), 0
    while position < len(items):
        item = items[position]
        _say(f"\n--- {position + 1} of {len(items)}: {item.id} ---\n")
        # The margin keeps the model's text from posing as goldgate's.
        _say("".join(f"| {line}\n" for line in visible(item.text).split("\n")))
        _say(f"\nPasses if: {visible(item.question)}\n")
        answer = _answer()
        if answer is None:
            break
        if answer in ANSWERS:
            store(item.id, ANSWERS[answer])
            labelled.add(position)
        position = max(position + _MOVES.get(answer, 1), 0)
    return len(labelled)


def _answer() -> str | None:
    """None to stop."""
    while True:
        _say(_PROMPT)
        try:
            answer = label_of(input())
        except (EOFError, KeyboardInterrupt):
            _say("\n")
            return None
        if answer in ("q", "quit"):
            return None
        if answer in ANSWERS or answer in _MOVES:
            return answer


def _say(text: str) -> None:
    print(text, end="", file=sys.stderr, flush=True)
