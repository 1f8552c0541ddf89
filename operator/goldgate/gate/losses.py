"""When so many trials have no score that the rest cannot be judged by."""

import numpy as np

from goldgate.gate.arrays import CANDIDATE
from goldgate.gate.evidence import GateInput
from goldgate.gate.ledger import Ledger, Sheet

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
        """Of a round that may still be running."""
        self._outage |= self._is_outage(changed)

    def observe(self, sheet: Sheet) -> None:
        self._trials += sheet.size
        self._lost += sheet.lost
        self.settled = self._lost > 0 and self._too_lossy(sheet)

    @property
    def certain(self) -> bool:
        """Too many already, whatever the trials that are running bring."""
        return self._outage or sum(self._ledger.lost.values()) > self._allowance(self._ledger.asked)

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
