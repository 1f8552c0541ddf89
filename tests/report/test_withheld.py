"""No protected string of any case, and no personal data, is in what a person is shown."""

import json
from pathlib import Path

import httpx
import pytest

from goldgate.api.suite import LoadedSuite
from goldgate.queries.explanations import ExplainChoice, explanation
from goldgate.queries.report import report_data
from goldgate.queries.runs import RunChoice
from goldgate.release.audit import AuditEntry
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


@pytest.mark.parametrize("known_by", ["a later run", "an edit of the suite"])
def test_a_string_that_is_protected_later_is_withheld_from_an_earlier_run(store, known_by):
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
