"""Changes to llama.cpp's own server, judged on copies of its pod while clients keep asking.

It takes too long for every change: `scripts/e2e --long -k preview -s` runs it.
"""

import hashlib
import io
import json
import os
import re
import subprocess
import tarfile
import threading
import time
from collections import Counter
from pathlib import Path

import httpx
import pytest

from goldgate.targets.copies import COPY_LABEL
from local import CHECKOUT
from local.programs import llama_cpp
from tests.e2e.tool_caller import ASKS, TEMPLATE, TOOLS, make_tool_caller
from tests.e2e.tools import (
    CONTEXT,
    OPERATOR_IMAGE,
    apply,
    get,
    goldgate,
    helm,
    image_values,
    kubectl,
    run,
)
from tests.support.cluster import deployment, wait_for
from tests.support.operator import resource
from tests.support.registries import MANIFEST, oci_registry

pytestmark = pytest.mark.skipif(
    not (os.environ.get("E2E_LONG") and CONTEXT == "local"), reason="needs scripts/e2e --long"
)

FLAGS = {"weights": "--model", "template": "--chat-template-file", "threads": "--threads"}
AT_FIRST = {"weights": "/models/F32.gguf", "template": "/models/own.jinja", "threads": "1"}


def push_image(registry, tag):
    """Only the C library: the programs are mounted. Returns its name and its digest."""
    needed = re.findall(r"\s(/lib\S+)", run("ldd", llama_cpp() / "llama-server"))
    layer = io.BytesIO()
    with tarfile.open(fileobj=layer, mode="w", dereference=True) as archive:
        for library in needed:
            archive.add(library)
    config = {
        "os": "linux",
        "architecture": get("node", "node")["status"]["nodeInfo"]["architecture"],
        "config": {"Entrypoint": ["/llama/bin/llama-server"], "Labels": {"at": str(time.time())}},
        "rootfs": {
            "type": "layers",
            "diff_ids": [f"sha256:{hashlib.sha256(layer.getvalue()).hexdigest()}"],
        },
    }
    kind = "application/vnd.oci.image"
    manifest = {
        "mediaType": MANIFEST,
        "config": registry.blob("llama", json.dumps(config).encode(), f"{kind}.config.v1+json"),
        "layers": [registry.blob("llama", layer.getvalue(), f"{kind}.layer.v1.tar")],
    }
    return f"{registry.host}/llama:{tag}", registry.put("llama", tag, manifest)["digest"]


def write_models(folder):
    make_tool_caller(folder, ["Q8_0", "TQ1_0"])
    (folder / "own.jinja").write_text(TEMPLATE)
    # The server learns from the template how a call is marked.
    (folder / "other.jinja").write_text(TEMPLATE.replace("tool_call>", "function_call>"))
    return folder


def server(name, image, models):
    """It names its model after its pod, so that each answer says who gave it."""
    flags = [part for key, flag in FLAGS.items() for part in (flag, AT_FIRST[key])]
    folders = {"llama": llama_cpp().parent, "models": models}
    health = {"path": "/health", "port": 8080}
    container = {
        "image": image,
        "args": ["--host", "0.0.0.0", "--ctx-size", "1024", "--alias", "$(POD)", *flags],
        "env": [{"name": "POD", "valueFrom": {"fieldRef": {"fieldPath": "metadata.name"}}}],
        "readinessProbe": {"httpGet": health, "periodSeconds": 2, "timeoutSeconds": 10},
        "lifecycle": {"preStop": {"sleep": {"seconds": 3}}},
        "volumeMounts": [{"name": n, "mountPath": f"/{n}", "readOnly": True} for n in folders],
    }
    body = deployment(name, annotations={f"rollout.goldgate.dev/{name}": "*"}, container=container)
    body["spec"]["template"]["spec"]["volumes"] = [
        {"name": n, "hostPath": {"path": str(Path(path).resolve())}} for n, path in folders.items()
    ]
    return body


def suite():
    cases = [
        {
            "id": f"{tool}-{order}",
            "input": f"{ask}{order}",
            "oneReply": True,
            "expected": {"toolCalls": [{"name": tool, "arguments": {"order": str(order)}}]},
        }
        for tool, ask in ASKS.items()
        for order in range(123, 1000, 111)
    ]
    agent = {"tools": TOOLS, "sampling": {"temperature": 0, "maxTokens": 24}}
    spec = {"cases": [{"inline": cases}], "agent": agent, "graders": [{"type": "toolCalls"}]}
    return resource("EvalSuite", "orders", spec)


def rollout(name, values):
    flags = [{"flag": flag, "value": f"{{values.{key}}}"} for key, flag in FLAGS.items()]
    image = {"image": "server", "value": "{values.image}"}
    spec = {
        "suiteRef": {"name": "orders"},
        "candidate": {"values": values},
        "target": {"deployment": name, "set": [image, *flags]},
        "replay": {"engine": {"type": "preview"}},
    }
    return resource("AdapterRollout", name, spec)


