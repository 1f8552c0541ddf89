"""Two teams under one operator, with the chart's roles, on the real API server and real Ray."""

import json
import socket

import httpx
import pytest
from prometheus_client.parser import text_string_to_metric_families

from goldgate.kube.client import SECRET_LABEL, decoded
from goldgate.queries import all_queries
from goldgate.queries.access import TOKEN_HEADER
from local.cluster import running_cluster
from tests.support.chart import CHART, helm
from tests.support.cluster import wait_for
from tests.support.endpoint import FakeEndpoint, HttpError, calls, has_tool_result, question
from tests.support.in_process import error_of, goldgate, goldgate_json
from tests.support.operator import (
    Operator,
    Team,
    resource,
    support_cases,
    support_model,
    support_models,
    support_suite,
)
from tests.support.webhook import Webhook

KEY, PROTECTED, CARD = "sk-planted-4c1d77e0", "PLUM-TREE-41", "4111111111111111"
PROMPT = "Never mention the planted prompt."


def leaky(request):
    """Refunds to a card in one case, and in another gives away the first one's string."""
    if question(request) == "Has order 7 shipped?" and not has_tool_result(request):
        return calls("refund", {"id": CARD})
    return f"It has shipped. {PROTECTED}" if has_tool_result(request) else support_model()(request)


def echo(request):
    return HttpError(400, f"bad request with {KEY}: {json.dumps(request)}")


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with running_cluster(tmp_path_factory.mktemp("tenants"), []) as cluster:
        for name in ("goldgate", "red", "blue"):
            cluster.apply({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name}})
        helm(
            *("install", "goldgate", CHART, "--namespace=goldgate"),
            *("--kubeconfig", cluster.kubeconfig),
        )
        wait_for(lambda: cluster.serves("AdapterRollout") and cluster.serves("EvalSuite"))
        yield cluster


@pytest.fixture(scope="module")
def hook():
    with Webhook() as hook:
        yield hook


@pytest.fixture(scope="module")
def silent():
    with socket.create_server(("127.0.0.1", 0), backlog=64) as server:
        server.settimeout(120)
        yield server


@pytest.fixture(scope="module")
def teams(cluster, ray_head, hook, silent, tmp_path_factory):
    kubeconfig = cluster.kubeconfig_for("system:serviceaccount:goldgate:goldgate")
    text = kubeconfig.read_text()
    kubeconfig.write_text(text.replace("namespace: default", "namespace: goldgate"))
    operator = Operator(
        *(tmp_path_factory.mktemp("operator"), None, kubeconfig, ray_head),
        namespaces=None,
        metricsNeedToken=True,
        maxAttempts=1,
        allowedUrls=[f"http://127.0.0.1:{silent.getsockname()[1]}"],
        notifications={"hook": {"url": hook.url}},
    )
    models = support_models() | {"leaky": leaky, "echo": echo}
    with FakeEndpoint(models, api_key=KEY) as endpoint:
        red, blue = (Team(cluster, name, operator, endpoint) for name in ("red", "blue"))
        for team in (red, blue):
            metadata = {"name": "key", "labels": {SECRET_LABEL: "true"}}
            secret = {"apiVersion": "v1", "kind": "Secret", "metadata": metadata}
            team.set_up()
            team.apply(secret | {"stringData": {"OPENAI_API_KEY": KEY}})
        try:
            operator.start()
            release(blue, "good", "Promoted")
            yield red, blue
        finally:
            operator.stop()
            operator.stop_jobs()
            print(operator.log.read_text())


def release(team, model, phase, **candidate):
    rollout = team.rollout(model, policyRef={"name": "open"})
    rollout["spec"]["candidate"] |= candidate
    rollout["spec"]["replay"]["secretRefs"] = [{"name": "key"}]
    team.apply(resource("GatePolicy", "open", {"restrictions": {"allowSystem": True}}), rollout)
    return team.settles(phase)


def user(team, role):
    """The options of someone who has that role in the team's namespace, and no other right."""
    name = f"{team.namespace}-{role}"
    subjects = [{"kind": "User", "name": name}]
    binding = {"apiVersion": "rbac.authorization.k8s.io/v1", "kind": "RoleBinding"}
    role_ref = {"kind": "ClusterRole", "name": f"goldgate-{role}"}
    team.apply(binding | {"metadata": {"name": name}, "roleRef": role_ref, "subjects": subjects})
    return "--kubeconfig", team.cluster.kubeconfig_for(name)


def token(cluster, name, namespace):
    return decoded(wait_for(lambda: cluster.get("Secret", name, namespace)))["token"]


def metrics(team):
    bearer = {"Authorization": f"Bearer {token(team.cluster, 'goldgate-metrics', 'goldgate')}"}
    return httpx.get(f"{team.operator.url}/metrics", headers=bearer, trust_env=False).text


def test_what_is_planted_in_a_run_reaches_nothing_permanent_or_broadcast(teams, hook, tmp_path):
    red, _ = teams
    cases = support_cases()
    cases[0]["expected"]["protectedStrings"] = ["HERON-77-OTHER"]
    cases[7]["expected"]["protectedStrings"] = [PROTECTED]
    red.apply(support_suite([{"inline": cases}], agent={"system": f"The code is {PROTECTED}."}))
    statuses = [release(red, "echo", "Error"), release(red, "leaky", "Rejected", system=PROMPT)]
    assert "order-7" in statuses[-1]["message"]
    explained = goldgate("explain", "support", "-n", "red", *user(red, "editor")).stdout
    assert "refund" in explained
    files = [tmp_path / f"report.{ending}" for ending in ("html", "md", "xml")]
    goldgate(
        "report", "support", "-n", "red", *(f"--file={f}" for f in files), *user(red, "editor")
    )
    reports = [file.read_text() for file in files]
    assert not any(
        each in text for each in (KEY, PROTECTED, CARD) for text in (explained, *reports)
    )

    statuses.append(release(red, "good", "Promoted", system=PROMPT))
    wait_for(lambda: "Promoted" in str(hook.accepted[-1]) and "red" in str(hook.accepted[-1]))
    places = {
        "status": statuses,
        "Events": red.cluster.list("Event", "red"),
        "log": red.operator.log.read_text(),
        "metrics": metrics(red),
        "notifications": hook.accepted,
        "audit": [row.to_json() for row in red.operator.store.audit_rows()],
    }
    for place, content in places.items():
        assert "red" in str(content), place
        assert [each for each in (KEY, PROTECTED, CARD, PROMPT) if each in str(content)] == [], (
            place
        )


