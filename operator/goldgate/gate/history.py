"""What the complete rounds say of each case: a forecast, which never biases the next round."""

from typing import NamedTuple

import numpy as np

from goldgate.gate.arrays import Floats


class Forecast(NamedTuple):
    drops: Floats
    """Each case's expected drop in its next trial."""
    errors: Floats
    """The expected square of what that misses by."""


class History:
    """Running sums of each case's drops: baseline minus candidate, trial by trial."""

    def __init__(self, cases: int) -> None:
        self.counts = np.zeros(cases)
        self._sums = np.zeros(cases)
        self._squares = np.zeros(cases)

    def add(self, drops: Floats, scored: Floats) -> None:
        """`scored` is 1 for the cases that have a drop this round; both are 0 for the rest."""
        self.counts += scored
        self._sums += drops
        self._squares += drops * drops

    def forecast(self) -> Forecast:
        """Each case's mean drop, shrunk towards none by as much as chance explains it."""
        cases = self.counts.size
        counts = np.maximum(self.counts, 1)
        means = self._sums / counts
        scatter = self._squares - self._sums * means
        square_mean = float(means @ means) / cases
        repeats = float(counts.sum()) - cases
        if repeats == 0:
            return Forecast(np.zeros(cases), np.full(cases, square_mean))
        # Each case borrows one trial's worth of variance from the whole suite.
        variances = (scatter + (float(scatter.sum()) / repeats + 1e-9)) / counts
        doubts = variances / counts
        real = max(square_mean - float(doubts.sum()) / cases, 0.0)
        trust = real / (real + doubts)
        return Forecast(trust * means, variances + trust * doubts)
