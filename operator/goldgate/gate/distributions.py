"""The distributions that the gate needs. SciPy is loaded on first use, as that takes 0.2 s."""

from statistics import NormalDist

import scipy


def normal_limit(tail: float) -> float:
    """What a standard normal variable exceeds with this probability."""
    return -NormalDist().inv_cdf(tail)


def student_limit(freedom: float, tail: float) -> float:
    """What Student's t exceeds with this probability."""
    return -float(scipy.special.stdtrit(freedom, tail))


def binomial_tail(least: int, trials: int, chance: float) -> float:
    """The probability of at least so many successes."""
    if not 0 < least <= trials:
        return float(least <= 0)
    return float(scipy.special.betainc(least, trials - least + 1, min(max(chance, 0.0), 1.0)))
