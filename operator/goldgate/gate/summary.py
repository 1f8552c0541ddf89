"""The figures that explain a verdict. None of them decides it."""

from collections.abc import Iterable, Sequence
from typing import TypedDict

import numpy as np

from goldgate.gate.arrays import (
    MARKED_CHANGE,
    ROUNDING,
    Floats,
    case_counts,
    case_means,
    case_medians,
    known_mean,
)
from goldgate.gate.decision import Breakdown, CaseList, CaseMeans, SideSummary

_MOST_CASES = 20
_MOST_BREAKDOWNS = 100
_LONGEST_STREAK = 20


def side_summary(table: Floats, trials: int) -> SideSummary:
    mean, median = known_mean(case_means(table)), known_mean(case_medians(table[:trials]))
    return SideSummary(score=mean, mean=mean, median=median, pass_k=pass_k(table))


def pass_k(table: Floats) -> list[float]:
    """The mean over cases of C(passes, k) / C(trials, k), as far as every case has k trials."""
    table = table[:, case_counts(table) > 0]
    if not table.size:
        return []
    counts, passes = case_counts(table), _passes(table)
    earlier = np.arange(min(int(counts.min()), _LONGEST_STREAK))[:, None]
    streaks = np.cumprod(np.maximum(passes - earlier, 0) / (counts - earlier), axis=0)
    return [float(chance) for chance in streaks.mean(axis=1)]


def breakdown(name: str, candidate: Floats, baseline: Floats) -> Breakdown:
    """From the means of the cases that it covers."""
    return Breakdown(
        name=name,
        cases=candidate.size,
        candidate=known_mean(candidate),
        baseline=known_mean(baseline),
    )


def largest_drops(rows: Iterable[Breakdown]) -> list[Breakdown]:
    def change(row: Breakdown) -> tuple[float, str]:
        return (row.candidate or 0.0) - (row.baseline or 0.0), row.name

    return sorted(rows, key=change)[:_MOST_BREAKDOWNS]


class CaseLists(TypedDict):
    broke: CaseList
    mended: CaseList
    flaky: CaseList


def case_lists(ids: Sequence[str], candidate: Floats, baseline: Floats) -> CaseLists:
    """The cases that broke, were mended or are flaky, under Decision's names for them."""
    after, before = case_means(candidate), case_means(baseline)

    def above(marks: Floats, level: float) -> CaseList:
        found = np.flatnonzero(marks > level)
        shown = found[np.argsort(-marks[found], kind="stable")[:_MOST_CASES]]
        cases = [
            CaseMeans(id=ids[p], candidate=after[p], baseline=known_mean(before[p : p + 1]))
            for p in shown
        ]
        return CaseList(count=found.size, cases=cases)

    return {
        "broke": above(before - after, MARKED_CHANGE),
        "mended": above(after - before, MARKED_CHANGE),
        "flaky": above(flakiness(candidate), ROUNDING),
    }


def flakiness(table: Floats) -> Floats:
    """By case, the share of its trials that went the less common way, pass or fail."""
    share = _passes(table) / np.maximum(case_counts(table), 1)
    return np.minimum(share, 1 - share)


def _passes(table: Floats) -> Floats:
    passes: Floats = (table >= 1 - ROUNDING).sum(axis=0, dtype=np.float64)
    return passes
