"""Gated fields, in Deployments as people write them."""

import copy
import json

import pytest
import yaml

from goldgate.api.models import ModelIdentity, ModelRef
from goldgate.api.reasons import Problem
from goldgate.api.replay import EngineSpec
from goldgate.api.rollout import AdapterRollout
from goldgate.api.target import Target, TargetEntry
from goldgate.release.permissions import check_workload
from goldgate.targets.fit import mismatch
from goldgate.targets.kinds.apps import Deployment
from goldgate.targets.serving import Serving, always_means, parse, render

COMMIT, DIGEST = "c" * 40, "d" * 64
ADAPTER = ModelIdentity(
    uri=f"hf://acme/lora@{COMMIT}/v2",
    sha256=DIGEST,
    base_model=f"hf://acme/base@{COMMIT}",
    base_sha256="b" * 64,
)


def serving(container, *entries, config_maps=None, **pod):
    pod = {"containers": [{"name": "server", "image": "server:1", **container}], **pod}
    metadata = {"name": "support", "uid": "u", "resourceVersion": "7"}
    deployment = {"metadata": metadata, "spec": {"template": {"spec": pod}}}
    return Serving(
        Deployment(deployment), [TargetEntry(**entry) for entry in entries], config_maps or {}
    )


def assert_only_change(target, old, new, written=None):
    """The pod is the same, byte for byte, but for one occurrence."""
    [entry] = target.entries
    before = copy.deepcopy(target.workload.pod)
    after = target.patched({entry.field: new}).pod
    assert target.explicit == {entry.field: old}
    assert target.workload.pod == before
    old_text, new_text = (json.dumps(text)[1:-1] for text in (old, written or new))
    parts = json.dumps(before).split(old_text)
    assert json.dumps(after) in [
        old_text.join(parts[:n]) + new_text + old_text.join(parts[n:]) for n in range(1, len(parts))
    ]


LORAS = {"flag": "--lora-modules", "item": "sql"}


@pytest.mark.parametrize(
    ("container", "entry"),
    [
        ({"args": ["--lora-modules", "sql-2=/x", "sql=/old", "--port", "80"]}, LORAS),
        ({"args": ["--lora-modules=sql=/old", "sql=positional"]}, LORAS),
        ({"command": ["vllm", "--lora-modules"], "args": ["a=/x", "sql=/old"]}, LORAS),
        ({"args": ["--lora-modules", "a=/x", "--lora-modules", "sql=/old"]}, LORAS),
        ({"args": ["--lora-modules", '{"path" :"/old",  "name":"sql"}']}, LORAS),
        ({"args": ["--lora-modules", '{"lora_name":"sql","lora_path":"/old"}']}, LORAS),
        ({"command": ["vllm", "--model", "/old", "--model-impl", "x"]}, {"flag": "--model"}),
        ({"env": [{"name": "L", "value": "sql-2=/x, sql=/old,b=/y"}]}, {"env": "L", "item": "sql"}),
        ({"image": "/old"}, {"image": "server"}),
        ({"volumeMounts": [{"mountPath": "/a", "subPath": "/old"}]}, {"subPath": "/a"}),
    ],
)
def test_one_entry_changes_and_its_siblings_stay(container, entry):
    assert_only_change(serving(container, entry), "/old", "/new")


def test_an_image_volume():
    volumes = [{"name": "data"}, {"name": "lora", "image": {"reference": "lora:1"}}]
    assert_only_change(serving({}, {"imageVolume": "lora"}, volumes=volumes), "lora:1", "lora:2")


def test_a_value_inside_json_stays_a_string():
    target = serving({"args": ["--lora-modules", '{"name": "sql", "path": "/old"}']}, LORAS)
    assert_only_change(target, "/old", 'a", "name": "b', r"a\", \"name\": \"b")


