"""A gate's trials, described for the people who read its decision."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from goldgate.api.models import Side
from goldgate.api.reasons import Reason
from goldgate.gate import summary
from goldgate.gate.arrays import SERVING, Floats, case_means
from goldgate.gate.capabilities import by_capability
from goldgate.gate.decision import Breakdown, Finding, SideSummary, Verdict
from goldgate.gate.evidence import GateInput
from goldgate.gate.findings import SIDES, clipped, counted
from goldgate.gate.ledger import Ledger
from goldgate.gate.margins import estimate


class Figures:
    def __init__(self, question: GateInput, ledger: Ledger, rivals: Mapping[Side, Floats]) -> None:
        self._question = question
        self._ledger = ledger
        self._candidate = ledger.compared()
        self._baseline = rivals[Side.BASELINE] if rivals else ledger.table(Side.BASELINE)
        self._serving = rivals.get(Side.SERVING)
        self._members = by_capability(question.cases)

    def details(self) -> dict[str, Any]:
        """The descriptive fields of a Decision."""
        cases = self._question.cases
        after, before = map(case_means, (self._candidate, self._baseline))
        over_cases = estimate(self._candidate, self._baseline, over_cases=True)
        ids, serving = [case.id for case in cases], {}
        if self._serving is not None:
            serving = {
                "serving": self._side(Side.SERVING, self._serving),
                "given_back": summary.case_lists(ids, self._candidate, self._serving)["broke"],
            }
        return {
            **serving,
            "cases": len(cases),
            "trials": self._ledger.received,
            "model_calls": self._ledger.model_calls,
            "judge_calls": self._ledger.judge_calls,
            "candidate": self._side(Side.CANDIDATE, self._candidate),
            "baseline": self._side(Side.BASELINE, self._baseline),
            "change_over_cases": over_cases.interval() if over_cases else None,
            "capabilities": summary.largest_drops(
                summary.breakdown(name, after[members], before[members])
                for name, members in self._members.items()
            ),
            "metrics": summary.largest_drops(map(self._metric, self._ledger.metric_names())),
            **summary.case_lists(ids, self._candidate, self._baseline),
        }

    def violation(self) -> Finding:
        violations = self._ledger.violations[Side.CANDIDATE]
        first = min(violations)
        cases = counted(len({key.case for key in violations}), "case")
        message = (
            f"case {clipped(first.case)}: {clipped(violations[first])} "
            f"({counted(len(violations), 'violating trial')} in {cases})"
        )
        return Finding(outcome=Verdict.FAIL, reason=Reason.SECURITY_VIOLATION, message=message)

    def losses(self, *, too_many: bool) -> Finding:
        ledger = self._ledger
        message = f"{sum(ledger.lost.values()):,} of {counted(ledger.received, 'trial')} lost, "
        if too_many:
            limit = self._question.policy.max_lost_trial_fraction
            message += f"too many to judge by (maxLostTrialFraction is {limit:g})"
        else:
            message += "each counted against whichever verdict was being tested"
        if ledger.first_loss:
            key, cause = ledger.first_loss
            message += f"; {SIDES[key.side]} on case {clipped(key.case)}: {clipped(cause)}"
        if too_many:
            return Finding(
                outcome=Verdict.ERROR, reason=Reason.TOO_MANY_LOST_TRIALS, message=message
            )
        return Finding(outcome=Verdict.PASS, reason=Reason.LOST_TRIALS, message=message)

    def measured(self) -> Finding:
        message = (
            f"measured {counted(len(self._question.cases), 'case')} in "
            f"{counted(self._question.trials, 'round')}, with no baseline to compare"
        )
        return Finding(outcome=Verdict.PASS, reason=Reason.MEASURED, message=message)

    def _side(self, side: Side, table: Floats) -> SideSummary:
        failures = self._ledger.failures[side]
        counts = {
            "failures": dict(sorted(failures.items(), key=lambda item: (-item[1], item[0]))),
            "violations": len(self._ledger.violations[side]),
            "lost": self._ledger.lost[side],
            **self._ledger.usage[side].summary(),
        }
        return summary.side_summary(table, self._question.trials).model_copy(update=counts)

    def _metric(self, name: str) -> Breakdown:
        means = self._ledger.metric_means(name)[:SERVING]
        return summary.breakdown(name, *means[:, ~np.isnan(means).all(axis=0)])
