"""People steer a real operator with the command line, under their own names and rights."""

import json
import signal
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from goldgate.api.rollout import Action
from tests.support.cluster import wait_for
from tests.support.in_process import error_of, goldgate, goldgate_json
from tests.support.operator import Team, resource

ADMISSION_POLICY = Path(__file__).parents[3] / "charts/goldgate/policies/actions.yaml"


@pytest.fixture
def guarded(cluster):
    """The admission policy, left as it was found."""
    was_there = cluster.get("ValidatingAdmissionPolicyBinding", "goldgate-actions")
    cluster.kubectl("apply", "-f", ADMISSION_POLICY)
    yield
    if not was_there:
        cluster.kubectl("delete", "-f", ADMISSION_POLICY)


def refuses_forgeries(team):
    forged = {"metadata": {"annotations": Action("abort", by="someone").annotations()}}
    try:
        team.cluster.kubectl(
            *("patch", "adapterrollout", "support", "-n", team.namespace, "--dry-run=server"),
            *("--type=merge", "-p", json.dumps(forged)),
        )
    except RuntimeError as error:
        return "your own name" in str(error)
    return False


def user(cluster, namespace, name, *rules):
    """A kubeconfig for that namespace. Each rule is verbs, resources and perhaps their names."""
    rbac = {"apiVersion": "rbac.authorization.k8s.io/v1", "metadata": {"name": name}}
    granted = [
        {
            "apiGroups": ["*"],
            "verbs": verbs.split(),
            "resources": kinds.split(),
            "resourceNames": names,
        }
        for verbs, kinds, *names in rules
    ]
    cluster.apply(rbac | {"kind": "Role", "rules": granted}, namespace)
    binding = {
        "roleRef": {"kind": "Role", "name": name, "apiGroup": "rbac.authorization.k8s.io"},
        "subjects": [{"kind": "User", "name": name}],
    }
    cluster.apply(rbac | {"kind": "RoleBinding"} | binding, namespace)
    file = cluster.kubeconfig_for(name)
    file.write_text(file.read_text().replace("namespace: default", f"namespace: {namespace}"))
    return file


def test_a_release_is_approved_rolled_back_overridden_and_audited(
    team, guarded, cluster, namespace, monkeypatch
):
    viewer = user(cluster, namespace, "viewer", ("get list", "adapterrollouts"))
    alice = user(
        *(cluster, namespace, "alice"),
        ("get patch approve abort retry rollback override", "adapterrollouts"),
        ("get", "secrets", "goldgate-reader"),
        ("get", "configmaps", "goldgate-audit-head"),
    )
    monkeypatch.setenv("KUBECONFIG", str(alice))

    def watch(code):
        arguments = ("support", "--watch", "--timeout", 180, "--kubeconfig", viewer)
        return goldgate_json("status", *arguments, code=code)

    team.apply(
        resource("GatePolicy", "careful", {"approval": "Always"}),
        team.rollout("good", policyRef={"name": "careful"}),
    )
    held = watch(code=3)
    assert held["phase"] == "AwaitingApproval"
    assert "AwaitingApproval" in goldgate("status", "--kubeconfig", viewer).stdout
    explained = goldgate_json("explain", "support")
    assert explained["summary"] == "good is awaiting approval."
    assert explained["status"] == f"AwaitingApproval ({held['reason']}): {held['message']}"
    assert "goldgate-auditor" in error_of("explain", "support", "--kubeconfig", viewer, code=4)

    wait_for(lambda: refuses_forgeries(team))
    assert "lack the RBAC verb pin" in error_of("baseline", "set", "support", "worse", code=4)
    stale = goldgate_json("approve", "support", "--run", "another", code=1)
    assert "not the current run" in stale["message"]
    assert team.served() is None
    approved = goldgate_json("approve", "support", "--reason", "looks right")
    assert (approved["run"], approved["by"]) == (held["run"], "alice")
    assert Action.read(team.get("AdapterRollout")["metadata"].get("annotations", {})) is None
    assert (watch(code=0)["phase"], team.served()) == ("Promoted", "good")
    assert goldgate_json("baseline", "show", "support")["baseline"] == {"model": "good"}

    goldgate_json("rollback", "support")
    assert (watch(code=1)["phase"], team.served()) == ("RolledBack", "current")
    goldgate_json("retry", "support")
    goldgate_json("abort", "support")
    assert watch(code=1)["reason"] == "Aborted"
    goldgate_json("override", "support", "--reason", "outage")
    assert (watch(code=0)["phase"], team.served()) == ("Promoted", "good")

    rows = goldgate_json("audit", "list", "support")
    assert [row["action"] for row in rows if row["actor"] == "alice"] == [
        *("Deny", "Approve", "Patch", "RollBack", "Retry", "Abort", "Override", "Patch")
    ]
    verified = goldgate_json("audit", "verify")
    assert (verified["anchored"], verified["faults"]) == (True, [])
    assert verified["decisions"] >= 2

    last = rows[-1]["sequence"]
    wait_for(lambda: int(team.get("ConfigMap", "goldgate-audit-head")["data"]["sequence"]) >= last)
    with closing(sqlite3.connect(team.operator.database_url.removeprefix("sqlite:///"))) as file:
        for [name] in file.execute(
            "SELECT name FROM sqlite_master WHERE type='trigger'"
        ).fetchall():
            file.execute(f"DROP TRIGGER {name}")
        file.executescript("DELETE FROM outbox; DELETE FROM audit WHERE sequence > 3")
    [fault] = goldgate_json("audit", "verify", code=1)["faults"]
    assert "but the cluster saw row" in fault


