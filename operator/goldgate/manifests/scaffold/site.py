"""A workload and what is around it, from files or from the cluster."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from goldgate.api.kinds import DEPLOYMENT, WORKLOAD_KINDS, Kind
from goldgate.api.meta import Json
from goldgate.api.policy import GatePolicySpec
from goldgate.manifests.kube_shapes import as_stored, as_workload, initial_values
from goldgate.manifests.reading import Manifest, find, read_manifests
from goldgate.targets.kinds import kind_of
from goldgate.targets.kinds.argo_rollout import ArgoRollout
from goldgate.targets.workload import Workload
from goldgate_scorers.errors import InputError

_SHORT_NAMES = {
    **{"deploy": "deployment", "sts": "statefulSet", "lws": "leaderWorkerSet"},
    **{"ro": "argoRollout", "isvc": "inferenceService", "llmisvc": "llmInferenceService"},
}


@dataclass(frozen=True)
class WorkloadContext:
    workload: Workload
    namespace: str | None
    config_maps: dict[str, dict[str, str]]
    services: list[Json]
    existing: set[tuple[str, str]]
    """The kind and name of each suite, rollout and ConfigMap beside it."""
    policies: dict[str, GatePolicySpec]

    @property
    def key(self) -> str:
        """The one of `target` that names the workload."""
        return next(key for key, kind in WORKLOAD_KINDS.items() if kind == self.workload.kind)


def kind_and_name(text: str) -> tuple[Kind | None, str]:
    """Of NAME, or KIND/NAME as kubectl takes it."""
    given, _, name = text.rpartition("/")
    word = given.lower().partition(".")[0]
    for key, kind in WORKLOAD_KINDS.items():
        if word in (key.lower(), kind.name.lower(), kind.plural) or _SHORT_NAMES.get(word) == key:
            return kind, name
    if given:
        kinds = ", ".join(kind.name for kind in WORKLOAD_KINDS.values())
        raise InputError(f"{text} is not the name of a {kinds}: give a file with -f")
    return None, name


def template_holder(workload: Workload) -> str | None:
    """The Deployment to gate in its place, if it takes its pods from one."""
    return workload.referenced_deployment if isinstance(workload, ArgoRollout) else None


def from_files(
    paths: Sequence[Path], kind: Kind | None, name: str, namespace: str | None
) -> WorkloadContext:
    manifests = read_manifests(paths)

    def resolved(found: Manifest[Any]) -> Manifest[Any]:
        holder = (
            template_holder(as_workload(found.document))
            if found.resource["kind"] == "Rollout"
            else None
        )
        return (holder and find(manifests.of_kind(DEPLOYMENT), holder, found.namespace)) or found

    named = (
        resolved(each)
        for each in manifests.workloads
        if name in ("", each.name)
        and kind in (None, kind_of(each.resource))
        and (namespace is None or each.namespace in (None, namespace))
    )
    chosen = list({id(each): each for each in named}.values())
    if not chosen:
        known = [f"{w.namespace or ''}/{w.name}".lstrip("/") for w in manifests.workloads]
        kinds = ", ".join(kind.name for kind in WORKLOAD_KINDS.values())
        cause = f"the manifests have {', '.join(known)}" if known else f"give a {kinds} with -f"
        raise InputError(f"no such workload: {cause}")
    if len(chosen) > 1:
        places = ", ".join(
            f"{each.resource['kind'].lower()}/{each.name} at {each.document.place()}"
            for each in chosen
        )
        raise InputError(f"there are several workloads, {places}: name one, or render overlays")
    [found] = chosen
    workload, namespace = as_workload(found.document), found.namespace or namespace

    def is_beside(other: str | None) -> bool:
        return None in (other, namespace) or other == namespace

    own: list[Manifest[Any]] = [*manifests.suites, *manifests.rollouts, *manifests.config_maps]
    return WorkloadContext(
        workload,
        namespace,
        initial_values(manifests, workload, namespace),
        [as_stored(each.document) for each in manifests.services if is_beside(each.namespace)],
        {(each.document.value["kind"], each.name) for each in own if is_beside(each.namespace)},
        {each.name: each.resource.spec for each in manifests.policies if is_beside(each.namespace)},
    )
