"""The sequential probability ratio test, in the form of bets.

To refute "the drop is at least `regression`", stake a share of one's wealth on each case's drop
coming out lower. If the claim is true the bets are at best fair, so wealth ever reaches 1/rate
times its start with a chance of at most that rate (Ville's inequality). That holds for any scores
from 0 to 1, however often one looks: a wrong guess of the variance costs trials, never errors. At
a stake of gap/variance, the log of the wealth is Wald's log likelihood ratio.

Cases differ in their true drops, but within a round they are independent and share one stake, and
a product of factors is largest when they are equal. So the bound needs only their mean.
"""

import math
from dataclasses import dataclass

import numpy as np

from goldgate.api.policy import GatePolicySpec
from goldgate.gate.arrays import Floats
from goldgate.gate.history import History
from goldgate.gate.reference import discount

_MOST_AT_RISK = 0.85
"""The share of wealth that the worst possible trial may cost."""
_OPENING_VARIANCES = (0.0, 0.05, 0.15, 0.4)
"""Nothing is known before the first round, so wealth is split between these guesses."""


@dataclass(frozen=True, slots=True)
class Drops:
    """One round's baseline minus candidate by case, 0 where the case was not run."""

    chances: Floats
    chosen: Floats
    """1 where the case was run."""
    worst: Floats
    """With lost trials counted against the candidate."""
    best: Floats
    """With lost trials counted for it."""
    scored: Floats
    """1 where the case was run and neither trial was lost."""


@dataclass(slots=True)
class Bet:
    """The evidence against one claim about the mean drop."""

    claim: float
    direction: int
    """1 bets that the drop is larger than claimed, -1 that it is smaller."""
    rate: float
    reference_error: float
    log_wealth: float = 0.0
    exposure: float = 0.0
    """How far one standard error in the reference would have moved the log wealth."""

    @property
    def bar(self) -> float:
        return -math.log(self.rate)

    @property
    def progress(self) -> float:
        """It is won at 1."""
        return (self.log_wealth - discount(self.exposure, self.bar)) / self.bar

    @property
    def won(self) -> bool:
        return self.progress >= 1

    @property
    def exhausted(self) -> bool:
        """The reference's error so outweighs the candidate's that more trials add little."""
        return self.exposure > 3 * math.sqrt(2 * self.bar)

    @property
    def handicap(self) -> float:
        """What the discount for the reference's error takes from each further trial's margin."""
        return self.reference_error * min(self.exposure, math.sqrt(2 * self.bar))

    def settle(self, drops: Floats, stakes: list[float]) -> None:
        """Split the wealth evenly between the stakes, and play them on a round's drops."""
        margins = drops - self.claim
        gains = [float(np.log1p(self.direction * stake * margins).sum()) for stake in stakes]
        top = max(gains)
        shares = [math.exp(gain - top) for gain in gains]
        self.log_wealth += top + math.log(sum(shares) / len(shares))
        if self.reference_error:
            self.exposure += float(np.average(stakes, weights=shares)) * (
                drops.size * self.reference_error
            )


class SequentialTest:
    """Decides between "drop ≤ noise" and "drop ≥ regression", one whole round at a time."""

    def __init__(
        self, cases: int, policy: GatePolicySpec, *, fail_rate: float, reference_error: float
    ) -> None:
        self.history = History(cases)
        self.rounds = 0
        self.drop = 0.0
        """The mean of the rounds' estimates, each of them unbiased."""
        self._policy = policy
        self._pairs = self._lost_pairs = 0.0
        self.below_regression = Bet(policy.regression, -1, policy.false_pass_rate, reference_error)
        self.below_zero = Bet(0.0, -1, policy.false_pass_rate, reference_error)
        self.above_noise = Bet(policy.noise, 1, fail_rate, reference_error)

    @property
    def rules_out_regression(self) -> bool:
        return self.below_regression.won and not nearer_regression(self.drop, self._policy)

    @property
    def regressed(self) -> bool:
        return self.above_noise.won and nearer_regression(self.drop, self._policy)

    @property
    def improved(self) -> bool:
        return self.below_zero.won

    @property
    def exhausted(self) -> bool:
        return self.below_regression.exhausted and self.above_noise.exhausted

    def observe(self, drops: Drops) -> None:
        cases = drops.chances.size
        expected, errors = self.history.forecast()
        centre = float(expected.sum()) / cases
        inverse = 1 / drops.chances
        weights = drops.chosen * inverse
        # The forecast plus what it missed, weighted by inverse chance: unbiased whatever the
        # forecast and whichever cases were favoured.
        worst = centre + weights * (drops.worst - expected)
        best = worst if drops.best is drops.worst else centre + weights * (drops.best - expected)
        highest = centre + float(((1 - expected) * inverse).max())
        lowest = centre - float(((1 + expected) * inverse).max())
        variance = float(errors @ inverse) / cases
        for bet in (self.below_regression, self.below_zero):
            bet.settle(worst, self._stakes(bet, variance, highest - bet.claim))
        bet = self.above_noise
        bet.settle(best, self._stakes(bet, variance, bet.claim - lowest))

        seen = drops.worst * drops.scored
        estimate = centre + float((drops.scored * inverse) @ (seen - expected)) / cases
        self.rounds += 1
        self.drop += (estimate - self.drop) / self.rounds
        self.history.add(seen, drops.scored)
        self._pairs += float(drops.chosen.sum())
        if drops.best is not drops.worst:
            self._lost_pairs += float((drops.chosen - drops.scored).sum())

    def best_stake(self) -> float:
        """The stake that the variance allows, if every case were run."""
        gap = self._policy.regression - self._policy.noise
        return _kelly(gap, float(self.history.forecast().errors.mean()))

    def _stakes(self, bet: Bet, variance: float, worst_loss: float) -> list[float]:
        """Rests on earlier rounds alone, which keeps the bet fair."""
        gap = self._policy.regression - self._policy.noise
        cap = _MOST_AT_RISK / max(worst_loss, 0.5)
        if not self._pairs:
            return [min(_kelly(gap, guess), cap) for guess in _OPENING_VARIANCES]
        lost = self._lost_pairs / self._pairs
        variance += lost + 0.5 / self._pairs
        # A plain result widens the edge; lost trials and the reference's error narrow it.
        plain = bet.direction * (self.drop - bet.claim) - 2 * math.sqrt(variance / self._pairs)
        edge = max(max(gap, plain) - lost / 2 - bet.handicap, gap / 4)
        return [min(_kelly(edge, variance), cap)]


def nearer_regression(drop: float, policy: GatePolicySpec) -> bool:
    """A drop between the two lines can refute both claims; the nearer line then decides."""
    return drop >= (policy.noise + policy.regression) / 2


def _kelly(edge: float, variance: float) -> float:
    """The stake that grows wealth fastest when trials swing by ±1: edge/variance while small."""
    return 2 * edge / (variance + math.hypot(variance, 2 * edge))
