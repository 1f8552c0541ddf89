"""A gate's trials, described for the people who read its decision."""

from dataclasses import replace
from typing import Any

import numpy as np

from goldgate.api.models import Side
from goldgate.gate import summary
from goldgate.gate.arrays import Floats, case_means, case_medians, known_mean
from goldgate.gate.capabilities import by_capability
from goldgate.gate.decision import Breakdown, Finding, Interval, SideSummary, Verdict
from goldgate.gate.evidence import Question
from goldgate.gate.findings import clipped, counted
from goldgate.gate.ledger import Ledger
from goldgate.gate.margins import estimate
from goldgate.gate.reference import Reference


class Figures:
    def __init__(self, question: Question, ledger: Ledger, reference: Reference | None) -> None:
        self._question = question
        self._ledger = ledger
        self._candidate = ledger.table(Side.CANDIDATE)
        self._baseline = reference.table if reference else ledger.table(Side.BASELINE)
        self._members = by_capability(question.cases)

    def change(self, unbiased: float | None) -> Interval | None:
        """Centred on the test's estimate, as plain means lean towards the cases it favoured."""
        found = estimate(self._candidate, self._baseline)
        if found is None or unbiased is None:
            return None
        return replace(found, change=min(max(unbiased, -1.0), 1.0)).interval()

    def changes(self, capabilities: list[str]) -> dict[str, float]:
        by_case = case_means(self._candidate) - case_means(self._baseline)
        return {name: known_mean(by_case[self._members[name]]) or 0.0 for name in capabilities}

    def details(self) -> dict[str, Any]:
        """The descriptive fields of a Decision."""
        cases, trials = self._question.cases, self._question.trials
        after, before = (case_medians(t[:trials]) for t in (self._candidate, self._baseline))
        over_cases = estimate(self._candidate, self._baseline, over_cases=True)
        return {
            "cases": len(cases),
            "trials": self._ledger.received,
            "candidate": self._side(Side.CANDIDATE, self._candidate),
            "baseline": self._side(Side.BASELINE, self._baseline),
            "change_over_cases": over_cases.interval() if over_cases else None,
            "capabilities": summary.largest_drops(
                summary.breakdown(name, after[members], before[members])
                for name, members in self._members.items()
            ),
            "metrics": summary.largest_drops(map(self._metric, self._ledger.metric_names())),
            **summary.case_lists([case.id for case in cases], self._candidate, self._baseline),
        }

    def violation(self) -> Finding:
        violations = self._ledger.violations[Side.CANDIDATE]
        first = min(violations)
        cases = counted(len({key.case for key in violations}), "case")
        message = (
            f"case {clipped(first.case)}: {clipped(violations[first])} "
            f"({counted(len(violations), 'violating trial')} in {cases})"
        )
        return Finding(outcome=Verdict.FAIL, reason="SecurityViolation", message=message)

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
            message += f"; the {key.side} on case {clipped(key.case)}: {clipped(cause)}"
        if too_many:
            return Finding(outcome=Verdict.ERROR, reason="TooManyLostTrials", message=message)
        return Finding(outcome=Verdict.PASS, reason="LostTrials", message=message)

    def measured(self) -> Finding:
        message = (
            f"measured {counted(len(self._question.cases), 'case')} in "
            f"{counted(self._question.trials, 'round')}, with no baseline to compare"
        )
        return Finding(outcome=Verdict.PASS, reason="Measured", message=message)

    def _side(self, side: Side, table: Floats) -> SideSummary:
        failures = self._ledger.failures[side]
        counts = {
            "failures": dict(sorted(failures.items(), key=lambda item: (-item[1], item[0]))),
            "violations": len(self._ledger.violations[side]),
            "lost": self._ledger.lost[side],
        }
        return summary.side_summary(table, self._question.trials).model_copy(update=counts)

    def _metric(self, name: str) -> Breakdown:
        values = self._ledger.opening(name)
        candidate, baseline = values[:, :, ~np.isnan(values).all(axis=(0, 1))]
        return summary.breakdown(name, case_medians(candidate), case_medians(baseline))
