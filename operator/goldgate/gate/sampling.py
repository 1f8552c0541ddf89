"""Which cases the next round runs. It steers cost alone: any chances leave the test fair."""

import math

import numpy as np

from goldgate.gate.arrays import ROUNDING, Flags, Floats
from goldgate.gate.sequential import Drops, SequentialTest

_STEADY_CHANCES = (0.15, 0.5)
"""A steady case is still run, since a regression may be spread thinly over all."""


class CaseSampler:
    """What the rounds of one comparison have shown of each case."""

    def __init__(self, cases: int, known_variances: Floats | float) -> None:
        self._known_variances = known_variances
        self._counts, self._drops, self._squares = np.zeros((3, cases))
        self._lowest, self._highest = np.ones(cases), np.zeros(cases)

    def observe(self, drops: Drops, candidate: Floats) -> None:
        seen = drops.worst * drops.scored
        self._counts += drops.scored
        self._drops += seen
        self._squares += seen * seen
        self._lowest = np.fmin(self._lowest, candidate)
        self._highest = np.fmax(self._highest, candidate)

    def unexplained(self) -> Flags:
        """The cases that have no pair of scores yet, or that look broken or mended."""
        has_moved: Flags = np.abs(self._drops) > self._counts / 2 + ROUNDING
        return has_moved | np.equal(self._counts, 0)

    def chances(self, test: SequentialTest) -> Floats:
        """Certain where the sides have differed, or may: shared draws can hide a flaky case."""
        swings = np.maximum(self._highest - self._lowest, 0)
        unrest = self._squares / np.maximum(self._counts, 1) + self._known_variances + swings**2
        is_steady = unrest < unrest.mean() / 2
        if not is_steady.any():
            return np.ones(unrest.size)
        errors = test.history.forecast().errors + self._known_variances + ROUNDING
        # Neyman's allocation: in proportion to the deviation.
        deviation = math.sqrt(errors[is_steady].mean() / errors[~is_steady].mean())
        # A lower chance than the stake would cap it, as no trial may cost all the wealth.
        chance = np.clip(max(deviation, test.best_stake()), *_STEADY_CHANCES)
        return np.where(is_steady, chance, 1.0)
