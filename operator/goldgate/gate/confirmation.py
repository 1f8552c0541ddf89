"""Second looks at a floor that the opening rounds missed, since a few trials can be unlucky."""

import math
from collections.abc import Sequence

import numpy as np

from goldgate.gate.arrays import ROUNDING, Floats, case_variances, median_bounds
from goldgate.gate.decision import Verdict
from goldgate.gate.distributions import normal_limit
from goldgate.gate.evidence import Question
from goldgate.gate.ledger import Sheet

_SOUND, _BROKEN = 0.9, 0.5
"""How often a mustPass case gets the full score: the first should pass, the second should not."""
_MISS, _HIT = math.log((1 - _BROKEN) / (1 - _SOUND)), math.log(_BROKEN / _SOUND)
_MOST_FOR_A_CASE = 60
_LOOKS = (1, 2, 4, 8)
"""At a threshold, in steps of at least three further trials."""


class CaseRecheck:
    """Wald's test of one mustPass case, on all its trials."""

    def __init__(self, question: Question, position: int, opening: Floats, rate: float) -> None:
        self.positions = [position]
        self.verdict: Verdict | None = None
        self.trials = self.passes = 0
        """Those with a score."""
        self._asked = question.trials
        self._most = question.trials + _MOST_FOR_A_CASE * (1 + question.extensions)
        self._sound, self._broken = math.log(question.policy.false_pass_rate), -math.log(rate)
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


class ThresholdRecheck:
    """Measures the same figure again, on fresh trials of every case that the threshold covers.

    The opening trials are left out, as they were picked for being low. Medians are still taken
    `trials` at a time: over more, a case that is right 60% of the time would count as always right.
    """

    def __init__(
        self, question: Question, number: int, covered: Sequence[int], opening: Floats, rate: float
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
        values = sheet.metrics[self._threshold.metric]
        for column, position in zip(self._values, self.positions, strict=True):
            if sheet.chosen[position]:
                column.append(float(values[position]))
        if min(map(len, self._values)) >= self._looks[0]:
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
