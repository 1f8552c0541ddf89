"""The operator acts on no memory that is someone else's, stale or unfounded."""

import sqlite3
from contextlib import closing
from datetime import UTC, datetime

import httpx
import pytest

from goldgate.controller import housekeeping
from goldgate.controller.settings import Settings
from goldgate.kube.client import decoded
from goldgate.queries.access import TOKEN_HEADER
from tests.cluster.operator.test_commands import guarded  # noqa: F401
from tests.support.cluster import wait_for
from tests.support.in_process import error_of, goldgate_json
from tests.support.operator import Team, assert_audit_holds, condition, resource

pytestmark = pytest.mark.usefixtures("guarded")


def make_anew(team):
    team.cluster.kubectl("delete", "namespace", team.namespace, "--ignore-not-found")
    team.cluster.kubectl("create", "namespace", team.namespace)
    wait_for(lambda: team.get("ServiceAccount", "default"))


def token_of(team):
    return decoded(wait_for(lambda: team.get("Secret", "goldgate-namespace-reader")))["token"]


def ask(team, token, query, **params):
    url = f"{team.operator.url}/queries/{query}"
    return httpx.post(url, json=params, headers={TOKEN_HEADER: token}, trust_env=False)


def test_a_namespace_inherits_nothing_until_an_administrator_carries_it_over(
    cluster, namespace, new_operator, endpoint, ray_head
):
    name = f"{namespace}-team"
    team = Team(cluster, name, new_operator(ray_head, namespaces=[name]), endpoint)
    make_anew(team)
    team.operator.start()
    team.set_up()
    run, old_token = team.release("good", "Promoted")["run"], token_of(team)
    assert ask(team, old_token, "explanations.explanation", run=run).status_code == 200
    carry = ("database", "carry", "-n", name, "--reason", "the same team")
    assert "--database-url" in error_of(*carry, code=2)

    make_anew(team)
    team.set_up()
    status = team.release("good", "Pending", "Suspended", suspend=True)
    assert (team.served(), status.get("serving"), status.get("baseline")) == (None, None, None)
    token = token_of(team)
    assert ask(team, old_token, "audit.rows").status_code == 401
    assert ask(team, token, "explanations.explanation", run=run).status_code == 422
    wait_for(lambda: len(ask(team, token, "audit.rows").json()) == 2)
    rows = ask(team, token, "audit.rows").json()
    assert [row["reason"] for row in rows] == ["NamespaceReplaced", "CasesLoaded"]

    carry += ("--database-url", team.operator.database_url)
    assert [goldgate_json(*carry)["carried"] for _ in range(2)] == [True, False]
    wait_for(lambda: team.served() == "good")
    assert ask(team, token, "explanations.explanation", run=run).status_code == 200
    assert [row.actor for row in team.operator.store.audit_rows(action="Carry")] == ["admin"]
    assert_audit_holds(team)
    cluster.delete("Namespace", name)


def copy_database(source, target):
    with closing(sqlite3.connect(source)) as old, closing(sqlite3.connect(target)) as new:
        old.backup(new)


def test_an_older_backup_brings_back_no_model_that_was_rolled_back_or_vetoed(team, tmp_path):
    live, backup = team.operator.store.database.volume.file, tmp_path / "backup.db"
    here = ("support", "-n", team.namespace)
    team.release("same", "Promoted")
    copy_database(live, backup)
    team.release("reckless", "Rejected")
    team.release("good", "Promoted")
    goldgate_json("rollback", *here)
    team.settles("RolledBack")
    # Under the running operator, as when PostgreSQL is taken back in time.
    copy_database(backup, live)
    team.endpoint.models["reckless"] = team.endpoint.models["good"]
    team.endpoint.count_afresh()

    status = team.release("reckless", "Pending", "DatabaseBehind")
    assert [each["model"]["model"] for each in status["refused"]] == ["good", "reckless"]
    assert team.served() == "same"
    goldgate_json("rollback", *here)
    wait_for(lambda: team.served() == "current")

    team.delete("ConfigMap", "goldgate-audit-head")
    team.release("good", "RolledBack", "Blocked")
    team.release("reckless", "Rejected", "AlreadyRejected")
    assert (team.served(), team.endpoint.requests) == ("current", {})
    assert len(list(team.operator.store.audit_rows(reason="LossAccepted"))) == 1
    assert_audit_holds(team)

    # A patch that only the status remembers is not taken for someone else's.
    copy_database(live, backup)
    team.release("never-ready", "Promoting", "RollingOut")
    copy_database(backup, live)
    team.settles("Pending", "DatabaseBehind")
    assert (team.served(), team.audit(reason="ChangedByOthers")) == ("current", [])
    goldgate_json("abort", *here)
    team.delete("ConfigMap", "goldgate-audit-head")
    team.settles("Rejected", "Aborted")


