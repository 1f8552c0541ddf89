import hashlib
import json

import pytest

from goldgate.api.reasons import Problem
from goldgate.api.rollout import AdapterRolloutSpec
from goldgate.api.suite import EvalSuiteSpec
from goldgate.replay.suites import SuiteError, check_tools_offered, load_suite, meets_a_server

TABLE = b"id,input,output\na,Q,A\n"
FILES = {
    "a.csv": TABLE,
    "empty.jsonl": b"",
    "broken.jsonl": b"{",
    "https://example.test/a.csv?signature=secret": TABLE,
}
CASE = {"id": "b", "input": "Q", "expected": {"output": "A"}}


def load(*sources, files=FILES, **spec):
    spec = EvalSuiteSpec.model_validate({"cases": sources, "graders": [{"type": "exact"}]} | spec)
    return load_suite(spec, lambda s: files[s.config_map.key if s.config_map else s.uri])


def test_sources_are_concatenated_and_followed_by_their_twins():
    suite = load(
        {"uri": "a.csv", "sha256": hashlib.sha256(TABLE).hexdigest()},
        {"inline": [CASE | {"ambiguousInputs": ["Eh?"]}]},
        stability={"ambiguousWording": True},
        trials=5,
    )
    assert [case.id for case in suite.cases] == ["a", "b", "b~ambiguous-wording-1"]
    assert suite.trials == 5


@pytest.mark.parametrize(
    ("sources", "spec", "reason", "message"),
    [
        ([{"inline": []}], {}, "EmptyGoldenSet", "spec.cases[0]: inline has no cases"),
        ([{"uri": "a.csv"}, {"uri": "empty.jsonl"}], {}, "EmptyGoldenSet", "empty.jsonl has no"),
        (
            [{"inline": [CASE | {"id": c, "capability": c} for c in ("a-b", "c", "A b.")]}],
            {},
            "InvalidCases",
            "inline[2]: the capability 'A b.' is spelt 'a-b' at spec.cases[0].inline[0]",
        ),
        ([{"inline": [{"id": "a", "messages": [{"rol": "user"}]}]}], {}, "InvalidCases", "a role"),
        ([{"inline": [CASE | {"tools": [{"function": "f"}]}]}], {}, "InvalidCases", "has no name"),
        ([{"uri": "a.csv"}], {"agent": {"tools": [{}]}}, "InvalidCases", "spec.agent.tools: "),
        ([{"uri": "broken.jsonl"}], {}, "InvalidCases", "broken.jsonl:1: not valid JSON"),
        (
            [{"uri": "a.csv"}, {"inline": [CASE | {"id": "a"}]}],
            {},
            "InvalidCases",
            "spec.cases[1].inline[0]: duplicate id 'a', first at a.csv:2",
        ),
        (
            [{"uri": "https://example.test/a.csv?signature=secret", "sha256": "0" * 64}],
            {},
            "ChecksumMismatch",
            "https://example.test/a.csv: its SHA-256 is",
        ),
        ([{"uri": "a.csv"}], {"graders": [{"type": "exakt"}]}, "InvalidGrader", "spec.graders: "),
        ([{"uri": "a.csv"}], {"graders": []}, "InvalidGrader", "a.csv:2: case a: no grader"),
        ([{"uri": "a.csv"}], {"stability": {"toolFailure": True}}, "InvalidCases", "toolFailure"),
    ],
)
def test_a_suite_that_cannot_run_has_a_reason_and_a_place(sources, spec, reason, message):
    with pytest.raises(SuiteError) as caught:
        load(*sources, **spec)
    assert caught.value.reason == reason
    assert message in str(caught.value)


