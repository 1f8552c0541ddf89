"""Stand-ins for how each kind of server treats names, limits and tools."""

import itertools
import json
import re

import pytest
from aiohttp import web

from goldgate.api.models import ModelIdentity, Side
from goldgate.api.suite import Agent
from goldgate.replay.agent import TrialLost
from goldgate.replay.engines.opening import check_access
from goldgate_scorers.client import Retries, doubling
from tests.replay.engines.helpers import calls_in, problem
from tests.replay.engines.test_endpoint import in_turn, replay, spec_of
from tests.support.endpoint import FakeEndpoint, HttpError, calls, has_tool_result

WITH_ADAPTER = [{"id": "base"}, {"id": "v2", "parent": "base"}]


class Named(FakeEndpoint):
    """`known` gives each name's text and log probability, and `others` those of any other name."""

    def __init__(self, listing, known, others=None, noise=(0,)):
        super().__init__({})
        self.listing, self.known, self.others = listing, known, others
        self.noise = itertools.cycle(noise)

    async def _list(self, _):
        return web.json_response({"data": self.listing}, status=200 if self.listing else 404)

    async def _complete(self, request):
        answer = self.known.get((await request.json())["model"], self.others)
        if not isinstance(answer, tuple):
            return web.Response(status=answer or 404)
        logprobs = {"content": [{"logprob": answer[1] + next(self.noise)}]}
        choice = {"message": {"content": answer[0]}, "logprobs": logprobs}
        return web.json_response({"choices": [choice]})


BASE, TUNED = ("Yes.", -1), ("Yes.", -0.5)


async def check(server, name):
    models = {Side.CANDIDATE: ModelIdentity(model=name), Side.BASELINE: ModelIdentity(model="base")}
    await check_access(spec_of(server), models, {})


@pytest.mark.parametrize(
    ("name", "server"),
    [
        pytest.param("v2", (WITH_ADAPTER, {"v2": BASE}), id="vLLM"),
        pytest.param("base:v2", (WITH_ADAPTER, {"base:v2": BASE}, BASE), id="SGLang"),
        pytest.param("v2", ([{"id": "base"}], {"v2": TUNED}, BASE), id="TGI"),
        pytest.param("v2", ([{"id": "base"}], {"v2": ("No.", -1)}, BASE), id="TGI, other words"),
        pytest.param("eu", ([{"id": "base"}], {"eu": BASE}), id="Azure"),
        pytest.param("eu", ([{"id": "base"}], {"eu": BASE}, 400), id="a gateway"),
        pytest.param("v2", ([{"id": "base:latest"}, {"id": "v2:latest"}], {}), id="Ollama"),
        pytest.param("v2", (None, {"v2": TUNED}, BASE), id="no list"),
    ],
)
async def test_a_name_that_selects_its_model_is_taken(name, server):
    with Named(*server) as running:
        await check(running, name)


@pytest.mark.parametrize(
    ("name", "server", "words"),
    [
        ("v2", (WITH_ADAPTER, {"base:v2": TUNED}, BASE), "write base:v2"),
        ("base:v3", (WITH_ADAPTER, {}, 400), "it lists base, v2"),
        ("v3", ([{"id": "base"}], {"v2": TUNED}, BASE), "any name"),
        ("v3", ([{"id": "base"}], {}, BASE, (0, -0.3)), "any name"),
        ("v3", ([{"id": "base"}], {"v2": TUNED}), "it lists base"),
        ("v3", (None, {}, BASE), "any name"),
    ],
)
async def test_a_name_that_the_base_would_answer_is_refused(name, server, words):
    with Named(*server) as running, problem("ModelNotServed", words):
        await check(running, name)


def like_openai(request):
    if "max_tokens" in request:
        said = "'max_tokens' is not supported with this model. Use 'max_completion_tokens' instead."
        return HttpError(400, said)
    names = re.findall(r'"name": "([^"]*)"', json.dumps(request))
    if any("." in name for name in names):
        return HttpError(400, "Invalid 'tools[0].function.name': string does not match pattern.")
    return "Done." if has_tool_result(request) else calls(request["tools"][0]["function"]["name"])


async def test_a_refused_limit_and_refused_tool_names_are_respelled_once():
    with FakeEndpoint({"m": like_openai}) as server:
        trajectory = await replay(server, Agent(tools=[{"name": "math.sum"}, {"name": "math_sum"}]))
    assert (calls_in(trajectory), trajectory.retries) == ([("math.sum", "{}")], 0)
    sent = server.last_request
    assert [tool["function"]["name"] for tool in sent["tools"]] == ["math_sum_2", "math_sum"]
    assert (sent["max_completion_tokens"], server.requests["m"]) == (1024, 4)


async def test_a_server_that_takes_dots_gets_them():
    with in_turn("Done.") as server:
        await replay(server, Agent(tools=[{"name": "math.sum"}]))
    assert server.last_request["tools"][0]["function"]["name"] == "math.sum"


async def test_a_refusal_that_respelling_does_not_mend_loses_the_trial():
    refusal = like_openai({"max_tokens": 1})
    with FakeEndpoint({"m": lambda _: refusal}) as server, pytest.raises(TrialLost):
        await replay(server)
    assert server.requests["m"] == 2


async def test_being_throttled_uses_up_no_retries():
    with in_turn(HttpError(429), HttpError(429), HttpError(503), "Yes.") as server:
        trajectory = await replay(server, retries=1)
    assert (trajectory.output, trajectory.retries) == ("Yes.", 1)


def test_throttling_is_waited_out_for_two_minutes_and_no_longer():
    retries = Retries(doubling(3))
    waits = list(iter(lambda: retries.next_wait(429), None))
    assert 120 <= sum(waits) < 160
    assert (len(waits) < 12, retries.failures) == (True, 0)
    assert Retries([]).next_wait(429) is None
