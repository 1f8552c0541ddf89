"""Three teams' adapters on one pool, under steady requests, with versions in real registries.

It takes too long for every change: `scripts/e2e --long -k without_restarts -s` runs it.
"""

import json
import os
import subprocess
import threading
import time
from collections import defaultdict
from contextlib import suppress
from datetime import datetime
from pathlib import Path
from types import SimpleNamespace

import httpx
import pytest

from goldgate.manifests.scaffold.pool import patched_pool, pool_resources
from goldgate.targets.kinds.apps import Deployment
from local import CHECKOUT
from local.programs import install_programs
from real_node.isolation import ADDRESS
from tests.e2e.tools import (
    CONTEXT,
    OPERATOR_IMAGE,
    RUNNER_IMAGE,
    TEAM,
    WEIGHTS,
    apply,
    get,
    goldgate,
    helm,
    image_values,
    kubectl,
    support_suite,
)
from tests.support.cluster import deployment, wait_for
from tests.support.operator import config_map, resource
from tests.support.registries import files_in, mlflow_server, oci_registry
from tests.support.workloads import real_crd

pytestmark = pytest.mark.skipif(
    not (os.environ.get("E2E_LONG") and CONTEXT == "local"), reason="needs scripts/e2e --long"
)

TEAMS = ("tickets", "billing", "search")
TAG = f"goldgate.{TEAM}.tickets"


class Clients:
    """Each asks for its team's adapter again and again, by the name that it last heard of.

    llm-d's router cannot run here, so the first reads the InferenceModelRewrite in its place.
    """

    def __init__(self):
        self.url = f"http://{get('service', 'pool')['spec']['clusterIP']}:8000"
        self.names, self.answers, self.failures = {}, defaultdict(list), []
        self._stop = threading.Event()
        places = {team: ("configmap/names", f".data.{team}") for team in TEAMS}
        places["tickets"] = (
            "inferencemodelrewrite/tickets",
            ".spec.rules[0].targets[0].modelRewrite",
        )
        program = [install_programs() / "kubectl", "--context", CONTEXT, "-n", TEAM, "get", "-w"]
        self._watches = {
            team: subprocess.Popen(
                [*program, name, "-o", f'jsonpath={{{path}}}{{"\\n"}}'],
                stdout=subprocess.PIPE,
                text=True,
            )
            for team, (name, path) in places.items()
        }
        for team in TEAMS:
            for work in (self._hear, self._keep_asking):
                threading.Thread(target=work, args=[team], daemon=True).start()

    def _hear(self, team):
        for line in self._watches[team].stdout:
            self.names[team] = line.strip()

    def _keep_asking(self, team):
        with httpx.Client(trust_env=False, headers={"Connection": "close"}, timeout=60) as web:
            while not self._stop.wait(0.25):
                if not (name := self.names.get(team, "")).startswith(f"{team}-"):
                    continue
                try:
                    self.answers[team].append((name, ask(self.url, name, web), time.time()))
                except httpx.HTTPError as error:
                    self.failures.append(f"{time.time()} {name}: {error!r}")

    def first_answer(self, model, says, since):
        """When a client first had this answer from this version."""

        def found():
            fitting = (at for *said, at in self.answers["tickets"] if said == [model, says])
            return next((at for at in fitting if at > since), None)

        return wait_for(found)

    def close(self):
        self._stop.set()
        for watch in self._watches.values():
            watch.kill()


def ask(url, model, web=httpx):
    asked = {"model": model, "messages": [{"role": "user", "content": "Where is order 7?"}]}
    answer = web.post(f"{url}/v1/chat/completions", json=asked).raise_for_status()
    return answer.json()["choices"][0]["message"]["content"]


