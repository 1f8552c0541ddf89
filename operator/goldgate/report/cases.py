"""How each case went, and which cases and trials are worth showing in full."""

from collections import Counter
from collections.abc import Sequence
from math import fsum
from statistics import median

from goldgate.gate.arrays import MARKED_CHANGE, ROUNDING
from goldgate.gate.evidence import CaseInfo, ScoredTrial
from goldgate.report.data import CaseResult, CaseStatus

MOST_EXAMPLES = 24
_MOST_ALIKE = 3
_RANKS = {status: rank for rank, status in enumerate(CaseStatus)}


def case_result(
    case: CaseInfo,
    trials: Sequence[ScoredTrial],
    baseline_scores: Sequence[float],
    opening: int,
    *,
    full: int = 0,
    reprieved: bool = False,
    failed: bool = False,
) -> CaseResult:
    """From the candidate's trials, and how many `full` scores it has besides.

    `opening` is how many rounds every case gets. `reprieved` and `failed` are what further trials
    made of a mustPass case.
    """
    before = fsum(baseline_scores) / len(baseline_scores) if baseline_scores else None
    scored = [trial for trial in trials if trial.lost is None]
    count = full + len(scored)
    after = (full + fsum([trial.score for trial in scored])) / count if count else None
    passes = full + sum([trial.score >= 1 - ROUNDING for trial in scored])
    change = 0.0 if after is None or before is None else after - before
    failures = [trial.failure for trial in scored if trial.failure]
    if trials and any(trial.violation for trial in trials):
        status = CaseStatus.VIOLATION
    elif not count:
        status = CaseStatus.UNSCORED
    elif failed or (case.must_pass and not reprieved and _cannot_pass(scored, opening)):
        status = CaseStatus.MUST_PASS_FAILED
    elif abs(change) > MARKED_CHANGE:
        status = CaseStatus.BROKE if change < 0 else CaseStatus.MENDED
    elif passes < count:
        status = CaseStatus.FLAKY if passes else CaseStatus.FAILING
    else:
        status = CaseStatus.PASSING
    return CaseResult(
        id=case.id,
        capability=case.capability,
        status=status,
        candidate=after,
        baseline=before,
        trials=count,
        passes=passes,
        baseline_passes=sum([score >= 1 - ROUNDING for score in baseline_scores]),
        failure=max(failures, key=failures.count) if failures else None,
    )


def _cannot_pass(scored: Sequence[ScoredTrial], opening: int) -> bool:
    """As the gate holds it: the median falls short even if every missing trial would pass."""
    scores = {trial.key.number: trial.score for trial in scored}
    return median(scores.get(n, 1.0) for n in range(1, opening + 1)) < 1 - ROUNDING


def worst_first(case: CaseResult) -> tuple[int, float]:
    return _RANKS[case.status], (case.candidate or 0.0) - (case.baseline or 0.0)


def is_notable(case: CaseResult) -> bool:
    return case.status not in (CaseStatus.PASSING, CaseStatus.UNSCORED)


def worth_showing(cases: Sequence[CaseResult]) -> list[CaseResult]:
    """Of cases in order, one of each kind of trouble before a second of any."""
    seen: Counter[object] = Counter()
    turns = []
    for place, case in enumerate(cases):
        kind = case.status, case.capability, case.failure
        seen[kind] += 1
        if is_notable(case):
            turns.append((seen[kind], place))
    chosen = [place for turn, place in sorted(turns)[:MOST_EXAMPLES] if turn <= _MOST_ALIKE]
    return [cases[place] for place in sorted(chosen)]