@pytest.mark.parametrize(
    ("file", "entry", "old", "new"),
    [
        (
            "vllm_args_initcontainer",
            {"flag": "--lora-modules", "item": "sql-lora-1"},
            "/adapters/yard1/llama-2-7b-sql-lora-test_1",
            "/adapters/new",
        ),
        (
            "vllm_json_modules_sidecar",
            {"flag": "--lora-modules", "item": "food-review-1"},
            "SriSanth2345/Qwen-1.5B-Tweet-Generations",
            "acme/lora",
        ),
        (
            "tgi_env",
            {"env": "LORA_ADAPTERS", "item": "google-cloud-partnership/gemma-2-2b-it-lora-sql"},
            "google-cloud-partnership/gemma-2-2b-it-lora-sql",
            f"google-cloud-partnership/gemma-2-2b-it-lora-sql@{COMMIT}",
        ),
        (
            "vllm_command_runtime_lora",
            {"flag": "--model"},
            "Qwen/Qwen2.5-Coder-1.5B-Instruct",
            "a/b",
        ),
    ],
)
def test_public_manifests(public_data, file, entry, old, new):
    target = public(public_data, file, entry)
    assert_only_change(target, old, new)
    assert "loads the base model" in mismatch(target, ADAPTER, EngineSpec(), []).message


def test_a_public_shell_string_is_refused(public_data):
    with pytest.raises(Problem, match=r"ShellString.*list of words"):
        _ = public(
            public_data, "vllm_shell_string_no_lora", {"flag": "--served-model-name"}
        ).explicit


def public(public_data, file, entry):
    documents = yaml.safe_load_all((public_data / f"manifests/{file}.yaml").read_text())
    deployment = next(d for d in documents if d and d["kind"] == "Deployment")
    return Serving(Deployment(deployment), [TargetEntry(**entry)], {})


ADAPTER_ENV = {"env": "ADAPTER"}
USES = {"args": ["$(ADAPTER)"]}


@pytest.mark.parametrize(
    ("container", "entry", "reason"),
    [
        ({"args": ["$$(ADAPTER)"]}, ADAPTER_ENV, "EnvNotReferenced"),
        (
            USES | {"env": [{"name": "X", "value": "a=$(ADAPTER)"}]},
            ADAPTER_ENV,
            "IndirectReference",
        ),
        (USES | {"env": [{"name": "ADAPTER", "valueFrom": {}}]}, ADAPTER_ENV, "IndirectReference"),
        (USES, ADAPTER_ENV | {"container": "sidecar"}, "TargetNotFound"),
        ({"args": ["--lora-modules", "sql-2=/x"]}, LORAS, "TargetNotFound"),
        (
            {"args": ["--lora-modules", "a=/x", "b=/y"]},
            {"flag": "--lora-modules"},
            "TargetAmbiguous",
        ),
        ({"command": ["sh", "-c", "vllm --lora-modules sql=/x"]}, LORAS, "ShellString"),
        ({"command": ["sh", "-c", "vllm --lora-modules=sql=/x"]}, LORAS, "ShellString"),
    ],
)
def test_what_cannot_be_gated_is_refused(container, entry, reason):
    with pytest.raises(Problem, match=reason):
        _ = serving(container, entry).explicit


@pytest.mark.parametrize(
    ("container", "entry", "value"),
    [
        ({"env": [{"name": "L", "value": "sql=/x"}]}, {"env": "L", "item": "sql"}, "/y,evil=/z"),
        ({"env": [{"name": "L", "value": "acme/a@1"}]}, {"env": "L", "item": "acme/a"}, "acme/b@2"),
        ({"args": ["--model", "a"]}, {"flag": "--model"}, "--trust-remote-code"),
        ({"command": ["/bin/bash", "-ec", "serve $(ADAPTER)"]}, ADAPTER_ENV, "a; rm -r /"),
    ],
)
def test_a_value_that_would_not_stay_one_value_is_refused(container, entry, value):
    target = serving(container, entry)
    with pytest.raises(Problem, match="UnwritableValue"):
        target.patch({target.entries[0].field: value})


def test_an_env_entry_is_applied_to_each_container_that_refers_to_it_and_nothing_else_is():
    fetch = {"name": "fetch", "command": ["sh", "-c", 'goldgate fetch "$(ADAPTER)" /lora']}
    env = {"env": [{"name": "PORT", "value": "80"}]}
    target = serving(USES | env, ADAPTER_ENV, initContainers=[fetch, {"name": "other"}])
    patch = target.patch({"env:ADAPTER": ADAPTER.value})
    entry = [{"name": "ADAPTER", "value": f"hf://acme/lora@{COMMIT}/v2#sha256={DIGEST}"}]
    assert patch.server_side
    assert patch.body["metadata"] == {"name": "support", "resourceVersion": "7"}
    assert patch.body["spec"]["template"]["spec"] == {
        "initContainers": [{"name": "fetch", "env": entry}],
        "containers": [{"name": "server", "env": entry}],
    }


