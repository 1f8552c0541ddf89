"""One real operator, as a webhook, Argo CD and Flux see it."""

import itertools
import json
import signal

import pytest

from tests.cluster.operator.test_commands import guarded, refuses_forgeries  # noqa: F401
from tests.support.cluster import wait_for
from tests.support.endpoint import HttpError
from tests.support.gitops import ARGO_CD_ACCOUNT, EXAMPLES, as_seen, run_action
from tests.support.operator import Team, condition, config_map, resource, support_suite
from tests.support.webhook import HANG, SECRET, Webhook

PROGRESSING = ("Progressing", "InProgress")


@pytest.fixture
def hook():
    with Webhook([HttpError(503)]) as hook:
        yield hook


@pytest.fixture
def dead():
    with Webhook(itertools.repeat(HANG)) as dead:
        yield dead


@pytest.fixture
def team(cluster, namespace, new_operator, endpoint, ray_head, hook, dead):
    receivers = {"dead": {"url": dead.url}, "hook": {"urlEnv": "HOOK_URL"}}
    operator = new_operator(ray_head, notifications=receivers)
    operator.environment["HOOK_URL"] = hook.url
    operator.arguments += ["-o", "json"]
    return Team(cluster, namespace, operator.start(), endpoint)


def seen_when(team, kind, reason):
    def has_reason(found):
        return (condition(found, "Ready") or {}).get("reason") == reason

    return as_seen(wait_for(lambda: team.get(kind), has_reason))


def mend_suite_and_policy(team):
    team.apply(support_suite([{"configMap": {"name": "golden", "key": "cases.jsonl"}}]))
    assert seen_when(team, "EvalSuite", "SourceNotFound") == PROGRESSING
    for text, reason in (("\n", "EmptyGoldenSet"), ("{", "InvalidCases")):
        team.apply(config_map("golden", {"cases.jsonl": text}))
        assert seen_when(team, "EvalSuite", reason) == ("Degraded", "InProgress")
    team.apply(support_suite(graders=[{"type": "misspelt"}]))
    assert seen_when(team, "EvalSuite", "InvalidGrader") == ("Degraded", "Failed")
    team.set_up()
    assert seen_when(team, "EvalSuite", "Ready") == ("Healthy", "Current")

    team.apply(resource("GatePolicy", "support", {"thresholds": [{"metric": "x", "min": 0.5}]}))
    assert seen_when(team, "GatePolicy", "InvalidPolicy") == ("Degraded", "InProgress")
    team.apply(resource("GatePolicy", "support", {"approval": "Always"}))
    assert seen_when(team, "GatePolicy", "Ready") == ("Healthy", "Current")


def as_argo_cd(team, annotations):
    team.cluster.kubectl(
        *("--as", ARGO_CD_ACCOUNT, "-n", team.namespace, "patch", "adapterrollout", "support"),
        *("--type=merge", "-p", json.dumps({"metadata": {"annotations": annotations}})),
    )


@pytest.mark.usefixtures("guarded")
def test_a_release_is_announced_and_shown_and_aborted_from_argo_cd(team, hook, dead):
    mend_suite_and_policy(team)
    status = team.release("good", "AwaitingApproval", policyRef={"name": "support"})
    rollout = team.get("AdapterRollout")
    assert as_seen(rollout) == ("Suspended", "InProgress")
    [said], [row] = wait_for(lambda: hook.accepted), team.audit()
    assert (said["event"], said["id"], said["run"]) == ("AwaitingApproval", row.hash, status["run"])
    assert (said["score"], said["baselineScore"]) == (1, 0.8)

    counted = 'goldgate_notifications_total{outcome="Sent",receiver="hook"} 1.0'
    metrics = wait_for(team.operator.metrics, lambda text: counted in text)
    assert 'goldgate_notifications_total{outcome="Dropped",receiver="dead"} 0.0' in metrics
    wait_for(lambda: team.operator.store.cursors.open("hook") == row.sequence)

    team.cluster.kubectl("-n", team.namespace, "apply", "-f", EXAMPLES / "argocd/actions-rbac.yaml")
    wait_for(lambda: refuses_forgeries(team))
    abort = run_action("abort", rollout)["metadata"]["annotations"]
    with pytest.raises(RuntimeError, match="you lack the RBAC verb approve"):
        as_argo_cd(team, abort | {"goldgate.dev/action": "approve"})
    as_argo_cd(team, abort)
    team.settles("Rejected", "Aborted")
    assert as_seen(team.get("AdapterRollout")) == ("Degraded", "Failed")
    assert [each.actor for each in team.audit(action="Abort")] == [ARGO_CD_ACCOUNT]

    # The receiver that never answered is still owed the row when the next operator starts.
    assert team.operator.stop(signal.SIGTERM) == 0
    team.apply(team.rollout("good-too"))
    assert as_seen(team.get("AdapterRollout")) == PROGRESSING
    team.delete("AdapterRollout")
    dead.answers = iter(())
    team.operator.start()
    assert wait_for(lambda: dead.accepted) == hook.accepted == [said]

    log = team.operator.log.read_text()
    lines = [json.loads(line) for line in log.splitlines() if line.startswith("{")]
    [line] = [each for each in lines if each.get("audit_row") == row.sequence]
    assert (line["namespace"], line["rollout"]) == (team.namespace, "support")
    assert SECRET not in log + metrics
    assert "failed, and will be tried again" not in log
