"""A workload and what is around it, read from the cluster for `goldgate init`."""

from goldgate.api.kinds import DEPLOYMENT, SERVICE, Kind
from goldgate.api.meta import Json
from goldgate.api.policy import GatePolicy
from goldgate.cli.cluster.connection import Cluster
from goldgate.kube.client import CONFIG_MAP, POLICY, ROLLOUT, SUITE
from goldgate.manifests.scaffold.site import WorkloadContext, template_holder
from goldgate.targets.kinds import WORKLOADS
from goldgate.targets.serving import config_map_names
from goldgate_scorers.errors import InputError


def from_cluster(cluster: Cluster, kind: Kind, name: str) -> WorkloadContext:
    """Only reads."""
    kube, namespace = cluster.kube, cluster.rollout_namespace
    body = cluster.call(kube.get(kind, namespace, name))
    if body is None:
        raise InputError(f"there is no {kind.name} {name} in namespace {namespace}")
    workload = WORKLOADS[kind](body)
    if holder := template_holder(workload):
        return from_cluster(cluster, DEPLOYMENT, holder)

    def listed(kind: Kind) -> dict[str, Json]:
        # Without a name, this gives the list, or nothing where goldgate is not installed yet.
        found = cluster.call(kube.get(kind, namespace, "")) or {}
        return {item["metadata"]["name"]: item for item in found.get("items", [])}

    maps, initial = listed(CONFIG_MAP), config_map_names(workload)
    return WorkloadContext(
        workload,
        namespace,
        {each: found.get("data", {}) for each, found in maps.items() if each in initial},
        list(listed(SERVICE).values()),
        {(CONFIG_MAP.name, each) for each in maps}
        | {(kind.name, each) for kind in (SUITE, ROLLOUT) for each in listed(kind)},
        {each: GatePolicy.model_validate(found).spec for each, found in listed(POLICY).items()},
    )
