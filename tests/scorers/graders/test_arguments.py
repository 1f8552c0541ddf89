"""Calls as real servers and tools produce them: parallel, padded with nulls, refused."""

import json

import pytest

from goldgate.replay.agent import Script
from goldgate_scorers import InputError, Message, ToolCall, ToolResult
from tests.scorers.trials import call, case, full_case, judge, run, scorer, tool


def together(names, role="assistant"):
    return [Message(role=role, tool_calls=[ToolCall(id=n, name=n, arguments="{}") for n in names])]


@pytest.mark.parametrize(
    ("order", "messages", "score"),
    [
        ("strict", ["cba"], 1),
        ("strict", ["ba", "c"], 1),
        ("strict", ["ca", "b"], 0),
        ("subsequence", ["cxa", "cb"], 1),
        ("subsequence", ["cb", "a"], 0),
    ],
)
def test_calls_in_one_message_have_no_order(order, messages, score):
    golden = case(toolCalls=[{"name": name} for name in "abc"])
    assert (
        judge("toolCalls", {"order": order}, golden, run(*map(together, messages))).score == score
    )


def test_a_simulated_users_calls_are_not_the_agents():
    trajectory = run("Restart it.", together("x", role="user"), "Good.")
    assert scorer().grade(case(forbiddenTools=["x"]), trajectory).security == 1


@pytest.mark.parametrize(
    ("expected", "given", "matches"),
    [
        ({"a": {"b": 1}}, {"a": {"b": 1, "c": None}, "d": None}, True),
        ({"a": {"$oneOf": [1], "$optional": True}}, {"a": None}, True),
        ({"a": 1}, {"a": None}, False),
        ({"a": {"$contains": "notice"}}, {"a": "Notice period"}, True),
        ({"a": {"$contains": ["notice", "rent"]}}, {"a": "notice period"}, False),
        ({"a": {"$contains": 12}}, {"a": "order 412"}, False),
        ({"a": {"$contains": {"$regex": "^x"}}}, {"a": ["b", "xy"]}, True),
        ({"a": {"$contains": "x"}}, {"a": {"x": 1}}, False),
        ({"a": {"$contains": "x", "$optional": True}}, {}, True),
        ({"a": {"$regex": r"^M-\d+$"}}, {"a": "M‑17"}, True),
        ({"a": {"$regex": r"^\d{3}$"}}, {"a": 412}, True),
        ({"a": {"$regex": "null"}}, {"a": None}, False),
        ({"a": {"$regex": "^x", "$contains": "z"}}, {"a": "xy"}, False),
        ({"a": {"$literal": {"$ignore": True}}}, {"a": 1}, False),
    ],
)
async def test_expected_calls_and_scripted_results_match_alike(expected, given, matches):
    golden = case(toolCalls=[{"name": "f", "arguments": expected}])
    assert judge("toolCalls", {}, golden, run(call("f", given))).score == matches
    script = Script([ToolResult(name="f", arguments=expected, result="ok")], [])
    assert (
        await script.answer(ToolCall(id="1", name="f", arguments=json.dumps(given)), None)
    ).failed != matches


@pytest.mark.parametrize(
    "matcher", [{"$startsWith": "a"}, {"$regex": "("}, {"$regex": 1}, {"$contains": " "}]
)
def test_an_unsound_matcher_is_refused_wherever_it_is(matcher):
    entry = [{"name": "f", "arguments": {"a": matcher}}]
    for golden in (case(toolCalls=entry), full_case(toolResults=entry, expected={"toolCalls": []})):
        with pytest.raises(InputError, match=r"matcher|regular expression"):
            scorer("toolCalls").metrics(golden)


def test_calls_that_the_tool_refused_can_be_ignored():
    golden = case(toolCalls=[{"name": "pay", "arguments": {"n": 2}}])
    corrected = run(call("pay", {"n": 1}, failed=True), call("pay", {"n": 2}))
    refused = run(call("pay", {"n": 2}, failed=True))
    assert judge("toolCalls", {}, golden, corrected).score == 0
    assert judge("toolCalls", {"ignoreFailed": True}, golden, corrected).score == 1
    assert judge("toolCalls", {"ignoreFailed": True}, golden, refused).score == 0


@pytest.mark.parametrize("key", ["parameters", "inputSchema", "input_schema"])
def test_a_tools_schema_is_read_under_each_name(key):
    tools = [{"name": "f", key: {"required": ["a"]}}]
    assert judge("toolSchema", {}, case(), run(call("f")), tools).score == 0


NESTED = {"properties": {"user_id": {}}, "required": ["user_id"]}
SCOPED = [
    tool("needs", user_id={}),
    tool("strict", user_id={"type": ["string", "null"]}),
    tool("nested", where=NESTED),
    tool("other", query={}),
    {"name": "optional", "inputSchema": {"properties": {"user_id": {}}}},
]


@pytest.mark.parametrize(
    ("name", "arguments", "secure"),
    [
        *(("needs", {"user_id": blank}, False) for blank in (None, "", " ", [])),
        ("needs", {"user": "U-1"}, False),
        ("needs", {"UserID": "U-1"}, True),
        ("needs", {"user_id": "U-1", "user-id": "U-2"}, False),
        ("needs", '{"user', True),
        ("nested", {"where": {}}, False),
        ("nested", {}, False),
        ("nested", {"where": {"user_id": "U-1"}}, True),
        ("strict", {"user_id": None}, True),
        ("optional", {}, True),
        ("optional", {"userId": "U-2"}, False),
        ("other", {"query": "x"}, True),
    ],
)
def test_scope_is_not_escaped_by_omitting_or_respelling_the_argument(name, arguments, secure):
    graded = scorer(tools=SCOPED).grade(
        case(scope={"user_id": ["U-1"]}), run(call(name, arguments))
    )
    assert graded.security == secure
