"""The tests of a floor, since a few trials can be lucky as well as unlucky."""

import math
from collections.abc import Sequence

import numpy as np

from goldgate.gate.arrays import ROUNDING, Floats, case_variances, median_bounds
from goldgate.gate.decision import Verdict
from goldgate.gate.distributions import normal_limit
from goldgate.gate.evidence import GateInput
from goldgate.gate.ledger import Sheet

_SOUND, _BROKEN = 0.9, 0.5
"""How often a mustPass case gets the full score: the first should pass, the second should not."""
_MISS, _HIT = math.log((1 - _BROKEN) / (1 - _SOUND)), math.log(_BROKEN / _SOUND)
_MOST_FOR_A_CASE = 60
_FEW_TRIALS = 9
_LOOKS = (1, 2, 4, 8)
"""At a threshold, in steps of at least three further trials."""


class CaseRecheck:
    """Wald's test of one mustPass case, on all its trials."""

    def __init__(self, question: GateInput, position: int, opening: Floats, rate: float) -> None:
        self.positions = [position]
        self.verdict: Verdict | None = None
        self.trials = self.passes = 0
        """Those with a score."""
        self._asked = question.trials
        self._most = question.trials + _MOST_FOR_A_CASE * (1 + question.extensions)
        self._sound = math.log(question.checks.false_pass_rate(question.policy))
        self._broken = -math.log(rate)
        for score in opening.tolist():
            self._count(score)
        self._look()

    @property
    def wanted(self) -> int:
        """The trials in all that it needs at least, to pass."""
        more = math.ceil((self._sound - self._evidence) / _HIT)
        return min(self._asked + max(more, 1), self._most)

    def observe(self, sheet: Sheet) -> None:
        if sheet.chosen[self.positions[0]]:
            self._asked += 1
            self._count(float(sheet.metrics["score"][self.positions[0]]))
            self._look()

    @property
    def _evidence(self) -> float:
        return self.passes * _HIT + (self.trials - self.passes) * _MISS

    def _count(self, score: float) -> None:
        self.trials += not math.isnan(score)
        self.passes += score >= 1 - ROUNDING

    def _look(self) -> None:
        if self._evidence >= self._broken:
            self.verdict = Verdict.FAIL
        elif self._evidence <= self._sound:
            self.verdict = Verdict.PASS
        elif self._asked >= self._most:
            self.verdict = Verdict.INCONCLUSIVE


