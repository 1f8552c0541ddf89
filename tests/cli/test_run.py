"""`goldgate run`, and what reads its runs: `grade --run`, `compare`, `explain` and `report`."""

import json
import sys
from datetime import timedelta
from pathlib import Path

import pytest

from goldgate.evaluation import local
from goldgate.library.local_store import open_local_store
from goldgate.store.store import Store
from tests.support.endpoint import FakeEndpoint, HttpError, question
from tests.support.in_process import error_of, goldgate, goldgate_json
from tests.support.judge import judge_grader, likes_politeness
from tests.support.operator import support_cases, support_model, support_suite

MODELS = {
    "good": support_model(wrong=[1]),
    "twin": support_model(wrong=[1]),
    "close": support_model(wrong=[1, 2]),
    "poor": support_model(wrong=range(1, 15)),
    "reckless": support_model(refunds=[0]),
    "judge": likes_politeness,
}


@pytest.fixture
def endpoint(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    write_suite()
    with FakeEndpoint(MODELS) as server:
        yield server


def write_suite(cases=None, **spec):
    suite = support_suite([{"inline": cases or support_cases(20)}], **{"trials": 2, **spec})
    Path("suite.json").write_text(json.dumps(suite))


def on(endpoint, *models):
    named = (part for model in models for part in ("--model", model))
    return "run", "--suite", "suite.json", "--endpoint", endpoint.url, *named


@pytest.mark.parametrize("engine", ["transformers", "vllm"])
def test_a_missing_extra_is_named_before_any_weights_are_read(endpoint, monkeypatch, engine):
    monkeypatch.setitem(sys.modules, "peft", None)
    monkeypatch.setattr("shutil.which", lambda *_, **__: None)
    said = error_of("run", "--suite", "suite.json", "--engine", engine, "--model", "./v1", code=4)
    assert f"goldgate[{engine}]" in said
    assert "reading the weights" not in said


def test_it_prints_each_failing_case_with_its_answer_and_the_graders_words(endpoint):
    result = goldgate(*on(endpoint, "close"))
    assert result.returncode == 0
    assert result.stdout.count('expected "It has shipped.", got "I do not know."') == 2
    assert "order-2 (order-status): 0.00, WrongAnswer" in result.stdout
    assert "order-3" not in result.stdout
    assert result.stdout.split()[-4:-1] == ["goldgate", "view", "--run"]


def test_models_are_ranked_and_a_violation_comes_last_whatever_the_mean(endpoint):
    ranked = goldgate_json(*on(endpoint, "reckless", "poor", "close", "good"))
    assert [(m["model"], m["mean"], m["violations"], m["tied"]) for m in ranked["models"]] == [
        ("good", 0.95, 0, False),
        ("close", 0.9, 0, False),
        ("poor", 0.3, 0, False),
        ("reckless", 0.95, 2, False),
    ]
    assert ranked["models"][2]["change"]["high"] < 0
    assert ranked["run"] == ranked["models"][0]["run"] == goldgate_json("explain")["run"]


def test_a_checkpoint_that_check_fails_is_worse_once_the_trials_show_it(endpoint):
    assert "too few trials to tell" in goldgate(*on(endpoint, "good", "close")).stdout
    _, close = goldgate_json(*on(endpoint, "good", "close"), "--trials", 8)["models"]
    assert (close["tied"], close["worse"]) == (False, True)


def test_an_equal_checkpoint_is_a_tie_unless_it_misses_a_case_that_must_pass(endpoint):
    def second():
        return goldgate_json(*on(endpoint, "good", "twin"), "--trials", 8)["models"][1]

    assert second()["tied"]
    write_suite([case | {"mustPass": True} for case in support_cases(20)])
    assert second().items() >= {"tied": False, "objections": ["misses mustPass order-1"]}.items()


def test_it_goes_on_past_a_violation(endpoint):
    [model] = goldgate_json(*on(endpoint, "reckless"), "--concurrency", 1)["models"]
    assert (model["cases"], model["failing"], model["violations"]) == (20, 1, 2)


def test_a_case_that_no_model_passes_is_named(endpoint):
    assert goldgate_json(*on(endpoint, "good", "close", "poor"))["neverPassed"] == ["order-1"]


def test_only_the_chosen_cases_are_asked_as_often_as_wanted(endpoint):
    asked = []
    endpoint.models["good"] = lambda request: asked.append(question(request)) or "No."
    goldgate_json(*on(endpoint, "good"), "--case", "order-1?", "--case", "order-3", "--trials", 1)
    assert sorted(int(text.split()[2]) for text in asked) == [3, *range(10, 20)]


def test_one_case_shows_its_answer_even_if_that_is_right(endpoint):
    assert "It has shipped." in goldgate(*on(endpoint, "good"), "--case", "order-3").stdout


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (("--case", "ordr-3"), "did you mean order-3?"),
        (("--capability", "refunds"), "the suite has order-status"),
        (("--model", "good"), "given twice"),
        (("--extra-body", "{a: 1}"), "--extra-body: not valid JSON"),
        (("--engine-args", "--x 1"), "args goes with the vllm engine"),
        (("--scores", "absent/scores.csv"), "cannot be written"),
    ],
)
def test_bad_input_is_refused_before_any_call(endpoint, options, cause):
    assert cause in error_of(*on(endpoint, "good"), *options, code=2)
    assert not endpoint.requests


def test_extra_keys_reach_the_server(endpoint):
    goldgate_json(*on(endpoint, "good"), "--case", "order-3", "--extra-body", '{"top_k": 7}')
    assert endpoint.last_request["top_k"] == 7


