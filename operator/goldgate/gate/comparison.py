"""The candidate against one rival: its mean, its capabilities and its components."""

import math
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from goldgate.api.models import Side
from goldgate.api.reasons import Reason
from goldgate.gate import findings
from goldgate.gate.arrays import CANDIDATE, Flags, Floats, case_means, known_mean
from goldgate.gate.capabilities import SHARE_OF_FALSE_FAILS, CollapseTest, by_capability
from goldgate.gate.decision import Finding, Interval, Verdict
from goldgate.gate.evidence import Question
from goldgate.gate.ledger import ROW, Ledger, Sheet
from goldgate.gate.margins import estimate, variance_of_pairs
from goldgate.gate.reference import Reference, reference_trials
from goldgate.gate.sampling import Sampling
from goldgate.gate.sequential import Drops, SequentialTest


class Comparison:
    def __init__(self, question: Question, ledger: Ledger, side: Side, fail_rate: float) -> None:
        cases, policy, stored = question.cases, question.policy, question.rivals[side]
        self.side = side
        self.budget = max(policy.max_trials, question.trials)
        self.budget += policy.max_trials * question.extensions
        self.planned = 0
        """The rounds added for it, complete or not."""
        self.verdict: Verdict | None = None
        """Once it has one, it takes no more rounds."""
        self._question = question
        self._ledger = ledger
        self._reference = None if stored is None else Reference(cases, stored)
        # Stored scores are of whole trials only.
        capabilities, components = by_capability(cases), ledger.components.members
        components = {} if self._reference else components
        groups = len(capabilities) + len(components)
        for_groups = fail_rate * SHARE_OF_FALSE_FAILS if groups else 0.0
        odds = groups / for_groups if groups else 1.0
        limit = policy.capability_regression
        self._capabilities = CollapseTest(capabilities, limit, odds, self._reference)
        self._components = CollapseTest(components, limit, odds, None)
        self.test = SequentialTest(
            len(cases),
            policy,
            fail_rate=fail_rate - for_groups,
            reference_error=self._reference.error() if self._reference else 0.0,
        )
        self._sampling = Sampling(len(cases), self._reference.variances if self._reference else 0.0)
        self._rounds = 0
        self._samples: list[Sheet] = []
        self._may_pass = False
        self._excess_losses = 0.0

    def takes(self, sheet: Sheet) -> bool:
        if self._reference is None:
            return self.side in sheet.sides
        return sheet.is_sample or sheet.number <= self._question.trials

    def chances(self, number: int) -> Floats:
        """Each case's chance of being in that round."""
        is_opening = number <= self._question.trials
        if is_opening and self._wants_every_case():
            return np.ones(len(self._question.cases))
        wanted = self._wanted_again() if is_opening else self._cases_of(self._holding)
        # Once the mean is settled, a round need not speak for the whole suite.
        if self.test.rules_out_regression and wanted.any() and (is_opening or not self._reference):
            return wanted.astype(np.float64)
        return np.maximum(wanted, self._sampling.chances(self.test))

    def observe(self, sheet: Sheet) -> None:
        if self.verdict is not None or not self.takes(sheet):
            return
        self._rounds += 1
        row = ROW[self.side]
        rival = self._reference.means if self._reference else sheet.scores[row]
        drops = _drops(sheet.chances, sheet.chosen, rival, sheet.scores[CANDIDATE])
        if sheet.is_sample:
            self.test.observe(drops)
            self._samples.append(sheet)
        self._sampling.observe(drops, sheet.scores[CANDIDATE])
        self._capabilities.observe(drops)
        allowed = self._question.policy.max_lost_trial_fraction * sheet.size
        self._excess_losses += sheet.lost - allowed
        if self._components.members:
            at, scores = self._ledger.components.positions, sheet.components
            self._components.observe(
                _drops(sheet.chances[at], sheet.chosen[at], scores[row], scores[CANDIDATE])
            )
        self._may_pass = self._rounds >= self._question.trials or (
            self._question.passes_early
            and not (self._wants_every_case() or self._wanted_again().any())
        )
        self.verdict = self._look()

    def rounds_expected(self) -> int:
        """If the evidence goes on growing as it has."""
        bets = self.test.below_regression, self.test.above_noise
        share = max(bet.log_wealth / bet.bar for bet in bets)
        return min(math.ceil(self.test.rounds / max(share, 1 / self.budget)), self.budget)

    def table(self) -> Floats:
        """The rival's scores."""
        return self._reference.table if self._reference else self._ledger.table(self.side)

    def change(self) -> Interval | None:
        """Centred on the test's estimate, as plain means lean towards the cases it favoured."""
        candidate, rival = self._ledger.table(Side.CANDIDATE), self.table()
        if not (self.test.rounds and (found := estimate(candidate, rival))):
            return None
        if self._question.checks.paired and self._reference is None:
            weights = np.zeros(candidate.shape)
            for sheet in self._samples:
                weights[sheet.number - 1] = sheet.chosen / sheet.chances / len(self._samples)
            found = replace(found, variance=variance_of_pairs(candidate - rival, weights))
        return found.around(-self.test.drop).interval()

    def findings(self, change: Interval | None, *, improved: bool, spent: bool) -> list[Finding]:
        """`spent` is false if the run was ended by something else, so that doubt is no news."""
        policy, test = self._question.policy, self.test
        in_doubt = spent and self.verdict is Verdict.INCONCLUSIVE
        found = []
        if test.regressed or (test.rules_out_regression and self._may_pass):
            outcome = Verdict.FAIL if test.regressed else Verdict.PASS
            found.append(findings.comparison(outcome, change, policy, improved=improved))
        elif in_doubt and test.exhausted:
            wanted = reference_trials(policy, len(self._question.cases))
            remedy = f"measure the stored baseline again with more trials, such as {wanted} a case"
            found.append(
                findings.undecided(Reason.BASELINE_TOO_NOISY, change, policy, remedy=remedy)
            )
        elif in_doubt:
            remedy = f"all {findings.counted(self.budget, 'round')} are spent: retry, or add cases"
            found.append(findings.undecided(Reason.TRIALS_EXHAUSTED, change, policy, remedy=remedy))
        for kind, groups in (("capability", self._capabilities), ("component", self._components)):
            if names := groups.collapsed():
                outcome = Verdict.FAIL
            elif in_doubt and (names := groups.suspect()):
                outcome = Verdict.INCONCLUSIVE
            else:
                continue
            found.append(findings.collapse(kind, outcome, self._changes(groups, names), policy))
        if self._reference and self._ledger.components.members:
            found.append(findings.not_compared(list(self._ledger.components.members)))
        return list(map(findings.against_serving, found)) if self.side is Side.SERVING else found

    def _wants_every_case(self) -> bool:
        """To see if the losses so far last, or to show a gain, which would move the pin."""
        if self._excess_losses > 0:
            return True
        on_course = self.test.rounds / self._question.trials
        return self.side is Side.BASELINE and on_course <= self.test.below_zero.progress < 1

    def _wanted_again(self) -> Flags:
        """The cases that a Pass waits for, until the opening rounds are over."""
        rate = self._question.policy.false_pass_rate
        in_doubt = self._cases_of(lambda groups: groups.uncleared(rate) + self._holding(groups))
        return self._sampling.unexplained() | in_doubt

    def _holding(self, groups: CollapseTest) -> list[str]:
        """Those that a Pass waits for."""
        is_patient = self._question.checks.waits_for_groups and self._rounds < self.budget
        # Against stored scores, a group's drop may be their luck, which no trial would mend.
        return groups.suspect() + (groups.fallen() if is_patient and not self._reference else [])

    def _cases_of(self, names: Callable[[CollapseTest], list[str]]) -> Flags:
        """Of some capabilities and components."""
        flags = np.zeros(len(self._question.cases), dtype=bool)
        for name in names(self._capabilities):
            flags[self._capabilities.members[name]] = True
        for name in names(self._components):
            flags[self._ledger.components.positions[self._components.members[name]]] = True
        return flags

    def _look(self) -> Verdict | None:
        test = self.test
        if test.regressed or self._capabilities.collapsed() or self._components.collapsed():
            return Verdict.FAIL
        if not self._may_pass:
            return None
        if test.rules_out_regression and not self._cases_of(self._holding).any():
            return Verdict.PASS
        if self._rounds < self._question.trials:
            return None
        if self._rounds >= self.budget or (test.exhausted and not test.rules_out_regression):
            return Verdict.INCONCLUSIVE
        return None

    def _changes(self, groups: CollapseTest, names: list[str]) -> dict[str, float]:
        if groups is self._components:
            scores = np.array([sheet.components for sheet in self._ledger.sheets])
            after, before = scores[:, CANDIDATE], scores[:, ROW[self.side]]
        else:
            after, before = self._ledger.table(Side.CANDIDATE), self.table()
        changes = case_means(after) - case_means(before)
        return {name: known_mean(changes[groups.members[name]]) or 0.0 for name in names}


def _drops(chances: Floats, chosen: Floats, rival: Floats, candidate: Floats) -> Drops:
    drops = np.where(chosen, rival - candidate, 0.0)
    if not np.isnan(drops).any():
        return Drops(chances, chosen, drops, drops, scored=chosen)
    worst = np.nan_to_num(rival, nan=1.0) - np.nan_to_num(candidate, nan=0.0)
    best = np.nan_to_num(rival, nan=0.0) - np.nan_to_num(candidate, nan=1.0)
    scored = np.isfinite(rival - candidate).astype(np.float64)
    return Drops(chances, chosen, worst * chosen, best * chosen, scored)