def test_two_teams_share_slots_a_soak_and_the_store(
    cluster, namespace, new_operator, endpoint, ray_head, monkeypatch
):
    names = [namespace, f"{namespace}-staging"]
    profiles = {"default": {"maxConcurrentEvaluations": 2}}
    operator = new_operator(ray_head, namespaces=names, recordGigabytes=0.0004, profiles=profiles)
    production, staging = (Team(cluster, name, operator, endpoint) for name in names)
    make_anew(staging)
    operator.start()
    required = {"requires": [{"namespace": names[1], "rollout": "support", "soak": "1h"}]}
    endpoint.delay = 60
    for team, policy in ((staging, {}), (production, required)):
        team.set_up()
        rollout = team.rollout("good", policyRef={"name": "support"})
        rollout["metadata"]["annotations"] = {"goldgate.dev/promotes-to": namespace}
        team.apply(resource("GatePolicy", "support", policy), rollout)
    staging.settles("Evaluating")

    # The last slot is kept for another team, though staging asks first.
    target = {"deployment": "other", "set": [{"env": "ADAPTER"}]}
    for team, *waits in ((staging, "Pending", "Queued"), (production, "Evaluating")):
        other = team.deployment(opt_in=["other"])
        other["metadata"]["name"] = "other"
        team.apply(other, team.rollout("good", "other", target=target))
        team.settles(*waits, name="other")
    for team in (staging, production):
        team.delete("AdapterRollout", "other")
        team.delete("Deployment", "other")
    endpoint.delay = 0
    endpoint.restart()
    staging.settles("Promoted")

    def soaks():
        return operator.store.target_state(f"{names[1]}/support/env:ADAPTER").soaks

    def kubectl(*arguments):
        cluster.kubectl(*arguments, "-n", names[1])

    wait_for(soaks)
    kubectl("scale", "deployment/support", "--replicas=0")
    wait_for(lambda: soaks()[0].witness is None)
    [stopped] = soaks()
    kubectl("scale", "deployment/support", "--replicas=1")
    wait_for(lambda: soaks()[0].witness)
    assert soaks()[0].since > stopped.since

    # Nor does the time count in which the operator was away.
    operator.stop()
    [before], back_at = soaks(), datetime.now(UTC)
    operator.start()
    [after] = wait_for(soaks, lambda now: now[0].witness not in (None, before.witness))
    assert after.since > before.since
    assert after.length - before.length <= after.seen_at - back_at

    staging.delete("GatePolicy")
    staging.settles("Pending", "PolicyNotFound")
    kubectl("set", "env", "deployment/support", "ADAPTER=worse")
    wait_for(lambda: soaks() == [])
    production.settles("Pending", "AwaitingEnvironment")
    assert production.served() is None

    def flood(number):
        template = {"set": [{"env": "ADAPTER", "value": f"{number} {'x' * 3000}"}]}
        urls = {"engineUrls": [f"http://{'x' * 1000}/{n}" for n in range(number % 2 * 10)]}
        staging.apply(resource("GatePolicy", "flood", {"restrictions": template | urls}))
        wait_for(
            lambda: (
                (p := staging.get("GatePolicy", "flood"))["status"]["observedGeneration"]
                == p["metadata"]["generation"]
            )
        )
        return condition(staging.get("GatePolicy", "flood"), "Ready")["reason"]

    last = next(number for number in range(200) if flood(number) == "RecordQuotaExceeded")
    rows = list(operator.store.audit_rows(name="flood"))
    assert {flood(last + more) for more in (1, 2)} == {"RecordQuotaExceeded"}
    assert list(operator.store.audit_rows(name="flood")) == rows
    staging.apply(resource("AdapterRollout", "one-more", staging.get("AdapterRollout")["spec"]))
    wait_for(lambda: staging.get("AdapterRollout", "one-more").get("status"))
    assert operator.store.status(names[1], "one-more") is None
    staging.delete("AdapterRollout", "one-more")
    assert rows[1].details["after"]["restrictions"].startswith("sha256:")
    goldgate_json("rollback", "support", "-n", names[1])
    wait_for(lambda: staging.served() == "good")
    production.apply(resource("GatePolicy", "support", {}))
    production.settles("Promoted")

    store = operator.store
    operator.stop()
    cluster.kubectl("delete", "namespace", names[1])
    operator.start()
    wait_for(lambda: [each for each in store.tenants.all() if each.ended_at])
    for grace, keeping in ((3600, names), (0, names[:1])):
        monkeypatch.setattr(housekeeping, "_GRACE_SECONDS", grace)
        housekeeping.Housekeeper(store, Settings()).tidy()
        assert sorted(+store.retention.usage().trajectories) == keeping
    assert_audit_holds(production)
