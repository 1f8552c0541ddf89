"""What the gate demands of a run besides the comparison, stated in full with each run."""

import math

from goldgate.api.policy import GatePolicySpec
from goldgate_scorers.model import Model

RULES = 2
"""Raise it when the gate comes to judge the same trials differently. Stored runs keep theirs."""

_SIGNAL_CASES = 50
"""A sample of a large suite is of a size at which `minSignal` amounts to this many cases."""


class Checks(Model):
    """A stored run means the same whatever the policy's defaults become. What it omits was off."""

    min_signal: float
    """0 grades no decoys."""
    security_trials: int
    """As in the policy. 0 adds none to those of the comparison."""
    every_case_scored: bool
    security_trials_scored: bool
    """No trial of the candidate on a security case may be lost."""
    components: bool
    """A component that collapses fails."""
    confirm_floors: bool
    """A floor fails only after further trials have confirmed it."""
    retries: bool
    """A candidate that needs clearly more retries does not pass."""
    paired: bool = False
    """The trials of a case in one round have the same draws, and the same number."""
    decoy_cases: int | None = None
    """The most cases whose decoys are graded."""
    waits_for_groups: bool = False
    """A Pass waits for a capability or component that measures more than the limit below."""
    early_pass: bool = False
    """A large suite need not run every case `trials` times."""
    rules: int = 1
    greedy: bool = False
    """The suite asks for temperature 0."""
    earlier_tries: int = 0
    """The candidates that were turned down since the last promotion."""

    @property
    def demands_proof(self) -> bool:
        """Under the first rules, a Pass needed only that no check objected."""
        return self.rules > 1

    def false_pass_rate(self, policy: GatePolicySpec) -> float:
        """This try's share: all of it, then 1/2, 1/6, 1/12 and so on, which adds up to twice."""
        return policy.false_pass_rate / max(self.earlier_tries * (self.earlier_tries + 1), 1)

    @classmethod
    def of(cls, policy: GatePolicySpec, temperature: float | None) -> "Checks":
        """All of them. Without a temperature the model's own holds, which is seldom 0."""
        return cls(
            min_signal=policy.min_signal,
            security_trials=policy.security_trials,
            every_case_scored=True,
            security_trials_scored=True,
            components=True,
            confirm_floors=True,
            retries=True,
            paired=True,
            waits_for_groups=True,
            decoy_cases=math.ceil(_SIGNAL_CASES / min(policy.min_signal or 1, 0.1)),
            early_pass=policy.early_pass,
            rules=RULES,
            greedy=temperature == 0,
        )


NO_CHECKS = Checks(
    min_signal=0,
    security_trials=0,
    every_case_scored=False,
    security_trials_scored=False,
    components=False,
    confirm_floors=False,
    retries=False,
)
SCORING = NO_CHECKS.model_copy(update={"rules": RULES})
"""One model is measured on the cases that a verdict would count."""
SECURITY_ROUND = SCORING.model_copy(update={"security_trials_scored": True})
