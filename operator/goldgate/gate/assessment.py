"""From complete rounds to a verdict: the one place where a Pass is given."""

from collections.abc import Mapping

from goldgate.api.models import Side
from goldgate.gate.caching import CachingTest
from goldgate.gate.comparison import Comparison
from goldgate.gate.coverage import coverage_findings
from goldgate.gate.decision import Decision, Finding, Verdict, gravest_first
from goldgate.gate.evidence import GateInput
from goldgate.gate.figures import Figures
from goldgate.gate.findings import repeated_try
from goldgate.gate.floors import Floors
from goldgate.gate.ledger import Ledger, Sheet
from goldgate.gate.losses import Losses
from goldgate.gate.retries import retry_findings
from goldgate.gate.security import security_findings
from goldgate.gate.signal import signal, signal_cautions, signal_findings
from goldgate.gate.sums import Sums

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
