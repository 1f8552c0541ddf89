"""Whether the candidate's server is slower than its rival's by more than the policy allows.

Requests that share a server's queue are not independent, so the unit is a turn: the same few
requests are sent at once to one side and then to the other, and the two means are compared.
"""

import math
from collections.abc import Sequence
from statistics import fmean, stdev
from typing import NamedTuple

from goldgate.api.policy import GatePolicySpec
from goldgate.api.reasons import Reason
from goldgate.gate.decision import SIDES, Finding, Latency, caution, counted
from goldgate.gate.estimates import student_limit
from goldgate.gate.evidence import GateInput, Turn

FEWEST_TURNS, MOST_TURNS = 4, 60
SPARE_SECONDS = 0.05
_FALSE_ALARMS, _FALSE_ALL_CLEARS = 1e-3, 1e-2
"""For one look."""
_CLEARLY_OVER = 1.25
"""Turns go on until the limit is shown to be passed, or this many times the limit ruled out."""
_LEAST_DEVIATION = 0.02
_MEASURES = {"whole": "to finish", "first": "to its first token"}


class _Ratio(NamedTuple):
    """The candidate's time over what it is allowed."""

    least: float
    likely: float
    most: float

    @property
    def is_clear(self) -> bool:
        return self.likely <= 1 and self.most < _CLEARLY_OVER


def _times(turns: Sequence[Turn], measure: str) -> list[tuple[float, float]]:
    return [pair for turn in turns if (pair := getattr(turn, measure))]


def _means(turns: Sequence[Turn], measure: str) -> list[float]:
    return [fmean(side) for side in zip(*_times(turns, measure), strict=True)]


def _ratios(turns: Sequence[Turn], limit: float) -> dict[str, _Ratio]:
    found = {}
    for measure in _MEASURES:
        times = _times(turns, measure)
        logs = [math.log(max(own, 1e-6) / (limit * rival + SPARE_SECONDS)) for rival, own in times]
        if len(logs) >= FEWEST_TURNS:
            mean, error = fmean(logs), max(stdev(logs), _LEAST_DEVIATION) / math.sqrt(len(logs))
            down, up = (student_limit(len(logs) - 1, r) for r in (_FALSE_ALARMS, _FALSE_ALL_CLEARS))
            found[measure] = _Ratio(*map(math.exp, (mean - down * error, mean, mean + up * error)))
    return found


def is_settled(turns: Sequence[Turn], limit: float) -> bool:
    """Whether more turns would add nothing. Each side must have gone first equally often."""
    ratios = [*_ratios(turns, limit).values()] if len(turns) % 2 == 0 else []
    is_over = any(ratio.least > 1 for ratio in ratios)
    return is_over or (bool(ratios) and all(ratio.is_clear for ratio in ratios))


def latency_of(turns: Sequence[Turn]) -> Latency | None:
    if len(turns) < FEWEST_TURNS:
        return None
    (before, after), first = _means(turns, "whole"), _means(turns, "first")
    return Latency(
        turns=len(turns),
        rival_seconds=before,
        candidate_seconds=after,
        rival_first_token_seconds=first[0] if first else None,
        candidate_first_token_seconds=first[1] if first else None,
    )


def latency_findings(question: GateInput, turns: Sequence[Turn] | None) -> list[Finding]:
    """`turns` is None if the sides were not timed."""
    limit, rival = question.policy.max_latency_ratio, question.timed_rival
    if turns is None or rival is None:
        is_asked_for = 0 < limit != GatePolicySpec().max_latency_ratio and question.compare
        message = "maxLatencyRatio is not judged, as that takes a server of its own for each side"
        return [caution(message)] if is_asked_for and rival is None else []
    if not (ratios := _ratios(turns, limit)):
        return [caution("time is not judged, as the two servers could not be timed in turns")]
    found = []
    for measure, ratio in ratios.items():
        before, after = _means(turns, measure)
        message = (
            f"the candidate takes {after:.3g} s {_MEASURES[measure]} where {SIDES[rival]} takes"
            f" {before:.3g} s, in {counted(len(turns), 'turn')} under equal load"
        )
        allowed = f"maxLatencyRatio ({limit:g}) allows"
        if ratio.least > 1:
            found.append(Finding.of(Reason.TOO_SLOW, f"{message}, more than {allowed}"))
        elif not ratio.is_clear:
            found.append(caution(f"{message}, which may be more than {allowed}"))
    return found
