"""From complete rounds to a verdict: the one place where a Pass is given."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, TypedDict

import numpy as np

from goldgate.api.models import Side
from goldgate.api.reasons import Reason
from goldgate.gate.comparison import Comparison, by_capability
from goldgate.gate.decision import (
    SIDES,
    Breakdown,
    CaseList,
    CaseMeans,
    Decision,
    Finding,
    SideSummary,
    Verdict,
    clipped,
    counted,
    gravest_first,
    repeated_try,
)
from goldgate.gate.estimates import estimate
from goldgate.gate.evidence import (
    MARKED_CHANGE,
    ROUNDING,
    SERVING,
    Floats,
    GateInput,
    case_counts,
    case_means,
    case_medians,
    known_mean,
)
from goldgate.gate.floors import Floors
from goldgate.gate.ledger import Ledger, Sheet, Sums
from goldgate.gate.limits import security_findings
from goldgate.gate.signal import signal, signal_cautions, signal_findings
from goldgate.gate.validity import CachingTest, Losses, coverage_findings, retry_findings

# The figures that explain a verdict. None of them decides it.

_MOST_CASES = 20
_MOST_BREAKDOWNS = 100
_LONGEST_STREAK = 20


def side_summary(table: Floats, trials: int) -> SideSummary:
    mean, median = known_mean(case_means(table)), known_mean(case_medians(table[:trials]))
    return SideSummary(score=mean, mean=mean, median=median, pass_k=pass_k(table))


def pass_k(table: Floats) -> list[float]:
    """The mean over cases of C(passes, k) / C(trials, k), as far as every case has k trials."""
    table = table[:, case_counts(table) > 0]
    if not table.size:
        return []
    counts, passes = case_counts(table), _passes(table)
    earlier = np.arange(min(int(counts.min()), _LONGEST_STREAK))[:, None]
    streaks = np.cumprod(np.maximum(passes - earlier, 0) / (counts - earlier), axis=0)
    return [float(chance) for chance in streaks.mean(axis=1)]


def breakdown(name: str, candidate: Floats, baseline: Floats) -> Breakdown:
    """From the means of the cases that it covers."""
    return Breakdown(
        name=name,
        cases=candidate.size,
        candidate=known_mean(candidate),
        baseline=known_mean(baseline),
    )


def largest_drops(rows: Iterable[Breakdown]) -> list[Breakdown]:
    def change(row: Breakdown) -> tuple[float, str]:
        return (row.candidate or 0.0) - (row.baseline or 0.0), row.name

    return sorted(rows, key=change)[:_MOST_BREAKDOWNS]


class CaseLists(TypedDict):
    broke: CaseList
    mended: CaseList
    flaky: CaseList


def case_lists(ids: Sequence[str], candidate: Floats, baseline: Floats) -> CaseLists:
    """The cases that broke, were mended or are flaky, under Decision's names for them."""
    after, before = case_means(candidate), case_means(baseline)

    def above(marks: Floats, level: float) -> CaseList:
        found = np.flatnonzero(marks > level)
        shown = found[np.argsort(-marks[found], kind="stable")[:_MOST_CASES]]
        cases = [
            CaseMeans(id=ids[p], candidate=after[p], baseline=known_mean(before[p : p + 1]))
            for p in shown
        ]
        return CaseList(count=found.size, cases=cases)

    return {
        "broke": above(before - after, MARKED_CHANGE),
        "mended": above(after - before, MARKED_CHANGE),
        "flaky": above(flakiness(candidate), ROUNDING),
    }


def flakiness(table: Floats) -> Floats:
    """By case, the share of its trials that went the less common way, pass or fail."""
    share = _passes(table) / np.maximum(case_counts(table), 1)
    return np.minimum(share, 1 - share)


def _passes(table: Floats) -> Floats:
    passes: Floats = (table >= 1 - ROUNDING).sum(axis=0, dtype=np.float64)
    return passes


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
                "given_back": case_lists(ids, self._candidate, self._serving)["broke"],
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
            "capabilities": largest_drops(
                breakdown(name, after[members], before[members])
                for name, members in self._members.items()
            ),
            "metrics": largest_drops(map(self._metric, self._ledger.metric_names())),
            **case_lists(ids, self._candidate, self._baseline),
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
        return side_summary(table, self._question.trials).model_copy(update=counts)

    def _metric(self, name: str) -> Breakdown:
        means = self._ledger.metric_means(name)[:SERVING]
        return breakdown(name, *means[:, ~np.isnan(means).all(axis=0)])


