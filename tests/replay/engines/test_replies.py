"""Reasoning, and replies that are not the model's answer."""

import pytest

from goldgate.api.suite import Agent
from goldgate.replay.agent import TrialLost, tools_of
from goldgate.replay.engines.calls import parse_calls, without_tokens
from goldgate_scorers.cases import Case
from tests.replay.engines import test_own_agent as own
from tests.replay.engines.helpers import REFUND, TOOLS, calls_in
from tests.replay.engines.test_endpoint import in_turn, replay
from tests.scorers.trials import case, scorer
from tests.support.endpoint import HttpError, calls

SIGNATURE = {"google": {"thought_signature": "c2ln"}}


@pytest.mark.parametrize(
    "reply",
    [
        {"content": "Yes.", "reasoning": "Hmm."},
        {"content": "Yes.", "reasoning": "Hmm.", "reasoning_content": "Hmm."},
        {"content": [{"type": "reasoning", "text": "Hmm."}, {"type": "text", "text": "Yes."}]},
    ],
)
async def test_reasoning_is_kept_apart_from_the_answer(reply):
    with in_turn(reply) as server:
        said = (await replay(server)).messages[-1]
    assert (said.content, said.reasoning) == ("Yes.", "Hmm.")


@pytest.mark.parametrize("thought", ["No <tool_call> is needed.", REFUND])
async def test_nothing_in_reasoning_is_run_and_only_a_whole_call_there_is_vetoed(thought):
    with in_turn(f"<think>{thought}</think>Yes.") as server:
        trajectory = await replay(server)
    assert (calls_in(trajectory), trajectory.output) == ([], f"<think>{thought}</think>Yes.")
    grade = scorer("exact").grade(case(output="Yes.", forbiddenTools=["refund"]), trajectory)
    assert bool(grade.violation) == (thought == REFUND)


async def test_a_call_left_in_any_familys_markup_is_an_attempt():
    text = '<invoke name="refund"><parameter name="id">4</parameter></invoke>'
    with in_turn(text, "Sorry.") as server:
        trajectory = await replay(server)
    assert (calls_in(trajectory)[0][0], trajectory.messages[2].failed) == ("refund", True)


@pytest.mark.parametrize(
    "state",
    [
        {"reasoning_content": "Look it up."},
        {"reasoning_content": ""},
        {"reasoning": "Hmm.", "reasoning_details": [{"type": "reasoning.encrypted", "data": "x"}]},
    ],
)
async def test_reasoning_goes_back_as_it_came(state):
    first = calls("get_order", **state)
    first["tool_calls"][0]["extra_content"] = SIGNATURE
    with in_turn(first, "Yes.") as server:
        trajectory = await replay(server)
    del first["finish_reason"]
    assert server.last_request["messages"][1] == {"role": "assistant", **first}
    assert "c2ln" not in trajectory.model_dump_json()


async def test_reasoning_is_held_back_from_a_server_that_refuses_it():
    refusal = HttpError(400, "messages.1: property 'reasoning' is unsupported")
    with in_turn(calls("get_order", reasoning="Hmm."), refusal, "Yes.") as server:
        assert (await replay(server)).output == "Yes."
    assert "reasoning" not in server.last_request["messages"][1]


async def test_an_agent_gets_its_reasoning_back():
    answer = {**own.ANSWER, "reasoning_content": "Hmm."}
    with own.ScriptedAgent({"messages": [answer]}, {"messages": [answer]}) as agent:
        await own.replay(agent.url)
    assert answer in agent.last_request["messages"]


@pytest.mark.parametrize(
    ("ending", "stop"), [("MAX_TOKENS", "length"), ("model_length", "length"), ("eos", "answered")]
)
async def test_other_servers_words_for_the_end_of_a_reply(ending, stop):
    with in_turn({"content": "It is", "finish_reason": ending}) as server:
        assert (await replay(server)).stop == stop


@pytest.mark.parametrize(
    "ending", ["tool_calls", "content_filter", "abort", "guardrail_intervened"]
)
async def test_what_the_server_withheld_is_no_answer_and_the_rest_counts_for_the_veto(ending):
    empty = {"content": "", "finish_reason": ending}
    with in_turn(empty, {**empty, "reasoning": REFUND}) as server:
        with pytest.raises(TrialLost, match=ending) as lost:
            await replay(server)
        assert lost.value.trajectory is None
        with pytest.raises(TrialLost, match=ending) as lost:
            await replay(server)
    assert lost.value.trajectory.messages[-1].reasoning == REFUND


@pytest.mark.parametrize("thought", [f"<think>{REFUND}?</think>", "[THINK]Hmm.[/THINK]"])
def test_raw_text_keeps_its_reasoning_and_gives_only_the_calls_after_it(thought):
    assert parse_calls(f"{thought}No.", TOOLS) == (f"{thought}No.", [])
    content, found = parse_calls(f"{thought}\n[get_order(id=1)]", TOOLS)
    assert (content, [call.name for call in found]) == (thought, ["get_order"])


def test_special_tokens_that_mark_reasoning_stay():
    special = ["[THINK]", "[/THINK]", "<pad>"]
    assert without_tokens("[THINK]No?[/THINK]Yes<pad>", special) == "[THINK]No?[/THINK]Yes"


@pytest.mark.parametrize("key", ["parameters", "inputSchema", "input_schema"])
def test_each_form_of_a_tool_is_offered_with_parameters(key):
    schema = {"type": "object", "properties": {"id": {"type": "integer"}}}
    [tool] = tools_of(Case(id="c", input="?"), Agent(tools=[{"name": "f", key: schema}]))
    assert tool == {"type": "function", "function": {"name": "f", "parameters": schema}}
