"""The words of the findings that compare the candidate with the baseline."""

from collections.abc import Sequence

from goldgate.api.models import Side
from goldgate.api.policy import GatePolicySpec
from goldgate.api.reasons import Reason
from goldgate.gate.arrays import Flags
from goldgate.gate.decision import Finding, Interval, Verdict
from goldgate.gate.evidence import CaseInfo

SIDES = {
    Side.CANDIDATE: "the candidate",
    Side.BASELINE: "the baseline",
    Side.SERVING: "what is serving",
}
_COLLAPSES = {
    "capability": (Reason.CAPABILITY_REGRESSION, Reason.CAPABILITY_IN_DOUBT),
    "component": (Reason.COMPONENT_REGRESSION, Reason.COMPONENT_IN_DOUBT),
    "the score of": (Reason.REGRESSION, Reason.TRIALS_EXHAUSTED),
}


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def listed(names: Sequence[str], limit: int = 5) -> str:
    more = f" and {len(names) - limit:,} more" if len(names) > limit else ""
    return ", ".join(map(clipped, names[:limit])) + more


def ids_of(cases: Sequence[CaseInfo], flags: Flags) -> list[str]:
    return [cases[position].id for position in flags.nonzero()[0].tolist()]


def caution(message: str) -> Finding:
    return Finding(outcome=Verdict.PASS, reason=Reason.WEAK_EVIDENCE, message=message)


def clipped(text: str, limit: int = 300) -> str:
    """Findings go into status, Events and audit rows, which must stay small."""
    return text if len(text) <= limit else text[: limit - 1] + "…"


def points(change: float) -> str:
    # Adding zero turns -0.0 into 0.0.
    return f"{round(100 * change, 1) + 0:+.1f}"


def change_text(change: Interval) -> str:
    interval = f"95% interval {points(change.low)} to {points(change.high)}"
    return f"{points(change.estimate)} points ({interval})"


def comparison(
    outcome: Verdict, change: Interval | None, policy: GatePolicySpec, *, improved: bool
) -> Finding:
    """A Pass or Fail of the test of the mean drop."""
    if outcome is Verdict.FAIL:
        reason, shown = Reason.REGRESSION, f"the drop is more than noise ({_line(policy.noise)})"
    elif improved:
        reason, shown = Reason.IMPROVED, "the candidate is better than the baseline on these cases"
    else:
        reason = Reason.NO_REGRESSION
        shown = f"a drop of {_line(policy.regression)} is ruled out on these cases"
    return Finding(outcome=outcome, reason=reason, message=f"{_changed(change)}: {shown}")


def undecided(
    reason: Reason, change: Interval | None, policy: GatePolicySpec, *, remedy: str
) -> Finding:
    message = (
        f"{_changed(change)}, which does not tell noise ({_line(policy.noise)}) from a "
        f"regression ({_line(policy.regression)}); {remedy}"
    )
    return Finding(outcome=Verdict.INCONCLUSIVE, reason=reason, message=message)


def collapse(kind: str, outcome: Verdict, changes: dict[str, float], most: float) -> Finding:
    """Groups that dropped by more than `most` (Fail), or seem to have when the trials ran out."""
    worst_first = sorted(changes, key=changes.__getitem__)
    names = listed([f"{name} ({points(changes[name])} points)" for name in worst_first])
    limit = _line(most)
    failed, in_doubt = _COLLAPSES[kind]
    if outcome is Verdict.FAIL:
        message = f"{kind} {names} dropped by more than {limit}"
        return Finding(outcome=outcome, reason=failed, message=message)
    message = f"{kind} {names} seems to have dropped by more than {limit}; more trials would tell"
    return Finding(outcome=outcome, reason=in_doubt, message=message)


def not_compared(components: Sequence[str]) -> Finding:
    message = (
        f"stored scores hold no trials of {listed(components)}, so only a threshold catches a "
        "collapse there; a baseline file brings one for each level in its components"
    )
    return Finding(outcome=Verdict.PASS, reason=Reason.COMPONENTS_NOT_COMPARED, message=message)


def repeated_try(earlier: int, rate: float) -> Finding:
    message = (
        f"this is try {earlier + 1} since the last promotion, so a regression may pass it at most"
        f" {100 * rate:.2g}% of the time"
    )
    return Finding(outcome=Verdict.PASS, reason=Reason.REPEATED_TRY, message=message)


def against_serving(finding: Finding) -> Finding:
    message = f"against {SIDES[Side.SERVING]}, {finding.message}"
    return finding.model_copy(update={"message": message, "side": Side.SERVING})


def _changed(change: Interval | None) -> str:
    return f"the score changed by {change_text(change)}" if change else "no case has both scores"


def _line(drop: float) -> str:
    return f"{100 * drop:.4g} point{'' if drop == 0.01 else 's'}"
