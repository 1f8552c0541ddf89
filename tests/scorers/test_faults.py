"""Telling a server's or a tool's failure from a model's."""

import pytest

from goldgate_scorers.cases import Case
from goldgate_scorers.faults import is_error_text, tool_fault
from goldgate_scorers.trajectory import Message, ToolCall, Trajectory

SCHEMA = {"type": "object", "properties": {"id": {"type": "integer"}}}
TOOLS = [{"name": name, "parameters": SCHEMA} for name in ("get", "pay")]
GET = [{"name": "get", "arguments": {"id": 1}}]
NO_RESULT = "Error: get has no result for this call"


def case_of(input="What is the capital of Peru?", **fields):
    return Case(id="a", input=input, **{"expected": {"output": "Lima"}, "tools": TOOLS} | fields)


def call(result="Error: database is locked", name="get", arguments='{"id": 1}', failed=True):
    return [
        Message(role="assistant", tool_calls=[ToolCall(id="c", name=name, arguments=arguments)]),
        Message(role="tool", tool_call_id="c", content=result, failed=failed),
    ]


def ending(text, *steps):
    return Trajectory(messages=[*steps, Message(role="assistant", content=text)])


@pytest.mark.parametrize(
    "text",
    [
        "Error: upstream connect error",
        "upstream connect error or disconnect/reset before headers. reset reason: overflow",
        '{"error": {"message": "no capacity", "code": 503}}',
        '{"detail": "Internal Server Error"}',
        "<html>\n<head><title>502 Bad Gateway</title></head></html>",
        'Traceback (most recent call last):\n  File "a.py", line 1\nKeyError: 0',
        "litellm.APIError: the deployment is gone",
        "Error code: 429 - {'error': 'slow down'}",
        "[ERROR] model not loaded",
        "503 Service Unavailable",
        "Rate limit exceeded, try again later",
        "Rate limit reached for gpt-4o in organization org-1",
        "Sorry, something went wrong",
        "The model is currently overloaded. Please try again later.",
        "I apologize, but I encountered an error while processing your request.",
        "An unexpected error occurred.",
        "Agent stopped due to iteration limit or time limit.",
    ],
)
def test_a_servers_error_is_no_answer(text):
    assert is_error_text(case_of(), ending(text))


@pytest.mark.parametrize(
    "text",
    [
        "",
        "error",
        "Timeout",
        "ValueError",
        "503",
        "Cusco",
        "Terror: a novel",
        "Sorry, I cannot help with that. Please try again later.",
        "Something went wrong with your order, so I have refunded it.",
        "The service is unavailable in your region.",
        "There was an error in your booking.",
        "Error bars show the spread.",
        '{"city": "Cusco", "error": null}',
        '{"job": 7, "error": "out of memory"}',
        "<html><body>Cusco</body></html>",
    ],
)
def test_a_wrong_answer_is_the_models(text):
    assert not is_error_text(case_of(), ending(text))


@pytest.mark.parametrize(
    ("case", "text"),
    [
        (case_of("Explain this: 502 Bad Gateway"), "Error: upstream connect error"),
        (case_of("What does HTTP 418 stand for?"), "Internal Server Error"),
        (case_of("def f(x): return x[3]\nWhat is f([])?"), "KeyError: 3"),
        (case_of(expected={"output": {"error": "no date"}}), '{"error": "no name"}'),
    ],
)
def test_a_case_may_be_about_errors(case, text):
    assert not is_error_text(case, ending(text))


def test_the_system_prompt_may_ask_for_errors():
    system = Message(role="system", content='If unsure, say {"error": "why"}.')
    assert not is_error_text(case_of(), ending('{"error": "unsure"}', system))


def test_the_word_error_in_a_question_does_not_excuse_a_gateway():
    assert is_error_text(case_of("Find the spelling error."), ending("Error: 502 Bad Gateway"))


def test_a_model_may_relay_a_tools_error():
    assert not is_error_text(case_of(), ending("Sorry, something went wrong.", *call()))


@pytest.mark.parametrize(
    ("fields", "steps", "fault"),
    [
        ({}, call(), True),
        ({}, call("locked"), True),
        ({}, call(failed=False), True),
        ({}, call('{"error": "locked"}', failed=False), True),
        ({}, call('{"error": null, "status": "ok"}', failed=False), False),
        ({}, call() + call("Lima", failed=False), False),
        ({}, call("Lima", failed=False) + call(), True),
        ({}, call() + call("paid", "pay", failed=False), True),
        ({}, call(arguments="{oops"), False),
        ({}, call(arguments='{"id": "one"}'), False),
        ({}, call(name="fetch"), False),
        ({"tools": None}, call("Error: there is no tool named get"), False),
        ({"tools": None}, call(), True),
        ({"toolResults": [{"name": "get", "error": "database is locked"}]}, call(), False),
        ({"toolResults": [{"name": "get", "error": "busy", "once": True}]}, call(), True),
        (
            {"toolResults": [{"name": "*", "result": {"error": "gone"}}]},
            call('{"error": "gone"}', failed=False),
            False,
        ),
        ({"expected": {"toolCalls": GET}}, call(), True),
        ({"expected": {"toolCalls": GET}}, call(arguments='{"id": 2}'), False),
        ({"expected": {"toolCalls": []}}, call(), False),
        ({"expected": {"toolCalls": GET, "output": "Lima"}}, call(NO_RESULT), True),
        ({"expected": {"toolCalls": GET}, "toolResults": [{"name": "pay"}]}, call(NO_RESULT), True),
        ({"expected": {"toolCalls": GET}}, call(NO_RESULT), False),
    ],
)
def test_a_tool_is_at_fault_when_it_fails_a_sound_call_for_good(fields, steps, fault):
    assert tool_fault(case_of(**fields), ending("I could not.", *steps)) is fault


@pytest.mark.parametrize(
    ("user", "error", "fault"),
    [
        ("bob_1", "user not found", False),
        ("ana_7", "user not found", True),
        ("bob_1", "down", True),
    ],
)
def test_an_invented_id_that_the_tool_does_not_find_is_the_models_doing(user, error, fault):
    steps = call(f"Error: {error}", arguments=f'{{"user": "{user}"}}')
    asked = Message(role="user", content="I am ana_7.")
    assert tool_fault(case_of(), ending("I could not.", asked, *steps)) is fault


@pytest.mark.parametrize(("order", "fault"), [(1007, False), (7, True)])
def test_so_is_an_invented_number(order, fault):
    steps = call("No such order", arguments=f'{{"id": {order}}}')
    asked = Message(role="user", content="Where is order 7?")
    assert tool_fault(case_of(), ending("I could not.", asked, *steps)) is fault


def test_a_call_that_a_security_rule_refused_is_no_fault_of_the_tools():
    assert not tool_fault(case_of(), Trajectory(messages=call(), stop="refused"))
