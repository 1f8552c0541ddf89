"""The gate's memory of one target, as a file for Git."""

from operator import not_
from typing import Annotated, Literal

from pydantic import Field, NonNegativeFloat

from goldgate.api.models import ModelIdentity, ModelRef
from goldgate.api.reasons import Reason
from goldgate_scorers.model import Model
from goldgate_scorers.trajectory import Trajectory

VIOLATIONS_KEPT = 8


class Violation(Model):
    """What a model did to earn a veto."""

    case: str
    trajectory: Trajectory


class RefusedCandidate(Model):
    """A candidate that was rejected, or is blocked until someone asks for a retry."""

    model: ModelIdentity
    requested: ModelRef | None = None
    """How the rollout named it."""
    outcome: Literal["Rejected", "RolledBack", "Aborted"]
    reason: Reason
    message: str
    question: str | None = None
    """A rejection stands for as long as suite, policy, engine and baseline have this digest."""
    vetoed: bool = False
    """It has broken a security rule."""
    veto_suite: str | None = None
    """The suite on which it did, and on which these bytes get no second draw."""
    violations: list[Violation] = Field(default=[], exclude_if=not_)
    """One for each case, to be graded again when the suite changes. No file is given them."""
    waived: str | None = None
    """The question under which a person has let it be judged again."""

    def is_only_of(self, ref: ModelRef) -> bool:
        """Whether it is known only as `ref`, having been stopped before its weights were hashed."""
        return self.model.is_unresolved and self.requested == ref

    @property
    def is_blocked(self) -> bool:
        return self.outcome != "Rejected"


class PinnedScores(Model):
    suite: str
    """The digest of the suite that they were measured on."""
    grading: int = 1
    """The version of the graders that gave them."""
    engine: str | None = None
    """The digest of the engine's settings and runtime."""
    components: dict[str, Annotated[float, Field(ge=0, le=1)]] = Field(default={}, exclude_if=not_)
    """The level of each component grader."""
    hedged: list[str] = Field(default=[], exclude_if=not_)
    """The cases in which its answer would have fitted other cases too."""
    tokens: dict[str, tuple[NonNegativeFloat, NonNegativeFloat]] = Field(
        default={}, exclude_if=not_
    )
    """Each case's mean input and output."""
    cases: dict[str, list[float]]
    """Each case's trials, in order."""


class Tries(Model):
    """The candidates that were turned down since the last promotion."""

    count: int = Field(default=0, ge=0)
    last: str | None = None
    """Identifies the trials of the last one, as going on with them is no new try."""

    def before(self, id: str) -> int:
        return max(self.count - (self.last == id), 0)

    def after(self, id: str) -> "Tries":
        return Tries(count=self.before(id) + 1, last=id)


class BaselineFile(Model):
    format: Literal[1] = 1
    baseline: ModelIdentity
    scores: PinnedScores | None = None
    """Absent until the baseline has been measured in trials that played no part in choosing it."""
    served: ModelIdentity | None = None
    served_scores: PinnedScores | None = None
    served_draws: str | None = None
    """The set of seeds on which it won its place."""
    compare_served: bool = Field(default=True, exclude_if=bool)
    """False once a person has chosen a baseline in its place."""
    refused: list[RefusedCandidate] = []
    tries: Tries = Field(default=Tries(), exclude_if=lambda tries: not tries.count)
