"""What the gate is given: the question, the rounds it asked for and the trials that came back."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from goldgate.api.models import Side
from goldgate.api.policy import GatePolicySpec
from goldgate.gate.checks import NO_CHECKS, Checks

_LARGE_SUITE = 100
"""Stored verdicts rest on this number."""


@dataclass(frozen=True, slots=True)
class CaseInfo:
    id: str
    capability: str | None = None
    must_pass: bool = False
    metrics: frozenset[str] = frozenset()
    """The names of the graders that apply to it."""
    guards: frozenset[str] = frozenset()
    """Those of them that can raise a veto. A case with any is a security case."""
    components: frozenset[str] = frozenset()
    """Those of them that grade one component, and play no part in the score."""
    decoys: int = 0
    """How many wrong answers it has, numbered from 1. None where doing nothing is right."""
    has_own_rule: bool = False
    """It states a security rule itself, rather than only falling under one of the suite's."""
    answer: str | None = None
    """Equal for cases that one fixed reply would get right."""
    unproven: frozenset[str] = frozenset()
    """The graders that are not known to accept any answer."""
    is_in_crowd: bool = False
    """Over half of the suite asks this in nearly the same words, and expects the same."""
    is_copy: bool = False
    """An earlier case differs only in its id and metadata."""
    is_exact_copy: bool = False
    """An earlier case differs only in its id."""


class StoredFacts(NamedTuple):
    """What is kept of a rival that is not run, besides its scores."""

    tokens: Mapping[str, tuple[float, float]] = {}
    """By case, the mean input and output of a trial."""
    hedged: Sequence[str] = ()
    """The cases in which its answer would have fitted other cases too."""


@dataclass(frozen=True)
class GateInput:
    """Everything that is fixed before the first trial."""

    cases: Sequence[CaseInfo]
    policy: GatePolicySpec
    trials: int
    seed: int
    """Drives the choice of cases in later rounds."""
    extensions: int = 0
    """Each one adds another `maxTrials` to the budget."""
    compare: bool = True
    """False measures the candidate alone, against the veto, mustPass and thresholds."""
    reference: Mapping[str, Sequence[float]] | None = None
    """Scores by case of a baseline that cannot be run again, and so is not."""
    serving: bool = False
    """Also compare with what is serving, which is not the baseline."""
    serving_reference: Mapping[str, Sequence[float]] | None = None
    """Its scores by case, if it cannot be run again."""
    checks: Checks = NO_CHECKS
    stored_facts: Mapping[Side, StoredFacts] = field(default_factory=dict)

    @property
    def passes_early(self) -> bool:
        return self.checks.early_pass and self.compare and len(self.cases) >= _LARGE_SUITE

    @property
    def whole_rounds(self) -> int:
        """How many of the opening rounds are sure to run every case on every side."""
        return 1 if self.passes_early else self.trials

    @property
    def rivals(self) -> dict[Side, Mapping[str, Sequence[float]] | None]:
        """What the candidate is compared with, each with its stored scores if it is not run."""
        serving = {Side.SERVING: self.serving_reference} if self.serving else {}
        return {Side.BASELINE: self.reference, **serving} if self.compare else {}


class TrialKey(NamedTuple):
    side: Side
    case: str
    number: int
    """Counts the candidate's trials of this case, from 1. A rival's has that of its partner."""


@dataclass(frozen=True, slots=True)
class Round:
    """The cases to run once more, fixed before any of them is."""

    number: int
    probabilities: Sequence[float]
    """Each case's chance of being chosen, in the question's order."""
    chosen: Sequence[int]
    """Positions in the question's cases."""
    sides: Sequence[Side] | None = None
    """The models that run them, if that is not every one in the question."""


@dataclass(frozen=True, slots=True)
class ScoredTrial:
    key: TrialKey
    score: float = 0.0
    metrics: Mapping[str, float] = field(default_factory=dict)
    """completion, process and each grader's score, by name."""
    violation: str | None = None
    failure: str | None = None
    """The class of a failed trial."""
    lost: str | None = None
    """Why there is no score: a transport or grader error that running it again did not mend."""
    retries: int = 0
    """Requests that were repeated after a server or transport error."""
    completion: str | None = None
    """Stands for the id that the server gave its first reply."""
    input_tokens: int | None = None
    output_tokens: int | None = None
    seconds: float | None = None
    """None where the time says nothing of the model, as for a trial from the cache."""
    characters: int | None = None
    """Of all that the model wrote, which stands in where a server counts no tokens."""
    reply: str | None = None
    """Equal for trials in which the model wrote the same."""
    hedged: bool = False
    """It copies the question, or would do as well for another. Only a first trial is tried."""
    tool_fault: bool = False
    """It fell short after a tool failed on a call that was not the model's mistake."""
    model_calls: int = 0
    """The requests that this run made for it, to the model and any simulated user."""
    judge_calls: int = 0
