"""Git, windows and environments under a real operator. test_argo_cd.py has a real GitOps tool."""

import json
import threading
from collections import Counter

import pytest
import yaml

from goldgate.queries.rollouts import releases
from goldgate.queries.runs import RunChoice
from tests.support.git_server import PASSWORD, GitServer
from tests.support.operator import Team, assert_audit_holds, config_map, resource, support_suite

FROZEN = {"windows": [{"kind": "deny", "schedule": "* * * * *", "duration": "1h"}]}


def deploy_key():
    metadata = {"name": "deploy-key", "labels": {"goldgate.dev/readable": "true"}}
    return {
        "apiVersion": "v1",
        "kind": "Secret",
        "metadata": metadata,
        "stringData": {"password": PASSWORD},
    }


def git_target(server, file="values.yaml", path="adapter"):
    git = {"url": server.url, "file": file, "path": path, "secretRef": {"name": "deploy-key"}}
    return {"deployment": "support", "set": [{"env": "ADAPTER"}], "git": git}


@pytest.fixture
def server(tmp_path):
    with GitServer(tmp_path / "git", {"values.yaml": "adapter: current  # gated\n"}) as server:
        yield server


def sync(team, server, **spec):
    body = team.deployment(**spec)
    value = yaml.safe_load(server.text("values.yaml"))["adapter"]
    body["spec"]["template"]["spec"]["containers"][0]["env"] = [{"name": "ADAPTER", "value": value}]
    team.apply(body)


def test_kill_9_after_every_effect_of_a_window_a_commit_and_a_merged_rollback(
    cluster, namespace, new_operator, endpoint, ray_head, server, tmp_path
):
    effects = tmp_path / "effects"
    operator = new_operator(ray_head, allowedUrls=[server.url], sourcePollSeconds=1)
    team = Team(cluster, namespace, operator.with_fault("crash", effects).start(), endpoint)
    team.apply(deploy_key(), support_suite(), resource("GatePolicy", "support", FROZEN))
    sync(team, server)
    unaudited = []

    def witness(handler):
        if handler.command == "POST" and handler.path.endswith("receive-pack"):
            last = [row for row in team.audit() if row.action in ("Patch", "RollBack")][-1:]
            unaudited.extend([handler.path] * (not last))

    server.before = witness
    spec = {"target": git_target(server), "policyRef": {"name": "support"}}
    team.release("never-ready", "Pending", "WindowClosed", **spec)
    assert server.messages() == []
    team.apply(resource("GatePolicy", "support", {"windows": []}))
    team.settles("Promoting", "AwaitingSync")
    server.protect()
    sync(team, server, progressDeadlineSeconds=2)
    team.settles("Promoting", "AwaitingMerge")
    server.merge()
    team.settles("Promoting", "AwaitingSync")
    sync(team, server)
    team.settles("RolledBack", "RolloutFailed")

    assert (server.text("values.yaml"), unaudited) == ("adapter: current  # gated\n", [])
    assert [(row.action, row.reason) for row in team.audit()] == [
        *(("Decide", "Improved"), ("Patch", "Passed"), ("Commit", "Committed")),
        ("Notice", "Synced"),
        *(("RollBack", "RolloutFailed"), ("Commit", "AwaitingMerge"), ("Commit", "Committed")),
        ("Notice", "Synced"),
    ]
    # The rollback's own commit was squashed by the merge.
    pushes = Counter(
        line.rpartition("/heads/")[2][:8]
        for line in effects.read_text().splitlines()
        if line.startswith("push")
    )
    assert (len(server.messages()), pushes["goldgate"]) == (1, 1)
    told = releases.answer(operator.store, RunChoice(rollout="support"))
    assert [each.model for each in told] == ["current", "never-ready", "current"]
    public = [team.events(), team.get("AdapterRollout"), [r.listed() for r in team.audit()]]
    assert PASSWORD not in json.dumps(public) + operator.log.read_text()
    assert_audit_holds(team)


def test_a_repository_that_hangs_holds_up_nobody_else(new_team, server):
    team = new_team(allowedUrls=[server.url])
    team.apply(deploy_key(), support_suite())
    sync(team, server)
    elsewhere = git_target(server)
    elsewhere["git"]["url"] = server.url.replace("deploy", "other")
    team.release("good", "Pending", "URLNotAllowed", target=elsewhere)

    released = threading.Event()
    server.before = lambda _: not released.wait(120)
    try:
        team.release("good", "Promoting", "Committing", target=git_target(server))
        team.apply(
            team.rollout("good", "other", target={"deployment": "no", "set": [{"env": "A"}]})
        )
        team.settles("Pending", "WorkloadNotFound", "other")
    finally:
        released.set()
    team.settles("Promoting", "AwaitingSync")
    sync(team, server)
    team.settles("Promoted")

    # Nor does a proposal outlive the rollout's naming of its workload.
    server.protect()
    team.release("good-too", "Promoting", "AwaitingMerge", target=git_target(server))
    team.release(
        "good-too",
        "Pending",
        "WorkloadNotFound",
        target=git_target(server) | {"deployment": "no"},
    )
    assert server.proposals() == []


@pytest.mark.model
def test_production_waits_for_staging_and_then_pays_for_no_trial(
    cluster, namespace, new_operator, endpoint, ray_head, tmp_path
):
    from tests.support.tiny_models import make_adapter, make_base

    base = make_base(tmp_path / "base", words=["yes", "no"])
    current, better = (make_adapter(tmp_path / says, base, says=says) for says in ("no", "yes"))
    cases = [{"id": f"q{n}", "input": f"Q{n}?", "expected": {"output": "yes"}} for n in range(20)]
    agent = {"sampling": {"temperature": 0, "maxTokens": 4}}
    suite = {"cases": [{"inline": cases}], "graders": [{"type": "exact"}], "agent": agent}
    names = [namespace, f"{namespace}-staging"]
    cluster.apply({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": names[1]}})
    operator = new_operator(ray_head, namespaces=names).start()
    production, staging = (Team(cluster, name, operator, endpoint) for name in names)
    rollout = production.rollout("unused", policyRef={"name": "support"})
    rollout["spec"] |= {"candidate": {"uri": str(better)}, "replay": {}}
    required = {"requires": [{"namespace": names[1], "rollout": "support", "soak": "2s"}]}
    for team, policy in ((production, required), (staging, {"noise": 0.01})):
        team.apply(
            config_map("initial", {"ADAPTER": str(current), "BASE": str(base)}), team.deployment()
        )
        team.apply(
            resource("EvalSuite", "support", suite), resource("GatePolicy", "support", policy)
        )
        team.apply(rollout)

    staging.settles("Promoted")
    production.settles("Pending", "NotAskable")
    rollout["metadata"]["annotations"] = {"goldgate.dev/promotes-to": namespace}
    staging.apply(rollout)
    production.settles("Promoted")

    decided = [
        team.audit(namespace=team.namespace, action="Decide")[0] for team in (staging, production)
    ]
    trials = decided[1].details["decision"]["trials"]
    assert [row.details["reused"] for row in decided] == [0, trials]
    assert trials >= 40
    assert_audit_holds(production)
    cluster.delete("Namespace", names[1])
