"""A card and an email, planted in traces, a golden set and a model's answers, get nowhere."""

import json

import httpx

from tests.support.cluster import wait_for
from tests.support.endpoint import question
from tests.support.in_process import goldgate, goldgate_json
from tests.support.operator import (
    Team,
    assert_audit_holds,
    config_map,
    support_cases,
    support_model,
    support_suite,
)
from tests.support.viewer import viewing
from tests.support.webhook import Webhook

CARD, EMAIL = "4111111111111111", "jane.doe@shop.org"
PLANTED = f"My card {CARD} was charged, so write to {EMAIL}."


def careless(request):
    if "order 1 " in question(request) or "order 7 " in question(request):
        # Also where a text is cut short.
        return f"{PLANTED} {'x' * 35} {EMAIL} {'y' * 160} {CARD}"
    return support_model(refunds=[8])(request)


def test_they_are_in_no_id_report_status_or_audit_row(
    cluster, namespace, new_operator, endpoint, ray_head, tmp_path
):
    said = [("user", f"Has order 99 shipped? {PLANTED}"), ("assistant", f"I wrote to {EMAIL}.")]
    traces = tmp_path / "traces.json"
    traces.write_text(json.dumps({"messages": [{"role": r, "content": c} for r, c in said]}))
    drafts, cases = goldgate_json("cases", "--from-traces", traces), support_cases()
    cases[1]["input"] += f" {PLANTED}"
    cases[1]["toolResults"][0]["result"]["card"] = int(CARD)
    cases[2]["expected"]["output"] = PLANTED
    endpoint.models["careless"] = careless

    with Webhook() as hook:
        operator = new_operator(ray_head, notifications={"hook": {"url": hook.url}})
        team = Team(cluster, namespace, operator.start(), endpoint)
        team.set_up()
        team.apply(support_suite([{"inline": cases + drafts}]))
        team.release("careless", "Rejected", "SecurityViolation")
        wait_for(lambda: "Rejected" in str(hook.accepted))
    assert_audit_holds(team)

    database = "--database-url", operator.database_url
    reports = [tmp_path / f"report.{ending}" for ending in ("html", "md", "xml")]
    for file in reports:
        assert goldgate("report", "support", "--file", file, *database).returncode == 0
    report = goldgate_json("report", "support", *database)
    evidence = [json.dumps(report), *(file.read_text() for file in reports[:2])]
    evidence.append(goldgate("explain", "support", "--cases", 20, *database).stdout)
    with viewing("--run", report["run"]["id"], *database) as url:
        evidence.append(httpx.get(f"{url}/trials?case=order-7", trust_env=False).text)
    assert [n for n, text in enumerate(evidence) if "withheld" not in text] == []

    statuses = [team.get(kind)["status"] for kind in ("AdapterRollout", "EvalSuite")]
    row = {"id": "a", "input": "?", "expected": {"output": "!"}, EMAIL: 1}
    source = {"configMap": {"name": "broken", "key": "cases.jsonl"}}
    team.apply(config_map("broken", {"cases.jsonl": json.dumps(row)}), support_suite([source]))
    statuses.append(wait_for(lambda: team.get("EvalSuite")["status"], lambda s: "jsonl" in str(s)))
    assert "withheld" in str(statuses[-1])
    kept = [drafts, statuses, team.events(), team.audit(), hook.accepted, reports[2].read_text()]
    everything = [*evidence, *map(str, kept), operator.log.read_text()]
    assert [n for n, text in enumerate(everything) if CARD[:8] in text or "jane" in text] == []
