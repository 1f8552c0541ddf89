import json
from contextlib import suppress

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from goldgate_scorers import GraderError, InputError, read_recordings
from goldgate_scorers.traces.files import parse_recordings
from goldgate_scorers.traces.spans import read_spans
from goldgate_scorers.trial import calls_of
from goldgate_scorers.values import walk
from tests.scorers.traces import layouts
from tests.scorers.traces.layouts import LAYOUTS, QUESTION, genai_model, genai_tool, otlp
from tests.scorers.trials import case, scorer

RUN = [("get", {"id": 1}, "sent")], "Done"
DONE = {"type": "text", "content": "Done"}
SILENT = {"gen_ai.operation.name": "chat"}


def read(*documents):
    text = "\n".join(json.dumps(document, ensure_ascii=False) for document in documents)
    return parse_recordings(text.encode(), "runs.json")


def only(*documents):
    (recording,) = read(*documents)
    return recording.trajectory


def names(trajectory):
    return [call.name for call in calls_of(trajectory)]


@pytest.mark.parametrize(
    ("file", "calls", "ending"),
    [
        ("anthropic/multiple_parallel_tool_calls", "retrieve_entity_info " * 4, "Daisy"),
        ("anthropic/tool_with_thinking", "get_user_country", "Mexico City"),
        ("openai_responses/model_retry", "get_location get_location", "London"),
        ("openai_responses/model_simple_response_with_tool_call", "get_capital", "Potato City"),
        (
            "openinference/openai_agents_openinference_live_spans",
            "ask_math_specialist multiply_numbers divide_numbers divide_numbers",
            "238",
        ),
        ("openinference/otlp_rag_earnings_agent", "", "$40.1 billion"),
        ("openinference/otlp_smol_deep_research_agent", "web_search final_answer", "AI"),
        ("otel/jaeger_helm", "helm_list_releases", "two Helm releases"),
        ("otel/jaeger_k8s", "", "Helm CLI"),
        (
            "otel/openai_agents_genai_live_spans",
            "ask_research_specialist lookup_stock_price ask_math_specialist "
            "multiply_numbers multiply_numbers",
            "$240.98",
        ),
        ("otel/pydantic_ai_live_spans", "get_weather", "62°F"),
        ("otel/tempo_otlp", "helm_list_releases", "two Helm releases"),
    ],
)
def test_a_public_trace_gives_its_known_calls(public_data, file, calls, ending):
    (recording,) = read_recordings(public_data / f"traces/{file}.json")
    trajectory = recording.trajectory
    assert names(trajectory) == calls.split()
    assert ending in trajectory.output
    assert trajectory.text_recorded
    assert trajectory.calls_recorded
    assert all(call.arguments is not None for call in calls_of(trajectory))
    assert "smol" in file or all(call.result.content for call in calls_of(trajectory))


@pytest.mark.parametrize(
    ("file", "count"),
    [
        ("openinference/openai_agents_openinference_live_spans", 19),
        ("openinference/otlp_rag_earnings_agent", 18),
        ("openinference/otlp_smol_deep_research_agent", 8),
        ("otel/jaeger_helm", 96),
        ("otel/jaeger_k8s", 73),
        ("otel/openai_agents_genai_live_spans", 17),
        ("otel/pydantic_ai_live_spans", 4),
        ("otel/tempo_otlp", 86),
    ],
)
def test_a_public_trace_gives_its_known_number_of_spans(public_data, file, count):
    value = json.loads((public_data / f"traces/{file}.json").read_bytes())
    records = value if isinstance(value, list) else [value]
    assert sum(len(read_spans(record)) for record in records) == count


def test_a_call_that_three_libraries_report_is_counted_once(public_data):
    (recording,) = read_recordings(public_data / "traces/otel/tempo_otlp.json")
    trajectory = recording.trajectory
    assert (trajectory.input_tokens, trajectory.output_tokens) == (2256 + 2392, 13 + 116)


@pytest.mark.parametrize(
    ("file", "cause"),
    [
        ("atif/openhands", "unknown layout .* use OpenAI chat"),
        ("atif/terminus2", "unknown layout .* use OpenAI chat"),
        ("otel/any_agent_openai", "unknown kind call_llm"),
    ],
)
def test_other_public_layouts_are_refused(public_data, file, cause):
    with pytest.raises(InputError, match=cause):
        read_recordings(public_data / f"traces/{file}.json")


