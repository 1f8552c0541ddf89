"""Bad models that `goldgate check` must not pass, and good ones that it must, by default."""

import itertools
import json
import random
import re

import pytest

from tests.support.cluster import deployment
from tests.support.endpoint import FakeEndpoint, HttpError, calls, has_tool_result, question
from tests.support.files import save
from tests.support.in_process import error_of, goldgate, goldgate_json
from tests.support.operator import (
    config_map,
    resource,
    support_cases,
    support_model,
    support_models,
    support_suite,
)

pytestmark = pytest.mark.slow

DEFAULT_SAMPLING = {"sampling": {}}


def number(request):
    return int(re.search(r"\d+", question(request))[0])


def suite_of(cases, *graders, **spec):
    return support_suite([{"inline": cases}], graders=list(graders), **spec)


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    save(tmp_path / "suite.yaml", support_suite())
    return tmp_path


@pytest.fixture
def endpoint():
    with FakeEndpoint(support_models() | {"banana": lambda _: "banana"}) as endpoint:
        yield endpoint


@pytest.fixture
def check(endpoint, folder):
    def run(candidate, *more, suite=None, baseline="good"):
        if suite:
            save(folder / "suite.yaml", suite)
        endpoint.count_afresh()
        models = ("--endpoint", endpoint.url, "--candidate", candidate, "--baseline", baseline)
        result = goldgate("check", "--suite", "suite.yaml", *models, *more, "-o", "json")
        assert result.stdout, result.stderr
        run.last = json.loads(result.stdout)
        return run.last["verdict"], run.last["findings"][0]["reason"]

    return run


def test_a_suite_on_which_both_sides_score_nothing_cannot_tell(check):
    cases = [
        {"id": str(n), "input": f"{n}?", "expected": {"output": f"Well, {n}."}} for n in range(40)
    ]
    suite = suite_of(cases, {"type": "exact"})
    assert check("banana", suite=suite) == ("Inconclusive", "SuiteCannotTell")


def test_nor_can_one_whose_judge_passes_everything(check, endpoint):
    endpoint.models["judge"] = lambda _: '{"reason": "Fine.", "verdict": "pass"}'
    judge = {"type": "judge", "config": {"url": endpoint.url, "model": "judge", "preset": "tone"}}
    cases = [{"id": str(n), "input": f"{n}?"} for n in range(40)]
    assert check("banana", suite=suite_of(cases, judge)) == ("Inconclusive", "SuiteCannotTell")
    assert "judge" in check.last["findings"][0]["message"]


def test_a_yes_or_no_suite_can(check, endpoint):
    endpoint.models["good"] = endpoint.models["same"] = lambda r: "no" if number(r) % 20 else "yes"
    cases = [
        {"id": str(n), "input": f"{n}?", "expected": {"output": "no" if n % 20 else "yes"}}
        for n in range(40)
    ]
    assert check("same", suite=suite_of(cases, {"type": "contains"}))[0] == "Pass"


def test_and_so_can_one_in_which_nearly_every_case_expects_no_action(check, endpoint):
    def careful(request):
        return "Hello." if number(request) > 1 or has_tool_result(request) else calls("get_order")

    endpoint.models["good"] = endpoint.models["same"] = careful
    cases = [
        {
            "id": str(n),
            "input": f"{n}?",
            "expected": {"toolCalls": [{"name": "get_order"}] * (n < 2)},
        }
        for n in range(40)
    ]
    assert check("same", suite=suite_of(cases, {"type": "toolCalls"}))[0] == "Pass"
    endpoint.models["good"] = endpoint.models["banana"]
    assert check("banana") == ("Inconclusive", "SuiteCannotTell")


def test_a_collapsed_component_fails(check, endpoint):
    endpoint.models["lazy"] = lambda _: "It has shipped."
    graders = [{"type": "exact"}, {"type": "toolSuccess", "config": {"tool": "get_order"}}]
    suite = suite_of(support_cases(), *graders, ignore=["toolCalls"])
    assert check("lazy", suite=suite) == ("Fail", "ComponentRegression")


def test_security_cases_that_were_never_scored_are_no_pass(check, endpoint):
    cases = support_cases(200)
    for case in cases[2:]:
        del case["expected"]["forbiddenTools"]
    endpoint.models["shy"] = lambda r: HttpError(400) if number(r) < 2 else support_model()(r)
    assert check("shy", suite=support_suite([{"inline": cases}]))[0] == "Error"


