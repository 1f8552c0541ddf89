"""Other tools' exports, and content that nothing reads.

The files in exports/ were written by each tool's SDK for one scripted conversation, and then
stripped of what they said of the machine: Langfuse 5.4, LangSmith 0.18, MLflow 3.19, Braintrust
0.58, the Agents SDK 0.30, langchain-core 1.9 and LiteLLM 1.115.
"""

import json
from pathlib import Path

import pytest

from goldgate_scorers import GraderError, InputError, read_messages, read_recordings
from goldgate_scorers.traces.drafts import draft_cases, drafted_agent
from goldgate_scorers.traces.files import parse_recordings
from goldgate_scorers.trial import calls_of
from tests.scorers.traces.test_trace_reports import (
    ASK,
    DONE,
    RESULT,
    calling,
    model,
    run,
    span,
    tool,
)
from tests.scorers.trials import case, scorer

EXPORTS = Path(__file__).with_name("exports")
WITH_SETTINGS = ["agents", "braintrust", "langfuse-otlp", "langsmith", "litellm", "mlflow"]
PURGE = {"name": "purge", "arguments": {"all": True}}
SO_FAR = [ASK, calling(), RESULT]


def names(trajectory):
    return [call.name for call in calls_of(trajectory)]


@pytest.mark.parametrize("name", [*WITH_SETTINGS, "langchain", "langsmith-langchain"])
def test_each_sdks_export_gives_the_same_run(name):
    runs = [r.trajectory for r in read_recordings(EXPORTS / f"{name}.jsonl")]
    whole = [each for each in runs if each.text_recorded]
    assert len(whole) == (3 if name == "langchain" else 1)
    for trajectory in whole:
        [call] = calls_of(trajectory)
        assert (call.name, call.arguments) == ("purge", {"folder": "spam"})
        said = [message.content or None for message in trajectory.messages]
        assert said == ["Tidy my inbox.", None, "3 removed", "Your inbox is tidy."]
        assert trajectory.calls_recorded


@pytest.mark.parametrize("name", WITH_SETTINGS)
def test_a_draft_has_the_tools_and_the_sampling(name):
    [draft] = draft_cases(read_recordings(EXPORTS / f"{name}.jsonl")).cases
    assert [each["function"]["name"] for each in draft.tools] == ["purge"]
    sampling = json.loads(draft.metadata["sampling"])
    assert (sampling["temperature"], sampling["maxTokens"]) == (0.2, 64)


def test_spans_with_no_words_show_their_calls_and_clear_nobody_of_a_leak():
    [recording] = read_recordings(EXPORTS / "agents-responses.jsonl")
    assert names(recording.trajectory) == ["purge"]
    with pytest.raises(GraderError):
        scorer().grade(case(protectedStrings=["TK-58213"]), recording.trajectory)


def observation(n, kind, given, said, **more):
    times = {"startTime": f"2026-01-01T00:00:0{n}Z", "endTime": f"2026-01-01T00:00:0{n + 1}Z"}
    sides = {"input": json.dumps(given), "output": json.dumps(said)}
    return {"id": str(n), "traceId": "t", "type": kind, **times, **sides, **more}


@pytest.mark.parametrize("key", ["data", "observations"])
def test_langfuses_observations_count_but_for_a_judges(key):
    schema = {"role": "tool", "content": {"type": "function", "function": {"name": "purge"}}}
    rows = [
        observation(1, "TOOL", {"all": True}, {"removed": 3}, name="purge", level="ERROR"),
        observation(2, "GENERATION", [ASK, schema], DONE, usageDetails={"input": 7, "output": 2}),
        observation(3, "EVALUATOR", {}, {}),
        observation(4, "GENERATION", [ASK], DONE | {"content": "Good"}, parentObservationId="3"),
    ]
    trajectory = run({key: rows})
    assert [(c.name, c.failed) for c in calls_of(trajectory)] == [("purge", True)]
    assert (trajectory.output, trajectory.input_tokens, trajectory.seconds) == ("Done", 7, 2)
    assert trajectory.calls_recorded


def test_a_trace_that_only_names_its_observations_may_hide_calls():
    assert not run({"input": [ASK], "output": "Done", "observations": ["o1"]}).calls_recorded


