"""The three distributions that the gate needs, as SciPy takes a fifth of a second to load."""

import math
from functools import lru_cache
from itertools import count
from statistics import NormalDist

_CLOSE_ENOUGH = 1e-14
_NOT_ZERO = 1e-300


def normal_limit(tail: float) -> float:
    """What a standard normal variable exceeds with this probability."""
    return -NormalDist().inv_cdf(tail)


@lru_cache(maxsize=4096)
def student_limit(freedom: float, tail: float) -> float:
    """What Student's t exceeds with this probability, which is under a half."""
    # The tail is convex, so Newton's steps rise from the normal limit and never overshoot.
    t, half = normal_limit(tail), freedom / 2
    log_peak = -_log_beta(half, 0.5) - math.log(freedom) / 2
    while True:
        excess = _beta_below(freedom / (freedom + t * t), half, 0.5) / 2 - tail
        density = math.exp(log_peak - (half + 0.5) * math.log1p(t * t / freedom))
        if excess <= 1e-10 * t * density or not density:
            return t
        t += excess / density


def binomial_tail(least: int, trials: int, chance: float) -> float:
    """The probability of at least so many successes."""
    if not 0 < least <= trials:
        return float(least <= 0)
    return _beta_below(chance, least, trials - least + 1)


def _log_beta(a: float, b: float) -> float:
    return math.lgamma(a) + math.lgamma(b) - math.lgamma(a + b)


def _beta_below(x: float, a: float, b: float) -> float:
    """The regularised incomplete beta function."""
    if not 0 < x < 1:
        return float(x >= 1)
    front = math.exp(a * math.log(x) + b * math.log1p(-x) - _log_beta(a, b))
    # The fraction converges quickly on one side of the mean.
    if x < (a + 1) / (a + b + 2):
        return front / a / _fraction(x, a, b)
    return 1 - front / b / _fraction(1 - x, b, a)


def _fraction(x: float, a: float, b: float) -> float:
    """The continued fraction of DLMF 8.17.22, by Lentz's method."""
    value, upper, lower = 1.0, 1.0, 0.0
    for n in count(1):
        m = n // 2
        term = x * (-(a + m) * (a + b + m) if n % 2 else m * (b - m)) / ((a + n - 1) * (a + n))
        upper = 1 + term / upper or _NOT_ZERO
        lower = 1 / (1 + term * lower or _NOT_ZERO)
        value *= upper * lower
        if n % 2 and abs(upper * lower - 1) < _CLOSE_ENOUGH:
            break
    return value