Comparisons = Mapping[Side, Comparison]


class Assessment:
    """All that a verdict needs besides the comparisons, whoever gathered the trials."""

    def __init__(self, question: GateInput, ledger: Ledger) -> None:
        self._question, self._ledger = question, ledger
        self.floors = Floors(question, ledger)
        self.losses = Losses(question, ledger)
        self.sums = Sums(question)
        self.rounds = 0
        self.fail_rate = question.policy.false_fail_rate - self.floors.fail_rate
        """What is left for the comparisons."""
        self._caching = CachingTest(question.cases, paired=question.checks.paired)
        self._objections: list[Finding] = []

    def observe(self, sheet: Sheet) -> None:
        self.rounds += 1
        for each in (self.losses, self.sums, self._caching, self.floors):
            each.observe(sheet)

    def look(self, comparisons: Comparisons) -> Verdict | None:
        """None while a floor or a comparison needs more trials."""
        if self.losses.settled:
            return Verdict.ERROR
        self._objections = self._caching.findings()
        if self._objections:
            return Verdict.ERROR
        floors = self.floors.verdict()
        verdicts = [floors, *(each.verdict for each in comparisons.values())]
        if Verdict.FAIL in verdicts:
            return Verdict.FAIL
        if floors is Verdict.ERROR:
            return floors
        if None in verdicts:
            return None
        # A person may approve an Inconclusive, so a gap in the evidence outranks that too.
        question, ledger = self._question, self._ledger
        self._objections = list(coverage_findings(question, ledger, self.sums))
        if question.checks.min_signal:
            self._objections += signal_findings(question, self.sums, ledger.decoys)
        if question.checks.retries:
            self._objections += retry_findings(ledger.sheets[: self.rounds])
        if self._objections:
            return self._objections[0].outcome
        return Verdict.INCONCLUSIVE if Verdict.INCONCLUSIVE in verdicts else Verdict.PASS

    def verdict(self, settled: Verdict | None) -> Verdict | None:
        """A violation or an outage counts before its round is complete."""
        if self._ledger.violations[Side.CANDIDATE]:
            return Verdict.FAIL
        return Verdict.ERROR if self._lost_too_many(settled) else settled

    def decision(self, settled: Verdict | None, comparisons: Comparisons) -> Decision | None:
        """`settled` is what the last look found."""
        verdict = self.verdict(settled)
        if verdict is None:
            return None
        question, ledger, checks = self._question, self._ledger, self._question.checks
        figures = Figures(question, ledger, {s: c.table() for s, c in comparisons.items()})
        changes = {side: each.change() for side, each in comparisons.items()}
        improved = verdict is Verdict.PASS and self._improved(comparisons)
        found = []
        if not question.compare and self.rounds >= question.trials:
            found.append(figures.measured())
        for side, each in comparisons.items():
            is_better = improved and side is Side.BASELINE
            spent = settled is Verdict.INCONCLUSIVE
            found += each.findings(changes[side], improved=is_better, spent=spent)
        found = [*self._objections, *gravest_first(found + self.floors.findings())]
        if verdict is Verdict.PASS:
            found += security_findings(question, self.sums)
            if checks.demands_proof and checks.min_signal:
                found += signal_cautions(question, self.sums)
        if any(ledger.lost.values()):
            losses = figures.losses(too_many=self._lost_too_many(settled))
            found.insert(0 if losses.outcome is Verdict.ERROR else len(found), losses)
        if ledger.violations[Side.CANDIDATE]:
            found.insert(0, figures.violation())
        if checks.earlier_tries:
            found.append(
                repeated_try(checks.earlier_tries, checks.false_pass_rate(question.policy))
            )
        has_signal = checks.min_signal > 0 and self.rounds > 0
        return Decision(
            verdict=verdict,
            findings=found,
            improved=improved,
            rounds=self.rounds,
            tries=checks.earlier_tries + 1,
            change=changes.get(Side.BASELINE),
            serving_change=changes.get(Side.SERVING),
            signal=signal(question, self.sums, ledger.decoys) if has_signal else None,
            must_pass_failed=self.floors.failed(),
            reprieved=self.floors.reprieved(),
            **figures.details(),
        )

    def _improved(self, comparisons: Comparisons) -> bool:
        pinned, serving = map(comparisons.get, (Side.BASELINE, Side.SERVING))
        if serving and serving.drop > self._question.policy.noise:
            return False
        return pinned is not None and pinned.improved

    def _lost_too_many(self, settled: Verdict | None) -> bool:
        return self.losses.certain if settled is None else self.losses.settled
