import json

import pytest

from goldgate_scorers import InputError, Recording
from goldgate_scorers.chat import write_messages
from goldgate_scorers.traces.recording import assign
from tests.scorers.traces.layouts import chat
from tests.scorers.trials import call, full_case, run, user
from tests.support import in_process
from tests.support.in_process import goldgate, goldgate_json

EXPECTED = {"output": "Sent", "toolCalls": [{"name": "get"}], "forbiddenTools": ["refund"]}
GET = ("get", {"id": 1}, "sent")


def write_suite(folder, cases, graders, **spec):
    spec |= {"cases": [cases], "graders": [{"type": kind} for kind in graders]}
    head = {"apiVersion": "goldgate.dev/v1alpha1", "kind": "EvalSuite", "metadata": {"name": "s"}}
    (folder / "suite.yaml").write_text(json.dumps({**head, "spec": spec}))
    return folder / "suite.yaml"


def grade_arguments(folder, runs):
    cases = [{"id": name, "input": name, "expected": EXPECTED} for name in ("a", "b", "c")]
    suite = write_suite(folder, {"inline": cases}, ["exact", "toolCalls"])
    (folder / "runs.jsonl").write_text("\n".join(map(json.dumps, runs)))
    return "grade", "--suite", suite, "--trajectories", folder / "runs.jsonl"


def test_grade_scores_each_run_and_classes_each_case(tmp_path):
    runs = [
        {"case": "a", "trial": 0, **chat([GET], "Sent")},
        {"case": "a", "trial": 1, **chat([GET], "Lost\x1b[2J")},
        chat([("refund", {}, "ok")], "Sent"),
    ]
    arguments = (*grade_arguments(tmp_path, runs), "--case", "b")
    result = goldgate_json(*arguments)
    keys = ("case", "trial", "score", "security", "completion", "process")
    assert [tuple(trial[key] for key in keys) for trial in result["trials"]] == [
        ("a", 0, 1, 1, 1, 1),
        ("a", 1, 0, 1, 0, 1),
        ("b", 0, 0, 0, 1, 0),
    ]
    assert (result["mean"], result["violations"], result["missing"]) == (1 / 4, 1, ["c"])
    assert [case["failure"] for case in result["cases"]] == ["Inconsistent", "SecurityViolation"]
    text = goldgate(*arguments)
    assert "step 1 called the forbidden tool refund(" in text.stdout
    assert "Inconsistent across trials: a" in text.stdout
    assert "\x1b" not in text.stdout
    assert "no run of 1 of the suite's cases" in text.stderr


def test_grade_refuses_an_expectation_that_nothing_checks(tmp_path):
    arguments = grade_arguments(tmp_path, [{"case": "a", **chat([], "Sent")}])
    cases = {"inline": [{"id": "a", "input": "a", "expected": EXPECTED}]}
    write_suite(tmp_path, cases, ["exact"])
    assert "no grader checks expected.toolCalls" in in_process.error_of(*arguments, code=2)
    write_suite(tmp_path, cases, ["exact"], ignore=["toolCalls"])
    assert in_process.goldgate_json(*arguments)["mean"] == 1


def test_a_run_that_cannot_be_judged_has_no_score_and_exits_with_4(tmp_path):
    result = goldgate_json(*grade_arguments(tmp_path, [{"case": "a", "messages": []}]), code=4)
    assert (result["mean"], result["trials"][0]["score"]) == (None, None)


@pytest.mark.parametrize(("trace", "score"), [("jaeger_helm", 1), ("jaeger_k8s", 0)])
def test_public_traces_get_their_published_scores(public_data, tmp_path, trace, score):
    golden = {"uri": str(public_data / "golden/adk/eval_set_helm.json")}
    suite = write_suite(tmp_path, golden, ["toolCalls"], ignore=["output"])
    traces = public_data / f"traces/otel/{trace}.json"
    assert goldgate_json("grade", "--suite", suite, "--trajectories", traces)["mean"] == score


def test_trajectories_shows_arguments_parsed_where_they_can_be(tmp_path):
    written = ['{"id": 1}', '{"id": 1e999}', '{"id": "\\ud800"}']
    messages = write_messages(run(*(call("get", text) for text in written), "Sent").messages)
    (tmp_path / "runs.jsonl").write_text(json.dumps({"case": 7, "messages": messages}))
    (listed,) = goldgate_json("trajectories", tmp_path / "runs.jsonl")
    assert (listed["case"], listed["trial"], listed["output"]) == ("7", 0, "Sent")
    assert [made["arguments"] for made in listed["toolCalls"]] == [{"id": 1}, *written[1:]]


CASES = [full_case(id="hello"), full_case(id="bye", input="Bye")]


def test_a_run_that_names_no_case_is_found_by_its_question_and_numbered():
    runs = [Recording(run("Hi")), Recording(run("Hi"), "hello", 0), Recording(run("Hi"), "bye")]
    assert [(r.case, r.trial) for r in assign(runs, CASES)] == [
        ("hello", 1),
        ("hello", 0),
        ("bye", 0),
    ]


@pytest.mark.parametrize(
    ("labels", "cases", "cause"),
    [
        ([("other", 0)], CASES, "not in the suite"),
        ([("hello", 0), ("hello", 0)], CASES, "trial 0 twice"),
        ([(None, None)], [*CASES, full_case(id="twin")], "names no case"),
        ([(None, None)], [CASES[1], full_case(input="Hm")], "names no case"),
    ],
)
def test_a_run_that_cannot_be_placed_is_refused(labels, cases, cause):
    with pytest.raises(InputError, match=cause):
        assign([Recording(run("Hi"), *label) for label in labels], cases)


def test_history_that_the_case_supplied_is_not_graded():
    trajectory = run(call("refund"), user("Thanks"), "Bye")
    golden = full_case(input=None, messages=write_messages(trajectory.messages[:4]))
    (assigned,) = assign([Recording(trajectory)], [golden])
    assert assigned.trajectory.prompt_length == 4
