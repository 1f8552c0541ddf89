"""The viewer reaches an operator as it does in a cluster: through the API server's proxy."""

import os
import socket
import subprocess
from urllib.parse import urlsplit

import httpx
import pytest

from tests.report.runs import judged
from tests.support.cluster import wait_for
from tests.support.in_process import goldgate_json
from tests.support.operator import Team, support_cases, support_model
from tests.support.viewer import viewing

# The proxy refuses 127.0.0.0/8. Nothing outside the network namespace can reach this one.
POD_IP = "192.0.2.7"

pytestmark = pytest.mark.skipif(
    [name for _, name in socket.if_nameindex()] != ["lo"],
    reason="needs a network namespace: run scripts/test-argocd",
)


def behind_a_service(team):
    """What a kubelet and the controllers of endpoints would make of the operator's pod."""
    port, named = urlsplit(team.operator.url).port, {"metadata": {"name": "goldgate"}}
    core = {"apiVersion": "v1", **named}
    team.apply(core | {"kind": "Pod", "spec": {"containers": [{"name": "a", "image": "a"}]}})
    wait_for(lambda: team.get("Pod", "goldgate")["status"]["phase"] == "Running")
    place = {"status": {"podIP": POD_IP, "podIPs": [{"ip": POD_IP}]}}
    team.cluster.patch("Pod", "goldgate", team.namespace, place, subresource="status")
    pod = {"kind": "Pod", "name": "goldgate", "namespace": team.namespace}
    subset = {"addresses": [{"ip": POD_IP, "targetRef": pod}], "ports": [{"port": port}]}
    team.apply(
        core | {"kind": "Service", "spec": {"ports": [{"port": 8080}]}},
        core | {"kind": "Endpoints", "subsets": [subset]},
    )


def test_pages_and_labels_go_through_the_proxy_and_outlast_the_operator(
    cluster, namespace, new_operator, endpoint
):
    subprocess.run(["ip", "address", "replace", f"{POD_IP}/32", "dev", "lo"], check=True)
    operator = new_operator(host=POD_IP)
    operator.arguments += ["--advertise-url", f"http://goldgate.{namespace}.svc:8080"]
    team = Team(cluster, namespace, operator.start(), endpoint)
    behind_a_service(team)
    team.apply(team.rollout("good"))
    status = team.settles("Pending")
    owner = {"namespace": namespace, "rollout": "earlier"}
    run = judged(operator.store, support_cases(4), support_model(), lambda _: "No.", **owner)
    wait_for(lambda: team.get("Secret", "goldgate-namespace-reviewer"))
    env = os.environ | {"KUBECONFIG": operator.environment["KUBECONFIG"]}

    with (
        viewing("support", "--by", "ada", env=env) as url,
        httpx.Client(base_url=url.partition("rollouts/")[0], trust_env=False) as client,
    ):
        for page in (client.get(url), client.get("")):
            assert status["phase"] in page.text
            assert 'class="notice"' not in page.text
        assert "No." in client.get(f"runs/{run.id}/trials?case=order-1").text
        assert client.get("runs/absent").status_code == 404
        item = client.get("label").headers["Location"].removeprefix(client.base_url.path)

        operator.stop()
        home, lost = client.get(""), client.post(item, data={"label": "pass"})
        assert (home.status_code, "only the last status" in home.text) == (200, True)
        assert "Your label was not stored" in lost.text
        assert 'name="label" value="pass">Try again' in lost.text

        operator.start()
        assert "only the last status" not in client.get("").text
        assert client.post(item, data={"label": "pass"}).status_code == 303
    [result] = goldgate_json("calibrate", env=env)
    assert result["labelledBy"] == ["ada (via admin)"]