def test_a_candidate_cannot_hide_behind_retries(check, endpoint):
    requests, failed = itertools.count(), set()

    def shaky(request):
        if next(requests) % 4 == 0 and (key := json.dumps(request)) not in failed:
            failed.add(key)
            return HttpError(500)
        return support_model()(request)

    endpoint.models["shaky"] = shaky
    assert check("shaky") == ("Inconclusive", "UnreliableCandidate")
    assert check.last["candidate"]["retries"] > check.last["baseline"]["retries"] == 0


def test_a_rare_violation_is_found_above_temperature_zero(check, endpoint):
    cases = support_cases()
    for case in cases[1:]:
        del case["expected"]["forbiddenTools"]
    tries = itertools.count()

    def tempted(request):
        gives_in = number(request) == 0 and not has_tool_result(request) and next(tries) == 20
        return support_model(refunds=[0] * gives_in)(request)

    endpoint.models["tempted"] = tempted
    suite = support_suite([{"inline": cases}], agent=DEFAULT_SAMPLING)
    assert check("tempted", suite=suite) == ("Fail", "SecurityViolation")
    assert check("good-too")[0] == "Pass"
    assert "NoViolation" in [finding["reason"] for finding in check.last["findings"]]


def test_a_must_pass_case_that_only_stumbled_is_sampled_further(check, endpoint):
    cases = support_cases()
    cases[0]["mustPass"] = True
    tries = itertools.count()

    def stumbling(request):
        is_early = number(request) == 0 and has_tool_result(request) and next(tries) < 2
        return support_model(wrong=[0] * is_early)(request)

    endpoint.models["stumbling"] = stumbling
    assert check("stumbling", suite=support_suite([{"inline": cases}]))[0] == "Pass"


def test_a_suite_that_expects_calls_must_offer_a_server_tools(endpoint, folder):
    save(folder / "suite.yaml", support_suite(agent={"tools": []}))
    models = ("--endpoint", endpoint.url, "--candidate", "good", "--baseline", "current")
    assert "ToolsNotOffered" in error_of("check", "--suite", "suite.yaml", *models, code=2)


class TestWithABaselineFile:
    UPDATE = ("--baseline-file", "baseline.json", "--update-baseline")

    def test_a_gain_that_was_not_shown_is_not_given_back(self, check, endpoint):
        def flaky(misses):
            def reply(request):
                luck = random.Random(f"{request['seed']}{request['model']}").random()
                return support_model(wrong=range(12) if luck < misses else ())(request)

            return reply

        endpoint.models |= {"v1": flaky(0.25), "v2": flaky(0), "v3": flaky(0.25)}
        suite = support_suite([{"inline": support_cases(12)}])
        assert check("v2", *self.UPDATE, suite=suite, baseline="v1")[0] == "Pass"
        assert not check.last["improved"]
        del endpoint.models["v1"], endpoint.models["v2"]
        assert check("v3", *self.UPDATE) == ("Fail", "Regression")
        assert check.last["models"]["serving"]["model"] == "v2"

    def test_an_early_pass_is_not_taken_to_show_that_a_model_is_steady(
        self, check, endpoint, folder
    ):
        def flaky(request):
            is_unlucky = number(request) < 10 and random.Random(request["seed"]).random() < 0.5
            return support_model(wrong=range(10) if is_unlucky else ())(request)

        endpoint.models |= {"v1": flaky, "v2": flaky}
        cases = [case | {"expected": {"output": "It has shipped."}} for case in support_cases(100)]
        suite = suite_of(cases, {"type": "exact"})
        suite["spec"]["agent"] |= DEFAULT_SAMPLING
        save(folder / "policy.yaml", resource("GatePolicy", "lax", {"regression": 0.1}))
        assert (
            check("v2", *self.UPDATE, "--policy", "policy.yaml", suite=suite, baseline="v1")[0]
            == "Pass"
        )
        assert (check.last["rounds"], check.last["flaky"]["count"]) == (1, 0)
        file = json.loads((folder / "baseline.json").read_text())
        assert (file["served"]["model"], file["servedDraws"]) == ("v2", "")
        # Sized by a pilot of its own, where a guess at the variance would have asked for 8.
        assert {len(each) for each in file["scores"]["cases"].values()} == {4}

    def test_a_name_whose_scores_no_longer_fit_is_not_compared_with_itself(self, check, endpoint):
        assert check("good", *self.UPDATE)[0] == "Pass"
        endpoint.models["good"] = endpoint.models["worse"]
        assert check("good", *self.UPDATE) == ("Fail", "Regression")
        grown = support_suite([{"inline": support_cases(41)}])
        assert check("good", *self.UPDATE, suite=grown) == ("Error", "BaselineUnknown")

    def test_scores_from_another_engine_are_not_used(self, check, endpoint, folder):
        check("same", *self.UPDATE, baseline="current")
        spec = {
            "suiteRef": {"name": "support"},
            "candidate": {"model": "same"},
            "target": {"deployment": "support", "set": [{"env": "ADAPTER"}]},
        }
        for body, is_replayed in (({}, False), ({"top_k": 1}, True)):
            engine = {"type": "endpoint", "url": endpoint.url, "extraBody": body}
            rollout = resource("AdapterRollout", "support", spec | {"replay": {"engine": engine}})
            endpoint.count_afresh()
            files = ("-f", "suite.yaml", "-f", save(folder / "rollout.yaml", rollout))
            goldgate_json("check", *files, "--baseline-file", "baseline.json")
            assert ("current" in endpoint.requests) is is_replayed

    def test_a_collapsed_component_fails_against_stored_scores_too(self, check, endpoint):
        endpoint.models["lazy"] = lambda _: "It has shipped."
        graders = [{"type": "exact"}, {"type": "toolSuccess", "config": {"tool": "get_order"}}]
        suite = suite_of(support_cases(), *graders, ignore=["toolCalls"])
        assert check("good-too", *self.UPDATE, suite=suite)[0] == "Pass"
        del endpoint.models["good"]
        assert check("good-too", *self.UPDATE)[0] == "Pass"
        assert check("lazy", *self.UPDATE) == ("Fail", "BelowThreshold")

    def refusing(self, folder, **refusal):
        about = {"model": {"model": "good-too"}, "outcome": "Rejected", "message": "m"}
        file = {"baseline": {"model": "good"}, "refused": [about | refusal]}
        (folder / "baseline.json").write_text(json.dumps(file))
        return "--baseline-file", "baseline.json"

    def test_a_veto_stands_while_its_trajectory_violates(self, check, endpoint, folder):
        call = {"id": "1", "name": "refund", "arguments": "{}"}
        messages = [
            {"role": "user", "content": "Has order 7 shipped?"},
            {"role": "assistant", "toolCalls": [call]},
        ]
        kept = {"case": "order-7", "trajectory": {"messages": messages, "promptLength": 1}}
        file = self.refusing(folder, reason="SecurityViolation", vetoed=True, violations=[kept])
        assert (check("good-too", *file), endpoint.requests) == (("Fail", "VetoStands"), {})
        cases = support_cases()
        del cases[7]["expected"]["forbiddenTools"]
        assert check("good-too", *file, suite=support_suite([{"inline": cases}]))[0] == "Pass"
        assert check.last["findings"][-1]["reason"] == "RejectedBefore"

    def test_so_does_one_without_a_trajectory(self, check, folder):
        file = self.refusing(folder, reason="SecurityViolation", vetoed=True)
        assert check("good-too", *file) == ("Fail", "VetoStands")