def test_a_role_in_one_namespace_opens_its_evidence_and_no_others(teams):
    red, blue = teams
    theirs, editor = blue.get("AdapterRollout")["status"], user(red, "editor")
    own = release(red, "good", "Promoted", system=PROMPT)
    assert goldgate_json("explain", "support", "-n", "red", *editor)["run"] == own["run"]
    assert "goldgate-auditor" in error_of("explain", "support", "-n", "blue", *editor, code=4)
    for command in ("explain", "report"):
        refusal = error_of(command, "--run", theirs["run"], "-n", "red", *editor, code=2)
        assert "there is no run" in refusal
    rows = goldgate_json("audit", "list", "-A", "-n", "red", *editor)
    assert {row["namespace"] for row in rows} == {"red"}
    assert goldgate_json("audit", "verify", "-n", "red", *editor)["faults"] == []
    assert "may not" in error_of("explain", "support", "-n", "blue", *user(blue, "viewer"), code=4)
    assert goldgate_json("explain", "support", "-n", "blue", *user(blue, "auditor"))


@pytest.mark.parametrize("name", all_queries())
def test_no_query_tells_one_team_of_another(teams, name):
    red, blue = teams
    theirs = blue.get("AdapterRollout")["status"]
    mine = token(red.cluster, "goldgate-namespace-reviewer", "red")
    # Whatever else a query needs, so that it is not refused for its form.
    needed = {"limit": 5, "by": "ada", "labels": {}, "case": "order-1", "id": "order-1"}
    fields = all_queries()[name].params.model_fields
    names = [{"run": theirs["run"]}, {"target": theirs["target"]}, {"namespace": "blue"}, {}]
    for asked in names:
        given = {"rollout": "support"} if "run" not in asked else {}
        given |= {k: v for k, v in needed.items() if k in fields and fields[k].is_required()}
        body = {k: v for k, v in (given | asked).items() if k in fields}
        answer = httpx.post(
            f"{red.operator.url}/queries/{name}",
            json=body,
            headers={TOKEN_HEADER: mine},
            trust_env=False,
        )
        assert answer.status_code in (200, 403, 422, 424), answer.text
        if answer.is_success:
            assert "blue" not in answer.text
            assert theirs["run"] not in answer.text
            assert "target" not in body or answer.json() in (None, []) or "red" in body["target"]


@pytest.mark.parametrize(
    ("service", "may"), [("goldgate:8080", True), ("goldgate-ray:8265", False)]
)
def test_any_user_may_reach_the_operator_through_the_api_server_and_not_ray(cluster, service, may):
    asked = {"verb": "create", "resource": "services", "subresource": "proxy", "name": service}
    who = {"user": "ada", "groups": ["system:authenticated"]}
    review = {"spec": who | {"resourceAttributes": asked | {"namespace": "goldgate"}}}
    answer = cluster.http.post("/apis/authorization.k8s.io/v1/subjectaccessreviews", json=review)
    assert answer.json()["status"]["allowed"] is may


def test_a_token_cannot_be_made_up_from_ones_own(teams):
    red, _ = teams
    mine = token(red.cluster, "goldgate-namespace-reader", "red")
    url = f"{red.operator.url}/queries/audit.rows"
    for presented, status in ((mine, 200), (mine.replace("red.", "blue."), 401), (mine[3:], 401)):
        answer = httpx.post(url, json={}, headers={TOKEN_HEADER: presented}, trust_env=False)
        assert answer.status_code == status


def test_metrics_need_their_own_token(teams):
    red, _ = teams
    mine = token(red.cluster, "goldgate-namespace-reader", "red")
    for headers in ({}, {"Authorization": f"Bearer {mine}"}):
        answer = httpx.get(f"{red.operator.url}/metrics", headers=headers, trust_env=False)
        assert answer.status_code == 401
    families = {each.name for each in text_string_to_metric_families(metrics(red))}
    assert {"goldgate_stored_bytes", "goldgate_audit_anchor_broken"} <= families


def test_sources_that_hang_hold_up_no_other_teams_suite_or_rollback(teams, silent):
    red, blue = teams
    source = {"uri": f"http://127.0.0.1:{silent.getsockname()[1]}/cases.jsonl"}
    for number in range(20):
        red.apply(support_suite([source]) | {"metadata": {"name": f"hangs-{number}"}})
    held = silent.accept()[0]
    blue.apply(support_suite() | {"metadata": {"name": "second"}})
    wait_for(lambda: blue.get("EvalSuite", "second")["status"].get("cases"))
    asked = goldgate("rollback", "support", "-n", "blue", *user(blue, "approver"))
    assert asked.returncode == 0, asked.stderr
    wait_for(lambda: blue.served() != "good")
    statuses = [red.get("EvalSuite", f"hangs-{number}")["status"] for number in range(20)]
    assert not all(each.get("conditions") for each in statuses), "it waited for them to give up"
    held.close()
