"""What a trajectory says of the server behind it."""

import asyncio

import pytest
from aiohttp import web

from goldgate.replay.agent import TrialLost
from tests.replay.engines import test_own_agent as own
from tests.replay.engines.test_endpoint import in_turn, replay
from tests.support.endpoint import FakeEndpoint, HttpError, calls, question


@pytest.mark.parametrize(("status", "counted"), [(500, 2), (503, 2), (408, 2), (429, 0)])
async def test_the_servers_failures_are_counted_over_all_steps(status, counted):
    with in_turn(HttpError(status), calls("get_order"), HttpError(status), "Yes.") as server:
        assert (await replay(server, retries=1)).retries == counted


async def test_a_timeout_is_counted():
    waits = iter([60, 0])
    with FakeEndpoint({"m": lambda _: asyncio.sleep(next(waits), "Yes.")}) as server:
        assert (await replay(server, retries=1, timeout_seconds=1)).retries == 1


async def test_a_lost_trial_still_tells_its_retries():
    down = HttpError(500)
    with in_turn(down, calls("refund"), down, down) as server, pytest.raises(TrialLost) as late:
        await replay(server, retries=1)
    assert (late.value.retries, late.value.trajectory.retries) == (2, 2)
    with in_turn(down, down) as server, pytest.raises(TrialLost) as early:
        await replay(server, retries=1)
    assert early.value.retries == 1


async def test_the_id_is_that_of_the_first_reply():
    with in_turn(calls("get_order", id="first"), {"content": "Yes.", "id": "second"}) as server:
        assert (await replay(server)).completion_id == "first"


async def test_odd_ids_can_be_stored_and_told_apart():
    ids = ["x" * 9000 + "1", "x" * 9000 + "2", "\ud83d", "\0", 7, "", None, {}]
    with in_turn(*({"content": "Yes.", "id": each} for each in ids)) as server:
        seen = [(await replay(server)).completion_id for _ in ids]
    assert len(set(seen[:5])) == 5
    assert all(len(each) <= 128 and each.isprintable() for each in seen[:5])
    assert seen[5:] == [None] * 3


@pytest.mark.parametrize(("caches", "ids"), [(False, 2), ("unless asked", 2), (True, 1)])
async def test_a_gateway_is_asked_not_to_cache_and_shows_it_if_it_does(caches, ids):
    with FakeEndpoint({"m": question}, caches=caches) as server:
        assert len({(await replay(server)).completion_id for _ in range(2)}) == ids


async def test_an_agents_retries_and_first_id_are_recorded():
    class Shaky(own.ScriptedAgent):
        async def take_turn(self, request):
            turn = next(self.turns)
            return web.json_response(turn, status=200 if turn else 502)

    turns = [{"messages": [own.ANSWER], "completionId": name} for name in ("first", "second")]
    with Shaky(None, turns[0], None, turns[1]) as agent:
        trajectory = await own.replay(agent.url)
    assert (trajectory.retries, trajectory.completion_id) == (2, "first")
