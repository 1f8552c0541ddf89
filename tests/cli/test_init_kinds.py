"""`goldgate init` gives every kind of workload a working gate, or the patch for one."""

from pathlib import Path

import pytest
import yaml

from goldgate.manifests.scaffold.targets import UNKNOWN_URI
from tests.cli.test_init import COMMIT, serving, vllm, would_only_be_measured
from tests.support.cluster import deployment
from tests.support.in_process import error_of, goldgate, goldgate_json


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def write(*documents):
    Path("serving.yaml").write_text(yaml.safe_dump_all(documents))


def apply(operations, body):
    for operation in operations:
        *path, last = operation["path"].split("/")[1:]
        holder = body
        for key in path:
            holder = holder[int(key) if isinstance(holder, list) else key]
        if last == "-":
            holder.append(operation["value"])
        else:
            holder[int(last) if isinstance(holder, list) else last] = operation["value"]


def adopt(documents, position, *options):
    """As a user would: with the patch if one is printed, and then opted in."""
    workload = documents[position]
    write(*documents)
    init = (
        "init",
        f"{workload['kind']}/{workload['metadata']['name']}",
        "-f",
        "serving.yaml",
        *options,
    )
    first = goldgate(*init, "--dir=gate")
    if first.returncode:
        said = first.stderr.replace(UNKNOWN_URI, "hf://acme/filled-in").partition("\n---\n")[2]
        config_map, operations = yaml.safe_load_all(said)
        apply(operations, workload)
        documents.append(config_map)
        write(*documents)
    made = goldgate_json(*init, "--dir=gate")
    workload["metadata"]["annotations"] = made["annotation"]
    write(*documents)
    assert goldgate_json("validate", "gate", "serving.yaml")["errors"] == []
    assert would_only_be_measured("gate", "serving.yaml")
    return made["spec"], bool(first.returncode)


@pytest.mark.parametrize(
    ("file", "kind", "options", "uri", "needs_patch"),
    [
        ("serving/statefulset/example", "StatefulSet", (), "hf://moonshotai/Kimi-K3", True),
        (
            "serving/lws/example",
            "LeaderWorkerSet",
            (),
            "hf://meta-llama/Llama-3.1-405B-Instruct",
            True,
        ),
        ("serving/argo-rollouts/example", "Rollout", (), "hf://acme/filled-in", True),
        (
            "serving/kserve-isvc/example",
            "InferenceService",
            (),
            "hf://meta-llama/Llama-2-7b-chat",
            False,
        ),
        (
            "serving/kserve-llmisvc/example",
            "LLMInferenceService",
            ("--adapter=adapter-2",),
            "hf://edbeeching/",
            False,
        ),
        ("serving/llm-d/example", "Deployment", (), "hf://facebook/opt-125m", True),
        ("manifests/vllm_shell_string_no_lora", "Deployment", (), "/models/Qwen2-Audio", True),
        (
            "manifests/vllm_args_initcontainer",
            "Deployment",
            ("--adapter=sql-lora",),
            "hf://yard1/llama-2-7b-sql-lora-test@0dfa347e",
            True,
        ),
    ],
    ids=lambda value: value if "/example" in str(value) else "",
)
def test_public_examples(public_data, file, kind, options, uri, needs_patch):
    documents = list(filter(None, yaml.safe_load_all((public_data / f"{file}.yaml").read_text())))
    position = [each["kind"] for each in documents].index(kind)
    spec, was_patched = adopt(documents, position, *options)
    assert spec["candidate"]["uri"].startswith(uri)
    assert was_patched == needs_patch


def test_an_init_container_that_downloads_is_replaced_and_keeps_its_credentials():
    mount = {"name": "cache", "mountPath": "/models"}
    args = ("acme/base", "--enable-lora", "--lora-modules", "a=/models/a", "b=acme/b")
    body = deployment("app", container=vllm(*args, volumeMounts=[mount | {"readOnly": True}]))
    download = {
        "name": "download",
        "command": ["sh", "-c", f"hf download acme/a --revision {COMMIT} --local-dir /data/a"],
        "envFrom": [{"secretRef": {"name": "hf"}}],
        "volumeMounts": [mount | {"mountPath": "/data"}],
    }
    pod = body["spec"]["template"]["spec"]
    pod |= {"initContainers": [download], "volumes": [{"name": "cache", "emptyDir": {}}]}
    spec, _ = adopt([body], 0, "--adapter=a")
    assert spec["candidate"] == {"uri": f"hf://acme/a@{COMMIT}", "baseModel": "hf://acme/base"}
    [fetch] = pod["initContainers"]
    assert (fetch["volumeMounts"], spec["replay"]["secretRefs"]) == ([mount], [{"name": "hf"}])
    assert pod["containers"][0]["args"] == list(args)


def kserve(kind, spec):
    return {
        "apiVersion": "serving.kserve.io/v1alpha1",
        "kind": kind,
        "metadata": {"name": "app"},
        "spec": spec,
    }


@pytest.mark.parametrize(
    ("uri", "candidate", "entry"),
    [
        (f"hf://acme/whole:{COMMIT}", f"hf://acme/whole@{COMMIT}", {}),
        ("pvc://models/support/v1", "/models/support/v1", {"value": "pvc:/{path}"}),
    ],
)
def test_kserves_own_uris_are_read(uri, candidate, entry):
    model = {
        "modelFormat": {"name": "huggingface"},
        "storageUri": uri,
        "args": ["--quantization=fp8"],
    }
    spec, _ = adopt([kserve("InferenceService", {"predictor": {"model": model}})], 0)
    assert (spec["candidate"]["uri"], spec["target"]["set"]) == (
        candidate,
        [{"modelUri": True} | entry],
    )
    assert spec["replay"]["engine"] == {"type": "vllm", "args": ["--quantization=fp8"]}


def test_a_rollout_with_a_workload_ref_is_gated_through_its_deployment():
    spec = {"workloadRef": {"kind": "Deployment", "name": "app"}}
    rollout = {
        "apiVersion": "argoproj.io/v1alpha1",
        "kind": "Rollout",
        "metadata": {"name": "r"},
        "spec": spec,
    }
    made = goldgate_json("init", *serving(vllm("--model=acme/whole"), rollout))
    assert made["spec"]["target"]["deployment"] == "app"
    file = Path("app-gate/rollout.yaml")
    file.write_text(file.read_text().replace("deployment: app", "argoRollout: r"))
    assert "set target.deployment to app" in error_of(
        "validate", "app-gate", "serving.yaml", code=2
    )


@pytest.mark.parametrize(
    ("location", "name", "template"),
    [("/adapters/sql-v1", "sql-v1", "/adapters/{model}"), ("acme/sql", "acme/sql", None)],
)
def test_an_endpoint_can_judge_a_manifest_that_names_adapters(location, name, template):
    body = deployment("app", container=vllm("acme/base", "--lora-modules", f"sql={location}"))
    spec, _ = adopt([body], 0, "--endpoint=http://models/v1")
    assert (spec["candidate"], spec["target"]["set"][0].get("value")) == ({"model": name}, template)


@pytest.mark.parametrize(
    ("spec", "words"),
    [({"model": {"lora": {"adapters": [{"name": "a"}]}}}, "uri"), ({"template": []}, "template")],
)
def test_a_malformed_workload_is_named_with_its_line(spec, words):
    write(kserve("LLMInferenceService", spec))
    error = error_of("init", "-f", "serving.yaml", code=2)
    assert "serving.yaml:" in error
    assert words in error
