"""The check that no capability or component has collapsed behind a good average: a bet each."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from goldgate.gate.arrays import ROUNDING, Floats
from goldgate.gate.evidence import CaseInfo, GateInput
from goldgate.gate.ledger import Ledger
from goldgate.gate.reference import StoredBaseline, discount
from goldgate.gate.sequential import Drops

SHARE_OF_FALSE_FAILS = 0.2
"""Of a comparison's, for all capabilities and components. The test of the mean has the rest."""
_MOST_AT_RISK = 0.8
PATIENCE = 25
"""A Pass waits for a capability whose collapse is on course to be shown by this round."""


def by_capability(cases: Sequence[CaseInfo]) -> dict[str, list[int]]:
    """The positions of each capability's cases."""
    members: dict[str, list[int]] = {}
    for position, case in enumerate(cases):
        if case.capability is not None:
            members.setdefault(case.capability, []).append(position)
    return members


class Groups(NamedTuple):
    """Groups of one kind, each of which is judged by itself."""

    kind: str
    members: dict[str, list[int]]
    """Positions of cases or, for components, their columns."""
    limit: float
    of_components: bool = False


def groups_of(question: GateInput, ledger: Ledger, *, is_stored: bool) -> list[Groups]:
    """Those that have members. Stored scores are of whole trials only."""
    policy, cases = question.policy, question.cases
    limit, components = policy.capability_regression, {} if is_stored else ledger.components.members
    rest = [position for position, case in enumerate(cases) if not case.is_in_crowd]
    is_crowded = question.checks.demands_proof and 0 < len(rest) < len(cases)
    uncrowded = {f"the {len(rest):,} cases that are not near copies": rest} if is_crowded else {}
    found = (
        Groups("capability", by_capability(cases), limit),
        Groups("component", components, limit, of_components=True),
        Groups("the score of", uncrowded, policy.regression),
    )
    return [groups for groups in found if groups.members]


class CollapseTest:
    """Of groups of scores. One that has not collapsed is said to have in 1 run of `odds`."""

    def __init__(
        self,
        members: dict[str, list[int]],
        limit: float,
        odds: float,
        reference: StoredBaseline | None,
    ) -> None:
        self.members = members
        groups = list(members.values())
        self._limit = limit
        self._bar = math.log(odds)
        self._order = np.array([position for group in groups for position in group], dtype=int)
        self._sizes = np.array([len(group) for group in groups], dtype=int)
        self._starts = self._sizes.cumsum() - self._sizes
        self._errors = np.array([reference.error(g) if reference else 0.0 for g in groups])
        self._log_wealth = np.zeros(len(groups))
        self._log_wealth_against = np.zeros(len(groups))
        self._staked = np.zeros(len(groups))
        self._rounds = 0

    def observe(self, drops: Drops) -> None:
        if not self.members:
            return
        chances = drops.chances[self._order]
        # A group with a case that had no chance gets no stake.
        weights = drops.chosen[self._order] / np.where(chances > 0, chances, 1)
        stakes = np.minimum.reduceat(chances, self._starts) * (_MOST_AT_RISK / (1 + self._limit))
        weights *= stakes.repeat(self._sizes)
        for wealth, margins in (
            (self._log_wealth, drops.best - self._limit),
            (self._log_wealth_against, self._limit - drops.worst),
        ):
            wealth += np.add.reduceat(np.log1p(weights * margins[self._order]), self._starts)
        self._staked += stakes
        self._rounds += 1

    def collapsed(self) -> list[str]:
        """Shown to have dropped by more than `capabilityRegression`."""
        return self._reaching(self._bar)

    def suspect(self) -> list[str]:
        """A small capability needs more rounds to show a collapse than the suite needs to pass."""
        return self._reaching(self._bar * min(self._rounds / PATIENCE, 1))

    def fallen(self) -> list[str]:
        """Those that look more collapsed than not, while there is time to show it."""
        leads = self._log_wealth - self._log_wealth_against
        return self._with_wealth(leads, ROUNDING, self._bar) if self._rounds < PATIENCE else []

    def uncleared(self, rate: float) -> list[str]:
        """Those whose collapse has not been ruled out, at this rate of error."""
        bar = -math.log(rate)
        cleared = set(self._with_wealth(self._log_wealth_against, bar, bar))
        return [name for name in self.members if name not in cleared]

    def _reaching(self, level: float) -> list[str]:
        return self._with_wealth(self._log_wealth, level, self._bar)

    def _with_wealth(self, log_wealth: Floats, level: float, bar: float) -> list[str]:
        if not self.members or log_wealth.max() < level:
            return []
        exposures = self._staked * self._sizes * self._errors
        return [
            name
            for name, wealth, exposure in zip(self.members, log_wealth, exposures, strict=True)
            if wealth - discount(exposure, bar) >= level
        ]
