"""Checks the shape of workloads, Services and ConfigMaps in files, as an API server would."""

from dataclasses import replace
from functools import cache
from types import GenericAlias
from typing import Any

from pydantic import Field, create_model

from goldgate.api.meta import Json, without_nulls
from goldgate.manifests.reading import Manifests, namesakes
from goldgate.targets.kinds import TARGETS
from goldgate.targets.serving import config_map_names
from goldgate.targets.workload import Workload
from goldgate_scorers.golden.documents import Document
from goldgate_scorers.golden.fields import validate

# Only what goldgate reads is described. A dict is an object, [x] is a list of x, and a key that
# ends in ! is required. A list that is required must not be empty.
_Shape = dict[str, Any]

_TEXTS = dict[str, str]
_NAMED: _Shape = {"name!": str}
_KEY = _NAMED | {"key!": str}
_SETTINGS: _Shape = {
    "image": str,
    "workingDir": str,
    "command": [str],
    "args": [str],
    "env": [_NAMED | {"value": str, "valueFrom": {"secretKeyRef": _KEY, "configMapKeyRef": _KEY}}],
    "envFrom": [{"prefix": str, "configMapRef": _NAMED, "secretRef": _NAMED}],
    "ports": [Json],
    "resources": {"limits": Json, "requests": Json},
    "volumeMounts": [_NAMED | {"mountPath!": str, "subPath": str}],
}
_CONTAINER = _NAMED | _SETTINGS
_SOURCE: _Shape = {"configMap": {"name": str, "items": [{"key!": str, "path!": str}]}}
_VOLUME = _SOURCE | _NAMED | {"projected": {"sources": [_SOURCE]}, "image": _TEXTS}
_REST_OF_POD: _Shape = {"initContainers": [_CONTAINER], "volumes": [_VOLUME]}
_PARTIAL_POD = {"containers": [_CONTAINER], **_REST_OF_POD}
_METADATA = {"labels": _TEXTS, "annotations": _TEXTS, "ownerReferences": [_NAMED | {"kind!": str}]}
_TEMPLATE = {"metadata": _METADATA, "spec!": {"containers!": [_CONTAINER], **_REST_OF_POD}}
_ROLE: _Shape = {"template": _PARTIAL_POD, "worker": _PARTIAL_POD}

_RULE: _Shape = {"matches": [{"model!": {"value!": str}}], "targets": [{"modelRewrite!": str}]}
_WORKLOAD_SPECS: dict[str, _Shape] = {
    "Deployment": {"template!": _TEMPLATE},
    "StatefulSet": {"template!": _TEMPLATE},
    "Rollout": {"template": _TEMPLATE, "workloadRef": _NAMED | {"kind": str}},
    "LeaderWorkerSet": {
        "leaderWorkerTemplate!": {"leaderTemplate": _TEMPLATE, "workerTemplate!": _TEMPLATE}
    },
    "InferenceService": {
        "predictor!": {**_PARTIAL_POD, "model": {"name": str, **_SETTINGS, "storageUri": str}}
    },
    "LLMInferenceService": {
        **_ROLE,
        "model": {"uri": str, "name": str, "lora": {"adapters": [_NAMED | {"uri!": str}]}},
        "prefill": _ROLE,
    },
}
_SHAPES: dict[str, _Shape] = {
    **{kind: {"metadata!": _METADATA, "spec!": spec} for kind, spec in _WORKLOAD_SPECS.items()},
    "Service": {"spec!": {"selector": _TEXTS, "ports": [{"port!": int}]}},
    "ConfigMap": {"metadata": _METADATA, "data": _TEXTS},
    "InferenceModelRewrite": {"metadata": _METADATA, "spec!": {"rules!": [_RULE]}},
}


@cache
def _model_of(kind: str) -> Any:
    return _type_of(_SHAPES[kind])


def _type_of(shape: Any) -> Any:
    if isinstance(shape, list):
        return GenericAlias(list, _type_of(shape[0]))
    if not isinstance(shape, dict):
        return shape
    fields: dict[str, Any] = {}
    for key, inner in shape.items():
        required = Field(min_length=1 if isinstance(inner, list) else None)
        fields[key.removesuffix("!")] = _type_of(inner), required if key.endswith("!") else None
    return create_model("Shape", **fields)


def as_stored(document: Document) -> Json:
    """The object as the API server would keep it, or an InputError with the line at fault."""
    value: Json = without_nulls(document.value)
    validate(_model_of(value["kind"]), replace(document, value=value), strict=True)
    return value


def as_workload(document: Document) -> Workload:
    [kind] = (each for each in TARGETS if each.name == document.value["kind"])
    return TARGETS[kind](as_stored(document))


def initial_values(
    manifests: Manifests, workload: Workload, namespace: str | None
) -> dict[str, dict[str, str]]:
    """The data of the ConfigMaps that set it up, if they are among the manifests, unpatched."""
    named = (namesakes(manifests.config_maps, n, namespace) for n in config_map_names(workload))
    only = (found[0] for found in named if len(found) == 1)
    return {found.name: as_stored(found.document).get("data", {}) for found in only}
