"""The gate: asks for rounds of trials until it can decide."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from goldgate.api.models import Side
from goldgate.gate.arrays import Floats
from goldgate.gate.caching import CachingTest
from goldgate.gate.comparison import Comparison
from goldgate.gate.coverage import coverage_findings
from goldgate.gate.decision import Decision, Finding, Progress, Verdict, gravest_first
from goldgate.gate.evidence import Question, Round, ScoredTrial, TrialKey
from goldgate.gate.figures import Figures
from goldgate.gate.floors import Floors, check_policy
from goldgate.gate.ledger import Ledger, Sheet, Tally
from goldgate.gate.losses import Losses
from goldgate.gate.reference import reference_trials
from goldgate.gate.retries import retry_findings
from goldgate.gate.security import no_violation, security_trials
from goldgate.gate.signal import signal, signal_findings, with_sampled_decoys
from goldgate_scorers.errors import InputError

__all__ = ["Gate", "check_policy", "decide", "reference_trials", "restored"]


class Gate:
    """Its decision depends on which rounds and trials were added, never on their order.

    After the opening rounds it spends trials on floors in doubt, then on the comparisons that are
    still open, and last on the security cases.
    """

    def __init__(self, question: Question) -> None:
        _check(question)
        cases = with_sampled_decoys(question.cases, question.checks.decoy_cases)
        self._question = question = replace(question, cases=cases)
        self._ledger = ledger = Ledger(question)
        self._floors = Floors(question, ledger)
        # Any comparison can fail the candidate, so they share that rate. A Pass needs them all.
        fail_rate = question.policy.false_fail_rate - self._floors.fail_rate
        self._comparisons = {
            side: Comparison(question, ledger, side, fail_rate / len(question.rivals))
            for side in question.rivals
        }
        self._losses = Losses(question, ledger)
        self._repeated = np.array([bool(case.guards) for case in question.cases])
        """The cases that are in every opening round, however soon a Pass may come."""
        self._repeated[self._floors.positions] = True
        self._least_trials = np.maximum(security_trials(question), self._repeated * question.trials)
        """The candidate's by case, before a Pass."""
        # These describe the complete rounds, up to the first that settled the verdict.
        self._rounds = 0
        self._tally = Tally(len(question.cases))
        self._caching = CachingTest(question.cases, paired=question.checks.paired)
        self._objections: list[Finding] = []
        self._settled: Verdict | None = None

    def plan_round(self) -> Round | None:
        """The next round, without recording it. Earlier rounds may still be running."""
        number, cases = len(self._ledger.sheets) + 1, len(self._question.cases)
        if self.verdict() is not None:
            return None
        if number <= self._question.whole_rounds:
            return Round(number, [1.0] * cases, list(range(cases)))
        if (owed := self._owed()) is not None:
            return self._round(number, (owed > 0).astype(np.float64), [Side.CANDIDATE])
        wanting = [each for each in self._open() if each.planned < each.budget]
        if number > self._question.trials:
            chances, rivals = np.zeros(cases), {each.side for each in wanting}
        elif number == self._rounds + 1:
            # Every side runs it, so that their figures are of the same trials.
            chances, rivals = self._repeated.astype(np.float64), set(self._ledger.sides)
        else:
            # An opening round is for what the one before it left open.
            return None
        chances = np.maximum.reduce([chances, *(each.chances(number) for each in wanting)])
        sides = [side for side in self._ledger.sides if side is Side.CANDIDATE or side in rivals]
        is_plain = len(sides) == len(self._ledger.sides) and chances.min() > 0
        return self._round(number, chances, None if is_plain else sides)

    def _round(self, number: int, chances: Floats, sides: list[Side] | None) -> Round | None:
        draws = np.random.default_rng([self._question.seed % 2**64, number]).random(chances.size)
        chosen = np.flatnonzero(draws < chances).tolist()
        return Round(number, chances.tolist(), chosen, sides) if chances.any() else None

    @property
    def rounds_needed(self) -> int:
        """How many rounds, beyond those added, a Pass is certain to need."""
        if self.verdict() is not None:
            return 0
        if (owed := self._owed()) is not None:
            return max(int(owed.max()), 0)
        added = len(self._ledger.sheets)
        return max(self._question.whole_rounds - added, int(added == self._rounds))

    def add_round(self, round_: Round) -> list[TrialKey]:
        """Record a planned or stored round. Returns its decoys, then the sides' trials in turn."""
        keys = self._ledger.open(round_)
        self._count_round()
        return keys

    def add(self, trial: ScoredTrial) -> None:
        self._advance(self._ledger.add(trial))

    def add_scores(
        self, round_: Round, scores: Floats, components: Floats | None = None
    ) -> list[TrialKey]:
        """Record a round with a row of scores for each side, NaN if lost. Returns its decoys."""
        decoys = self._ledger.add_whole(round_, scores, components)
        self._count_round()
        self._advance(self._ledger.sheets[-1])
        return decoys

    def progress(self) -> Progress:
        pinned = self._comparisons.get(Side.BASELINE)
        return Progress(
            rounds=self._rounds,
            max_rounds=max(pinned.budget if pinned else self._question.trials, self._rounds),
            trials=self._ledger.received,
            change=-pinned.test.drop if pinned and pinned.test.rounds else None,
        )

    def trials_expected(self) -> int:
        """A guess at the trials that the verdict will take in all. It decides nothing."""
        question, ledger = self._question, self._ledger
        rounds = max([question.whole_rounds, *(each.rounds_expected() for each in self._open())])
        ahead = max(rounds - len(ledger.sheets), 0)
        size = ledger.sheets[-1].chosen.sum() if ledger.sheets else len(question.cases)
        owed = self._least_trials - ledger.runs[Side.CANDIDATE] - ahead
        return int(ledger.asked + ahead * size * len(ledger.sides) + owed.clip(0).sum())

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
        question, ledger = self._question, self._ledger
        figures = Figures(question, ledger, {s: c.table() for s, c in self._comparisons.items()})
        changes = {side: each.change() for side, each in self._comparisons.items()}
        improved = verdict is Verdict.PASS and self._improved()
        found = []
        if not question.compare and self._rounds >= question.trials:
            found.append(figures.measured())
        for side, each in self._comparisons.items():
            is_better = improved and side is Side.BASELINE
            spent = self._settled is Verdict.INCONCLUSIVE
            found += each.findings(changes[side], improved=is_better, spent=spent)
        found = [*self._objections, *gravest_first(found + self._floors.findings())]
        if verdict is Verdict.PASS:
            found += no_violation(question, self._tally)
        if any(ledger.lost.values()):
            losses = figures.losses(too_many=self._lost_too_many())
            found.insert(0 if losses.outcome is Verdict.ERROR else len(found), losses)
        if ledger.violations[Side.CANDIDATE]:
            found.insert(0, figures.violation())
        has_signal = question.checks.min_signal > 0 and self._rounds > 0
        return Decision(
            verdict=verdict,
            findings=found,
            improved=improved,
            rounds=self._rounds,
            change=changes.get(Side.BASELINE),
            serving_change=changes.get(Side.SERVING),
            signal=signal(question.cases, self._tally.means, ledger.decoys) if has_signal else None,
            reprieved=self._floors.reprieved(),
            **figures.details(),
        )

    def threshold_scores(self) -> list[float | None]:
        return self._floors.scores()

    def _open(self) -> list[Comparison]:
        return [each for each in self._comparisons.values() if each.verdict is None]

    def _owed(self) -> Floats | None:
        """By case, the trials to plan of the candidate alone. None if it is not their turn."""
        if self._rounds < self._question.trials:
            return None
        wanted = self._floors.wanted()
        if wanted is None and self._open():
            return None
        wanted = self._least_trials if wanted is None else wanted
        return wanted - self._ledger.runs[Side.CANDIDATE]

    def _count_round(self) -> None:
        for each in self._comparisons.values():
            each.planned += each.takes(self._ledger.sheets[-1])

    def _advance(self, changed: Sheet) -> None:
        """Look at each round that has become complete, in turn, until one settles the verdict."""
        self._losses.notice(changed)
        sheets = self._ledger.sheets
        while self._settled is None and self._rounds < len(sheets):
            sheet = sheets[self._rounds]
            if sheet.awaited:
                return
            self._rounds += 1
            for each in (self._losses, self._tally, self._caching, self._floors):
                each.observe(sheet)
            for comparison in self._comparisons.values():
                comparison.observe(sheet)
            self._settled = Verdict.ERROR if self._losses.settled else self._look()

    def _look(self) -> Verdict | None:
        self._objections = self._caching.findings()
        if self._objections:
            return Verdict.ERROR
        floors = self._floors.verdict()
        verdicts = [floors, *(each.verdict for each in self._comparisons.values())]
        if Verdict.FAIL in verdicts:
            return Verdict.FAIL
        if floors is Verdict.ERROR:
            return floors
        if None in verdicts:
            return None
        # A person may approve an Inconclusive, so a gap in the evidence outranks that too.
        self._objections = list(coverage_findings(self._question, self._ledger, self._tally))
        self._objections += self._doubts()
        if self._objections:
            return self._objections[0].outcome
        if Verdict.INCONCLUSIVE in verdicts:
            return Verdict.INCONCLUSIVE
        return Verdict.PASS if (self._tally.asked >= self._least_trials).all() else None

    def _doubts(self) -> list[Finding]:
        checks, ledger = self._question.checks, self._ledger
        found = []
        if checks.min_signal:
            cases, means, failures = self._question.cases, self._tally.means, self._tally.failures
            found += signal_findings(cases, means, ledger.decoys, failures, checks.min_signal)
        if checks.retries:
            found += retry_findings(ledger.sheets[: self._rounds])
        return found

    def _improved(self) -> bool:
        pinned, serving = map(self._comparisons.get, (Side.BASELINE, Side.SERVING))
        if serving and serving.test.drop > self._question.policy.noise:
            return False
        return pinned is not None and pinned.test.improved

    def _lost_too_many(self) -> bool:
        return self._losses.certain if self._settled is None else self._losses.settled


def restored(question: Question, rounds: Iterable[Round], trials: Iterable[ScoredTrial]) -> Gate:
    """A gate that has been given stored rounds and trials."""
    gate = Gate(question)
    for round_ in sorted(rounds, key=lambda round_: round_.number):
        gate.add_round(round_)
    for trial in trials:
        gate.add(trial)
    return gate


def decide(
    question: Question, rounds: Iterable[Round], trials: Iterable[ScoredTrial]
) -> Decision | None:
    """The decision that stored rounds and trials lead to, or None if more are needed."""
    return restored(question, rounds, trials).decision()


def _check(question: Question) -> None:
    check_policy(question.policy, question.cases)
    if question.trials < 1 or question.extensions < 0:
        raise InputError("trials must be at least 1, and extensions at least 0")
    case_id, count = Counter(case.id for case in question.cases).most_common(1)[0]
    if count > 1:
        raise InputError(f"{count} cases share the id {case_id!r}; give each its own")