def test_the_stored_status_goes_with_its_rollout_even_while_no_operator_runs(team):
    def stored():
        return team.operator.store.status(team.namespace, "support")

    team.release("good", "Promoted")
    assert stored().status.phase == "Promoted"
    team.operator.stop(signal.SIGTERM)
    team.delete("AdapterRollout")
    team.operator.start()
    wait_for(lambda: stored() is None)


def test_a_new_cluster_is_restored_from_a_file_by_an_operator_that_may_not_write_secrets(
    guarded, cluster, namespace, new_operator, endpoint, tmp_path
):
    kinds = "adapterrollouts evalsuites gatepolicies deployments configmaps events namespaces"
    statuses = "adapterrollouts/status evalsuites/status"
    operator = new_operator()
    operator.environment["KUBECONFIG"] = str(
        user(cluster, namespace, "gate", ("*", f"{kinds} {statuses}"))
    )
    team = Team(cluster, namespace, operator, endpoint)
    team.set_up()
    team.apply(team.rollout("good", suspend=True))
    refused = {"model": {"model": "bad"}, "outcome": "RolledBack", "reason": "No", "message": "no"}
    kept = {"baseline": {"model": "same"}, "served": {"model": "good"}, "refused": [refused]}
    (tmp_path / "baseline.json").write_text(json.dumps(kept))
    here, offline = ("-n", namespace), ("--database-url", operator.database_url)
    restore = ("baseline", "import", "support", tmp_path / "baseline.json", *here)

    wait_for(lambda: refuses_forgeries(team))
    assert "NoRun" in error_of("abort", "support", *here, code=4)
    assert "The request stands" in error_of(*restore, "--timeout", 0, code=4)
    operator.start()
    wait_for(lambda: team.served() == "good")
    assert team.settles("Pending", "Suspended")["baseline"] == {"model": "same"}

    assert "OperatorNotFound" in error_of("baseline", "show", "support", *here, code=4)
    assert goldgate_json("baseline", "set", "support", "current", *here)["accepted"]
    assert goldgate_json("baseline", "export", "support", *offline) == kept | {
        "format": 1,
        "baseline": {"model": "current"},
        "compareServed": False,
        "refused": [refused | {"vetoed": False}],
    }
    assert not endpoint.requests
