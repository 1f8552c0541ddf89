"""The gate's test, set for checks that repeat against a reference that cannot be topped up."""

import math

import numpy as np

from goldgate.api.drift import Drift
from goldgate.api.policy import GatePolicySpec
from goldgate.gate.arrays import Scores, case_counts, case_means, case_variances, score_table
from goldgate.gate.distributions import normal_limit

# A case that never varied in the reference is still given a little room.
_LEAST_VARIANCE = 0.01
_STANDS_OUT = 4.0


def drift_policy(policy: GatePolicySpec, drift: Drift, cases: int) -> GatePolicySpec:
    """The same two lines, and nothing that one case or one more look could trip."""
    return GatePolicySpec(
        noise=policy.noise,
        regression=policy.regression,
        false_pass_rate=policy.false_pass_rate,
        false_fail_rate=drift.false_alarm_rate,
        max_trials=min(max(drift.max_trials // cases, 1), 10_000),
        max_lost_trial_fraction=policy.max_lost_trial_fraction,
    )


def reference_rounds(drift: Drift, cases: int, trials: int) -> int:
    return max(math.ceil(drift.reference_trials / cases), trials, 2)


def lone_case(reference: Scores, live: Scores, false_alarm_rate: float) -> str | None:
    """The one case that broke, if the drop rests on it alone. In a small suite it could."""
    ids = [id for id in reference if live.get(id)]
    if not ids:
        return None
    before, after = (
        score_table(reference, ids, "the reference"),
        score_table(live, ids, "the check"),
    )
    drops = case_means(before) - case_means(after)
    spread = np.nan_to_num(case_variances(before))
    shares = 1 / case_counts(before) + 1 / case_counts(after)
    worst = int(drops.argmax())
    others = np.arange(len(ids)) != worst
    stand_out = drops > _STANDS_OUT * np.sqrt(np.maximum(spread, _LEAST_VARIANCE) * shares)
    error = math.sqrt((spread * shares)[others].sum())
    others_fell = drops[others].sum() > normal_limit(false_alarm_rate) * error + 1e-9
    return (
        ids[worst] if drops[worst] > 0.5 and not (stand_out[others].any() or others_fell) else None
    )
