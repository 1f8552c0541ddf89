import json
import subprocess
import sys
from pathlib import Path

import pytest
from aiohttp import web

from goldgate.api.models import ModelIdentity, Side
from goldgate.api.replay import EngineSpec
from goldgate.api.suite import Agent
from goldgate.replay.agent import TrialLost
from goldgate.replay.engines import preview
from goldgate.replay.engines.opening import check_access, open_engine
from goldgate_scorers.cases import Case
from tests.replay.engines.helpers import calls_in, problem
from tests.support.endpoint import FakeEndpoint, calls

EXAMPLE = Path(__file__).parents[3] / "examples" / "agent" / "agent.py"
CASE = Case(
    id="c",
    input="Where is my parcel?",
    follow_ups=["It is order 77."],
    tool_results=[{"name": "get_order", "result": {"status": "packed"}}],
    expected={"output": "the right answer"},
)
REFUNDING = {"role": "assistant", **calls("refund")}
ANSWER = {"role": "assistant", "content": "Done."}


class ScriptedAgent(FakeEndpoint):
    def __init__(self, *turns, **options):
        super().__init__({}, **options)
        self.turns = iter(turns)

    def routes(self):
        return [web.post("/v1", self.take_turn)]

    async def take_turn(self, request):
        self._authorize(request)
        self.last_request = await request.json()
        return web.json_response(next(self.turns))


@pytest.fixture(scope="module")
def example():
    command = [sys.executable, EXAMPLE, "0"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        yield process.stdout.readline().strip()
        process.kill()


async def replay(url, model="careful", credentials=None):
    models = {Side.CANDIDATE: ModelIdentity(model=model, system="Mine.")}
    async with open_engine(EngineSpec(type="agent", url=url), models, credentials or {}) as engine:
        return await engine.replay(Side.CANDIDATE, CASE, Agent(), 1)


async def test_the_example_agent_is_replayed_turn_by_turn(example):
    trajectory = await replay(example)
    roles = ["system", "user", "assistant", "user", "assistant", "tool", "assistant"]
    assert [message.role for message in trajectory.messages] == roles
    assert (trajectory.prompt_length, trajectory.output) == (2, "Order 77 is packed.")
    assert calls_in(await replay(example, "eager")) == [("refund", '{"id": 77}')]


async def test_a_model_that_the_agent_does_not_list_is_found_beforehand(example):
    with problem("ModelNotServed", "careful, eager"):
        await check_access(
            EngineSpec(type="agent", url=example), {Side.CANDIDATE: ModelIdentity(model="x")}, {}
        )


async def test_the_agent_gets_its_key_and_the_script_but_never_the_answer():
    turn = {"messages": [ANSWER], "outputTokens": 4}
    with ScriptedAgent(turn, turn, api_key="key") as agent:
        trajectory = await replay(agent.url, credentials={"AGENT_API_KEY": "key"})
    assert (trajectory.input_tokens, trajectory.output_tokens) == (None, 8)
    assert agent.last_request["toolResults"][0]["result"] == {"status": "packed"}
    assert "the right answer" not in json.dumps(agent.last_request)


async def test_an_agent_that_was_cut_off_gets_no_follow_up():
    with ScriptedAgent({"messages": [REFUNDING], "stop": "maxSteps"}) as agent:
        trajectory = await replay(agent.url)
    assert (trajectory.stop, len(trajectory.messages)) == ("maxSteps", 3)


async def test_an_agent_that_fails_midway_still_answers_for_its_calls():
    turn = {"messages": [REFUNDING], "error": "the index is down"}
    with ScriptedAgent(turn) as agent, pytest.raises(TrialLost, match="index is down") as lost:
        await replay(agent.url)
    assert calls_in(lost.value.trajectory) == [("refund", "{}")]


@pytest.mark.parametrize(
    ("turn", "words"),
    [
        ({"answer": "Done."}, "messages: Field required"),
        ({"output": [{"type": "function_call"}]}, "nor a Responses item"),
        ({"messages": [{"role": "user", "content": "Hi"}, ANSWER]}, "starts with the user"),
        ({"messages": [{"role": "assistant", "toolCalls": []}]}, "tool_calls"),
    ],
)
async def test_an_answer_outside_the_contract_stops_the_run(turn, words):
    with ScriptedAgent(turn) as agent, problem("InvalidTrajectory", words):
        await replay(agent.url)


@pytest.mark.parametrize(
    ("own", "sent"), [("Own.", ["Own.", "Hi"]), ("", ["Hi"]), (None, ["One.", "Two.", "Hi"])]
)
@pytest.mark.parametrize("kind", ["agent", "endpoint"])
async def test_a_sides_own_system_prompt_replaces_the_cases(kind, own, sent):
    said = {"system": "One.", "developer": "Two.", "user": "Hi"}
    case = Case(id="c", messages=[{"role": role, "content": text} for role, text in said.items()])
    models = {Side.CANDIDATE: ModelIdentity(model="m", system=own)}
    servers = {
        "agent": ScriptedAgent({"messages": [ANSWER]}),
        "endpoint": FakeEndpoint({"m": lambda _: "Done."}),
    }
    with servers[kind] as server:
        async with open_engine(EngineSpec(type=kind, url=server.url), models, {}) as engine:
            await engine.replay(Side.CANDIDATE, case, Agent(system="The suite's."), 1)
    assert [message["content"] for message in server.last_request["messages"]] == sent


class ListingAgent(ScriptedAgent):
    def routes(self):
        return [*super().routes(), web.get("/v1", self._list)]


@pytest.mark.parametrize("key", ["OPENAI_API_KEY", "AGENT_API_KEY"])
@pytest.mark.parametrize(("kind", "name"), [(ListingAgent, "own"), (ScriptedAgent, "candidate")])
async def test_a_copy_of_an_agent_gets_the_key_and_the_name_that_it_lists(kind, name, key):
    with kind({"messages": [ANSWER]}, api_key="right") as server:
        server.models = {"own": None}
        spec = EngineSpec(type="preview", preview={"api": "agent"})
        spec = spec.model_copy(update={"url": server.url})
        models = {Side.CANDIDATE: ModelIdentity(values={"image": "agent:2"})}
        async with preview.open_engine(spec, models, {key: "right"}) as engine:
            await engine.replay(Side.CANDIDATE, Case(id="c", input="Hi"), Agent(), 1)
    assert server.last_request["model"] == name
