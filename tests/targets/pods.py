"""Serving pods and the models that they are asked to serve."""

import re

from goldgate.api.models import Lora, ModelIdentity
from goldgate.api.replay import EngineSpec
from goldgate.api.target import TargetEntry
from goldgate.targets.fit import mismatch
from goldgate.targets.kinds.apps import Deployment
from goldgate.targets.serving import Serving, render

COMMIT, OTHER_COMMIT, BASE_DIGEST = "c" * 40, "e" * 40, "b" * 64
ADAPTER = ModelIdentity(
    uri=f"hf://acme/lora@{'a' * 40}",
    sha256="d" * 64,
    base_model=f"hf://acme/base@{COMMIT}",
    base_sha256=BASE_DIGEST,
    lora=Lora(rank=16, modules=["q_proj", "v_proj"]),
)
TRANSFORMERS = EngineSpec()
LORA = ("--enable-lora", "--lora-modules", "a=$(ADAPTER)")


def vllm(*args, **settings):
    return EngineSpec(type="vllm", args=list(args), **settings)


def container(*args, model="acme/base", **fields):
    return {"name": "vllm", "image": "vllm/vllm-openai", "args": [model, *LORA, *args]} | fields


def serving(*containers, entries=({"env": "ADAPTER"},), config_maps=None, **pod):
    deployment = {"spec": {"template": {"spec": {"containers": list(containers), **pod}}}}
    return Serving(
        Deployment(deployment), [TargetEntry(**entry) for entry in entries], config_maps or {}
    )


def differs(target, engine=TRANSFORMERS, model=ADAPTER):
    """The names that the message offers to accept, which must then be enough."""
    values = render(target.entries, model)
    if not (problem := mismatch(target, model, engine, [], values)):
        return []
    assert problem.reason == "ServingMismatch"
    names = re.search(r"acceptDifferences: \[(.*)\]", problem.message)[1].split(", ")
    assert mismatch(target, model, engine, names, values) is None
    return names
