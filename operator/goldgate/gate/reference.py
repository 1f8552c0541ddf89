"""A baseline known only by stored scores, whose sampling error no further trial can shrink."""

import math
from collections.abc import Sequence

import numpy as np

from goldgate.api.policy import GatePolicySpec
from goldgate.gate.arrays import (
    Floats,
    Scores,
    case_counts,
    case_means,
    case_variances,
    score_table,
)
from goldgate.gate.distributions import normal_limit
from goldgate.gate.evidence import CaseInfo


class StoredBaseline:
    def __init__(self, cases: Sequence[CaseInfo], scores: Scores) -> None:
        self.table = score_table(scores, [case.id for case in cases], "the stored baseline")
        self.means = case_means(self.table)
        self.counts = case_counts(self.table)
        # For a case with one trial, the variance between cases bounds its own from above.
        self.variances: Floats = np.nan_to_num(case_variances(self.table), nan=self.means.var())

    def error(self, members: Sequence[int] | slice = slice(None)) -> float:
        """The standard error of the mean over these cases."""
        counts = self.counts[members]
        seen = (self.variances[members] / counts).sum()
        # Trials that all agree are not certainty: allow for one that would not have.
        unseen = (1 / counts**2).mean()
        return math.sqrt(seen + unseen) / counts.size


def discount(exposure: float, bar: float) -> float:
    """The log evidence that a reference's own error could account for.

    An error of one standard error in the reference moves the log evidence by `exposure`. This is
    the log of that factor's expectation, for errors up to the size whose chance the `bar` allows.
    """
    limit = math.sqrt(2 * bar)
    return exposure**2 / 2 if exposure < limit else exposure * limit - bar


def reference_trials(policy: GatePolicySpec, cases: int, variance: float = 0.1) -> int:
    """The trials per case at which a reference seldom leaves a verdict open.

    `variance` is that of a case's score from trial to trial, averaged over cases. The default
    suits a suite in which up to two cases in five are flaky.
    """
    spread = normal_limit(policy.false_pass_rate) + normal_limit(policy.false_fail_rate)
    total = 3 * max(variance, 0.01) * (spread / (policy.regression - policy.noise)) ** 2
    return max(2, min(math.ceil(total / cases), policy.max_trials))