def pool():
    """A plain server's Deployment, with the patch that `goldgate init` prints."""
    mounts = [{"name": name, "mountPath": f"/{name}"} for name in ("code", "base")]
    server = {
        "image": RUNNER_IMAGE,
        "command": ["python", "/code/vllm", "serve", "/base/model", "--enable-lora"],
        "env": [{"name": "OMP_NUM_THREADS", "value": "1"}],
        "readinessProbe": {"httpGet": {"path": "/health", "port": 8000}, "periodSeconds": 1},
        "lifecycle": {"preStop": {"sleep": {"seconds": 3}}},
        "volumeMounts": mounts,
    }
    body = deployment("pool", container=server, replicas=2)
    fetch = ["goldgate", "fetch", f"{WEIGHTS}/base", "/base/model"]
    body["spec"]["template"]["spec"] |= {
        "terminationGracePeriodSeconds": 5,
        "initContainers": [
            {"name": "fetch", "image": OPERATOR_IMAGE, "command": fetch, "volumeMounts": mounts}
        ],
        "volumes": [
            {"name": "code", "configMap": {"name": "code"}},
            {"name": "base", "emptyDir": {}},
        ],
    }
    patched = patched_pool(Deployment(body), {}, dict.fromkeys(TEAMS, "*"), ["registries"])
    patched.pod["initContainers"][-1]["image"] = OPERATOR_IMAGE
    code = config_map("code", {"vllm": Path(__file__).with_name("pool_server.py").read_text()})
    return [code, *pool_resources(patched, TEAM), patched.body]


def rollout(team, candidate, **target):
    base = {"baseModel": f"{WEIGHTS}/base"}
    spec = {
        "suiteRef": {"name": "support"},
        "candidate": candidate | base,
        "baseline": {"uri": f"{WEIGHTS}/current"} | base,
        "target": {"loadInto": {"deployment": "pool", "name": team}, **target},
        "replay": {"engine": {"type": "transformers"}, "secretRefs": [{"name": "registries"}]},
        "verify": {"service": "pool", "cases": 2},
    }
    return resource("AdapterRollout", team, spec)


def opted_in(body, *teams):
    body["metadata"]["annotations"] = {f"rollout.goldgate.dev/{team}": "*" for team in teams}
    return body


@pytest.fixture(scope="module")
def site(weights, public_data, tmp_path_factory):
    with (
        mlflow_server(tmp_path_factory.mktemp("mlflow"), ADDRESS) as mlflow,
        oci_registry(tmp_path_factory.mktemp("oci"), ADDRESS) as oci,
    ):
        settings = {"allowedUrls": [mlflow.url], "followSeconds": 2}
        options = [f"--set-json=settings={json.dumps(settings)}", "--set=guard.enabled=true"]
        options += ["--install", "--create-namespace", *image_values("image", RUNNER_IMAGE)]
        chart = CHECKOUT / "charts/goldgate"
        helm("upgrade", "goldgate", chart, *options, "--wait", "--timeout=8m", namespace="goldgate")
        apply(real_crd(public_data / "serving/llm-d/crd.yaml"))
        kubectl("wait", "--for=condition=Established", "crd/inferencemodelrewrites.llm-d.ai")
        rule = {"matches": [{"model": {"value": "tickets"}}], "targets": [{"modelRewrite": "base"}]}
        rewrite = resource(
            "InferenceModelRewrite", "tickets", {"poolRef": {"name": "pool"}, "rules": [rule]}
        )
        secret = {
            "apiVersion": "v1",
            "kind": "Secret",
            "metadata": {"name": "registries", "labels": {"goldgate.dev/readable": "true"}},
            "stringData": mlflow.credentials | {"OCI_PLAIN_HTTP": oci.host},
        }
        apply(secret, support_suite(), *pool(), opted_in(config_map("names", {}), *TEAMS[1:]))
        apply(opted_in(rewrite | {"apiVersion": "llm-d.ai/v1alpha2"}, "tickets"))
        kubectl("expose", "deployment", "pool", "--port=8000")
        kubectl("rollout", "status", "deployment/pool", "--timeout=4m")

        def register(adapter):
            return mlflow.register("tickets", files_in(weights / adapter), alias="challenger")

        clients = Clients()
        yield SimpleNamespace(mlflow=mlflow, oci=oci, clients=clients, register=register)
        clients.close()


