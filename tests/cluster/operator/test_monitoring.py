"""The dashboard, the alerts and the log, on a real Prometheus that scrapes a real operator."""

import json
import signal
from contextlib import ExitStack

import pytest

from tests.support.cluster import start_ray_worker, wait_for
from tests.support.drift import check_drift_now
from tests.support.judge import judge_grader, likes_politeness, small_talk, talker
from tests.support.operator import Team, condition, resource, support_model
from tests.support.prometheus import (
    DASHBOARD,
    PANELS,
    RULES,
    metrics_named,
    needs_prometheus,
    rollout_samples,
    scraping,
)

pytestmark = needs_prometheus

DRIFT = {"schedule": "@yearly", "referenceTrials": 200}


def hold_for_labels(team):
    """A second rollout, with a judge, a threshold and a GPU. It waits for people's labels."""
    team.endpoint.models |= {
        "judge": likes_politeness,
        "curt": talker(rude=range(16)),
        "polite": talker(rude=range(4)),
    }
    deployment = team.deployment(opt_in=["talk"])
    suite = {"cases": [{"inline": small_talk()}], "graders": [judge_grader(team.endpoint.url)]}
    threshold = {"metric": "polite", "capability": "orders", "min": 0.75}
    team.apply(
        deployment | {"metadata": deployment["metadata"] | {"name": "talk"}},
        resource("EvalSuite", "talk", suite),
        resource("GatePolicy", "talk", {"calibration": {}, "thresholds": [threshold]}),
        team.rollout(
            "polite",
            "talk",
            suiteRef={"name": "talk"},
            policyRef={"name": "talk"},
            baseline={"model": "curt"},
            target={"deployment": "talk", "set": [{"env": "ADAPTER"}]},
            replay=team.rollout("polite")["spec"]["replay"] | {"gpusPerWorker": 0.5},
        ),
    )


def label_too_few(team):
    labels = team.operator.store.evidence.labels
    items = labels.waiting(team.namespace, grader="polite", limit=25)
    labels.add(team.namespace, "ada", {item.id: "Gladly" in item.text for item in items})


def let_drift(team):
    def drifted():
        return (condition(team.get("AdapterRollout"), "Drifted") or {}).get("status")

    wait_for(lambda: drifted() == "False")
    team.endpoint.models["good"] = support_model(wrong=range(10))
    check_drift_now(team)
    wait_for(lambda: drifted() == "True")


def values(results, *labels):
    return {tuple(found[label] for label in labels): value for found, value in results}


def assert_the_dashboard_is_right(prometheus, team):
    def stat(title, **variables):
        [[(_, value)]] = prometheus.panel(title, **variables)
        return value

    for title in PANELS:
        assert all(prometheus.panel(title)), title
        assert all(prometheus.panel(title, namespace=team.namespace, rollout="(support|talk)"))
        if "$namespace" in str(PANELS[title]["targets"]):
            assert not any(prometheus.panel(title, namespace="another")), title
    variables = [each for each in DASHBOARD["templating"]["list"] if each["type"] == "query"]
    assert list(map(prometheus.variable, variables)) == [[team.namespace], ["support", "talk"]]

    counts = {"Operator": 1, "Promoted": 1, "Under way": 0, "Blocked": 1, "Drifted": 1}
    assert {title: stat(title) for title in counts} == counts
    serving, score, _ = prometheus.panel("Serving now")
    assert values(serving, "model", "gated") == {("good", "true"): 1, ("current", "false"): 1}
    assert values(score, "rollout") == {("support",): 1}
    why, *_ = prometheus.panel("Blocked candidates")
    assert values(why, "rollout", "reason").keys() == {("talk", "TooFewLabels")}
    *_, change = prometheus.panel("Capabilities against the baseline", rollout="talk")
    assert values(change, "capability") == pytest.approx({("orders",): 0.3, ("returns",): 0.3})
    *_, spare = prometheus.panel("Scores against thresholds")
    assert values(spare, "metric", "capability") == pytest.approx({("polite", "orders"): 0.15})
    [tokens] = prometheus.panel("Tokens a trial", rollout="talk")
    assert values(tokens, "side", "direction")["candidate", "Output"] == 5
    judge = [value for [(_, value)] in prometheus.panel("Judges' agreement with people")]
    assert judge == [25, 1, 0.6]
    assert stat("Live score against its reference") == -0.25

    [decisions] = prometheus.panel("Decisions by verdict and reason")
    assert values(decisions, "verdict") == {("Pass",): 2, ("Inconclusive",): 1}
    assert (stat("Rollbacks"), stat("Evaluations")) == (1, 3)
    decided = [row.details["decision"] for row in team.audit(action="Decide")]
    assert stat("Trials run") == sum(decision["trials"] for decision in decided)
    run = team.operator.store.latest_run(team.namespace, "talk")
    seconds = (run.status.ended_at - run.status.started_at).total_seconds()
    assert stat("Mean evaluation time", rollout="talk") == pytest.approx(seconds)
    assert stat("GPU hours") == pytest.approx(0.5 * seconds / 3600)
    # All of it was before the last few seconds.
    assert [stat(title, seconds=2) for title in ("Rollbacks", "GPU hours")] == [0, 0]


