"""What every grader is."""

from abc import abstractmethod
from typing import ClassVar, NamedTuple

from goldgate_scorers.cases import Case
from goldgate_scorers.grades import Failure, Level
from goldgate_scorers.model import Model
from goldgate_scorers.trial import Trial


class Judgement(NamedTuple):
    score: float
    """From 0 to 1."""
    explanation: str
    step: int | None = None
    """The message that caused it."""
    failure: Failure | None = None


class Grader(Model):
    """A subclass's fields are its `config`."""

    level: ClassVar[Level]

    def checks(self) -> set[str]:
        """The keys of `expected` that it enforces, such as output."""
        return set()

    def applies_to(self, case: Case) -> bool:
        """Whether the case gives it something to judge. Raises InputError if that is unsound."""
        return True

    @abstractmethod
    def grade(self, trial: Trial) -> Judgement:
        """Raises GraderError when the trajectory does not hold enough to tell."""
