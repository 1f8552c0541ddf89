"""What the three resources have in common: JSON, metadata, conditions, kinds and times."""

import hashlib
import json
import re
from dataclasses import dataclass
from datetime import timedelta
from typing import Annotated, Any, Literal
from urllib.parse import quote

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


def without_nulls(value: Any) -> Any:
    """A JSON value without the keys that are null, at any depth."""
    if isinstance(value, dict):
        return {key: without_nulls(item) for key, item in value.items() if item is not None}
    return list(map(without_nulls, value)) if isinstance(value, list) else value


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


# The kinds of workload that a rollout can name, and how the API server addresses a kind.


@dataclass(frozen=True, order=True)
class Kind:
    api_version: str
    name: str
    plural: str

    @property
    def group(self) -> str:
        return self.api_version.rpartition("/")[0]

    def path(self, namespace: str | None, name: str | None = None) -> str:
        parts = ["/apis" if self.group else "/api", self.api_version]
        if namespace:
            parts += ["namespaces", quote(namespace, safe="")]
        parts.append(self.plural)
        if name:
            parts.append(quote(name, safe=""))
        return "/".join(parts)


SERVICE = Kind("v1", "Service", "services")
CONFIG_MAP = Kind("v1", "ConfigMap", "configmaps")
MODEL_REWRITE = Kind("llm-d.ai/v1alpha2", "InferenceModelRewrite", "inferencemodelrewrites")
POD = Kind("v1", "Pod", "pods")
NETWORK_POLICY = Kind("networking.k8s.io/v1", "NetworkPolicy", "networkpolicies")

DEPLOYMENT = Kind("apps/v1", "Deployment", "deployments")
STATEFUL_SET = Kind("apps/v1", "StatefulSet", "statefulsets")
LEADER_WORKER_SET = Kind("leaderworkerset.x-k8s.io/v1", "LeaderWorkerSet", "leaderworkersets")
ARGO_ROLLOUT = Kind("argoproj.io/v1alpha1", "Rollout", "rollouts")
INFERENCE_SERVICE = Kind("serving.kserve.io/v1beta1", "InferenceService", "inferenceservices")
LLM_INFERENCE_SERVICE = Kind(
    "serving.kserve.io/v1alpha2", "LLMInferenceService", "llminferenceservices"
)

WORKLOAD_KINDS = {
    "deployment": DEPLOYMENT,
    "statefulSet": STATEFUL_SET,
    "leaderWorkerSet": LEADER_WORKER_SET,
    "argoRollout": ARGO_ROLLOUT,
    "inferenceService": INFERENCE_SERVICE,
    "llmInferenceService": LLM_INFERENCE_SERVICE,
}
"""By the key of `target` that names one."""

TARGET_KINDS = WORKLOAD_KINDS | {"configMap": CONFIG_MAP, "inferenceModelRewrite": MODEL_REWRITE}
"""With those that have no pods, and only tell clients a model's name."""


# Schedules and lengths of time, as people write them.

Duration = Annotated[str, Field(max_length=16, pattern=r"^([0-9]{1,4}(\.[0-9]{1,4})?[dhms])+$")]
_SECONDS = {"d": 86_400, "h": 3600, "m": 60, "s": 1}
_DAYS = "sun mon tue wed thu fri sat"
_MONTHS = "- jan feb mar apr may jun jul aug sep oct nov dec"
_NUMBERS = {name: str(n) for names in (_DAYS, _MONTHS) for n, name in enumerate(names.split())}


def length_of(duration: str) -> timedelta:
    parts = re.findall(r"([\d.]+)(\w)", duration)
    return timedelta(seconds=sum(float(number) * _SECONDS[unit] for number, unit in parts))


def for_croniter(schedule: str) -> str:
    """Rewrite a range such as 5-5 as 5, as cron reads it. croniter would read every value."""

    def single(found: re.Match[str]) -> str:
        first, last = (_NUMBERS.get(end.lower(), end).lstrip("0") for end in found.groups())
        return found[1] if first == last else found[0]

    return re.sub(r"(\w+)-(\w+)(?:/\d+)?", single, schedule)


def check_cron(value: str) -> str:
    from croniter import croniter

    # Six fields would mean seconds, and a random field would never be due.
    is_plain = len(value.split()) in (1, 5) and "r" not in (f[0] for f in value.lower().split())
    if not (is_plain and croniter.is_valid(for_croniter(value), strict=True)):
        raise ValueError('write five cron fields, such as "0 3 * * 1", or @daily or @weekly')
    return value
