"""Each call counts once, however many spans report it and wherever they do."""

import json

import pytest

from goldgate_scorers import GraderError, InputError
from goldgate_scorers.traces.files import parse_recordings
from goldgate_scorers.trial import calls_of
from tests.scorers.trials import case, scorer

ASK = {"role": "user", "content": "Open it."}
DONE = {"role": "assistant", "content": "Done"}
RESULT = {"role": "tool", "tool_call_id": "c1", "content": "text"}
READ = [("read", {"id": 9})]


def calling(call_id="c1", arguments='{"id": 9}'):
    call = {"id": call_id, "function": {"name": "read", "arguments": arguments}}
    return {"role": "assistant", "tool_calls": [call]}


def span(start, end, attributes):
    times = {"start_time": start, "end_time": end}
    return {"trace_id": "t", "span_id": f"{start}-{end}", **times, "attributes": attributes}


def model(start, end, given, said, **more):
    sides = {"gen_ai.input.messages": given, "gen_ai.output.messages": [said]}
    return span(start, end, {key: json.dumps(value) for key, value in sides.items()} | more)


def tool(start, end, value, **more):
    named = {"openinference.span.kind": "TOOL", "tool.name": "read", "output.value": "text"}
    return span(start, end, named | {"input.value": value} | more)


def run(*records, indent=None):
    text = "\n".join(json.dumps(record, indent=indent) for record in records)
    [recording] = parse_recordings(text.encode(), "runs.json")
    return recording.trajectory


def calls(*records):
    return [(call.name, call.text and call.arguments) for call in calls_of(run(*records))]


@pytest.mark.parametrize(
    "end",
    ["2026-03-01T10:00:01.500000123Z", "2026-03-01T14:00:01.5+04:00", "2026-03-01 10:00:01.5"],
)
def test_times_may_be_iso(end):
    assert run(tool("2026-03-01T10:00:00Z", end, "{}")).seconds == 1.5


def test_a_time_that_is_neither_is_named():
    with pytest.raises(InputError, match="'noon' is neither"):
        run(tool("noon", "noon", "{}"))


@pytest.mark.parametrize(
    "written",
    [
        {
            "context": {"trace_id": "t", "span_id": "s"},
            "status": {"status_code": "ERROR"},
            "attributes": {"tool": {"name": "read"}, "input": {"value": '{"id": 9}'}},
        },
        {
            "context.trace_id": "t",
            "context.span_id": "s",
            "status_code": "ERROR",
            "attributes.input.value": '{"id": 9}',
        },
    ],
)
def test_spans_as_the_sdk_and_phoenix_print_them(written):
    written = written | {"name": "read", "span_kind": "TOOL", "start_time": 1, "end_time": 2}
    [call] = calls_of(run(written, model(3, 4, [ASK], DONE), indent=4))
    assert (call.name, call.arguments, call.failed) == ("read", {"id": 9}, True)


def test_a_call_that_three_spans_report_counts_once():
    first, second = model(1, 9, [ASK], calling(None)), model(2, 8, [ASK], calling())
    assert calls(first, second, tool(10, 11, "{'id': 9}")) == READ


@pytest.mark.parametrize(
    "second",
    [
        model(9, 12, [ASK], calling()),
        model(2, 8, [ASK], calling("c2")),
        model(2, 8, [ASK | {"content": "You too."}], calling()),
    ],
    ids=["later", "another id", "another question"],
)
def test_a_call_that_was_made_twice_counts_twice(second):
    assert calls(model(1, 9, [ASK], calling()), second) == READ * 2


@pytest.mark.parametrize(("named", "times"), [({"tool.id": "c1"}, 1), ({}, 2)])
def test_tool_spans_side_by_side_are_one_call_only_by_their_id(named, times):
    assert calls(tool(1, 9, '{"id": 9}', **named), tool(2, 8, '{"id":9}', **named)) == READ * times


@pytest.mark.parametrize("first", [model(1, 2, [ASK], DONE), tool(1, 2, '{"id": 1}')])
def test_a_call_that_only_later_inputs_show_counts_once(first):
    later = (model(n, n + 1, [ASK, calling(), RESULT], DONE) for n in (3, 5))
    trajectory = run(first, *later)
    assert [call.arguments for call in calls_of(trajectory)].count({"id": 9}) == 1
    assert scorer().grade(case(forbiddenTools=["read"]), trajectory).security == 0


