"""Runs the gate on invented scores, to learn what it would decide and at what cost."""

from collections.abc import Callable

from goldgate.gate.arrays import Floats
from goldgate.gate.evidence import Question
from goldgate.gate.gate import Gate


def simulate(question: Question, draw: Callable[[], Floats]) -> Gate:
    """The gate once it has decided. `draw` gives a round's scores for every case and side."""
    gate = Gate(question)
    while (round_ := gate.plan_round()) is not None:
        gate.add_scores(round_, draw())
    return gate
