"""What a candidate must reach whatever the baseline does: thresholds and mustPass cases."""

from collections.abc import Callable, Sequence

import numpy as np

from goldgate.api.policy import GatePolicySpec, Threshold
from goldgate.gate.arrays import ROUNDING, Floats
from goldgate.gate.decision import Finding, Verdict
from goldgate.gate.evidence import CaseInfo
from goldgate.gate.findings import counted, listed
from goldgate_scorers.errors import InputError

EVERY_CASE_HAS = ("score", "completion", "process")


def check_policy(policy: GatePolicySpec, cases: Sequence[CaseInfo]) -> None:
    """Refuse an empty suite, and a threshold that no case would ever be held to."""
    if not cases:
        raise InputError("the suite has no cases, so there is nothing to judge a candidate by")
    for number, threshold in enumerate(policy.thresholds):
        if not _covered(threshold, cases):
            raise InputError(f"thresholds[{number}]: {_why_uncovered(threshold, cases)}")


def _why_uncovered(threshold: Threshold, cases: Sequence[CaseInfo]) -> str:
    metrics = [*EVERY_CASE_HAS, *sorted({name for case in cases for name in case.metrics})]
    capabilities = sorted({case.capability for case in cases if case.capability})
    if threshold.metric not in metrics:
        return f"unknown metric {threshold.metric!r}; the suite has {listed(metrics, 20)}"
    if threshold.capability not in capabilities:
        known = listed(capabilities, 20) or "none"
        return f"unknown capability {threshold.capability!r}; the suite has {known}"
    return f"no case of capability {threshold.capability!r} is graded by {threshold.metric!r}"


def _covered(threshold: Threshold, cases: Sequence[CaseInfo]) -> list[int]:
    return [
        position
        for position, case in enumerate(cases)
        if threshold.capability in (None, case.capability)
        and (threshold.metric in EVERY_CASE_HAS or threshold.metric in case.metrics)
    ]


def median_bounds(table: Floats) -> tuple[Floats, Floats]:
    """The least and the most that each case's median can be, given its missing trials."""
    low, high = (np.median(np.nan_to_num(table, nan=fill), axis=0) for fill in (0.0, 1.0))
    return low, high


def floor_findings(
    policy: GatePolicySpec,
    cases: Sequence[CaseInfo],
    bounds: Callable[[str], tuple[Floats, Floats]],
) -> list[Finding]:
    """`bounds` gives the candidate's `median_bounds` for a metric. Error: too much is missing."""
    findings = []
    if required := [position for position, case in enumerate(cases) if case.must_pass]:
        low, high = bounds("score")
        failed = [cases[p].id for p in required if high[p] < 1 - ROUNDING]
        unproven = [cases[p].id for p in required if low[p] < 1 - ROUNDING]
        findings.append(_must_pass(len(required), failed, unproven))
    for threshold in policy.thresholds:
        covered = _covered(threshold, cases)
        least, most = (float(bound[covered].mean()) for bound in bounds(threshold.metric))
        findings.append(_threshold(threshold, least, most))
    return findings


def _must_pass(total: int, failed: list[str], unproven: list[str]) -> Finding:
    cases = counted(total, "mustPass case")
    if failed:
        message = f"{len(failed)} of {cases} failed: {listed(failed)}"
        return Finding(outcome=Verdict.FAIL, reason="MustPassFailed", message=message)
    if unproven:
        message = f"lost trials leave {len(unproven)} of {cases} unproven: {listed(unproven)}"
        return Finding(outcome=Verdict.ERROR, reason="MustPassUnproven", message=message)
    return Finding(outcome=Verdict.PASS, reason="MustPassMet", message=f"{cases} passed")


def _threshold(threshold: Threshold, least: float, most: float) -> Finding:
    subject = threshold.metric + (f" of {threshold.capability}" if threshold.capability else "")
    value = f"{least:.5g}" if least == most else f"between {least:.5g} and {most:.5g}"
    floor = f"the minimum of {threshold.min:g}"
    if least >= threshold.min - ROUNDING:
        message = f"{subject} is {value}, which meets {floor}"
        return Finding(outcome=Verdict.PASS, reason="ThresholdMet", message=message)
    if most < threshold.min - ROUNDING:
        message = f"{subject} is {value}, below {floor}"
        return Finding(outcome=Verdict.FAIL, reason="BelowThreshold", message=message)
    message = f"missing scores leave {subject} {value}, on either side of {floor}"
    return Finding(outcome=Verdict.ERROR, reason="ThresholdUnproven", message=message)