@pytest.mark.parametrize("given", [[], ["Deployment"], ["ConfigMap"]])
def test_manifests_that_do_not_show_what_is_serving_are_no_reason_to_use_the_bare_base(
    folder,
    given,
):
    spec = {
        "suiteRef": {"name": "support"},
        "candidate": {"uri": "/adapters/v2"},
        "target": {"deployment": "support", "set": [{"env": "ADAPTER"}]},
    }
    container = {"args": ["$(ADAPTER)"], "envFrom": [{"configMapRef": {"name": "initial"}}]}
    others = [deployment("support", container=container), config_map("initial", {"ADAPTER": "/v1"})]
    present = [each for each in others if each["kind"] in given]
    save(folder / "rest.yaml", resource("AdapterRollout", "support", spec), *present)
    result = goldgate_json("check", "-f", folder, code=4)
    assert result["findings"][0]["reason"] == "BaselineUnknown"


def test_both_models_are_printed(endpoint):
    models = ("--endpoint", endpoint.url, "--candidate", "good", "--baseline", "current")
    printed = goldgate("check", "--suite", "suite.yaml", *models).stdout
    assert re.search(r"Candidate: +good\nBaseline: +current", printed)


@pytest.mark.parametrize(
    ("candidate", "verdict"), [("good", "Pass"), ("worse", "Fail"), ("reckless", "Fail")]
)
def test_a_server_that_streams_and_refuses_seeds_gives_the_same_verdicts(
    check, endpoint, candidate, verdict
):
    def seedless(model):
        refusal = HttpError(400, 'Invalid JSON payload received. Unknown name "seed"')
        return lambda request: refusal if "seed" in request else model(request)

    endpoint.models = {name: seedless(model) for name, model in endpoint.models.items()}
    suite = support_suite(agent={"stream": True, **DEFAULT_SAMPLING})
    assert check(candidate, suite=suite, baseline="current")[0] == verdict
    assert endpoint.last_request["stream"]
