"""The gate: asks for rounds of trials until it can decide."""

from collections import Counter
from collections.abc import Iterable

import numpy as np

from goldgate.api.models import Side
from goldgate.gate import findings
from goldgate.gate.arrays import BASELINE, CANDIDATE, Floats
from goldgate.gate.capabilities import CapabilityTest
from goldgate.gate.decision import Decision, Finding, Interval, Progress, Verdict, gravest_first
from goldgate.gate.evidence import Question, Round, Trial, TrialKey
from goldgate.gate.figures import Figures
from goldgate.gate.floors import check_policy, floor_findings, median_bounds
from goldgate.gate.ledger import Ledger, Sheet
from goldgate.gate.reference import Reference, reference_trials
from goldgate.gate.sequential import Drops, SequentialTest
from goldgate_scorers.errors import InputError

__all__ = ["Gate", "check_policy", "decide", "reference_trials"]

_OUTAGE = 24
"""Fewer lost trials than this in one round are never taken for an outage."""


class Gate:
    """Its decision depends on which rounds and trials were added, never on their order."""

    def __init__(self, question: Question) -> None:
        _check(question)
        cases, policy = question.cases, question.policy
        self._question = question
        self._ledger = Ledger(question)
        self._reference = None
        if question.compare and question.reference is not None:
            self._reference = Reference(cases, question.reference)
        self._capabilities = CapabilityTest(cases, policy, self._reference)
        self._test = SequentialTest(
            len(cases),
            policy,
            fail_rate=policy.false_fail_rate - self._capabilities.fail_rate,
            reference_error=self._reference.error() if self._reference else 0.0,
        )
        self._budget = question.trials
        if question.compare:
            self._budget = max(policy.max_trials, question.trials)
            self._budget += policy.max_trials * question.extensions
        self._opening_size = question.trials * len(cases) * len(self._ledger.sides)
        self._outage = False
        # These describe the complete rounds, up to the first that settled the verdict.
        self._rounds = self._trials = self._lost = 0
        self._settled: Verdict | None = None
        self._settled_by_losses = False

    def plan_round(self) -> Round | None:
        """The next round, without recording it. Earlier rounds may still be running."""
        number, cases = len(self._ledger.sheets) + 1, len(self._question.cases)
        if number > self._budget or self.verdict() is not None:
            return None
        if number <= self._question.trials:
            return Round(number, [1.0] * cases, list(range(cases)))
        chances = self._test.history.chances(self._reference.variances if self._reference else 0.0)
        draws = np.random.default_rng([self._question.seed % 2**64, number]).random(cases)
        return Round(number, chances.tolist(), (draws < chances).nonzero()[0].tolist())

    @property
    def rounds_needed(self) -> int:
        """How many rounds, beyond those added, a Pass is certain to need."""
        if self.verdict() is not None:
            return 0
        added = len(self._ledger.sheets)
        return max(self._question.trials - added, int(added == self._rounds))

    def add_round(self, round_: Round) -> list[TrialKey]:
        """Record a planned or stored round. Returns its trials, the two sides interleaved."""
        return self._ledger.open(round_)

    def add(self, trial: Trial) -> None:
        self._advance(self._ledger.add(trial))

    def add_scores(self, round_: Round, scores: Floats) -> None:
        """Record a round with all its scores: a row for candidate and baseline, NaN if lost."""
        self._advance(self._ledger.add_whole(round_, scores))

    def progress(self) -> Progress:
        return Progress(
            rounds=self._rounds,
            max_rounds=self._budget,
            trials=self._ledger.received,
            change=-self._test.drop if self._test.rounds else None,
        )

    def verdict(self) -> Verdict | None:
        """The decision's verdict, without the work of explaining it."""
        if self._ledger.violations[Side.CANDIDATE]:
            return Verdict.FAIL
        return Verdict.ERROR if self._lost_too_many() else self._settled

    def decision(self) -> Decision | None:
        """None while more trials are needed."""
        verdict = self.verdict()
        if verdict is None:
            return None
        figures = Figures(self._question, self._ledger, self._reference)
        change = figures.change(self.progress().change)
        improved = verdict is Verdict.PASS and self._test.improved
        found = gravest_first(self._comparison(figures, change, improved) + self._floors())
        if any(self._ledger.lost.values()):
            losses = figures.losses(too_many=self._lost_too_many())
            found.insert(0 if losses.outcome is Verdict.ERROR else len(found), losses)
        if self._ledger.violations[Side.CANDIDATE]:
            found.insert(0, figures.violation())
        return Decision(
            verdict=verdict,
            findings=found,
            improved=improved,
            rounds=self._rounds,
            change=change,
            **figures.details(),
        )

    def _advance(self, changed: Sheet) -> None:
        """Look at each round that has become complete, in turn, until one settles the verdict."""
        self._outage |= self._is_outage(changed)
        sheets = self._ledger.sheets
        while self._settled is None and self._rounds < len(sheets):
            sheet = sheets[self._rounds]
            if sheet.awaited:
                return
            self._rounds += 1
            self._trials += sheet.size
            self._lost += sheet.lost
            if self._question.compare:
                drops = self._drops(sheet)
                self._test.observe(drops)
                self._capabilities.observe(drops)
            self._settled_by_losses = self._lost > 0 and self._too_lossy(sheet)
            self._settled = Verdict.ERROR if self._settled_by_losses else self._look()

    def _drops(self, sheet: Sheet) -> Drops:
        candidate = sheet.scores[CANDIDATE]
        baseline = self._reference.means if self._reference else sheet.scores[BASELINE]
        if not sheet.lost:
            drops = np.where(sheet.chosen, baseline - candidate, 0.0)
            return Drops(sheet.chances, sheet.chosen, drops, drops, scored=sheet.chosen)
        worst = np.nan_to_num(baseline, nan=1.0) - np.nan_to_num(candidate, nan=0.0)
        best = np.nan_to_num(baseline, nan=0.0) - np.nan_to_num(candidate, nan=1.0)
        scored = np.isfinite(baseline - candidate).astype(np.float64)
        return Drops(sheet.chances, sheet.chosen, worst * sheet.chosen, best * sheet.chosen, scored)

    def _look(self) -> Verdict | None:
        if self._test.regressed or self._capabilities.collapsed():
            return Verdict.FAIL
        if self._rounds < self._question.trials:
            return None
        if self._rounds == self._question.trials:
            floors = gravest_first(self._floors())
            if floors and floors[0].outcome is not Verdict.PASS:
                return floors[0].outcome
        if not self._question.compare or (self._test.cleared and not self._capabilities.suspect()):
            return Verdict.PASS
        if self._rounds >= self._budget or (self._test.exhausted and not self._test.cleared):
            return Verdict.INCONCLUSIVE
        return None

    def _allowance(self, trials: int) -> float:
        return self._question.policy.max_lost_trial_fraction * max(trials, self._opening_size)

    def _is_outage(self, sheet: Sheet) -> bool:
        """Late in a long run, a dead endpoint would take rounds to use up the whole allowance."""
        return sheet.lost >= _OUTAGE and sheet.lost > self._allowance(0)

    def _too_lossy(self, latest: Sheet) -> bool:
        if self._is_outage(latest) or self._lost > self._allowance(self._trials):
            return True
        # However lenient the policy, a candidate that has never been scored cannot pass.
        return self._rounds == self._question.trials and bool(
            np.isnan(self._ledger.opening("score")[CANDIDATE]).all()
        )

    def _lost_too_many(self) -> bool:
        if self._settled is not None:
            return self._settled_by_losses
        ledger = self._ledger
        return self._outage or sum(ledger.lost.values()) > self._allowance(ledger.asked)

    def _floors(self) -> list[Finding]:
        found = floor_findings(
            self._question.policy,
            self._question.cases,
            lambda metric: median_bounds(self._ledger.opening(metric)[CANDIDATE]),
        )
        if self._rounds >= self._question.trials:
            return found
        # What is missing was never run, which is no error.
        return [finding for finding in found if finding.outcome is not Verdict.ERROR]

    def _comparison(
        self, figures: Figures, change: Interval | None, improved: bool
    ) -> list[Finding]:
        policy, test = self._question.policy, self._test
        if not self._question.compare:
            return [figures.measured()] if self._rounds == self._question.trials else []
        found = []
        if test.regressed or (test.cleared and self._rounds >= self._question.trials):
            outcome = Verdict.FAIL if test.regressed else Verdict.PASS
            found.append(findings.comparison(outcome, change, policy, improved=improved))
        elif self._settled is Verdict.INCONCLUSIVE and test.exhausted:
            wanted = reference_trials(policy, len(self._question.cases))
            remedy = f"measure the stored baseline again with more trials, such as {wanted} a case"
            found.append(findings.undecided("BaselineTooNoisy", change, policy, remedy=remedy))
        elif self._settled is Verdict.INCONCLUSIVE:
            remedy = f"all {findings.counted(self._budget, 'round')} are spent: retry, or add cases"
            found.append(findings.undecided("TrialsExhausted", change, policy, remedy=remedy))
        if names := self._capabilities.collapsed():
            found.append(findings.capability(Verdict.FAIL, figures.changes(names), policy))
        elif self._settled is Verdict.INCONCLUSIVE and (names := self._capabilities.suspect()):
            found.append(findings.capability(Verdict.INCONCLUSIVE, figures.changes(names), policy))
        return found


def decide(question: Question, rounds: Iterable[Round], trials: Iterable[Trial]) -> Decision | None:
    """The decision that stored rounds and trials lead to, or None if more are needed."""
    gate = Gate(question)
    for round_ in sorted(rounds, key=lambda round_: round_.number):
        gate.add_round(round_)
    for trial in trials:
        gate.add(trial)
    return gate.decision()


def _check(question: Question) -> None:
    check_policy(question.policy, question.cases)
    if question.trials < 1 or question.extensions < 0:
        raise InputError("trials must be at least 1, and extensions at least 0")
    case_id, count = Counter(case.id for case in question.cases).most_common(1)[0]
    if count > 1:
        raise InputError(f"{count} cases share the id {case_id!r}; give each its own")