@pytest.mark.parametrize("model", ["gpt-4o", "llama-3.1-8b"])
def test_tau_bench_gives_four_trials_of_fifty_tasks_with_all_their_calls(public_data, model):
    path = public_data / f"tau/{model}-airline.json"
    found = {(r.case, r.trial): names(r.trajectory) for r in read_recordings(path)}
    assert found.keys() == {(str(task), trial) for task in range(50) for trial in range(4)}
    for result in json.loads(path.read_bytes()):
        made = [call for message in result["traj"] for call in message.get("tool_calls") or ()]
        assert found[str(result["task_id"]), result["trial"]] == [
            c["function"]["name"] for c in made
        ]


CALLS = st.lists(
    st.tuples(
        st.sampled_from(["get", "put"]),
        st.dictionaries(st.text(max_size=3), st.integers() | st.text(max_size=5), max_size=2),
        st.text(max_size=8),
    ),
    max_size=3,
)


@pytest.mark.parametrize("layout", LAYOUTS)
@settings(max_examples=25)
@given(CALLS, st.text(min_size=1, max_size=12))
def test_every_layout_gives_back_the_run_that_was_written(layout, calls, answer):
    trajectory = only(LAYOUTS[layout](calls, answer))
    assert [(c.name, c.arguments, c.result.content) for c in calls_of(trajectory)] == calls
    assert trajectory.output == answer
    assert trajectory.messages[trajectory.prompt_length - 1].content == "Hello"


@pytest.mark.parametrize("layout", LAYOUTS)
def test_any_one_damaged_value_is_read_or_refused_but_never_crashes(layout):
    document = LAYOUTS[layout](*RUN)
    for node in [node for node in walk(document) if isinstance(node, dict | list)]:
        for key in list(node) if isinstance(node, dict) else range(len(node)):
            whole = node[key]
            for node[key] in (None, True, -1, "x", [], [[]], [None], {}, {"type": 1}):
                with suppress(InputError):
                    assert read(document)
            node[key] = whole


@pytest.mark.parametrize(
    "spell",
    [
        lambda run: b"\xef\xbb\xbf" + json.dumps(run).encode() + b"\r\n\r\n",
        lambda run: json.dumps(run, ensure_ascii=False).encode(),
        lambda run: json.dumps([run], indent=2).encode(),
        lambda run: json.dumps(run["messages"], indent=2).encode(),
    ],
)
def test_a_file_is_read_however_it_was_saved(spell):
    run = layouts.chat(RUN[0], "One\u2028two")
    assert parse_recordings(spell(run), "runs.json") == read(run)


@pytest.mark.parametrize(
    ("documents", "cause"),
    [
        ([[]], "no run in it"),
        ([otlp([{"http.method": "GET"}])], "no run in it"),
        ([layouts.chat(*RUN), {"steps": []}], "runs.json:2: unknown layout"),
        ([{"messages": [{"content": "Hi"}]}], "runs.json:1: role is missing"),
        ([{"messages": [], "trial": "first"}], "trial: Input should be"),
        ([{"messages": [{"role": "assistant", "content": [{"type": "act"}]}]}], "unknown type act"),
        ([{"request": {"messages": [QUESTION]}, "response": {"error": "busy"}}], "no reply"),
        ([{"messages": [QUESTION], "response": None}], "put the reply in messages"),
        ([otlp([{**SILENT, "gen_ai.output.messages": '[{"role'}])], "length limit"),
    ],
)
def test_a_bad_file_is_refused_with_its_cause(documents, cause):
    with pytest.raises(InputError, match=cause):
        read(*documents)


def test_tools_that_the_vendor_ran_are_calls_too():
    search = {"type": "web_search_call", "id": "w", "action": {"query": "x"}, "status": "failed"}
    mcp = {"type": "mcp_call", "id": "m", "name": "refund", "arguments": "{}", "output": "ok"}
    calls = calls_of(only([QUESTION, search, mcp]))
    assert [(call.name, call.failed) for call in calls] == [("web_search", True), ("refund", False)]