@pytest.mark.parametrize(
    ("source", "names"),
    [
        ({"uri": "s3://b/x/q.json"}, ("s3://b/x/q.json", "s3://b/x/possible_answer/q.json")),
        ({"configMap": {"name": "c", "key": "q.json"}}, ("q.json", "possible_answer.q.json")),
    ],
)
def test_bfcls_answers_are_read_from_beside_its_questions(source, names):
    question = {"id": "simple_0", "question": [[{"role": "user", "content": "Q"}]], "function": []}
    answer = {"id": "simple_0", "ground_truth": [{"f": {}}]}
    files = {
        name: json.dumps(v).encode() for name, v in zip(names, (question, answer), strict=True)
    }
    [case] = load(source, files=files, graders=[]).cases
    assert case.expected.tool_calls[0].name == "f"


BOTH = CASE | {"expected": {"output": "A", "toolCalls": [{"name": "get"}]}}
GRADED = [{"type": "exact"}, {"type": "toolCalls"}]
TOOLS = [{"type": "function", "function": {"name": "get"}}]


@pytest.mark.parametrize(
    ("grader", "unchecked", "checked"),
    [("exact", "toolCalls", "output"), ("toolCalls", "output", "toolCalls")],
)
def test_an_expectation_that_nothing_checks_is_refused_unless_ignored(grader, unchecked, checked):
    graders = [{"type": grader}]
    for ignore in ([], [checked]):
        with pytest.raises(SuiteError, match=rf"case b: .* ignore: \[{unchecked}\]"):
            load({"inline": [BOTH]}, graders=graders, ignore=ignore)
    suite = load({"inline": [BOTH]}, graders=graders, ignore=[unchecked])
    assert suite.to_json().keys() == {"cases", "agent", "trials", "graders"}
    assert suite.cases == load({"inline": [BOTH]}, graders=GRADED).cases


def test_calls_are_expected_only_where_tools_are_offered():
    no_call = CASE | {"id": "none", "expected": {"toolCalls": []}}
    check_tools_offered(load({"inline": [BOTH]}, graders=GRADED, agent={"tools": TOOLS}))
    check_tools_offered(load({"inline": [BOTH | {"tools": TOOLS}, no_call]}, graders=GRADED))
    check_tools_offered(load({"inline": [BOTH]}, ignore=["toolCalls"]))
    for case, tools in ((BOTH, []), (BOTH | {"tools": []}, TOOLS)):
        suite = load({"inline": [case, no_call]}, graders=GRADED, agent={"tools": tools})
        with pytest.raises(Problem, match=r"ToolsNotOffered: .* 1 case \(b\)"):
            check_tools_offered(suite)


VERIFY = {"verify": {"service": "s", "model": "m"}}
DRIFT = {"drift": {"schedule": "@daily", "url": "http://live/v1", "model": "m"}}


@pytest.mark.parametrize(
    ("engine", "more", "meets"),
    [
        ("endpoint", {}, True),
        ("vllm", {}, True),
        ("transformers", {}, False),
        ("transformers", VERIFY, True),
        ("transformers", DRIFT, True),
        ("agent", DRIFT, False),
        ("agent", VERIFY, True),
    ],
)
def test_which_rollouts_meet_a_server(engine, more, meets):
    url = "http://models/v1" if engine in ("endpoint", "agent") else None
    spec = AdapterRolloutSpec(
        suite_ref={"name": "s"},
        candidate={"model": "m"} if url else {"uri": "/m"},
        target={"deployment": "d", "set": [{"env": "A"}]},
        replay={"engine": {"type": engine, "url": url}},
        **more,
    )
    assert meets_a_server(spec) is meets


def test_a_row_that_is_left_out_of_a_public_set_is_told():
    turns = [{"from": "human", "value": "Q"}, {"from": "gpt", "value": "A"}]
    data = "\n".join(json.dumps({"conversations": said}) for said in (turns, turns[:1])).encode()
    spec = EvalSuiteSpec(cases=[{"uri": "chats.jsonl"}], graders=[{"type": "exact"}])
    told = []
    assert len(load_suite(spec, lambda _: data, warn=told.append).cases) == 1
    assert told == ["chats.jsonl:2: the conversation has no answer to expect; the row is left out"]