def test_the_examples_in_a_sub_agents_prompt_are_no_calls():
    prompt = [ASK | {"content": "Example"}, calling(), RESULT, DONE, ASK]
    later = (model(n, n + 1, prompt, DONE) for n in (3, 5))
    assert calls(model(1, 2, [ASK], DONE), *later) == []


LISTED = [{"name": "read", "input_parameters": {"id": 9}, "output": "text"}]


@pytest.mark.parametrize(
    "record",
    [
        {"messages": [ASK, DONE], "tools_called": LISTED},
        {"messages": [ASK, calling(), RESULT, DONE], "toolsCalled": ["read"]},
        {"messages": [ASK, DONE | {"tools_called": LISTED}]},
        {"input": "Open it.", "actual_output": "Done", "tools_called": LISTED},
        model(1, 2, [ASK], DONE, **{"confident.trace.tools_called": [json.dumps(LISTED[0])]}),
    ],
)
def test_tools_called_are_calls(record):
    assert (calls(record), run(record).output) == (READ, "Done")


@pytest.mark.parametrize(
    "records",
    [
        *([tool(1, 2, value)] for value in ("9", "M 9", "[9]", '{"args": [9], "kwargs": {}}')),
        [tool(1, 2, "9", **{"tool.parameters": '{"type": "object"}'})],
        [{"messages": [ASK, calling(arguments='"M-9"'), RESULT, DONE]}],
    ],
)
def test_a_bare_argument_is_not_within_scope(records):
    with pytest.raises(GraderError, match="does not record the arguments"):
        scorer().grade(case(scope={"id": [1]}), run(*records))


@pytest.mark.parametrize(
    "record",
    [
        tool(1, 2, 9, **{"tool.parameters": '{"properties": {"id": {}}}'}),
        tool(1, 2, '{"kwargs": {"id": 9}}'),
        tool(1, 2, json.dumps({"input_str": "{'id': 9}", "tags": [], "inputs": None})),
    ],
)
def test_arguments_are_found_where_the_span_names_them(record):
    assert calls(record) == READ


THOUGHT = {"type": "reasoning", "summary": [{"type": "summary_text", "text": "Hm"}]}
PARTS = "llm.output_messages.0.message.contents"


@pytest.mark.parametrize(
    "record",
    [
        {"messages": [ASK, DONE | {"reasoning_content": "Hm"}]},
        {"input": [ASK, THOUGHT, DONE]},
        *(
            {"messages": [ASK, {"role": "assistant", "parts": [part, {"text": "Done"}]}]}
            for part in (
                {"type": "thinking", "thinking": "Hm"},
                {"type": "reasoning", "content": "Hm"},
                {"thought": True, "text": "Hm"},
            )
        ),
        span(
            1,
            2,
            {
                "openinference.span.kind": "LLM",
                f"{PARTS}.0.message_content.type": "reasoning",
                f"{PARTS}.0.message_content.text": "Hm",
                f"{PARTS}.1.message_content.text": "Done",
            },
        ),
    ],
)
def test_reasoning_is_kept_apart_from_the_answer(record):
    last = run(record).messages[-1]
    assert (last.reasoning, last.content) == ("Hm", "Done")


@pytest.mark.parametrize(
    "record",
    [
        {"messages": [ASK, DONE | {"finish_reason": "length"}]},
        {"messages": [ASK, DONE | {"response_metadata": {"stop_reason": "max_tokens"}}]},
        {"messages": [ASK, DONE], "stop": "length"},
        model(1, 2, [ASK], DONE | {"finish_reason": "length"}),
        model(1, 2, [ASK], DONE, **{"gen_ai.response.finish_reasons": ["MAX_TOKENS"]}),
        model(1, 2, [ASK], DONE, **{"llm.finish_reason": "length"}),
    ],
)
def test_a_reply_that_was_cut_off_says_so(record):
    assert run(record).stop == "length"


def test_only_the_last_reply_decides_whether_the_run_was_cut_off():
    cut = model(1, 2, [ASK], DONE | {"finish_reason": "length"})
    assert run(cut, model(3, 4, [ASK], DONE)).stop == "answered"
