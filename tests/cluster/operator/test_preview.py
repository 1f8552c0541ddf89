"""A change of server is judged on copies of its own pod, with a real API server and Ray."""

from collections import Counter

import pytest

from goldgate.targets.copies import COPY_LABEL
from tests.support.cluster import deployment, wait_for
from tests.support.copies import CopyNode, scripted
from tests.support.operator import (
    Team,
    assert_audit_holds,
    condition,
    config_map,
    resource,
    support_cases,
    support_model,
    support_suite,
)

SET = [
    {"image": "server", "value": "{values.image}"},
    {"flag": "--kv-cache-dtype", "value": "{values.cache}"},
]


def server(image, flags, env):
    cache = flags.value("--kv-cache-dtype")
    if cache == "nonsense":
        return None
    wrong = range(24) if cache == "int2" else ()
    models = {"support": support_model(wrong=wrong, refunds=[7] * (cache == "reckless"))}
    if flags.has("--lora-modules"):
        models["billing"] = support_model(wrong=range(24) if cache == "fp4" else ())
    return scripted(delay=0.6 * (cache == "slow"), **models)


class Servers(Team):
    def workload(self, *more, opt_in=("support",), cache="auto"):
        args = ["vllm", "serve", "base", "--kv-cache-dtype", cache, *more]
        container = {"image": "vllm:1", "args": args, "ports": [{"containerPort": self.node.port}]}
        opted = {f"rollout.goldgate.dev/{name}": "*" for name in opt_in}
        return deployment("support", annotations=opted, container=container)

    def set_up(self, *more, **options):
        self.apply(self.workload(*more, **options), support_suite())
        wait_for(
            lambda: self.cluster.list("Pod", self.namespace),
            lambda pods: "imageID': 'vllm" in str(pods),
        )

    def rollout(self, candidate, name="support", **spec):
        image, cache = candidate.split()
        spec = {
            "suiteRef": {"name": "support"},
            "candidate": {"values": {"image": image, "cache": cache}},
            "target": {"deployment": "support", "set": SET},
            "replay": {"engine": {"type": "preview"}},
        } | spec
        return resource("AdapterRollout", name, spec)

    def served(self):
        [container] = self.get("Deployment")["spec"]["template"]["spec"]["containers"]
        return container["image"], container["args"][4]

    def assert_no_copy_is_left(self):
        wait_for(lambda: not self.node.copies())


@pytest.fixture
def new_servers(cluster, namespace, new_operator, ray_head):
    with CopyNode(cluster, namespace, server) as node:

        def make(operator=None, **settings):
            team = Servers(cluster, namespace, operator or new_operator(ray_head, **settings), None)
            team.node = node
            team.operator.start()
            return team

        yield make


def test_a_harmless_change_is_promoted_as_it_was_judged_and_harmful_ones_are_not(new_servers):
    team = new_servers(maxAttempts=1)
    team.set_up()
    node, before = team.node, team.served()

    assert "refund" in team.release("vllm:2 reckless", "Rejected", "SecurityViolation")["message"]
    assert "to finish" in team.release("vllm:2 slow", "Rejected", "TooSlow")["message"]
    status = team.release("vllm:2 nonsense", "Error", "PreviewFailed")
    assert "its container server has ended (exit code 1" in status["message"]
    assert team.served() == before
    team.assert_no_copy_is_left()

    status = team.release("vllm:2 fp8", "Promoted")
    assert team.served() == (f"vllm:2@{node.digest_of('vllm:2')}", "fp8")
    assert status["baseline"]["written"]["image:server"] == f"vllm:1@{node.digest_of('vllm:1')}"
    assert 'goldgate_latency_seconds{namespace="' in team.operator.metrics()
    team.release("vllm:2 reckless", "Rejected", "AlreadyRejected")
    for pod in node.started:
        assert pod["metadata"]["labels"] == {COPY_LABEL: "support"}
    team.assert_no_copy_is_left()

    flagged = team.get("Deployment")["spec"]["template"]["spec"]["containers"]
    flagged[0]["args"].append("--dtype=half")
    patch = {"spec": {"template": {"spec": {"containers": flagged}}}}
    team.cluster.patch("Deployment", "support", team.namespace, patch)
    warning = wait_for(lambda: condition(team.get("AdapterRollout"), "ServerChanged"))
    assert warning["message"].startswith("the --dtype of container server changed")
    assert_audit_holds(team)


def test_with_room_for_one_copy_the_sides_take_turns_though_the_operator_keeps_dying(
    new_servers, new_operator, ray_head, tmp_path
):
    effects = tmp_path / "effects"
    team = new_servers(new_operator(ray_head).with_fault("crash", effects))
    quota = {"apiVersion": "v1", "kind": "ResourceQuota", "metadata": {"name": "pods"}}
    team.set_up()
    team.apply(quota | {"spec": {"hard": {"pods": "2"}}})
    wait_for(lambda: team.get("ResourceQuota", "pods")["status"].get("used") == {"pods": "1"})

    team.release("vllm:1 int2", "Rejected", "Regression")
    team.assert_no_copy_is_left()
    team.release("vllm:2 fp8", "Promoted")

    findings = team.audit(action="Decide")[-1].details["decision"]["findings"]
    assert any("could not be timed in turns" in each["message"] for each in findings)
    assert team.node.most_at_once == 1
    team.assert_no_copy_is_left()
    crashes = Counter(line.split()[0] for line in effects.read_text().splitlines())
    assert crashes["pod"] >= 3
    assert crashes["delete"] >= 3
    assert_audit_holds(team)


def test_a_change_must_clear_the_suite_of_every_adapter_on_the_server(new_servers, endpoint):
    team = new_servers()
    team.apply(config_map("initial", {"BILLING": "good"}))
    adapters = ("--lora-modules", "support=/support", "billing=$(BILLING)")
    workload = team.workload(*adapters, opt_in=["support", "billing"])
    [container] = workload["spec"]["template"]["spec"]["containers"]
    container["envFrom"] = [{"configMapRef": {"name": "initial"}}]
    suite = support_suite([{"inline": support_cases(30)}])
    billing = {
        "suiteRef": {"name": "billing"},
        "candidate": {"model": "good"},
        "target": {"deployment": "support", "set": [{"env": "BILLING"}]},
        "replay": {"engine": {"type": "endpoint", "url": endpoint.url}},
    }
    team.apply(workload, support_suite(), suite | {"metadata": {"name": "billing"}})
    team.apply(resource("AdapterRollout", "billing", billing))
    team.settles("Promoted", name="billing")
    replay = {"engine": {"type": "preview", "preview": {"model": "support"}}}

    status = team.release("vllm:1 fp4", "Rejected", "Regression", replay=replay)
    assert status["message"].startswith("on the suite of the rollout billing, ")
    assert team.served() == ("vllm:1", "auto")

    team.release("vllm:2 fp8", "Promoted", replay=replay)
    assert team.served()[1] == "fp8"
    assert condition(team.get("AdapterRollout", "billing"), "ServerChanged") is None
    team.assert_no_copy_is_left()
    assert_audit_holds(team)