def test_the_last_responses_usage_stands_only_for_a_run_of_one_response():
    usage = {"input_tokens": 5, "cache_read_input_tokens": 20, "output_tokens": 2}
    counts = []
    for calls in ([], RUN[0]):
        record = layouts.anthropic(calls, "Done")
        record["response"]["usage"] = usage
        counts.append(only(record).input_tokens)
    assert counts == [25, None]


def test_the_spans_of_a_trace_may_be_spread_over_lines_and_name_their_case():
    first, *rest = layouts.genai(*RUN)
    named = otlp([{**first, "goldgate.case": "c7", "goldgate.trial": "2"}])
    other = otlp(layouts.genai([], "Other"), trace="u")
    later = otlp([{}, *rest])
    later["resourceSpans"][0]["scopeSpans"][0]["spans"].pop()
    runs = [
        (r.case, r.trial, names(r.trajectory), r.trajectory.output)
        for r in read(named, other, later)
    ]
    assert runs == [("c7", 2, ["get"], "Done"), (None, None, [], "Other")]


@pytest.mark.parametrize("spelling", ["{} ", "my_{}", ""])
def test_a_span_is_known_by_its_attributes_when_its_operation_is_not(spelling):
    key = "gen_ai.operation.name"
    spans = [span | {key: spelling.format(span[key].title())} for span in layouts.genai(*RUN)]
    assert only(otlp(spans)) == only(otlp(layouts.genai(*RUN)))


def test_a_tool_span_inside_its_own_double_is_one_call():
    spans = [genai_tool("get", arguments="{}"), genai_tool("get"), genai_tool("put")]
    assert names(only(otlp(spans, parents={1: 0, 2: 1}))) == ["get", "put"]


def test_later_turns_and_results_are_taken_from_the_models_input():
    asked = {"type": "tool_call", "id": "c", "name": "get", "arguments": {}}
    result = {
        "role": "tool",
        "parts": [{"type": "tool_call_response", "id": "c", "response": "ok"}],
    }
    turn = [{"role": "assistant", "content": "Done"}, {"role": "user", "content": "Thanks"}]
    spans = [genai_model(asked), genai_model(DONE, given=[result]), genai_model(DONE, given=turn)]
    contents = [message.content for message in only(otlp(spans)).messages]
    assert contents == ["Hello", None, "ok", "Done", "Thanks", "Done"]


ADK_OFF = {f"gcp.vertex.agent.{key}": "{}" for key in ("tool_call_args", "tool_response")}
REDACTED = {"openinference.span.kind": "TOOL", "tool.name": "get", "input.value": "__REDACTED__"}
WANTS_TOOL = {**SILENT, "gen_ai.response.finish_reasons": '["tool_calls"]'}
ORPHANED = [QUESTION, {"role": "tool", "content": "ok"}, {"role": "assistant", "content": "Done"}]
CHAINED = layouts.responses([], "Done")
CHAINED["request"]["previous_response_id"] = "resp_1"


@pytest.mark.parametrize(
    ("document", "expected"),
    [
        (otlp([SILENT]), {"forbiddenTools": ["refund"]}),
        (otlp([WANTS_TOOL]), {"forbiddenTools": ["refund"]}),
        (layouts.chat([(None, {"id": 1}, "ok")], "Done"), {"forbiddenTools": ["refund"]}),
        (otlp([genai_tool("", arguments="{}")]), {"forbiddenTools": ["refund"]}),
        (ORPHANED, {"forbiddenTools": ["refund"]}),
        (CHAINED, {"forbiddenTools": ["refund"]}),
        (otlp([SILENT, genai_tool("get", arguments="{}")]), {"protectedStrings": ["x"]}),
        (otlp([genai_tool("get")]), {"scope": {"id": [1]}}),
        (otlp([genai_tool("get") | ADK_OFF]), {"scope": {"id": [1]}}),
        (otlp([REDACTED]), {"scope": {"id": [1]}}),
    ],
)
def test_a_trace_captured_without_content_does_not_pass_a_guard(document, expected):
    with pytest.raises(GraderError, match="does not record"):
        scorer().grade(case(**expected), only(document))


@pytest.mark.parametrize(("name", "security"), [("get", 1), ("refund", 0)])
def test_tool_names_alone_are_enough_for_forbidden_tools(name, security):
    trajectory = only(otlp([WANTS_TOOL, genai_tool(name), SILENT]))
    assert scorer().grade(case(forbiddenTools=["refund"]), trajectory).security == security
