"""Each kind of workload that can be gated."""

from goldgate.api.meta import Json, Kind
from goldgate.targets.kinds.apps import ArgoRollout, Deployment, LeaderWorkerSet, StatefulSet
from goldgate.targets.kinds.kserve import InferenceService, LlmInferenceService
from goldgate.targets.kinds.names import ModelRewrite, NamesConfigMap
from goldgate.targets.workload import Workload

WORKLOADS: dict[Kind, type[Workload]] = {
    each.kind: each
    for each in (
        *(Deployment, StatefulSet, LeaderWorkerSet),
        *(ArgoRollout, InferenceService, LlmInferenceService),
    )
}
TARGETS = WORKLOADS | {each.kind: each for each in (NamesConfigMap, ModelRewrite)}


def kind_of(body: Json) -> Kind | None:
    """The kind of workload that a manifest is, in whichever version it is written."""
    named = str(body.get("apiVersion")).rpartition("/")[0], body.get("kind")
    return next((kind for kind in WORKLOADS if (kind.group, kind.name) == named), None)
