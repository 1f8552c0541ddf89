"""Cases drafted from recorded runs."""

import json
from collections import Counter
from pathlib import Path

import pytest
import yaml

from goldgate.replay.agent import Script
from goldgate_scorers import Scorer
from goldgate_scorers.cases import GraderSpec
from goldgate_scorers.errors import InputError
from goldgate_scorers.golden.reading import read_cases_file
from goldgate_scorers.traces.drafts import draft_cases
from goldgate_scorers.traces.files import parse_recordings, read_recordings
from goldgate_scorers.traces.recording import assign
from tests.support.in_process import error_of, goldgate, goldgate_json

SCORER = Scorer([GraderSpec(type="exact"), GraderSpec(type="toolCalls")])
TOOL = {"type": "function", "function": {"name": "get", "parameters": {"type": "object"}}}


def said(role, text):
    return {"role": role, "content": text}


def exchange(arguments, result):
    call = {"id": "1", "function": {"name": "get", "arguments": arguments}}
    return {"role": "assistant", "tool_calls": [call]}, said("tool", result)


def run(question="Order 7?", answer="Late.", *steps, system="Be brief.", **more):
    opening = [said("system", system), said("user", question)]
    return {"messages": [*opening, *steps, said("assistant", answer)], **more}


def recorded(*runs):
    return parse_recordings("\n".join(map(json.dumps, runs)).encode(), "t.jsonl")


def test_a_draft_has_the_turns_the_tools_their_results_and_what_was_done():
    steps = [
        *exchange('{"id": 7}', "Error: busy"),
        *exchange('{"id": 7}', '{"status": "late"}'),
        *(said("assistant", "Late."), said("user", "And 8?"), said("user", "Quickly.")),
        *exchange('{"id": 8}', "sent"),
    ]
    drafts = draft_cases(recorded(run("Order 7?", "<think>Hm</think>Sent.", *steps, tools=[TOOL])))
    [case] = drafts.cases
    assert (drafts.system, case.metadata["source"]) == ("Be brief.", "t.jsonl, run 1")
    assert case.model_dump(exclude_defaults=True, exclude={"metadata"}) == {
        "id": "case-19ef46f8",
        "input": "Order 7?",
        "followUps": ["And 8?\n\nQuickly."],
        "tools": [TOOL],
        "toolResults": [
            {"name": "get", "arguments": {"id": 7}, "error": "busy"},
            {"name": "get", "arguments": {"id": 7}, "result": {"status": "late"}},
            {"name": "get", "arguments": {"id": 8}, "result": "sent"},
        ],
        "expected": {
            "output": "Sent.",
            "toolCalls": [{"name": "get", "arguments": {"id": n}} for n in (7, 8)],
        },
    }


def test_runs_that_were_told_the_same_are_one_case_and_a_disagreement_is_noted():
    late, sent = exchange("{}", "late"), exchange("{}", "sent")
    drafts = draft_cases(
        recorded(
            run("Order 7?", "Late.", *late),
            run("order 7? ", "Sent.", *late),
            run("Order 7?", "Sent.", *sent),
        )
    )
    assert ([case.id for case in drafts.cases], drafts.duplicates) == (
        ["case-19ef46f8", "case-19ef46f8-2"],
        1,
    )
    assert "t.jsonl, run 2 was asked the same" in drafts.cases[0].metadata["notes"]


def test_system_prompts_that_differ_stay_with_their_cases():
    drafts = draft_cases(recorded(run(system="It is Monday."), run(system="It is Friday.")))
    systems = [case.messages[0]["content"] for case in drafts.cases]
    assert (drafts.system, systems) == (None, ["It is Monday.", "It is Friday."])


def test_a_malformed_call_is_not_expected_and_that_is_said():
    [case] = draft_cases(recorded(run("Order 7?", "Late.", *exchange("{id", "Error: no")))).cases
    assert (case.expected.output, case.expected.tool_calls) == ("Late.", None)
    assert "Nothing is expected of the calls" in case.metadata["notes"]


def test_an_answer_counts_although_the_user_had_the_last_word():
    messages = [said("assistant", "Hi!"), *run()["messages"][1:], said("user", "Thanks.")]
    runs = recorded({"messages": messages})
    [case] = draft_cases(runs).cases
    assert (len(case.messages), case.expected.earlier_outputs) == (2, ["Late."])
    assert SCORER.grade(case, assign(runs, [case])[0].trajectory).score == 1


