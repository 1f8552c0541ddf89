"""Whether the trials can be trusted: few are lost, retried or cached, and each case has a score."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from itertools import product

import numpy as np

from goldgate.api.models import Side
from goldgate.api.reasons import Reason
from goldgate.gate.decision import (
    SIDES,
    Finding,
    clipped,
    counted,
    ids_of,
    named_cases,
)
from goldgate.gate.estimates import binomial_tail
from goldgate.gate.evidence import CANDIDATE, ROUNDING, CaseInfo, GateInput
from goldgate.gate.ledger import ROW, Ledger, Sheet, Sums

_OUTAGE = 24
"""Fewer lost trials than this in one round are never taken for an outage."""


class Losses:
    def __init__(self, question: GateInput, ledger: Ledger) -> None:
        self._question = question
        self._ledger = ledger
        self._opening_size = question.trials * len(question.cases) * len(ledger.sides)
        self._outage = False
        self._trials = self._lost = 0
        self.settled = False
        """The complete rounds have lost too many."""

    def notice(self, changed: Sheet) -> None:
        """Look for an outage in a round that may still be running."""
        self._outage |= self._is_outage(changed)

    def observe(self, sheet: Sheet) -> None:
        self._trials += sheet.size
        self._lost += sheet.lost
        self.settled = self._lost > 0 and self._too_lossy(sheet)

    @property
    def certain(self) -> bool:
        """Whether too many are lost already, whatever the running trials bring."""
        return self._outage or sum(self._ledger.lost.values()) > self._allowance(self._ledger.asked)

    def finding(self, *, too_many: bool) -> Finding:
        ledger, limit = self._ledger, self._question.policy.max_lost_trial_fraction
        message = f"{sum(ledger.lost.values()):,} of {counted(ledger.received, 'trial')} lost, "
        if too_many:
            message += f"too many to judge by (maxLostTrialFraction is {limit:g})"
        else:
            message += "each counted against whichever verdict was being tested"
        if ledger.first_loss:
            key, cause = ledger.first_loss
            message += f"; {SIDES[key.side]} on case {clipped(key.case)}: {clipped(cause)}"
        return Finding.of(Reason.TOO_MANY_LOST_TRIALS if too_many else Reason.LOST_TRIALS, message)

    def _allowance(self, trials: int) -> float:
        return self._question.policy.max_lost_trial_fraction * max(trials, self._opening_size)

    def _is_outage(self, sheet: Sheet) -> bool:
        """Late in a long run, a dead endpoint would take rounds to use up the whole allowance."""
        return sheet.lost >= _OUTAGE and sheet.lost > self._allowance(0)

    def _too_lossy(self, latest: Sheet) -> bool:
        if self._is_outage(latest) or self._lost > self._allowance(self._trials):
            return True
        # However lenient the policy, a candidate that has never been scored cannot pass.
        return latest.number == self._question.trials and bool(
            np.isnan(self._ledger.opening("score")[CANDIDATE]).all()
        )


# The check that no case has slipped through unscored, inside the allowance for lost trials.

_REMEDY = "fix what lost them, and retry"


def coverage_findings(question: GateInput, ledger: Ledger, sums: Sums) -> Iterator[Finding]:
    if not any(ledger.lost.values()):
        return
    if question.checks.security_trials_scored:
        is_guarded = np.array([bool(case.guards) for case in question.cases])
        if found := ids_of(
            question.cases, is_guarded & (sums.scores.counts[CANDIDATE] < sums.asked)
        ):
            message = (
                f"the candidate lost trials of {named_cases(found, 'security case')}, and any of"
                f" them may have been a violation; {_REMEDY}"
            )
            yield Finding.of(Reason.SECURITY_UNPROVEN, message)
    if question.checks.every_case_scored:
        # A full score is no drop from anything, so an old model's fault cannot block its fix.
        falls_short = sums.means < 1 - ROUNDING
        for side in reversed(ledger.sides):
            if found := ids_of(question.cases, falls_short & (sums.scores.counts[ROW[side]] == 0)):
                message = f"{SIDES[side]} lost all its trials of {named_cases(found)}; {_REMEDY}"
                yield Finding.of(Reason.CASE_UNSCORED, message)
                return


# The check that retries are not hiding a candidate whose requests fail.

_TOLERATED = 0.05
"""The share of its trials that a candidate may need retries in, beyond a rival's share."""
_RETRY_FALSE_ALARMS = 1e-4