def assert_the_alerts_are_right(prometheus):
    exported = set(prometheus.get("label/__name__/values"))
    assert metrics_named(str([rule["expr"] for rule in RULES.values()])) <= exported
    firing = [each for each in prometheus.get("alerts")["alerts"] if each["state"] == "firing"]
    assert sorted(each["annotations"]["summary"].split("/")[1] for each in firing) == [
        "support serves has got worse.",
        "support was rolled back (RolloutTimedOut).",
    ]


def assert_the_log_is_structured(team):
    lines = [json.loads(line) for line in team.operator.log.read_text().splitlines()]
    about = [line for line in lines if f"{team.namespace}/talk" in line["message"]]
    assert {line["namespace"] for line in about} == {team.namespace}
    run = team.get("AdapterRollout", "talk")["status"]["run"]
    held = [line for line in about if "TooFewLabels" in line["message"]]
    assert [(line["rollout"], line["run"]) for line in held] == [("talk", run)] * 2


def test_what_the_operator_exports_fills_the_dashboard_and_outlasts_a_restart(
    cluster, namespace, new_operator, endpoint, ray_head, tmp_path
):
    receiver = {"url": endpoint.url, "events": ["ServingChanged"]}
    operator = new_operator(ray_head, notifications={"chat": receiver})
    operator.arguments += ["-o", "json"]
    team = Team(cluster, namespace, operator.start(), endpoint)
    with ExitStack() as stack:
        stack.callback(start_ray_worker(ray_head, cpus=1, gpus=1).kill)
        team.set_up()
        hold_for_labels(team)
        target = {"deployment": "support", "set": [{"env": "ADAPTER"}], "timeoutSeconds": 1}
        team.release("never-ready", "RolledBack", target=target)
        team.settles("Inconclusive", name="talk")
        label_too_few(team)
        # Only now, so that it sees no counter at 0. Two leaders show what would be counted twice.
        prometheus = stack.enter_context(scraping(operator.url, tmp_path, replicas=["a", "b"]))
        team.release("good", "Promoted", drift=DRIFT)
        let_drift(team)
        before = rollout_samples(wait_for(operator.metrics, lambda text: "judge_kappa" in text))

        operator.stop(signal.SIGTERM)
        operator.start()
        wait_for(lambda: rollout_samples(operator.metrics()), before.__eq__, timeout=30)
        for _ in range(2):
            prometheus.await_scrape()
        assert_the_dashboard_is_right(prometheus, team)
        assert_the_alerts_are_right(prometheus)
        assert_the_log_is_structured(team)

        team.delete("AdapterRollout", "talk")
        left = {key: value for key, value in before.items() if key[1] != "talk"}
        wait_for(lambda: rollout_samples(operator.metrics()), left.__eq__, timeout=30)
        prometheus.await_scrape()
        assert not any(prometheus.panel("Blocked candidates"))
        assert all(prometheus.panel("Cost by rollout", rollout="talk"))


def test_only_the_leader_counts_and_its_counters_outlast_a_failover_and_the_database(
    cluster, namespace, new_operator, endpoint, ray_head, postgres
):
    def counters(samples):
        return {key: value for key, value in samples.items() if key[0].endswith("_total")}

    database = postgres.new_database()
    leader = new_operator(ray_head, database_url=database).start()
    wait_for(lambda: "goldgate_leader 1.0" in leader.metrics())
    standby = new_operator(ray_head, database_url=database).start()
    team = Team(cluster, namespace, leader, endpoint)
    team.set_up()
    team.release("worse", "Rejected")
    before = rollout_samples(leader.metrics())
    assert before["goldgate_decisions_total", "support", "Regression", "Fail"] == 1
    assert "goldgate_leader 0.0" in standby.metrics()
    assert rollout_samples(standby.metrics()) == {}

    leader.stop(signal.SIGTERM)
    wait_for(lambda: rollout_samples(standby.metrics()), before.__eq__, timeout=30)

    postgres.crash()
    try:
        team.release("good", "Pending", "DatabaseUnavailable")
        without = rollout_samples(standby.metrics())
    finally:
        postgres.start()
    assert without["goldgate_rollout_phase", "support", "Pending", "DatabaseUnavailable"] == 1
    assert counters(without) == counters(before)