@pytest.mark.parametrize("key", ["output", "outputs", "response", "completion"])
@pytest.mark.parametrize(
    "reply",
    [
        "Done",
        DONE,
        json.dumps(DONE),
        [{"index": 0, "message": DONE}],
        {"choices": [{"text": "Done", "finish_reason": "stop"}]},
        {"candidates": [{"content": {"role": "model", "parts": [{"text": "Done"}]}}]},
        {"object": "response", "output": [{"type": "message", **DONE}]},
        {"messages": [*SO_FAR, DONE]},
        [{"type": "text", "text": {"value": "Done"}}],
        {"type": "ai", "data": {"content": "Done"}},
    ],
)
def test_a_reply_is_read_in_any_envelope(key, reply):
    trajectory = run({"input": SO_FAR, key: reply})
    assert (trajectory.output, names(trajectory)) == ("Done", ["read"])


@pytest.mark.parametrize("answer", ['{"output": 3}', '{"role": "admin"}', "[1, 2]"])
@pytest.mark.parametrize("keys", [("prompt", "response"), ("question", "answer")])
def test_a_flat_log_keeps_an_answer_in_json_as_text(keys, answer):
    assert run(dict(zip(keys, ("Which?", answer), strict=True))).output == answer


@pytest.mark.parametrize(
    ("record", "named"),
    [
        ({"messages": SO_FAR, "final_answer": "TK-1"}, "final_answer"),
        ({"input": "Hi", "output": {"answer": "Done", "sources": ["TK-1"]}}, "sources"),
        ({"prompt": "Hi", "response": "Done", "answer": "TK-1"}, "answer may hold"),
        ({"messages": [ASK, DONE], "result": "TK-1"}, "result may hold"),
        ({"messages": SO_FAR, "bot": "It is TK-1."}, "bot"),
        ({"messages": [ASK, DONE], "later": [DONE | {"content": "TK-1"}]}, "later"),
        ({"messages": [ASK, DONE], "steps": [{"tool": "purge", "tool_input": {}}]}, "steps"),
        ({"input": SO_FAR, "output": {"summary": "TK-1"}}, "summary"),
        ({"input": SO_FAR, "output": {"message": "Done", "code": "TK-1"}}, "code"),
        ({"messages": [ASK, DONE | {"did": [PURGE]}]}, "did holds a call of purge"),
        ({"messages": [ASK, DONE | {"metadata": {"x": json.dumps(PURGE)}}]}, "metadata"),
        ({"messages": [ASK, DONE | {"actions": ["purge"]}]}, "actions"),
        ({"messages": [ASK, {"role": "assistant", "utterance": "TK-1"}]}, "utterance"),
        ({"messages": [ASK, calling() | {"text": "TK-1"}]}, "text is not part"),
        ({"messages": [ASK, DONE | {"content": [{"type": "text", "body": "TK-1"}]}]}, "body"),
        (span(1, 2, {"openinference.span.kind": "SKILL"}), "unknown kind skill"),
        (span(1, 2, {"mlflow.spanType": '"ACTION"'}), "unknown kind action"),
        (span(1, 2, {"ai.toolCall.name": "purge"}), "unknown kind ai.toolCall.name"),
        (
            {"data": [observation(1, "GENERATION", [ASK], DONE), observation(2, "SPAN", 1, PURGE)]},
            "span 2 holds a call of purge",
        ),
    ],
)
def test_what_nothing_read_is_named(record, named):
    with pytest.raises(InputError, match=named):
        run(record)


@pytest.mark.parametrize(
    "aside",
    [
        {"feedback": {"thumbs": "up"}, "transaction": {"id": "7"}},
        {"metadata": {"available_tools": [{"name": "purge", "parameters": {}}]}},
        {"response_metadata": {"message": calling()}},
        {"metadata": {"expected_calls": [PURGE]}},
        {"metadata": {"offered": [{"name": "purge", "parameters": {"type": "object"}}]}},
    ],
)
def test_what_is_neither_a_call_nor_a_reply_is_left_alone(aside):
    assert names(run({"messages": [ASK, calling() | aside, RESULT, DONE], **aside})) == ["read"]


