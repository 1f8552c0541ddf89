"""How the candidate scored on what each threshold measures."""

from collections.abc import Sequence

from goldgate.gate.evidence import GateInput, Round, ScoredTrial
from goldgate.gate.gate import restored


def threshold_scores(
    question: GateInput, rounds: Sequence[Round], trials: Sequence[ScoredTrial]
) -> list[float | None]:
    """In the policy's order, from the trials that have a score. None where none has."""
    if not question.policy.thresholds:
        return []
    return restored(question, rounds, trials).threshold_scores()