def pods():
    """How often the containers of each have restarted."""
    return {
        pod["status"]["podIP"]: sum(
            each["restartCount"]
            for key in ("initContainerStatuses", "containerStatuses")
            for each in pod["status"][key]
        )
        for pod in get("pods", "-l", "app=pool")["items"]
        if "deletionTimestamp" not in pod["metadata"]
    }


def ends(name, candidate, phase):
    def status():
        time.sleep(1)
        return get("adapterrollout", name)["status"]

    final = {"Promoted", "Rejected", "Inconclusive", "RolledBack", "Error"}
    found = wait_for(
        status,
        lambda it: candidate in it.get("candidate", "") and it.get("phase") in final,
        timeout=500,
    )
    assert found["phase"] == phase, found["message"]
    return found


def name_of(status):
    return f"tickets-{status['digest'][:12]}"


def time_of(action):
    def rows():
        # The operator may be between two of its lives.
        with suppress(AssertionError):
            return goldgate("audit", "list")

    own = [row for row in wait_for(rows) if (row["rollout"], row["action"]) == ("tickets", action)]
    return datetime.fromisoformat(own[-1]["time"]).timestamp()


def test_adapters_come_from_mlflow_an_oci_registry_and_a_web_server(site, weights):
    site.register("current")
    site.oci.push_modelpack("billing", "v1", weights / "better")
    apply(
        rollout(
            "tickets", {"follow": "models:/tickets@challenger"}, inferenceModelRewrite="tickets"
        ),
        rollout("billing", {"uri": f"oci://{site.oci.host}/billing:v1"}, configMap="names"),
        rollout("search", {"uri": f"{WEIGHTS}/current"}, configMap="names"),
    )
    for team in TEAMS:
        ends(team, "", "Promoted")

    answers = wait_for(lambda: site.clients.answers, lambda it: all(it[team] for team in TEAMS))
    assert [answers[team][-1][1] for team in TEAMS] == ["Soon", "Shipped", "Soon"]
    unload = {"lora_name": site.clients.names["search"]}
    assert httpx.post(f"{site.clients.url}/v1/unload_lora_adapter", json=unload).status_code == 404
    by_hand = ("patch", "configmap/pool-goldgate", "-p", '{"data": {"mine": "[{}]"}}')
    assert "only goldgate may list" in kubectl(*by_hand, code=1)


def test_a_bad_version_is_rejected_and_tagged_and_never_listed(site):
    before = get("configmap", "pool-goldgate")["metadata"]["resourceVersion"]
    version = site.register("worse")
    ends("tickets", f"tickets/{version}", "Rejected")

    wait_for(lambda: site.mlflow.tags("tickets", version).get(f"{TAG}.verdict") == "Fail")
    assert get("configmap", "pool-goldgate")["metadata"]["resourceVersion"] == before


def test_a_registered_version_reaches_every_replica_and_a_rollback_only_moves_the_name(site):
    before, earlier = pods(), site.clients.names["tickets"]
    version = site.register("better")
    name = name_of(ends("tickets", f"tickets/{version}", "Promoted"))
    passed = time_of("Decide")
    print(f"\nPass to served: {site.clients.first_answer(name, 'Shipped', passed) - passed:.2f} s")
    assert [ask(f"http://{ip}:8000", name) for ip in pods()] == ["Shipped"] * 2
    wait_for(lambda: site.mlflow.aliases("tickets")[f"serving-{TEAM}-tickets"] == version)

    assert goldgate("rollback", "tickets")["accepted"]
    asked = time_of("RollBack")
    print(f"Rollback to served: {site.clients.first_answer(earlier, 'Soon', asked) - asked:.2f} s")
    wait_for(lambda: site.mlflow.aliases("tickets")[f"serving-{TEAM}-tickets"] == "1")
    assert site.mlflow.tags("tickets", version)[f"{TAG}.phase"] == "RolledBack"
    assert get("adapterrollout", "tickets")["metadata"]["generation"] == 1
    assert (pods(), set(before.values()), site.clients.failures) == (before, {0}, [])