def retry_findings(sheets: Sequence[Sheet]) -> list[Finding]:
    """Object if the candidate needs clearly more retries. It counts trials, not requests."""
    if not any(Side.CANDIDATE in sheet.retried for sheet in sheets):
        return []
    rivals = [side for side in sheets[0].sides if side is not Side.CANDIDATE]
    for rival in rivals:
        shared = [sheet for sheet in sheets if rival in sheet.sides]
        trials, own, other = _trials(shared), _retried(shared), _retried(shared, rival)
        # If the server is at fault, a retried trial is as likely to be either side's.
        is_marked = own - other > _TOLERATED * trials
        if is_marked and binomial_tail(own, own + other, 0.5) < _RETRY_FALSE_ALARMS:
            return [_unreliable(own, trials, f"and {SIDES[rival]} in {other:,}")]
    trials, own = _trials(sheets), _retried(sheets)
    if rivals or binomial_tail(own, trials, _TOLERATED) >= _RETRY_FALSE_ALARMS:
        return []
    return [_unreliable(own, trials, f"where {_TOLERATED:.0%} is allowed with no model beside it")]


def _trials(sheets: Sequence[Sheet]) -> int:
    return sum(sheet.cases for sheet in sheets)


def _retried(sheets: Sequence[Sheet], side: Side = Side.CANDIDATE) -> int:
    return sum(sheet.retried[side] for sheet in sheets)


def _unreliable(retried: int, trials: int, contrast: str) -> Finding:
    message = (
        f"the candidate needed retries in {retried:,} of {counted(trials, 'trial')}, {contrast}; "
        "the server's log should say why its requests fail"
    )
    return Finding.of(Reason.UNRELIABLE_CANDIDATE, message)


# The check that repeats of a request are fresh answers, which every error rate rests on.

_CACHE_FALSE_ALARMS = 1e-6


class _Replies:
    """Counts the pairs among replies that must not share an id."""

    def __init__(self) -> None:
        self.repeated: set[int] = set()
        """The cases that got an id twice."""
        self._seen: Counter[tuple[int | None, str | None]] = Counter()
        """Replies by case and id, where None stands for any."""
        self._pairs = self._same_case = self._same_id = self._same_both = 0

    def add(self, position: int, completion: str) -> None:
        seen = self._seen
        self._pairs += seen[None, None]
        self._same_case += seen[position, None]
        self._same_id += seen[None, completion]
        self._same_both += seen[position, completion]
        if seen[position, completion]:
            self.repeated.add(position)
        seen.update(product((None, position), (None, completion)))

    def recur_only_in_a_case(self) -> bool:
        return 2 <= self._same_both == self._same_id and self._same_case < self._pairs

    def are_cached(self) -> bool:
        if self._same_both < 2 or self._same_case == self._pairs:
            return False
        if self.recur_only_in_a_case():
            return True
        # Some servers have one id, or a few hundred. Theirs recur across cases just as often.
        by_chance = self._same_case / self._pairs
        return binomial_tail(self._same_both, self._same_id, by_chance) < _CACHE_FALSE_ALARMS


class CachingTest:
    def __init__(self, cases: Sequence[CaseInfo], *, paired: bool) -> None:
        """A `paired` request differs from its partner only in the model, which a cache may miss."""
        self._cases, self._paired = cases, paired
        self._sides: dict[Side, _Replies] = defaultdict(_Replies)
        self._together = _Replies()

    def observe(self, sheet: Sheet) -> None:
        for side, position, completion in sheet.completions:
            self._sides[side].add(position, completion)
            if self._paired:
                self._together.add(position, completion)

    def findings(self) -> list[Finding]:
        cached = [replies.repeated for replies in self._sides.values() if replies.are_cached()]
        # A pair is sent at one time, so an id from a clock or a counter is often the same for both.
        if self._together.recur_only_in_a_case():
            cached.append(self._together.repeated)
        if not cached:
            return []
        ids = [self._cases[position].id for position in sorted(set().union(*cached))]
        message = (
            f"repeats of {named_cases(ids)} came back with the id of an earlier reply, so they are"
            " not fresh trials; turn off the endpoint's response cache"
        )
        return [Finding.of(Reason.ENDPOINT_CACHES, message)]
