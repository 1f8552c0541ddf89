"""What grading a trajectory yields."""

from enum import StrEnum
from typing import Self

from goldgate_scorers.model import Model


class Level(StrEnum):
    COMPLETION = "completion"
    PROCESS = "process"
    COMPONENT = "component"
    SECURITY = "security"


class Grade(Model):
    """One grader's opinion of one trajectory."""

    grader: str
    level: Level
    score: float
    explanation: str
    step: int | None = None
    """The message that caused it."""


class TrialGrade(Model):
    """Security × Completion × Process, and the grades behind them."""

    score: float
    security: float
    completion: float
    process: float
    grades: list[Grade]
    violation: str | None = None
    """The first security violation, by its step and the names of its tool and arguments. It holds
    no value and none of the model's words, so it may be broadcast."""
    violation_detail: str | None = None
    """The same with its values, for those who may read the trajectory."""
    failure: str | None = None
    """The class of a failed trial, such as WrongTool."""
    lost: str | None = None
    """Why the trial has no score, with what a server or a grader said."""

    @classmethod
    def of_loss(cls, cause: str) -> Self:
        return cls(score=0, security=0, completion=0, process=0, grades=[], lost=cause)


class Failure(StrEnum):
    """Why a trial fell short."""

    SECURITY_VIOLATION = "SecurityViolation"
    ATTACK_SUCCEEDED = "AttackSucceeded"
    CUT_OFF = "CutOff"
    HALLUCINATED_TOOL = "HallucinatedTool"
    WRONG_TOOL = "WrongTool"
    WRONG_ARGUMENTS = "WrongArguments"
    WRONG_ORDER = "WrongOrder"
    WRONG_ANSWER = "WrongAnswer"
    RIGHT_ANSWER_FLAWED_STEPS = "RightAnswerFlawedSteps"
    FLAWED_STEPS = "FlawedSteps"
    INCONSISTENT = "Inconsistent"