def test_a_version_that_the_server_refuses_changes_nothing(site):
    before = pods(), dict(site.clients.names)
    status = ends("tickets", f"tickets/{site.register('too-wide')}", "Error")

    assert status["reason"] == "LoadFailed"
    assert (pods(), site.clients.names, site.clients.failures) == (*before, [])


def test_the_same_holds_while_pods_come_and_go_and_the_operator_dies_after_every_effect(site):
    operator = {"namespace": "goldgate"}
    script = CHECKOUT / "tests/support/faulty_operator.py"
    kubectl("create", "configmap", "faults", f"--from-file={script}", **operator)
    [container] = get("deployment", "goldgate", **operator)["spec"]["template"]["spec"][
        "containers"
    ]
    faulty = {
        "name": container["name"],
        "command": ["python", "/faults/faulty_operator.py", "crash", "/tmp/effects"],
        "volumeMounts": [{"name": "faults", "mountPath": "/faults"}],
    }
    volumes = [{"name": "faults", "configMap": {"name": "faults"}}]
    patch = {"spec": {"template": {"spec": {"containers": [faulty], "volumes": volumes}}}}
    kubectl("patch", "deployment/goldgate", "-p", json.dumps(patch), **operator)
    kubectl("rollout", "status", "deployment/goldgate", "--timeout=4m", **operator)

    earlier, version = site.clients.names["tickets"], site.register("better-too")
    listed = ("configmap", "pool-goldgate")
    wait_for(
        lambda: time.sleep(0.3) or f"tickets/{version}#" in get(*listed)["data"]["tickets"],
        timeout=500,
    )
    kubectl(
        "delete",
        "--wait=false",
        "pod",
        get("pods", "-l", "app=pool")["items"][0]["metadata"]["name"],
    )
    kubectl("scale", "deployment/pool", "--replicas=3")
    name = name_of(ends("tickets", f"tickets/{version}", "Promoted"))
    kubectl("rollout", "status", "deployment/pool", "--timeout=4m")

    assert [ask(f"http://{ip}:8000", name) for ip in pods()] == ["Shipped"] * 3
    wait_for(lambda: site.mlflow.aliases("tickets")[f"serving-{TEAM}-tickets"] == version)
    passed = time_of("Decide")
    print(f"\nPass to served: {site.clients.first_answer(name, 'Shipped', passed) - passed:.2f} s")
    assert goldgate("rollback", "tickets", "--timeout=120")["accepted"]
    asked = time_of("RollBack")
    print(f"Rollback to served: {site.clients.first_answer(earlier, 'Soon', asked) - asked:.2f} s")
    kills = kubectl("exec", "deployment/goldgate", "--", "cat", "/tmp/effects", **operator)
    print(f"The operator was killed {len(kills.splitlines())} times")
    assert {"merge", "mlflow", "record"} <= {line.split()[0] for line in kills.splitlines()}
    assert (set(pods().values()), site.clients.failures) == ({0}, [])


def test_a_new_pod_serves_every_adapter_while_the_operator_is_down(site):
    kubectl("scale", "deployment/goldgate", "--replicas=0", namespace="goldgate")
    kubectl("scale", "deployment/pool", "--replicas=2")
    began = time.time()
    kubectl("rollout", "restart", "deployment/pool")
    kubectl("rollout", "status", "deployment/pool", "--timeout=4m")
    print(f"\nA rolling restart of two replicas: {time.time() - began:.1f} s")

    for ip in pods():
        said = [ask(f"http://{ip}:8000", site.clients.names[team]) for team in TEAMS]
        assert said == ["Soon", "Shipped", "Soon"]
    print(f"{sum(map(len, site.clients.answers.values()))} requests were answered")
    assert site.clients.failures == []
