"""What tests/controller shows in memory, where the real API server could disagree."""

import pytest

from tests.cluster.operator.test_commands import guarded  # noqa: F401
from tests.support.cluster import deployment, wait_for
from tests.support.drift import check_drift_now
from tests.support.in_process import goldgate_json
from tests.support.operator import (
    assert_audit_holds,
    condition,
    config_map,
    support_model,
    support_suite,
)

NAMES = ["billing", "returns", "support"]


def flag_rollout(team, name, item=None):
    target = {"deployment": "support", "set": [{"flag": "--lora-modules", "item": item or name}]}
    return team.rollout("good", name, target=target)


def test_three_adapters_on_one_deployment_evaluate_together_and_patch_in_turn(new_team):
    team = new_team()
    args = [
        "--lora-modules",
        *(f"{name}=current" for name in NAMES),
        "other=$(HOME)/x",
        "--port=80",
    ]
    opt_in = {f"rollout.goldgate.dev/{name}": "*" for name in [*NAMES, "twin"]}
    team.apply(deployment("support", annotations=opt_in, container={"args": args}), support_suite())
    team.endpoint.delay = 60
    team.apply(*(flag_rollout(team, name) for name in NAMES), flag_rollout(team, "twin", "support"))
    for name in NAMES:
        team.settles("Evaluating", name=name)
    assert (
        "rollout support already gates" in team.settles("Pending", "FieldTaken", "twin")["message"]
    )

    team.endpoint.delay = 0
    team.endpoint.restart()
    for name in NAMES:
        team.settles("Promoted", name=name)
    [container] = team.get("Deployment")["spec"]["template"]["spec"]["containers"]
    assert container["args"] == [word.replace("=current", "=good") for word in args]
    turns = [row.action for row in team.audit() if row.action in ("Patch", "Promote")]
    assert turns == ["Patch", "Promote"] * 3

    # Git declares args, so its next sync takes them back. That is said, and not fought.
    team.apply(deployment("support", annotations=opt_in, container={"args": args}))
    for name in NAMES:
        team.settles("Error", "ChangedByOthers", name)
    assert team.get("Deployment")["spec"]["template"]["spec"]["containers"][0]["args"] == args
    assert len(team.events("ChangedByOthers")) == 3


def test_superseding_queueing_and_deleting_stop_the_job(new_team, ray_head):
    team = new_team(profiles={"default": {"maxConcurrentEvaluations": 1}})
    team.set_up()

    def has_ended(run):
        return team.ray_job(ray_head, run)["status"] in ("STOPPED", "SUCCEEDED")

    team.apply(team.slowly("good"))
    first = team.settles("Evaluating", "Replaying")["run"]
    team.apply(team.deployment(opt_in=["support", "other"], args=["$(ADAPTER)", "$(OTHER)"]))
    other = {"deployment": "support", "set": [{"env": "OTHER"}]}
    team.apply(team.rollout("good", "other", target=other, baseline={"model": "current"}))
    assert "place 1" in team.settles("Pending", "Queued", "other")["message"]
    team.delete("AdapterRollout", "other")

    team.apply(team.slowly("good-too"))
    second = team.settles("Evaluating", "Replaying")["run"]
    wait_for(lambda: has_ended(first))
    assert not has_ended(second)

    team.delete("AdapterRollout")
    wait_for(lambda: has_ended(second))
    assert [(row.name, row.reason) for row in team.audit()] == [
        ("other", "Deleted"),
        ("support", "Superseded"),
        ("support", "Deleted"),
    ]
    assert team.served() is None
    wait_for(lambda: "goldgate_rollout_phase{" not in team.operator.metrics())


@pytest.mark.usefixtures("guarded")
def test_verification_restoring_and_reverting(new_team, endpoint):
    team = new_team(allowedUrls=[endpoint.url])
    team.set_up()
    # The live server answers as whatever the Deployment is given, unless it is told to fail.
    deaf = set()
    endpoint.models["live"] = lambda request: endpoint.models[
        "current" if team.served() in deaf else team.served()
    ](request)
    verify = {"url": endpoint.url, "model": "live"}

    replay = team.rollout("good")["spec"]["replay"]
    replay["engine"]["extraBody"] = {"top_k": 1}
    team.release("good", "Promoted", verify=verify, replay=replay)
    assert (endpoint.last_request["model"], endpoint.last_request["top_k"]) == ("live", 1)
    # Five cases twice, and the other security cases once, with two turns each.
    assert endpoint.requests["live"] == (5 * 2 + 35) * 2
    assert not condition(team.get("AdapterRollout"), "Unverified")
    [owner] = [
        m for m in team.get("Deployment")["metadata"]["managedFields"] if "goldgate" in m["manager"]
    ]
    assert (owner["manager"], owner["operation"]) == ("goldgate-support", "Apply")

    team.delete("Deployment")
    team.settles("Pending", "WorkloadNotFound")
    team.apply(team.deployment())
    wait_for(lambda: team.served() == "good")
    team.settles("Promoted")
    assert condition(team.get("AdapterRollout"), "InitialValueStale")
    team.apply(config_map("initial", {"ADAPTER": "good"}))
    wait_for(lambda: not condition(team.get("AdapterRollout"), "InitialValueStale"))

    def set_by_hand(model):
        team.cluster.kubectl(
            "set", "env", "deploy/support", f"ADAPTER={model}", "-n", team.namespace
        )
        wait_for(lambda: condition(team.get("AdapterRollout"), "ServingChanged"))

    deaf.add("good-too")
    set_by_hand("good-too")
    status = team.release("good-too", "RolledBack", "VerifyFailed", verify=verify)
    assert "5 of 5 cases" in status["message"]
    assert team.served() == "good"

    set_by_hand("good-too")
    goldgate_json("rollback", "support", "-n", team.namespace)
    wait_for(lambda: team.served() == "good")
    wait_for(lambda: not condition(team.get("AdapterRollout"), "ServingChanged"))
    set_by_hand("good-too")
    status = team.release("good", "Promoted", "Promoted")
    assert (team.served(), status["refused"][0]["model"]) == ("good", {"model": "good-too"})
    assert len(status["refused"]) == 1

    calls = endpoint.requests.total()
    assert team.release("current", "Promoted")["baseline"] == {"model": "current"}
    assert (team.served(), endpoint.requests.total()) == ("current", calls)


def test_drift_is_raised_and_cleared_as_the_endpoint_changes(team, endpoint):
    def drifted():
        return (condition(team.get("AdapterRollout"), "Drifted") or {}).get("status")

    team.release("current", "Promoted", drift={"schedule": "@yearly", "referenceTrials": 800})
    wait_for(lambda: drifted() == "False")
    endpoint.most_in_flight = 0

    healthy, endpoint.models["current"] = endpoint.models["current"], support_model(wrong=range(12))
    check_drift_now(team)
    wait_for(lambda: drifted() == "True")
    assert team.get("AdapterRollout")["status"]["drift"]["change"] == -0.1
    assert (
        f'goldgate_drifted{{namespace="{team.namespace}",rollout="support"}} 1.0'
        in team.operator.metrics()
    )
    assert [event["type"] for event in team.events("Drifted")] == ["Warning"]

    endpoint.models["current"] = healthy
    check_drift_now(team)
    wait_for(lambda: drifted() == "False")
    reasons = [row.reason for row in team.audit(action="Drift")]
    assert reasons == ["ReferencePinned", "Drifted", "DriftCleared"]
    assert endpoint.most_in_flight <= 4
    assert_audit_holds(team)
    assert (team.settles("Promoted")["phase"], team.served()) == ("Promoted", None)