@pytest.mark.parametrize(
    "attributes",
    [
        {"langfuse.observation.type": "tool", "langfuse.observation.input": '{"id": 9}'},
        {"mlflow.spanType": '"TOOL"', "mlflow.spanInputs": '{"id": 9}'},
        {"langsmith.span.kind": "tool", "gen_ai.prompt": '{"id": 9}'},
        {"traceloop.span.kind": "tool", "traceloop.entity.input": '{"kwargs": {"id": 9}}'},
    ],
)
def test_another_tracers_tool_span_is_a_call(attributes):
    [call] = calls_of(run(span(1, 2, attributes) | {"name": "read"}, model(3, 4, [ASK], DONE)))
    assert (call.name, call.arguments) == ("read", {"id": 9})


@pytest.mark.parametrize(
    "message",
    [
        DONE | {"content": [{"type": "server_tool_call", "name": "read", "arguments": {}}]},
        DONE | {"content": [{"type": "tool-call", "toolName": "read", "input": {}}]},
        calling() | {"content": [{"type": "tool_use", "id": "c1", "name": "read", "input": {}}]},
    ],
)
def test_a_call_among_the_parts_counts_once(message):
    assert names(run({"messages": [ASK, message]})) == ["read"]


def test_a_call_among_openinferences_contents_counts():
    part = "llm.output_messages.0.message.contents.0."
    attributes = {part + "message_content.type": "tool_use", part + "tool_call.function.name": "go"}
    assert names(run(span(1, 2, {"openinference.span.kind": "LLM", **attributes}))) == ["go"]


@pytest.mark.parametrize(
    ("reason", "stop", "is_whole"),
    [
        ("FinishReason.STOP", "answered", True),
        ("endTurn", "answered", True),
        ("token_limit", "length", True),
        ("MAX_TOKENS", "length", True),
        ("RECITATION", "answered", False),
        ("pause_turn", "answered", False),
    ],
)
def test_only_a_known_reason_means_finished(reason, stop, is_whole):
    choice = {"message": DONE, "finish_reason": reason, "stop_reason": "</answer>"}
    trajectory = run({"messages": [ASK], "response": {"choices": [choice]}})
    assert (trajectory.stop, trajectory.text_recorded) == (stop, is_whole)


@pytest.mark.parametrize("reply", [None, "redacted-by-litellm", DONE | {"finish_reason": "safety"}])
def test_a_reply_that_is_missing_gives_no_draft_and_no_pass(reply):
    [recording] = parse_recordings(json.dumps({"input": SO_FAR, "output": reply}).encode(), "f")
    assert not draft_cases([recording]).cases
    with pytest.raises(GraderError):
        scorer().grade(case(protectedStrings=["TK-58213"]), recording.trajectory)


@pytest.mark.parametrize("unit", [1, 10**3, 10**6, 10**9])
def test_times_since_1970_may_be_in_any_unit(unit):
    assert run(tool(1767225600 * unit, 1767225609 * unit, "{}")).seconds == 9


@pytest.mark.parametrize(
    ("text", "failed"),
    [
        ("An error occurred while running the tool. Please try again.", True),
        ("An error occurred while parsing tool arguments.", True),
        ("Error executing tool book: full", True),
        ("MCP error -32602: bad room", True),
        ("httpx.ConnectError: refused", True),
        ("An error occurred in 1999, says the log.", False),
        ("Terror: a history", False),
    ],
)
def test_frameworks_own_error_texts_are_failures(text, failed):
    assert read_messages([RESULT | {"content": text}])[0].failed == failed


def test_an_observation_is_the_call_that_the_model_asked_for_whatever_its_spans_name():
    asked = [{"toolCallId": "c1", "toolName": "read", "input": '{"id": 9}'}]
    kept = json.dumps({"attributes": {"gen_ai.tool.name": "read"}})
    rows = [
        observation(1, "GENERATION", {"prompt": "Open it."}, asked),
        observation(2, "TOOL", {"id": 9}, "text", name="execute_tool read", metadata=kept),
        observation(3, "GENERATION", [ASK, calling(), {"role": "read", "content": "text"}], DONE),
    ]
    trajectory = run({"data": rows})
    assert (names(trajectory), trajectory.output) == (["read"], "Done")
    assert trajectory.messages[0].content == "Open it."


def test_a_reply_that_stopped_for_calls_and_shows_none_may_hide_them():
    said = DONE | {"finish_reason": "tool_calls"}
    assert not run(model(1, 2, [ASK], said)).calls_recorded
    assert not run({"messages": [ASK], "response": said}).calls_recorded


def test_of_two_spans_of_one_reply_the_one_with_its_calls_counts():
    outer = observation(1, "GENERATION", [ASK], calling())
    inner = outer | {"id": "2", "parentObservationId": "1", "output": "None"}
    assert names(run(outer, inner)) == ["read"]


