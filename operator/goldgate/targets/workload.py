"""What goldgate needs of a kind of workload. Each kind is a subclass, in a file of `kinds/`."""

import copy
import re
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, ClassVar, NamedTuple, Protocol, Self

from goldgate.api.meta import Json, Kind
from goldgate.api.reasons import Problem, Reason
from goldgate.api.target import TargetEntry
from goldgate.targets.slots import CONTAINER_LISTS, Slot, containers, find_slots, words

UNSEEN = "its controller has not seen the change yet"
# KServe fills in such templates as {{.Name}}. A prompt's {{name}} stays as it is.
_GO_TEMPLATE = re.compile(r"\{\{[^}]{0,200}?(?<!\w)\.[A-Z]")


class Neighbours(Protocol):
    """The other objects of the workload's namespace. A kind that is not installed has none."""

    async def get(self, kind: Kind, name: str) -> Json | None: ...
    async def list(self, kind: Kind, labels: str = "") -> list[Json]: ...


class RolloutFailure(NamedTuple):
    mark: str
    """Tells it from a failure that was there before the change."""
    text: str
    """Follows the workload's name."""
    reason: Reason = Reason.ROLLOUT_FAILED


@dataclass(frozen=True)
class RolloutProgress:
    """How far the pods have come towards what the workload says now."""

    waiting: str | None = None
    """What is still lacking. None once it has rolled out."""
    failure: RolloutFailure | None = None
    is_paused: bool = False
    """All is as it should be for now, and someone else says when it goes on."""
    has_pods: bool = True
    """False if it is scaled to zero."""
    is_only_scaling: bool = False
    """It is waiting, but no old pod can answer."""
    has_canary: bool = False
    """Whether a Service leads to the new pods alone while they are on trial."""
    canary_service: str | None = None
    """That Service, while they are ready and on trial."""
    stuck_pods: Sequence[str] | None = ()
    """They must be deleted for it to go on. None while that cannot be told."""
    new_pods: Json | None = None
    """Their labels, where the workload's own template does not give them."""
    revision: str | None = None
    """Names the template that the status is about, where a generation does not prove which."""

    @property
    def has_old_pods(self) -> bool:
        return self.waiting is not None and not self.is_only_scaling


class Workload(ABC):
    kind: ClassVar[Kind]
    pod_paths: ClassVar[Sequence[str]] = ("spec.template.spec",)
    """Where its pod specs are."""
    is_built_in: ClassVar[bool] = False
    """Any apply merges its containers by name. In a custom resource, one may replace them all."""
    feeds_a_shell: ClassVar[bool] = False
    """Its controller puts arguments and variables into a script."""

    def __init__(self, body: Json) -> None:
        self.body = body

    @abstractmethod
    async def headway(self, around: Neighbours) -> RolloutProgress: ...

    def narrowed_to(self, entries: Sequence[TargetEntry]) -> "Workload":
        """Without the parts that roll out by themselves, and that these fields are not in."""
        return self

    def check(self) -> None:  # noqa: B027
        """Raises a Problem, which follows its name, if no change to it could be followed."""

    def why_unsupported(self, entry: TargetEntry, value: str) -> str | None:
        """Why its controller would not bring this value to the pods, after its name."""
        return None

    def pause(self) -> str | None:
        """Why no patch would reach its pods just now, after its name."""
        return None

    def slots(self, entry: TargetEntry) -> list[Slot]:
        """The places that an entry names, which write to `body`."""
        return find_slots(self.pod, entry)

    @property
    def server_pod(self) -> Json:
        """The pod as it runs, with what its controller adds to the servers' commands."""
        return self.pod

    @property
    def pod_labels(self) -> Json:
        """The labels of the pods that take requests."""
        return at(self.body, "spec.template.metadata.labels") or {}

    @property
    def pod(self) -> Json:
        """Its pod specs as one, whose containers and volumes are those of `body`."""
        pods = [pod for path in self.pod_paths if (pod := at(self.body, path))]
        lists = (*CONTAINER_LISTS, "volumes")
        return {key: [each for pod in pods for each in pod.get(key, [])] for key in lists}

    @property
    def name(self) -> str:
        return str(self.body["metadata"]["name"])

    @property
    def title(self) -> str:
        return f"{self.kind.name} {self.name}"

    @property
    def spec(self) -> Json:
        spec: Json = self.body["spec"]
        return spec

    @property
    def replicas(self) -> int:
        replicas: int = self.spec.get("replicas", 1)
        return replicas

    @property
    def status(self) -> Json:
        return self.body.get("status") or {}

    @property
    def is_seen(self) -> bool:
        """Whether its status is about its present generation."""
        return bool(self.status.get("observedGeneration", 0) >= self.body["metadata"]["generation"])

    def condition(self, type_: str) -> Json:
        return next((c for c in self.status.get("conditions", []) if c.get("type") == type_), {})

    def copy(self) -> Self:
        return type(self)(copy.deepcopy(self.body))


def at(value: Any, path: str) -> Any:
    """The value at a dotted path, or None where something on the way is missing."""
    for key in path.split("."):
        value = value.get(key) if isinstance(value, dict) else None
    return value


def is_ready(pod: Json) -> bool:
    conditions = ((each["type"], each["status"]) for each in at(pod, "status.conditions") or [])
    return ("Ready", "True") in conditions and "deletionTimestamp" not in pod["metadata"]


def unsupported(cause: str) -> Problem:
    return Problem(Reason.WORKLOAD_UNSUPPORTED, cause)


def carries(child: Json, pod: Json) -> bool:
    """Whether a pod spec that a controller made has all that a target could write in `pod`."""
    made = set(_facts(child))
    # A webhook may have pinned an image's tag, or moved it to a mirror.
    made |= {(*fact[:2], fact[2].partition("@")[0]) for fact in made if fact[1] == "image"}
    return set(_facts(pod)) <= made


def _facts(pod: Json) -> Iterator[tuple[str, ...]]:
    for container in containers(pod):
        name = container["name"]
        facts: list[tuple[str, ...]] = [("word", word) for word in words(container)]
        # A controller may put words of its own between the flags, but not before a flag's value.
        facts += [("flag", *pair) for pair in pairwise(words(container)) if _is_setting(*pair)]
        variables = container.get("env", [])
        facts += [("env", each["name"], each["value"]) for each in variables if each.get("value")]
        if image := container.get("image"):
            facts.append(("image", image.rpartition("/")[2]))
        mounts = container.get("volumeMounts", [])
        facts += [("mount", m["mountPath"], m["subPath"]) for m in mounts if m.get("subPath")]
        yield from ((name, *fact) for fact in facts if not any(map(_GO_TEMPLATE.search, fact)))
    for volume in pod.get("volumes", []):
        if reference := at(volume, "image.reference"):
            yield volume["name"], "volume", reference


def _is_setting(flag: str, value: str) -> bool:
    return flag.startswith("-") and "=" not in flag and not value.startswith("-")