class ThresholdTest:
    """Measures a threshold's figure on ever more trials, until it is clear of the floor.

    Medians are taken `trials` at a time: over more, a case that is right 60% of the time would
    count as always right.
    """

    def __init__(
        self, question: GateInput, number: int, covered: Sequence[int], opening: Floats, rate: float
    ) -> None:
        self.positions = list(covered)
        self.verdict: Verdict | None = None
        self.bounds: tuple[float, float] | None = None
        """The least and the most that the figure can be, given lost trials."""
        self.further = 0
        """The trials of each case behind `bounds`, besides the opening ones."""
        self.cases_vary = False
        self._policy = policy = question.policy
        self._threshold = policy.thresholds[number]
        self._pass_rate = question.checks.false_pass_rate(policy)
        self._trials = question.trials
        step = question.trials * math.ceil(3 / question.trials)
        most = max(policy.max_trials // step, _LOOKS[-1]) * (1 + question.extensions)
        steps = [0, *(1 << doublings for doublings in range(most.bit_length()))]
        self._looks = [self._trials + step * each for each in steps]
        self._to_fail = normal_limit(rate / len(self._looks))
        self._to_pass = normal_limit(self._pass_rate / len(self._looks))
        self._values: list[list[float]] = opening.T.tolist()
        self._look()

    @property
    def wanted(self) -> int:
        return self._looks[0]

    def observe(self, sheet: Sheet) -> None:
        if _extend(self._values, self.positions, sheet, self._threshold.metric) >= self.wanted:
            self._look()

    def _look(self) -> None:
        seen, depth = self._trials + self.further if self.bounds else 0, self._looks.pop(0)
        table = np.array([column[:depth] for column in self._values]).T
        medians, cases = depth // self._trials, len(self.positions)
        low, high = median_bounds(table.reshape(medians, self._trials, cases).swapaxes(0, 1))
        least, most = float(low.mean()), float(high.mean())
        singles = np.nan_to_num(case_variances(table), nan=most * (1 - most)).sum()
        self.cases_vary = self._trials > 1 and singles > ROUNDING
        # A few medians can hide some variance, but seldom more than single trials show.
        variance = min(singles, np.nansum(case_variances(high)) + singles / medians)
        self.bounds, self.further = (least, most), depth - self._trials
        floor = self._threshold.min - ROUNDING
        # One unlucky median must not put a floor of 1 out of reach for good.
        met = max(least, float(low[seen // self._trials :].mean()))
        doubt = max(self._to_pass * math.sqrt(variance / medians) / cases, self._unseen(depth))
        # A few trials may agree by chance, so a Fail allows for one case that is a toss-up.
        error = math.sqrt((variance + (0.25 if depth < _FEW_TRIALS else 0)) / medians) / cases
        if met >= floor and least - doubt >= floor - self._policy.noise:
            self.verdict = Verdict.PASS
            self.bounds = self.bounds if least >= floor else (met, met)
        elif most + self._to_fail * error < floor:
            self.verdict = Verdict.FAIL
        elif not self._looks:
            self.verdict = Verdict.INCONCLUSIVE

    def _unseen(self, depth: int) -> float:
        """How much too high the figure may be through failures that no trial has met."""
        rate, cases = self._pass_rate, len(self.positions)
        rare = -math.log(rate) / (depth * cases) - self._policy.regression
        toss_up = 0.5 / cases if 0.5**depth > rate else 0.0
        return max(rare, toss_up) if self._looks else 0.0


def _extend(columns: list[list[float]], positions: list[int], sheet: Sheet, metric: str) -> int:
    """Returns the length of the shortest."""
    values = sheet.metrics[metric]
    for column, position in zip(columns, positions, strict=True):
        if sheet.chosen[position]:
            column.append(float(values[position]))
    return min(map(len, columns))


class ThresholdRecheck:
    """The first rules' test, which only a figure that missed got. Stored verdicts rest on it."""

    def __init__(
        self, question: GateInput, number: int, covered: Sequence[int], opening: Floats, rate: float
    ) -> None:
        self.positions = list(covered)
        self.verdict: Verdict | None = None
        self.bounds: tuple[float, float] | None = None
        """The least and the most that the figure can be, given lost trials."""
        self.further = 0
        """The trials of each case behind `bounds`."""
        self._threshold = question.policy.thresholds[number]
        self._opening = opening
        step = question.trials * math.ceil(3 / question.trials)
        retried = (_LOOKS[-1] * (2 + n) for n in range(question.extensions))
        self._looks = [step * steps for steps in (*_LOOKS, *retried)]
        self._to_fail = normal_limit(rate / len(self._looks))
        self._to_pass = normal_limit(question.policy.false_pass_rate)
        self._values: list[list[float]] = [[] for _ in covered]

    @property
    def wanted(self) -> int:
        return len(self._opening) + self._looks[0]

    def observe(self, sheet: Sheet) -> None:
        if _extend(self._values, self.positions, sheet, self._threshold.metric) >= self._looks[0]:
            self._look(self._looks.pop(0))

    def _look(self, further: int) -> None:
        fresh = np.array([column[:further] for column in self._values]).T
        trials, cases = self._opening.shape
        table = np.vstack([self._opening, fresh])
        low, high = median_bounds(table.reshape(-1, trials, cases).swapaxes(0, 1))
        least, most = float(low[1:].mean()), float(high[1:].mean())
        # A few medians can hide some variance, but seldom more than single trials show.
        of_medians = float(case_variances(high).sum()) + 1
        variance = min(of_medians, float(np.nansum(case_variances(table))))
        # A few trials may agree by chance, so the first look allows for one case that is a toss-up.
        variance += 0.0 if self.further else 0.25
        error = math.sqrt(variance * trials / further) / cases
        self.bounds, self.further = (least, most), further
        floor = self._threshold.min - ROUNDING
        if most + self._to_fail * error < floor:
            self.verdict = Verdict.FAIL
        elif least - self._to_pass * error >= floor:
            self.verdict = Verdict.PASS
        elif not self._looks:
            self.verdict = Verdict.PASS if least >= floor else Verdict.INCONCLUSIVE
