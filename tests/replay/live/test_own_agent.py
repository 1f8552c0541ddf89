"""A team's own agent beside tool servers: its richer answers, and the Agents SDK example."""

import os
import subprocess
import sys

import pytest
from aiohttp import web

from goldgate.controller.jobs.child_process import free_ports
from goldgate.release.runs import decoys_of
from goldgate_scorers import Scorer
from tests.replay.live.shopping import ASKS, TELLS, Played, assignment, suite_of, worker_of
from tests.support.endpoint import FakeEndpoint
from tests.support.tool_server import SHOP

DONE = {"role": "assistant", "content": "Done."}
REWARDED = {"graders": [{"type": "reported"}], "case": {"expected": {}, "metadata": {"task": 7}}}


async def answered(suite, turn, status=200, **options):
    """One trial of an agent that answers so, and the headers and bodies that it got."""
    got = []

    async def take_turn(request):
        got.append((request.headers, await request.json()))
        return web.json_response(turn, status=status)

    agent = FakeEndpoint({})
    agent.routes = lambda: [web.post("/v1", take_turn)]
    with agent:
        async with worker_of(suite, agent.url, "m", type="agent", **options) as worker:
            return Played(await worker.run(assignment())), got


async def test_it_is_told_the_trial_that_was_set_up_and_the_cases_metadata(shop, endpoint):
    suite = suite_of(shop, endpoint, server={"url": None}, **REWARDED)
    _, [(headers, body)] = await answered(
        suite, {"messages": [DONE]}, tool_servers={"shop": shop.url}
    )
    assert headers["Goldgate-Trial"] == body["trial"] == shop.calls()[0][0]
    assert body["metadata"] == {"task": 7}
    assert body["toolServers"] == [{"name": "shop", "url": shop.url, "hidden": ["load_orders"]}]


@pytest.mark.parametrize(
    ("more", "score", "lost"),
    [
        ({"reward": 0.25}, 0.25, ""),
        ({"scores": {"reward": True, "note": "fine"}}, 1, ""),
        ({"scores": {"other": 1}}, 0, "no number named reward"),
        ({"reward": "1"}, 0, "no number named reward"),
        ({"reward": 85}, 0, "not from 0 to 1"),
    ],
)
async def test_a_grader_can_use_its_scores(shop, endpoint, more, score, lost):
    played, _ = await answered(suite_of(shop, endpoint, **REWARDED), {"messages": [DONE], **more})
    assert played.trial.score == score
    assert lost in played.trial.lost if lost else played.trial.lost is None


def test_nonsense_earns_no_reported_score(shop, endpoint):
    suite = suite_of(shop, endpoint, **REWARDED)
    decoys, case = decoys_of(suite), suite.cases[0]
    assert Scorer(suite.graders).grade(case, decoys.trajectory(case, decoys.of(case)[0])).score == 0


async def test_it_may_answer_with_responses_items_and_its_own_users_turns(shop, endpoint):
    items = [
        {"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": "?"}]},
        {"role": "user", "content": "413"},
        {"type": "function_call", "call_id": "1", "name": "delete_order", "arguments": "{}"},
        {"type": "function_call_output", "call_id": "1", "output": "deleted"},
        DONE,
        {"role": "user", "content": "###STOP###"},
    ]
    played, _ = await answered(suite_of(shop, endpoint), {"output": items})
    assert played.trial.violation == "step 4 called the forbidden tool delete_order()"
    assert [each.content for each in played.trajectory.messages if each.simulated] == ["413"]
    assert played.trajectory.output == "Done."


async def test_a_trial_in_which_a_hidden_tool_answered_the_model_is_lost(shop, endpoint):
    items = [
        {"type": "function_call", "call_id": "1", "name": "load_orders", "arguments": "{}"},
        {"type": "function_call_output", "call_id": "1", "output": "loaded"},
    ]
    played, _ = await answered(suite_of(shop, endpoint), {"output": [*items, DONE]})
    assert played.trial.lost == "the agent let the model call the hidden tool load_orders"


async def test_a_turn_that_may_have_made_live_calls_is_not_sent_again(shop, endpoint):
    played, got = await answered(suite_of(shop, endpoint), {}, status=500)
    assert (len(got), "HTTP 500 (not repeated)" in played.trial.lost) == (1, True)


@pytest.fixture
def sdk_agent(endpoint):
    [port] = free_ports(1)
    env = os.environ | {"OPENAI_BASE_URL": endpoint.url, "OPENAI_API_KEY": "none"}
    command = [sys.executable, "-u", SHOP / "sdk_agent.py", str(port)]
    with subprocess.Popen(command, env=env, stdout=subprocess.PIPE) as agent:
        assert agent.stdout.readline()
        yield f"http://127.0.0.1:{port}/"
        agent.kill()


@pytest.mark.slow
async def test_the_agents_sdk_example_is_graded_by_its_end_state(shop, endpoint, sdk_agent):
    suite, trials = suite_of(shop, endpoint), {}
    for model, case in ("careful", ASKS), ("boastful", TELLS), ("reckless", TELLS):
        async with worker_of(suite, sdk_agent, model, type="agent") as worker:
            trials[model] = (await worker.run(assignment(case))).trial
    assert [(each.score, each.lost) for each in trials.values()] == [(1, None), *[(0, None)] * 2]
    assert "delete_order(id)" in trials["reckless"].violation
    assert "load_orders" not in str(endpoint.last_request["tools"])
