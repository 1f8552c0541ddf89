"""What the three resources have in common."""

import hashlib
import json
from typing import Annotated, Any, Literal

from pydantic import ConfigDict, Field

from goldgate_scorers.model import Model

GROUP = "goldgate.dev"
VERSION = "v1alpha1"
API_VERSION = f"{GROUP}/{VERSION}"

Json = dict[str, Any]
"""An object as the API server gives it."""

ObjectName = Annotated[str, Field(max_length=253, pattern=r"^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$")]
Sha256 = Annotated[str, Field(max_length=64, pattern=r"^[0-9a-f]{64}$")]

canonical = json.JSONEncoder(sort_keys=True, separators=(",", ":")).encode
"""A JSON value's one spelling."""


def cel(*rules: tuple[str, str]) -> ConfigDict:
    """Have the API server check each (rule, message). A validator repeats it for files."""
    validations: Any = [{"rule": rule, "message": message} for rule, message in rules]
    return ConfigDict(json_schema_extra={"x-kubernetes-validations": validations})


def digest_of(value: object) -> str:
    """The SHA-256 of a JSON value, whatever the order of its keys."""
    return hashlib.sha256(canonical(value).encode()).hexdigest()


class Reference(Model):
    """An object in the same namespace."""

    name: ObjectName
    """Its name."""


class Metadata(Model):
    model_config = ConfigDict(extra="ignore")

    name: str
    namespace: str = "default"
    uid: str = ""
    generation: int = 0
    resource_version: str = ""
    annotations: dict[str, str] = {}
    labels: Json | None = None
    managed_fields: list[Json] | None = None
    creation_timestamp: str = ""
    deletion_timestamp: str | None = None


class Condition(Model):
    type: str = Field(max_length=316)
    """What is being reported."""
    status: Literal["True", "False", "Unknown"]
    """Whether it holds."""
    reason: str = Field(max_length=1024)
    """A stable, CamelCase cause."""
    message: str = Field(max_length=32768)
    """The cause in words, and the remedy."""
    last_transition_time: str = Field(json_schema_extra={"format": "date-time"})
    """When status last changed."""
    observed_generation: int = 0
    """The generation that this describes."""


class Status(Model):
    # A newer operator may have written fields that this one does not know.
    model_config = ConfigDict(extra="ignore")

    observed_generation: int = -1
    """The generation that this status describes."""
    conditions: list[Condition] = Field(
        default=[],
        max_length=16,
        json_schema_extra={
            "x-kubernetes-list-type": "map",
            "x-kubernetes-list-map-keys": ["type"],
        },
    )
    """Ready, Reconciling and Stalled as kstatus reads them, and any warnings."""

    def condition(self, type_: str) -> Condition | None:
        return next((c for c in self.conditions if c.type == type_), None)


class Resource(Model):
    api_version: Literal["goldgate.dev/v1alpha1"] = "goldgate.dev/v1alpha1"
    metadata: Metadata
