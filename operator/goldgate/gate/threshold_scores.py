"""How the candidate scored on what each threshold measures."""

from collections.abc import Sequence

from goldgate.gate.arrays import CANDIDATE, case_medians, known_mean
from goldgate.gate.evidence import Question, Round, Trial
from goldgate.gate.ledger import Ledger


def threshold_scores(
    question: Question, rounds: Sequence[Round], trials: Sequence[Trial]
) -> list[float | None]:
    """In the policy's order, from the trials that have a score. None where none has."""
    if not question.policy.thresholds:
        return []
    ledger = Ledger(question)
    opening = {key for round_ in rounds[: question.trials] for key in ledger.open(round_)}
    for trial in trials:
        if trial.key in opening:
            ledger.add(trial)
    scores = []
    for threshold in question.policy.thresholds:
        medians = case_medians(ledger.opening(threshold.metric)[CANDIDATE])
        is_covered = [threshold.capability in (None, case.capability) for case in question.cases]
        scores.append(known_mean(medians[is_covered]))
    return scores