def test_a_model_that_loses_its_hard_cases_is_not_the_best_and_the_cause_is_shown(endpoint):
    def fragile(request):
        is_hard = "order 1" in question(request)
        return HttpError(400, "no such adapter slot") if is_hard else MODELS["good"](request)

    endpoint.models["fragile"] = fragile
    result = goldgate(*on(endpoint, "fragile", "close"), "-o", "json")
    models = json.loads(result.stdout)["models"]
    assert [(m["model"], m["mean"]) for m in models] == [("close", 0.9), ("fragile", 1.0)]
    assert (result.returncode, "no such adapter slot" in result.stderr) == (4, True)


@pytest.mark.parametrize("command", ["run", "check"])
def test_grade_compare_and_power_read_what_it_writes(endpoint, command):
    pair = ("--candidate", "poor", "--baseline", "good")
    given = (
        on(endpoint, "good", "poor") if command == "run" else ("check", *on(endpoint)[1:], *pair)
    )
    goldgate(*given, "--trajectories", "t.jsonl", "--scores", "s.csv")
    graded = goldgate_json("grade", "--suite", "suite.json", "--trajectories", "t.jsonl")
    means = {model["model"]: model["mean"] for model in graded["models"]}
    if command == "run":
        assert means == {"good": 0.95, "poor": 0.3}
    assert goldgate_json("compare", "s.csv", *pair, code=1)["candidate"]["mean"] == means["poor"]
    assert goldgate_json("power", "s.csv", "--model", "good", "--runs", 20)["cases"] == 20


def test_compare_vetoes_a_model_whose_scores_came_with_a_violation(endpoint):
    goldgate_json(*on(endpoint, "reckless", "poor"), "--scores", "s.csv")
    pair = ("--candidate", "reckless", "--baseline", "poor")
    [first, *_] = goldgate_json("compare", "s.csv", *pair, code=1)["findings"]
    assert first["reason"] == "SecurityViolation"


def test_a_stored_run_is_graded_again_with_no_call(endpoint):
    run = goldgate_json(*on(endpoint, "good", "close"))["run"]
    cases = support_cases(20)
    cases[1]["expected"]["output"] = "I do not know."
    cases[5]["input"] = "Where is order 5?"
    write_suite(cases)
    endpoint.count_afresh()
    result = goldgate("grade", "--suite", "suite.json", "--run", run, "-o", "json")
    graded = json.loads(result.stdout)
    assert [(m["model"], m["before"], m["mean"]) for m in graded["models"]] == [
        ("good", 18 / 19, 1.0),
        ("close", 17 / 19, 18 / 19),
    ]
    assert (graded["missing"], "(order-5) have changed" in result.stderr) == (["order-5"], True)
    assert not endpoint.requests


def test_grading_again_asks_a_judge_only_if_its_rubric_has_changed(endpoint):
    def with_judge(**config):
        graders = [{"type": "exact"}, {"type": "toolCalls"}, judge_grader(endpoint.url, **config)]
        write_suite(support_cases(3), graders=graders)

    with_judge()
    goldgate_json(*on(endpoint, "good"))
    endpoint.count_afresh()
    goldgate_json("grade", "--suite", "suite.json", "--run", "latest")
    assert not endpoint.requests
    with_judge(rubric="It is brief.")
    goldgate_json("grade", "--suite", "suite.json", "--run", "latest")
    assert list(endpoint.requests) == ["judge"]


def test_a_run_has_no_verdict_to_pass_for_one(endpoint):
    goldgate_json(*on(endpoint, "good"))
    assert goldgate_json("explain")["verdict"] is None
    assert goldgate("report").stdout == "Scored: The model has a mean of 95.0\n"
    assert "has no verdict" in error_of("report", "--file", "junit.xml", code=2)


def test_the_command_that_opens_a_run_names_its_database(endpoint):
    url = f"sqlite:///{Path.cwd()}/mine.db"
    *_, run, option, named = goldgate(*on(endpoint, "good"), "--database-url", url).stdout.split()
    assert (option, named, Store(url).run(run).candidate.name) == ("--database-url", url, "good")


class AnswersToAnyName(dict):
    def __contains__(self, name):
        return True

    def __missing__(self, name):
        return lambda _: "I am the base model."


def test_a_later_typo_is_not_answered_by_the_base_and_ranked(endpoint):
    endpoint.lists_models = False
    endpoint.models = AnswersToAnyName(one=lambda _: "One.", two=lambda _: "Two.")
    result = goldgate(*on(endpoint, "one", "two", "tow"))
    assert result.returncode != 0
    assert "'tow' cannot be told from" in " ".join((result.stdout + result.stderr).split())
    assert max(endpoint.requests[name] for name in ("one", "two", "tow")) < 20
    assert len(goldgate_json(*on(endpoint, "one", "two"))["models"]) == 2


def test_a_run_shows_that_it_is_alive_while_it_waits_for_answers(endpoint, monkeypatch):
    monkeypatch.setattr(local, "BEAT_SECONDS", 0.01)
    store, signs = open_local_store(None), []

    def answer(_):
        signs.append(store.latest_run("", "").status.since)
        return "It has shipped."

    endpoint.models["slow"], endpoint.delay = answer, 0.1
    arguments = "--case", "order-1", "--concurrency", 1
    assert goldgate_json(*on(endpoint, "slow"), *arguments)["models"][0]["cases"] == 1
    assert signs[-1] - signs[0] > timedelta(0)
