"""Who is told, and of what: the `notifications` key of the operator's settings."""

from enum import StrEnum
from typing import Literal, Self

from pydantic import Field, model_validator

from goldgate_scorers.model import Model


class Event(StrEnum):
    PASSED = "Passed"
    REJECTED = "Rejected"
    INCONCLUSIVE = "Inconclusive"
    AWAITING_APPROVAL = "AwaitingApproval"
    PROMOTED = "Promoted"
    ROLLED_BACK = "RolledBack"
    RETRYING = "Retrying"
    ERROR = "Error"
    STUCK = "Stuck"
    DRIFTED = "Drifted"
    DRIFT_CLEARED = "DriftCleared"
    SERVING_FAILS_SUITE = "ServingFailsSuite"
    SERVING_CHANGED = "ServingChanged"


class Receiver(Model):
    type: Literal["webhook", "slack"] = "webhook"
    url: str | None = Field(default=None, repr=False)
    url_env: str | None = Field(default=None, pattern=r"^[A-Za-z_][A-Za-z0-9_]*$")
    """The operator's environment variable that holds the URL."""
    events: list[Event] | None = None
    """Unset: all."""
    namespaces: list[str] | None = None
    """Whose rollouts it hears of. Unset: anyone's."""

    @model_validator(mode="after")
    def _has_one_address(self) -> Self:
        if (self.url is None) == (self.url_env is None):
            raise ValueError("give either url or urlEnv")
        return self
