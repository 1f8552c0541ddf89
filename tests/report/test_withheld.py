"""No protected string of any case, and no personal data, is in what a person is shown."""

import json
from pathlib import Path

import httpx
import pytest

from goldgate.api.reasons import Reason
from goldgate.api.suite import LoadedSuite
from goldgate.gate.decision import Decision
from goldgate.queries import labels
from goldgate.queries.explanations import ExplainChoice, explanation
from goldgate.queries.report import report_data
from goldgate.queries.runs import RunChoice
from goldgate.queries.withholding import withheld
from goldgate.release.audit import AuditEntry
from goldgate.report.data import Notice, Report
from goldgate.store.store import Store
from goldgate_scorers.personal import personal_in
from tests.report.runs import GRADERS, judged
from tests.support.endpoint import FakeEndpoint, HttpError, question
from tests.support.in_process import goldgate
from tests.support.operator import support_cases, support_model, support_suite
from tests.support.viewer import viewing

SECRET = "ZEBRA-7731-QUARTZ"


def leaky(request):
    if "order 1 " in question(request):
        # Where a report cuts a text short.
        return f"{SECRET} {'x' * 270} {SECRET} {'y' * 685} {SECRET}"
    if "order 2 " in question(request):
        return HttpError(400, f"cannot take {SECRET}")
    return support_model()(request)


@pytest.mark.slow
def test_it_is_in_no_output_report_or_page(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    cases = support_cases(40)
    cases[0]["expected"]["protectedStrings"] = [SECRET]
    cases[3]["input"] += f" My code is {SECRET}."
    Path("suite.json").write_text(json.dumps(support_suite([{"inline": cases}])))
    Path("policy.yaml").write_text(
        "{apiVersion: goldgate.dev/v1alpha1, kind: GatePolicy, metadata: {name: a},"
        " spec: {maxLostTrialFraction: 0.1, maxTrials: 3}}"
    )
    reports = [Path(f"report.{ending}") for ending in ("html", "md", "xml")]
    with FakeEndpoint({"leaky": leaky, "good": support_model()}) as endpoint:
        given = "--suite", "suite.json", "--endpoint", endpoint.url
        check = "check", *given, "--candidate", "leaky", "--baseline", "good"
        results = [
            goldgate("run", *given, "--model", "leaky"),
            goldgate(*check, "--policy", "policy.yaml", *(f"--report={each}" for each in reports)),
            goldgate("explain"),
            goldgate("report", "-o", "json"),
        ]
    shown = [each.stdout + each.stderr for each in results] + [p.read_text() for p in reports]
    run = json.loads(results[-1].stdout)["run"]["id"]
    with viewing("--run", run) as url, httpx.Client(trust_env=False) as client:
        shown += [client.get(url).text]
        shown += [client.get(f"{url}/trials?case=order-{n}").text for n in range(4)]
        found = [client.get(url, params={"q": word}).text for word in ("my code", "7731")]
    assert [n for n, text in enumerate(shown) if "withheld" not in text] == []
    assert [n for n, text in enumerate(shown) if "ZEBRA" in text.upper()] == []
    assert ["No case matches" in page for page in found] == [False, True]


def test_who_approved_is_shown_although_it_is_an_email():
    notice = Notice(title="Approved", text="by ana@team.org")
    report = Report(decision=Decision.error(Reason.TRIAL_LOST, "jane@shop.org"), notices=[notice])
    shown = withheld(report, [])
    assert (shown.decision.findings[0].message, shown.notices) == ("[withheld]", [notice])


def test_an_item_to_label_has_stand_ins_that_still_tell_values_apart(store):
    cases = [
        {"id": str(n), "input": f"Who has order {n}?", "expected": {"output": "jane@shop.org"}}
        for n in range(12)
    ]
    judged(store, cases, lambda _: "jane@shop.org", lambda _: "omar@shop.org")
    texts = [item.text for item in labels.items.answer(store, labels.SampleChoice(limit=50))]
    assert "shop.org" not in str(texts)
    assert max(len({found.value for found in personal_in(text)}) for text in texts) == 2


@pytest.mark.parametrize("database", ["sqlite", pytest.param("postgresql", marks=pytest.mark.slow)])
@pytest.mark.parametrize("known_by", ["a later run", "an edit of the suite"])
def test_a_string_that_is_protected_later_is_withheld_from_an_earlier_run(
    request, store, known_by, database
):
    if database == "postgresql":
        store = Store.open(request.getfixturevalue("postgres").new_database())

    def shown():
        asked = (explanation, ExplainChoice(run=run.id)), (report_data, RunChoice(run=run.id))
        return [SECRET in query.answer(store, params).model_dump_json() for query, params in asked]

    def edit(name, digest):
        entry = {"action": "ChangeCases", "reason": "CasesChanged", "message": "", "uid": name}
        about = {"namespace": "team", "kind": "EvalSuite", "details": {"after": digest}}
        store.set_suite_version(AuditEntry(**entry, **about, name=name), digest)

    cases, owner = support_cases(12), {"namespace": "team", "rollout": "support"}
    run = judged(store, cases, support_model(), lambda _: f"It is {SECRET}.", **owner)
    cases[0]["expected"]["protectedStrings"] = [SECRET]
    guarded = store.evidence.save_suite(LoadedSuite(cases=cases, graders=GRADERS))
    edit("golden", run.asked.suite)
    edit("unrelated", guarded)
    assert shown() == [True, True]
    if known_by == "a later run":
        judged(store, cases, support_model(), support_model(), **owner)
    else:
        edit("golden", guarded)
    assert shown() == [False, False]