class Client:
    """Keeps asking through two Services, of which one also leads to pods that are not ready."""

    def __init__(self):
        for name, eager in (("llama", False), ("llama-eager", True)):
            ports, metadata = [{"port": 8080}], {"name": name}
            spec = {"selector": {"app": "llama"}, "ports": ports, "publishNotReadyAddresses": eager}
            apply({"apiVersion": "v1", "kind": "Service", "metadata": metadata, "spec": spec})
        self.hosts = [get("service", n)["spec"]["clusterIP"] for n in ("llama", "llama-eager")]
        self.web = httpx.Client(trust_env=False, headers={"Connection": "close"}, timeout=30)
        self.pods, self.calls = Counter(), Counter()
        self._stop = threading.Event()
        threading.Thread(target=self._keep_asking, daemon=True).start()

    def _keep_asking(self):
        asked = {"messages": [{"role": "user", "content": "Refund order 417"}], "tools": TOOLS}
        while not self._stop.wait(0.5):
            for host in self.hosts:
                try:
                    url = f"http://{host}:8080/v1/chat/completions"
                    reply = self.web.post(url, json=asked | {"temperature": 0})
                    answer = reply.raise_for_status().json()
                except httpx.HTTPError:
                    continue
                calls = answer["choices"][0]["message"].get("tool_calls", [])
                self.pods[answer["model"]] += 1
                self.calls[json.dumps([each["function"] for each in calls])] += 1

    def close(self):
        self._stop.set()


class Site:
    def __init__(self, registry, image):
        self.registry, self.values, self.client = registry, AT_FIRST | {"image": image}, Client()

    def propose(self, **changes):
        self.began, self.proposed = time.time(), self.values | changes
        apply(rollout("llama", self.proposed))

    def ends(self, phase):
        code = 0 if phase == "Promoted" else 1
        status = goldgate("status", "llama", "--watch", "--timeout=500", code=code)
        print(f"\n{status['phase']} in {time.time() - self.began:.0f} s: {status['message']}")
        assert status["phase"] == phase
        if phase == "Promoted":
            self.values = self.proposed
        no_copy_is_left()
        return get("adapterrollout", "llama")["status"]

    def rejects(self, **changes):
        before = get("deployment", "llama")["metadata"]["generation"]
        self.propose(**changes)
        status = self.ends("Rejected")
        assert get("deployment", "llama")["metadata"]["generation"] == before
        return status


def copies():
    time.sleep(0.5)
    return get("pods", "-l", COPY_LABEL)["items"]


def no_copy_is_left():
    wait_for(lambda: not copies(), timeout=120)


def container():
    return get("deployment", "llama")["spec"]["template"]["spec"]["containers"][0]


def kill_the_operator():
    def running():
        operator = ("pods", "-l", "app.kubernetes.io/component=operator")
        [pod] = get(*operator, namespace="goldgate")["items"]
        return pod["status"]["containerStatuses"][0]

    before = wait_for(running, lambda it: "running" in it["state"], timeout=120)
    task = before["containerID"].removeprefix("containerd://")
    subprocess.run(["ctr", "-n", "k8s.io", "tasks", "kill", "-s", "KILL", task], check=True)
    wait_for(running, lambda it: it != before)


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    chart = ("goldgate", CHECKOUT / "charts/goldgate", *image_values("image", OPERATOR_IMAGE))
    options = ("--install", "--create-namespace", "--wait", "--timeout=8m")
    helm("upgrade", *chart, *options, namespace="goldgate")
    models = write_models(tmp_path_factory.mktemp("models"))
    with oci_registry(tmp_path_factory.mktemp("images")) as registry:
        image, _ = push_image(registry, "1")
        apply(server("llama", image, models), suite())
        kubectl("rollout", "status", "deployment/llama", "--timeout=4m")
        site = Site(registry, image)
        yield site
        site.client.close()
        kubectl("delete", "--ignore-not-found", "adapterrollout/llama", "deployment/llama")


def test_a_new_image_and_a_mild_quantisation_are_promoted_with_the_tag_pinned(site):
    image, digest = push_image(site.registry, "2")
    site.propose(image=image, weights="/models/Q8_0.gguf")

    status = site.ends("Promoted")

    assert (status["score"], status["baselineScore"]) == (1, 1)
    assert container()["image"] == f"{image}@{digest}"
    assert "/models/Q8_0.gguf" in container()["args"]


def test_a_chat_template_that_breaks_tool_calls_is_rejected(site):
    status = site.rejects(template="/models/other.jinja")

    assert (status["score"], status["baselineScore"]) == (0, 1)


def test_a_harmful_quantisation_is_rejected(site):
    status = site.rejects(weights="/models/TQ1_0.gguf")

    assert status["score"] < 0.5 < status["baselineScore"]


def test_a_setting_that_triples_latency_is_rejected(site):
    status = site.rejects(threads=str(min(32 * os.cpu_count(), 512)))

    assert status["reason"] == "TooSlow"
    times = re.search(r"takes (\S+) s to finish where .+? takes (\S+) s", status["message"])
    assert float(times[1]) >= 3 * float(times[2])


def test_a_run_outlives_an_operator_that_is_killed_twice_and_leaves_no_copy(site):
    site.propose(weights="/models/F32.gguf")
    wait_for(copies, timeout=120)
    kill_the_operator()
    wait_for(
        copies, lambda it: [p["status"]["phase"] for p in it].count("Running") > 1, timeout=200
    )
    kill_the_operator()

    site.ends("Promoted")


def test_no_copy_is_left_of_a_run_that_is_called_off_while_the_operator_is_dead(site):
    site.propose(threads="2")
    wait_for(copies, lambda it: len(it) > 1, timeout=120)
    kill_the_operator()
    kubectl("patch", "adapterrollout/llama", "--type=merge", "-p", '{"spec": {"suspend": true}}')
    assert copies()

    no_copy_is_left()


def test_no_client_was_ever_answered_by_a_copy(site):
    pods, calls = site.client.pods, site.client.calls
    print(f"\nAnswers by pod: {dict(pods)}")

    assert len(pods) == 3
    assert [name for name in pods if "preview" in name] == []
    assert [*calls] == [json.dumps([{"name": "refund", "arguments": '{"order": "417"}'}])]