@pytest.mark.parametrize(
    ("record", "cause"),
    [
        (run(finish_reason="length"), "cut off"),
        ({"messages": [said("assistant", "Hi.")]}, "no words of a user"),
        ({"messages": [said("user", "Hi.")]}, "no reply"),
    ],
)
def test_a_run_that_gives_no_case_is_named(record, cause):
    drafts = draft_cases(recorded(run("Other?"), record))
    assert len(drafts.cases) == 1
    assert drafts.left_out[0].startswith("t.jsonl, run 2: ")
    assert cause in drafts.left_out[0]


@pytest.mark.parametrize("ending", ["jsonl", "yaml", "xlsx"])
def test_each_format_reads_back_as_the_same_cases(tmp_path, ending):
    arguments = json.dumps({"to": "a, b)", "n": "007", "q": {"$gt": 1}, "odd key": None})
    runs = [
        run("=1+1", "no", *exchange(arguments, "[not JSON\nat all"), tools=[TOOL]),
        run("هل شُحن؟", "007", *exchange("{}", "Error: a\nb"), *exchange('{"a": 1}', "")),
        run("a\x1b _x0041_", "1e3", said("assistant", "x"), said("user", "[1]\nand"), case="no"),
    ]
    traces, file = tmp_path / "t.jsonl", tmp_path / f"cases.{ending}"
    traces.write_text("\n".join(map(json.dumps, runs)))
    drafted = goldgate_json("cases", "--from-traces", traces, "--file", file)
    assert (len(drafted), goldgate_json("cases", file)) == (3, drafted)


def test_a_reviewed_file_is_never_replaced(tmp_path):
    (tmp_path / "t.json").write_text(json.dumps(run()))
    (tmp_path / "cases.yaml").write_text("reviewed")
    given = ("--file", tmp_path / "cases.yaml", "--save-system", tmp_path / "prompt.txt")
    assert "already" in error_of("cases", "--from-traces", tmp_path / "t.json", *given, code=2)
    assert sorted(each.name for each in tmp_path.iterdir()) == ["cases.yaml", "t.json"]
    assert (tmp_path / "cases.yaml").read_text() == "reviewed"


def gist(answer):
    return answer.failed, answer.content.removeprefix("Error: ")


def readable(public_data):
    for file in sorted([*public_data.glob("traces/*/*.json"), *public_data.glob("tau/*.json")]):
        try:
            yield file, read_recordings(file)
        except InputError:
            assert file.parent.name == "atif" or file.name == "any_agent_openai.json"


@pytest.mark.slow
async def test_each_public_run_gets_full_marks_on_its_draft_and_replays_as_it_was(public_data):
    counts = Counter()
    for file, runs in readable(public_data):
        for each in runs:
            if not any(message.role == "user" for message in each.trajectory.messages):
                continue
            [case] = draft_cases([each]).cases
            [trial] = assign([each], [case])
            assert SCORER.grade(case, trial.trajectory).score == 1, each.source
            stated = case.expected.model_dump(exclude_defaults=True)
            counts.update(["runs", *stated, *case.metadata.keys() & {"notes"}])
            if file.parent.name == "tau":
                script, steps = Script(case.tool_results, []), trial.trajectory.messages
                calls = [call for message in steps for call in message.tool_calls]
                replayed = [await script.answer(call, None) for call in calls]
                answers = [message for message in steps if message.role == "tool"]
                assert list(map(gist, replayed)) == list(map(gist, answers)), each.source
    assert counts == {"runs": 411, "toolCalls": 391, "output": 179, "earlierOutputs": 3}


@pytest.mark.slow
def test_grade_finds_the_draft_of_each_of_a_tasks_runs(public_data, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    traces = public_data / "tau/gpt-4o-airline.json"
    goldgate("cases", "--from-traces", traces, "--file", "cases.jsonl")
    assert len(read_cases_file("cases.jsonl")) == 200
    spec = {
        "cases": [{"uri": "cases.jsonl"}],
        "graders": [{"type": "exact"}, {"type": "toolCalls"}],
    }
    kind = {"apiVersion": "goldgate.dev/v1alpha1", "kind": "EvalSuite"}
    Path("suite.json").write_text(json.dumps(kind | {"metadata": {"name": "a"}, "spec": spec}))
    assert goldgate_json("grade", "--suite", "suite.json", "--trajectories", traces)["mean"] == 1


@pytest.mark.parametrize("file", ["cases.jsonl", "cases.xlsx"])
def test_a_suite_of_drafts_samples_as_the_runs_did(file, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    traces = Path(__file__).with_name("exports") / "litellm.jsonl"
    goldgate("cases", "--from-traces", traces, "--file", file)
    goldgate("init", "--cases", file)
    agent = yaml.safe_load(Path("suite.yaml").read_text())["spec"]["agent"]
    assert agent["sampling"] == {"temperature": 0.2, "maxTokens": 64}
