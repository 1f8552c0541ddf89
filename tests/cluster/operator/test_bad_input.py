"""Each fault gives a condition and an Event, never a patch, and clears once it is fixed."""

import json

from tests.support.cluster import wait_for
from tests.support.operator import (
    condition,
    config_map,
    resource,
    support_cases,
    support_suite,
)


def assert_waits(team, reason, *words):
    status = team.settles("Pending", reason)
    rollout = team.get("AdapterRollout")
    assert condition(rollout, "Ready")["reason"] == reason
    assert condition(rollout, "Reconciling")["status"] == "True"
    assert condition(rollout, "Stalled") is None
    notes = [e["message"] for e in team.events(reason) if e["type"] == "Warning"]
    assert status["message"] in notes
    for word in words:
        assert word in status["message"]
    assert team.audit() == []


def ready(team, kind, name, reason):
    def read():
        return condition(team.get(kind, name), "Ready")

    return wait_for(read, lambda found: found and found["reason"] == reason)


def test_missing_and_unfit_references_are_named_one_by_one_until_all_are_mended(new_team):
    team = new_team()
    replay = team.rollout("good")["spec"]["replay"] | {"secretRefs": [{"name": "key"}]}
    team.apply(team.rollout("good", policyRef={"name": "production"}, replay=replay))
    assert_waits(team, "WorkloadNotFound", "support", "create it")

    team.apply(team.deployment(opt_in=[]))
    assert_waits(team, "NotOptedIn", 'rollout.goldgate.dev/support: "production"')

    team.apply(team.deployment(args=["--adapter", "fixed"]))
    assert_waits(team, "EnvNotReferenced", "$(ADAPTER)", "command or args")

    team.apply(team.deployment())
    assert_waits(team, "PolicyNotFound", "production", "policyRef")

    misspelt = {"thresholds": [{"metric": "toolcalls", "min": 0.5}]}
    team.apply(resource("GatePolicy", "production", misspelt))
    assert_waits(team, "SuiteNotFound", "support", "suiteRef")

    team.apply(support_suite([{"configMap": {"name": "golden", "key": "cases.jsonl"}}]))
    assert_waits(team, "SourceNotFound", "ConfigMap golden")

    team.apply(config_map("golden", {"cases.jsonl": "\n"}))
    assert_waits(team, "EmptyGoldenSet", "no cases")
    assert ready(team, "EvalSuite", "support", "EmptyGoldenSet")["status"] == "False"

    team.apply(config_map("golden", {"cases.jsonl": "\n".join(map(json.dumps, support_cases()))}))
    assert_waits(team, "InvalidPolicy", "toolcalls")
    assert "toolcalls" in ready(team, "GatePolicy", "production", "InvalidPolicy")["message"]

    secret = {"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "key"}}
    secret["stringData"] = {"OPENAI_API_KEY": "sk-not-for-status"}
    team.endpoint.api_key = "sk-not-for-status"
    team.apply(secret, resource("GatePolicy", "production", {}))
    assert_waits(team, "SecretNotReadable", "goldgate.dev/readable=true")

    secret["metadata"]["labels"] = {"goldgate.dev/readable": "true"}
    team.apply(secret)
    assert_waits(team, "BaselineUnknown", "spec.baseline")
    assert team.served() is None

    team.apply(config_map("initial", {"ADAPTER": "current"}))
    team.settles("Promoted")
    assert team.served() == "good"
    assert ready(team, "GatePolicy", "production", "Ready")["status"] == "True"


def test_a_dead_endpoint_is_an_error_until_it_answers(team):
    team.endpoint.stop()
    status = team.release("good", "Error", "EndpointUnreachable")
    assert team.endpoint.url in status["message"]
    assert team.events("EndpointUnreachable")
    assert team.served() is None

    team.endpoint.start()
    team.settles("Promoted")
    assert [row.verdict for row in team.audit(action="Decide")][-2:] == ["Error", "Pass"]


def test_a_ray_that_is_down_is_named_and_waited_for(team, ray_head):
    ray_head.kill()
    try:
        team.apply(team.rollout("good"))
        assert_waits(team, "RayUnavailable", ray_head.address)
    finally:
        ray_head.start()
    team.settles("Promoted")
