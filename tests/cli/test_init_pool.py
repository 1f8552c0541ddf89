"""`goldgate init --load-into`, whose files and patch must together pass `validate`."""

import re
from functools import reduce
from pathlib import Path

import pytest
import yaml

from tests.support.cluster import deployment
from tests.support.in_process import error_of, goldgate, goldgate_json

ADAPTERS = ["tickets=acme/tickets", "Billing_v2=acme/billing"]
SERVERS = {
    "vllm": {
        "image": "vllm/vllm-openai",
        "args": ["acme/base", "--host", "0.0.0.0", "--enable-lora", "--lora-modules", *ADAPTERS],
    },
    "sglang": {
        "command": ["python3", "-m", "sglang.launch_server", "--model-path=acme/base"],
        "args": ["--host=0.0.0.0", "--lora-paths", *ADAPTERS],
    },
}


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def written(body):
    spec = {"selector": {"app": "llm"}, "ports": [{"port": 80, "targetPort": 8000}]}
    service = {"apiVersion": "v1", "kind": "Service", "metadata": {"name": "llm"}, "spec": spec}
    Path("serving.yaml").write_text(yaml.safe_dump_all([body, service]))
    return "-f", "serving.yaml"


def apply_patch(body, patch):
    for step in patch:
        *way, last = (key.replace("~1", "/") for key in step["path"].split("/")[1:])
        holder = reduce(lambda it, key: it[int(key) if isinstance(it, list) else key], way, body)
        if last == "-":
            holder.append(step["value"])
        else:
            holder[int(last) if isinstance(holder, list) else last] = step["value"]


@pytest.mark.parametrize("server", SERVERS)
def test_it_is_offered_and_gates_every_adapter_once_the_workload_is_patched(server):
    body = yaml.safe_load(yaml.safe_dump(deployment("llm", container=SERVERS[server])))
    assert "--load-into" in error_of("init", *written(body), code=2)

    said = goldgate_json("init", *written(body), "--load-into")
    assert said["rollouts"] == ["llm-tickets", "llm-billing-v2"]
    assert [step.split()[1] for step in said["next"]] == [
        "validate",
        "apply",
        "patch",
        "status",
        "status",
    ]
    assert goldgate("validate", "llm-gate").returncode == 0
    assert "has not opted in" in goldgate("validate", "llm-gate", "serving.yaml").stderr

    apply_patch(body, said["patch"])
    written(body)
    checked = goldgate_json("validate", "llm-gate", "serving.yaml")
    assert (checked["errors"], [each for each in checked["warnings"] if "target" in each]) == (
        [],
        [],
    )
    spec = yaml.safe_load(Path("llm-gate/llm-tickets/rollout.yaml").read_text())["spec"]
    assert spec["candidate"] == {"uri": "hf://acme/tickets", "baseModel": "hf://acme/base"}
    assert spec["target"]["loadInto"] == {"deployment": "llm", "name": "tickets"}
    sidecar = body["spec"]["template"]["spec"]["initContainers"][0]["command"]
    assert ("--port=30000" in sidecar) == (server == "sglang")
    assert goldgate_json("init", *written(body), "--load-into", "--dir=again")["patch"] == []


def vllm(*args, **fields):
    return SERVERS["vllm"] | {"args": [*SERVERS["vllm"]["args"], *args], **fields}


def patched_pod(container, **fields):
    body = yaml.safe_load(yaml.safe_dump(deployment("llm", container=container)))
    body["spec"]["template"]["spec"] |= fields
    apply_patch(body, goldgate_json("init", *written(body), "--load-into")["patch"])
    return body["spec"]["template"]["spec"]


KEYS = {"envFrom": [{"secretRef": {"name": "keys"}}]}
TOKEN = {"name": "TOKEN", "valueFrom": {"secretKeyRef": {"name": "keys", "key": "VLLM_API_KEY"}}}


def environment(container):
    """As the kubelet would make it, from a Secret that holds VLLM_API_KEY=token."""
    found = {
        f"{each.get('prefix', '')}VLLM_API_KEY": "token" for each in container.get("envFrom", [])
    }
    for entry in container["env"]:
        text = entry.get("value", "token")
        found[entry["name"]] = re.sub(r"\$\((\w+)\)", lambda m: found.get(m[1], m[0]), text)
    return found


@pytest.mark.parametrize(
    ("container", "key"),
    [
        (vllm(), None),
        (vllm("--api-key", "token"), "token"),
        (vllm("--api-key=sk-$(TOKEN)", env=[TOKEN]), "sk-token"),
        (vllm(env=[TOKEN, {"name": "VLLM_API_KEY", "value": "$(TOKEN)"}]), "token"),
        (vllm("--api-key=$(VLLM_API_KEY)", **KEYS), "token"),
        (vllm(**KEYS), "token"),
    ],
)
def test_the_sidecar_gets_the_servers_key_wherever_that_is(container, key):
    [sidecar] = patched_pod(container)["initContainers"]
    assert environment(sidecar).get("GOLDGATE_SERVER_KEY") == key


def test_repeated_flags_a_tcp_probe_and_the_older_account_field_are_followed():
    probe = {"startupProbe": {"tcpSocket": {"port": 8000}}}
    room = "--max_cpu_loras=2", "--max-cpu-loras=3"
    pod = patched_pod(vllm("--host=0.0.0.0", *room, **probe), serviceAccount="llm")
    [server] = pod["containers"]
    assert "0.0.0.0" not in " ".join(server["args"])
    assert server["args"].count("--max-cpu-loras=8") == 1
    assert server["startupProbe"] == {"httpGet": {"path": "/health", "port": 8000}}
    *_, binding = yaml.safe_load_all(Path("llm-gate/pool.yaml").read_text())
    assert binding["subjects"][0]["name"] == "llm"


@pytest.mark.parametrize(
    ("container", "options", "said"),
    [
        ({"image": "vllm/vllm-openai", "args": ["acme/base"]}, [], "no adapter"),
        (
            {"command": ["sh", "-c", f"vllm serve a/b --lora-modules {ADAPTERS[0]}"]},
            [],
            "list of words",
        ),
        (vllm("--api-server-count=2"), [], "several API servers"),
        (vllm("-dp", "2"), [], "several API servers"),
        (SERVERS["vllm"], ["--name=one"], "give --adapter too"),
        (SERVERS["vllm"], ["--adapter=other"], "is started with tickets"),
    ],
)
def test_what_it_cannot_do_writes_nothing(container, options, said):
    given = written(deployment("llm", container=container))
    assert said in error_of("init", *given, "--load-into", *options, code=2)
    assert not Path("llm-gate").exists()
