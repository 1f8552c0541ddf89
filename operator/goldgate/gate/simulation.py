"""Runs the gate on invented scores, to learn what it would decide and at what cost."""

from collections.abc import Callable

from goldgate.gate.arrays import Floats
from goldgate.gate.evidence import GateInput, ScoredTrial
from goldgate.gate.gate import Gate


def simulate(
    question: GateInput, draw: Callable[[], Floats], components: Callable[[], Floats] | None = None
) -> Gate:
    """The gate once it has decided. `draw` gives a round's scores for every case and side.

    `components` gives those of the components. Decoys score 0.
    """
    gate = Gate(question)
    while (round_ := gate.plan_round()) is not None:
        for decoy in gate.add_scores(round_, draw(), components() if components else None):
            gate.add(ScoredTrial(decoy))
    return gate