def test_the_first_value_comes_from_the_last_env_from_that_has_it():
    sources = [{"configMapRef": {"name": "a"}}, {"configMapRef": {"name": "b"}, "prefix": "ADA"}]
    maps = {"a": {"ADAPTER": "first"}, "b": {"PTER": "second"}}
    target = serving(USES | {"envFrom": sources}, ADAPTER_ENV, config_maps=maps)
    assert (target.explicit, target.effective) == ({"env:ADAPTER": None}, {"env:ADAPTER": "second"})


@pytest.mark.parametrize(
    ("template", "uri", "value"),
    [
        (None, ADAPTER.uri, f"hf://acme/lora@{COMMIT}/v2#sha256={DIGEST}"),
        ("{repo}@{revision}", ADAPTER.uri, f"acme/lora@{COMMIT}"),
        ("{{{digest}}}", ADAPTER.uri, f"{{{DIGEST}}}"),
        ("/models/{path}", ADAPTER.uri, "/models/v2"),
        ("/models/{path}", "s3://bucket/a/b", "/models/a/b"),
        ("{repo}", "hf://gpt2", "gpt2"),
        ("{repo} {revision} {path}", "hf://acme/lora@refs/pr/7/v2", "acme/lora refs/pr/7 v2"),
    ],
)
def test_templates(template, uri, value):
    model = ADAPTER.model_copy(update={"uri": uri})
    assert render([TargetEntry(env="A", value=template)], model) == {"env:A": value}


def test_a_models_text_cannot_expand_another_variable():
    entry = TargetEntry(env="A")
    [value] = render([entry], ModelIdentity(model="$(HF_TOKEN)")).values()
    assert value == "$$(HF_TOKEN)"
    assert parse(entry, value, loads_weights=False) == ModelRef(model="$(HF_TOKEN)")


@pytest.mark.parametrize("template", ["{uri.__class__}", "{nope}", "{uri!r}", "{0}", "{uri"])
def test_a_template_holds_placeholders_only(template):
    with pytest.raises(ValueError, match="value"):
        TargetEntry(env="A", value=template)


def test_a_field_cannot_be_named_twice():
    with pytest.raises(ValueError, match="twice"):
        Target(deployment="a", set=[{"env": "A"}, {"env": "A", "container": "b"}])


@pytest.mark.parametrize(
    ("ref", "fixed"),
    [
        ({"uri": f"hf://acme/lora@{COMMIT}"}, True),
        ({"uri": "/adapters/a", "sha256": DIGEST}, True),
        ({"uri": "hf://acme/lora@ccccccc"}, True),
        ({"uri": "hf://acme/lora@20300101"}, False),
        ({"uri": "hf://acme/lora@main"}, False),
        ({"uri": "s3://bucket/a"}, False),
    ],
)
def test_which_references_cannot_move(ref, fixed):
    assert always_means(ModelRef(**ref), ADAPTER) is fixed


@pytest.mark.parametrize(
    ("observed", "replicas", "updated", "available", "waiting"),
    [
        (1, 2, 2, 2, "not seen"),
        (2, 3, 1, 2, "1 of 2 replicas are updated"),
        (2, 3, 2, 2, "1 old"),
        (2, 2, 2, 1, "1 of 2 new"),
        (2, 2, 2, 2, None),
    ],
)
def test_rolled_out_means_this_generation(observed, replicas, updated, available, waiting):
    counts = {"replicas": replicas, "updatedReplicas": updated, "availableReplicas": available}
    status = {"observedGeneration": observed, **counts}
    found = (
        Deployment({"metadata": {"generation": 2}, "spec": {"replicas": 2}, "status": status})
        .own_progress()
        .waiting
    )
    assert waiting in found if waiting else found is None


def test_a_deployment_that_another_controller_owns_is_refused():
    spec = {
        "suiteRef": {"name": "s"},
        "candidate": {"uri": "/a"},
        "target": {"deployment": "d", "set": [ADAPTER_ENV]},
    }
    metadata = {
        "annotations": {"rollout.goldgate.dev/r": "*"},
        "ownerReferences": [{"kind": "InferenceService", "name": "llm", "controller": True}],
    }
    rollout = AdapterRollout(metadata={"name": "r"}, spec=spec)
    with pytest.raises(Problem, match=r"WorkloadOwned.*InferenceService llm"):
        check_workload(rollout, {"metadata": metadata}, [])
