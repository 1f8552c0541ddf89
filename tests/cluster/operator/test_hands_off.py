"""From MLflow into a pool, with the real operator and sidecar. tests/e2e has it in real pods."""

import asyncio
import os
import sys
import threading
from contextlib import ExitStack

import pytest
import yaml

from goldgate.controller.jobs.child_process import LOOPBACK, ChildProcess, free_ports
from goldgate.manifests.scaffold.pool import pool_resources
from goldgate.targets.kinds.apps import Deployment
from tests.support.cluster import wait_for
from tests.support.operator import Team, assert_audit_holds, config_map, resource
from tests.support.pools import LoraServer, pool_deployment
from tests.support.registries import files_in
from tests.support.tutorials import blocks

OPTED_IN = {"rollout.goldgate.dev/support": "*"}


@pytest.fixture
def stack():
    with ExitStack() as stack:
        yield stack


def start_pool(team, base, credentials, folder, stack):
    """One pod, whose containers run on this machine, with the rights that `init` gives them."""
    port, inner, status = free_ports(3)
    options = [
        f"--host={LOOPBACK}",
        f"--port={port}",
        f"--server-port={inner}",
        f"--status-port={status}",
    ]
    body = pool_deployment(str(base))
    body["metadata"]["annotations"], body["spec"]["replicas"] = OPTED_IN, 1
    pod = body["spec"]["template"]["spec"]
    pod["containers"][0]["args"].append(f"--port={inner}")
    pod["initContainers"][0]["command"] += options
    team.apply(body, *pool_resources(Deployment(body), team.namespace))
    [made] = wait_for(
        lambda: [
            p for p in team.cluster.list("Pod", team.namespace) if p["status"].get("conditions")
        ]
    )
    address = {"status": {"podIP": LOOPBACK}}
    team.cluster.patch(
        "Pod", made["metadata"]["name"], team.namespace, address, subresource="status"
    )

    server, loop = LoraServer(), asyncio.new_event_loop()
    loop.run_until_complete(server.start(inner))
    threading.Thread(target=loop.run_forever, daemon=True).start()
    stack.callback(loop.call_soon_threadsafe, loop.stop)
    stack.callback(lambda: asyncio.run_coroutine_threadsafe(server.stop(), loop).result())
    config = yaml.safe_load(team.cluster.kubeconfig.read_text())
    token = team.cluster.kubectl("-n", team.namespace, "create", "token", "default").strip()
    config["users"][0]["user"] = {"token": token}
    config["contexts"][0]["context"]["namespace"] = team.namespace
    (kubeconfig := folder.with_suffix(".kubeconfig")).write_text(yaml.safe_dump(config))
    command = [sys.executable, "-m", "goldgate", "sidecar", "vllm-goldgate", folder, *options]
    variables = os.environ | credentials | {"KUBECONFIG": str(kubeconfig)}
    sidecar = ChildProcess(command, log=folder.with_suffix(".log"), env=variables)
    stack.callback(lambda: print(sidecar.kill()))
    return server


@pytest.mark.model
def test_kill_9_after_every_effect_of_a_followed_release_into_a_pool(
    cluster, namespace, new_operator, ray_head, mlflow, stack, tmp_path
):
    from tests.support.tiny_models import make_adapter, make_base

    base = make_base(tmp_path / "base", words=["Soon", "Shipped"])
    current, better = (make_adapter(tmp_path / it, base, says=it) for it in ("Soon", "Shipped"))
    effects = tmp_path / "effects"
    operator = new_operator(ray_head, allowedUrls=[mlflow.url], followSeconds=1)
    team = Team(cluster, namespace, operator.with_fault("crash", effects).start(), None)
    server = start_pool(team, base, mlflow.credentials, tmp_path / "loaded", stack)
    names = config_map("names", {})
    names["metadata"]["annotations"] = OPTED_IN
    secret = {"apiVersion": "v1", "kind": "Secret", "stringData": mlflow.credentials}
    secret["metadata"] = {"name": "mlflow", "labels": {"goldgate.dev/readable": "true"}}
    cases = [
        {
            "id": f"order-{n}",
            "input": f"Where is order {n}?",
            "expected": {"output": "Shipped", "alternativeOutputs": ["Soon"] * (n % 2)},
        }
        for n in range(24)
    ]
    agent = {"sampling": {"temperature": 0, "maxTokens": 4}}
    suite = {"cases": [{"inline": cases}], "agent": agent, "graders": [{"type": "exact"}]}
    # The guide's rollout, with a model name that no other test registers, and no vLLM to replay on.
    [manifest] = blocks("hands-off.md", "yaml")
    rollout = yaml.safe_load(manifest.replace("models:/tickets", "models:/pooled"))["spec"]
    rollout["baseline"]["uri"], rollout["replay"]["engine"]["type"] = str(current), "transformers"
    team.apply(names, secret, resource("EvalSuite", "support", suite))
    team.apply(resource("AdapterRollout", "support", rollout))
    team.settles("Pending", "WeightsNotFound")

    mlflow.register("pooled", files_in(better), alias="challenger")
    name = f"tickets-{team.settles('Promoted')['digest'][:12]}"
    assert (team.get("ConfigMap", "names")["data"], server.loads) == ({"tickets": name}, [name])
    wait_for(lambda: mlflow.aliases("pooled").get("champion") == "1")
    assert mlflow.tags("pooled", "1")[f"goldgate.{namespace}.support.verdict"] == "Pass"

    assert [row.action for row in team.audit()] == ["Notice", "Decide", "Patch", "Promote"]
    assert team.get("Deployment", "vllm")["metadata"]["generation"] == 1
    killed_after = {" ".join(line.split()[:2]) for line in effects.read_text().splitlines()}
    assert {"merge vllm-goldgate", "merge names", "mlflow POST"} <= killed_after
    assert_audit_holds(team)
