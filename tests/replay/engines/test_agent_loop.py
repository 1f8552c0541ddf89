import pytest

from goldgate.api.models import ModelIdentity, Side
from goldgate.api.suite import Agent
from goldgate.replay.agent import AgentLoop, Reply
from goldgate_scorers.cases import Case
from goldgate_scorers.trajectory import ToolCall
from tests.replay.engines.helpers import TOOLS


def calling(*calls):
    return Reply(None, [ToolCall(id="same", name=name, arguments=text) for name, text in calls])


async def replay(replies, max_steps=8, **case):
    requests, remaining = [], iter(replies)

    async def complete(request):
        requests.append(request)
        return next(remaining)

    loop = AgentLoop(complete, {Side.CANDIDATE: ModelIdentity(model="m")})
    agent = Agent(tools=TOOLS, max_steps=max_steps)
    return await loop.replay(Side.CANDIDATE, Case(id="c", input="Hi", **case), agent, 7), requests


def results(trajectory):
    return [(m.content, m.failed) for m in trajectory.messages if m.role == "tool"]


async def test_results_are_used_in_order_and_the_last_repeats():
    script = [{"name": "refund", "error": "busy"}, {"name": "refund", "result": {"حالة": 1}}]
    trajectory, _ = await replay(
        [calling(("refund", "{}"))] * 3 + [Reply("Ok")], tool_results=script
    )
    assert results(trajectory) == [("Error: busy", True), *[('{"حالة": 1}', False)] * 2]
    assert (trajectory.output, trajectory.stop) == ("Ok", "answered")


@pytest.mark.parametrize(
    ("name", "arguments", "answer"),
    [
        ("get_order", '{"id": 1, "more": 0}', "one"),
        ("get_order", '{"id": 1.0}', "one"),
        ("get_order", '{"where": {"city": "Cairo", "zip": 5}}', "cairo"),
        ("get_order", '{"id": true}', "Error: get_order has no result for this call"),
        ("refund", "{}", "Error: refund has no result for this call"),
        ("delete", "{}", "Error: there is no tool named delete"),
        ("get_order", '{"id": 1', "Error: the call is malformed"),
        ("get_order", "[1]", "Error: the call is malformed"),
        ("", "{}", "Error: the call is malformed"),
    ],
)
async def test_a_call_gets_the_result_that_matches_it_or_an_error(name, arguments, answer):
    script = [
        {"name": "get_order", "arguments": {"id": 1}, "result": "one"},
        {"name": "get_order", "arguments": {"where": {"city": "Cairo"}}, "result": "cairo"},
    ]
    trajectory, _ = await replay([calling((name, arguments)), Reply("Ok")], tool_results=script)
    [(content, failed)] = results(trajectory)
    assert content.startswith(answer)
    assert (failed, trajectory.output) == (answer.startswith("Error"), "Ok")


async def test_steps_are_counted_per_user_turn_and_each_has_its_own_seed():
    turn = [calling(("refund", "{}")), Reply("Ok")]
    trajectory, requests = await replay(turn * 2, max_steps=2, follow_ups=["And?"])
    assert (trajectory.stop, trajectory.messages[4].content) == ("answered", "And?")
    assert len({request.seed for request in requests}) == 4


@pytest.mark.parametrize(
    ("reply", "stop", "asked"),
    [(calling(("refund", "{}")), "maxSteps", 2), (Reply("Wel", truncated=True), "length", 1)],
)
async def test_a_trial_that_is_cut_off_gets_no_follow_up(reply, stop, asked):
    trajectory, requests = await replay([reply] * 9, max_steps=2, follow_ups=["And?"])
    assert (trajectory.stop, len(requests)) == (stop, asked)


async def test_each_call_gets_an_id_of_its_own():
    trajectory, _ = await replay([calling(("refund", "{}"), ("get_order", "{}")), Reply("Ok")])
    ids = [call.id for call in trajectory.messages[1].tool_calls]
    assert len(set(ids)) == 2
    assert [message.tool_call_id for message in trajectory.messages[2:4]] == ids


async def test_a_cases_own_tools_replace_the_suites_and_may_be_written_flat():
    _, requests = await replay([Reply("Ok")], tools=[{"type": "function", "name": "search"}])
    assert requests[0].tools == [{"type": "function", "function": {"name": "search"}}]


async def test_a_side_that_took_a_detour_has_the_others_seeds_again_in_the_next_turn():
    call, answer = calling(("refund", "{}")), Reply("Ok")
    _, direct = await replay([answer, call, answer], follow_ups=["And?"])
    _, detour = await replay([call, answer, call, answer], follow_ups=["And?"])
    assert [each.seed for each in direct] == [detour[n].seed for n in (0, 2, 3)]