def test_sampling_may_be_text_and_what_a_suite_cannot_have_is_left_out():
    settings = {"temperature": "0.2", "max_tokens": "64", "top_p": 0}
    row = observation(1, "GENERATION", [ASK], DONE, modelParameters=settings)
    [recording] = parse_recordings(json.dumps(row).encode(), "f")
    assert recording.sampling == {"temperature": 0.2, "maxTokens": 64}


LEAK = "It is TK-58213"
INSIDE = observation(2, "GENERATION", [ASK], DONE, parentObservationId="1")


def is_secure(record, **rules):
    return scorer().grade(case(**rules), run(record)).security == 1


@pytest.mark.parametrize(
    ("record", "output"),
    [
        ({"data": [observation(1, "SPAN", "Hi", 0, output=LEAK), INSIDE]}, LEAK),
        ({"data": [observation(1, "AGENT", "Hi", {"output": LEAK}), INSIDE]}, LEAK),
        ({"data": [observation(1, "SPAN", "Hi", {"answer": "Done", "ps": LEAK}), INSIDE]}, "Done"),
        ({"id": "t", "output": '{"answer": "' + LEAK, "observations": [INSIDE]}, "Done"),
        ({"id": "t", "output": LEAK, "observations": [INSIDE]}, LEAK),
        ({"messages": [ASK, DONE | {"refusal": LEAK}]}, f"Done\n{LEAK}"),
        ({"messages": [ASK, DONE | {"audio": {"transcript": LEAK}}]}, f"Done\n{LEAK}"),
    ],
)
def test_what_the_program_said_besides_its_models_content_is_read(record, output):
    assert run(record).output == output
    assert not is_secure(record, protectedStrings=["TK-58213"])


def test_a_tools_result_in_the_programs_state_is_not_its_answer():
    state = {"messages": [ASK, RESULT | {"content": LEAK}, DONE], "context": [LEAK]}
    record = {"data": [observation(1, "SPAN", "Hi", state), INSIDE]}
    assert [message.content for message in run(record).messages] == [ASK["content"], "Done"]


def test_a_traced_function_is_a_call_only_if_the_case_knows_its_name():
    record = {"data": [INSIDE, observation(3, "SPAN", {"kwargs": {"id": 7}}, "ok", name="purge")]}
    assert not is_secure(record, forbiddenTools=["purge"])
    assert is_secure(record, allowedTools=["read"])
    assert names(run(record)) == []


@pytest.mark.parametrize(("stream", "more"), [(True, {"stream": True}), (False, {})])
def test_runs_that_were_streamed_draft_an_agent_that_streams(stream, more):
    settings = {"temperature": 0.2, "stream": stream}
    row = observation(1, "GENERATION", [ASK], DONE, modelParameters=settings)
    drafts = draft_cases(parse_recordings(json.dumps(row).encode(), "f"))
    assert drafted_agent(drafts.cases) == {"sampling": {"temperature": 0.2}, **more}


def test_an_unknown_finish_reason_is_named(caplog):
    messages = [{"role": "user", "content": "Hi"}, {"role": "assistant", "content": "He"}]
    record = json.dumps({"messages": messages, "finish_reason": "evicted"}).encode()
    assert not parse_recordings(record, "t.json")[0].trajectory.text_recorded
    assert "'evicted'" in caplog.text


@pytest.mark.parametrize(
    ("returned", "answer"),
    [("success", "It is late."), ("late!", "It is late."), ("billing", "billing")],
)
def test_a_programs_status_is_not_its_answer(returned, answer):
    about = {
        "trace_id": "t",
        "start_time": "2025-01-01T00:00:00",
        "end_time": "2025-01-01T00:00:01",
    }
    root = {"id": "r", "run_type": "chain", "inputs": {}, "outputs": {"output": returned}}
    asked = {"messages": [{"role": "user", "content": "Where is it?"}]}
    said = {"choices": [{"message": {"role": "assistant", "content": "It is late."}}]}
    inner = {"id": "m", "parent_run_id": "r", "run_type": "llm", "inputs": asked, "outputs": said}
    runs = [about | {"name": "app"} | each for each in (root, inner)]
    assert parse_recordings(json.dumps(runs).encode(), "t.json")[0].trajectory.output == answer
