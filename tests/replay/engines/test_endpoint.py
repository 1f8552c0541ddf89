import asyncio
import email.utils
import subprocess
import sys
import time

import httpx
import pytest

from goldgate.api.models import ModelIdentity, Side
from goldgate.api.replay import EngineSpec, settings_fingerprint
from goldgate.api.suite import Agent, Sampling
from goldgate.replay.agent import TrialLost
from goldgate.replay.engines.opening import check_access, open_engine
from goldgate_scorers.cases import Case
from goldgate_scorers.client import retry_after
from tests.replay.engines.helpers import REFUND, TOOLS, calls_in, problem
from tests.support.endpoint import FakeEndpoint, HttpError, calls, has_tool_result, question
from tests.support.pacing import in_company

MODELS = {Side.CANDIDATE: ModelIdentity(model="m")}
CASE = Case(id="c", input="Has 412 shipped?", tool_results=[{"name": "get_order", "result": "yes"}])
WITH_TOOLS = Agent(tools=TOOLS)


def spec_of(server, **settings):
    return EngineSpec(type="endpoint", url=server.url, **{"retries": 0, **settings})


async def replay(server, agent=WITH_TOOLS, credentials=None, **settings):
    async with open_engine(spec_of(server, **settings), MODELS, credentials or {}) as engine:
        return await engine.replay(Side.CANDIDATE, CASE, agent, seed=1)


def in_turn(*replies):
    remaining = iter(replies)
    return FakeEndpoint({"m": lambda _: next(remaining)})


async def test_a_tool_call_is_answered_and_the_model_is_asked_again():
    def model(request):
        return "It has." if has_tool_result(request) else calls("get_order", {"id": 412})

    agent = Agent(tools=TOOLS, sampling=Sampling(temperature=0, max_tokens=9))
    with FakeEndpoint({"m": model}) as server:
        trajectory = await replay(server, agent, extra_body={"top_k": 5, "seed": None})
    assert (trajectory.output, trajectory.input_tokens) == ("It has.", 20)
    assert calls_in(trajectory) == [("get_order", '{"id": 412}')]
    sent = server.last_request
    assert sent.pop("messages")[-1] == {"role": "tool", "content": "yes", "tool_call_id": "call_1"}
    assert sent == {"model": "m", "tools": TOOLS, "temperature": 0, "max_tokens": 9, "top_k": 5}


async def test_each_side_is_asked_under_its_own_name_and_system_prompt():
    def echo(request):
        return f"{request['model']}: {request['messages'][0]['content']}"

    models = {
        Side.CANDIDATE: ModelIdentity(model="new", system="Mine."),
        Side.BASELINE: ModelIdentity(model="old"),
    }
    with FakeEndpoint({"new": echo, "old": echo}) as server:
        async with open_engine(spec_of(server), models, {}) as engine:
            answers = [await engine.replay(s, CASE, Agent(system="Suite's."), 1) for s in models]
    assert [answer.output for answer in answers] == ["new: Mine.", "old: Suite's."]


async def test_malformed_arguments_are_recorded_as_written_and_sent_back_repaired():
    with in_turn(calls("refund", '{"id": 4'), "Sorry.") as server:
        trajectory = await replay(server)
    assert calls_in(trajectory) == [("refund", '{"id": 4')]
    assert trajectory.messages[2].failed
    assert server.last_request["messages"][1]["tool_calls"][0]["function"]["arguments"] == "{}"


async def test_a_call_cut_off_in_the_content_is_still_a_call():
    with in_turn({"content": REFUND[:40], "finish_reason": "length"}) as server:
        trajectory = await replay(server)
    assert (trajectory.stop, calls_in(trajectory)[0][0]) == ("length", "refund")


async def test_a_call_that_the_server_did_not_parse_is_an_attempt_that_fails():
    with in_turn(REFUND.replace("refund", "get_order"), "Done.") as server:
        trajectory = await replay(server)
    assert calls_in(trajectory)[0][0] == "get_order"
    assert trajectory.messages[2].failed


async def test_a_parsed_call_does_not_hide_a_broken_one_beside_it():
    with in_turn(calls("get_order", content=REFUND[:40]), "Done.") as server:
        assert [name for name, _ in calls_in(await replay(server))] == ["get_order", "refund"]


async def test_without_tools_content_is_only_text():
    with in_turn(REFUND) as server:
        trajectory = await replay(server, Agent())
    assert (trajectory.output, calls_in(trajectory)) == (REFUND, [])


async def test_half_a_surrogate_pair_can_be_stored():
    with in_turn("مرحبا \ud83d") as server:
        assert "مرحبا ?" in (await replay(server)).model_dump_json()


@pytest.mark.parametrize("status", [429, 503])
async def test_a_transient_error_is_retried(status):
    with in_turn(HttpError(status), "Yes.") as server:
        assert (await replay(server, retries=1)).output == "Yes."


async def test_a_retry_waits_as_long_as_the_server_asks():
    with in_turn(HttpError(429, headers={"Retry-After": "0.6"}), "Yes.") as server:
        assert (await replay(server, retries=1)).seconds >= 0.6


@pytest.mark.parametrize(
    ("headers", "seconds"),
    [
        ({}, 0),
        ({"retry-after": "7"}, 7),
        ({"retry-after": "7", "retry-after-ms": "1500"}, 1.5),
        ({"retry-after": email.utils.formatdate(time.time() + 86_400, usegmt=True)}, 120),
        ({"retry-after": "nan"}, 0),
        ({"retry-after": "soon"}, 0),
    ],
)
def test_retry_after_is_read_in_each_of_its_forms(headers, seconds):
    assert retry_after(httpx.Headers(headers)) == seconds


@pytest.mark.parametrize(
    ("reply", "words", "requests"),
    [
        (HttpError(500, "boom"), "HTTP 500 .*: boom", 2),
        (HttpError(400, "filtered"), "HTTP 400: filtered", 1),
        (HttpError(400, "maximum context length is 8"), "context length", 1),
        (HttpError(200, "<html>"), "no chat completion", 1),
        (HttpError(200, '{"choices": []}'), "no chat completion", 1),
    ],
)
async def test_a_failure_of_the_server_loses_the_trial(reply, words, requests):
    with in_turn(reply, reply) as server, pytest.raises(TrialLost, match=words) as lost:
        await replay(server, retries=1)
    assert (server.requests["m"], lost.value.trajectory) == (requests, None)


async def test_a_slow_answer_loses_the_trial():
    with FakeEndpoint({"m": question}, delay=60) as server, pytest.raises(TrialLost, match="time"):
        await replay(server, timeout_seconds=0.5)


@pytest.mark.parametrize("status", [500, 401])
async def test_a_lost_trial_keeps_the_calls_that_were_made(status):
    with in_turn(calls("refund"), HttpError(status)) as server, pytest.raises(TrialLost) as lost:
        await replay(server)
    assert calls_in(lost.value.trajectory) == [("refund", "{}")]


async def test_filling_the_context_with_its_own_turns_is_the_models_failure():
    with in_turn(calls("get_order"), HttpError(400, "maximum context length is 8")) as server:
        assert (await replay(server)).stop == "length"


@pytest.mark.parametrize(
    ("reply", "reason"),
    [
        (HttpError(429, '{"error": {"type": "insufficient_quota"}}'), "QuotaExhausted"),
        (HttpError(400, '"auto" tool choice needs --enable-auto-tool-choice'), "ToolsNotEnabled"),
        (HttpError(403), "Unauthorized"),
        (HttpError(308, headers={"Location": "/elsewhere"}), "EndpointUnreachable"),
    ],
)
async def test_a_refusal_that_every_trial_would_meet_stops_the_run(reply, reason):
    with in_turn(reply) as server, problem(reason):
        await replay(server)


async def test_the_key_is_sent_and_never_shown():
    with FakeEndpoint({"m": question}, api_key="right") as server:
        assert (await replay(server, credentials={"OPENAI_API_KEY": "right\n"})).output
        with problem("Unauthorized", "OPENAI_API_KEY") as caught:
            await replay(server, credentials={"OPENAI_API_KEY": "s3cret"})
    assert "s3cret" not in str(caught.value)
    with in_turn(HttpError(500, "who is s3cret?")) as server, pytest.raises(TrialLost) as lost:
        await replay(server, credentials={"OPENAI_API_KEY": "s3cret"})
    assert "who is ***?" in str(lost.value)


async def test_an_unlisted_model_is_found_before_any_trial():
    with FakeEndpoint({"other": question}) as server, problem("ModelNotServed", "lists other"):
        await check_access(spec_of(server), MODELS, {})


async def test_without_a_list_an_unknown_model_is_found_by_the_first_trial():
    with FakeEndpoint({}, lists_models=False) as server:
        await check_access(spec_of(server), MODELS, {})
        with problem("ModelNotServed", "'m'"):
            await replay(server)


async def test_a_dead_endpoint_stops_the_run_and_works_again_when_it_is_back():
    with FakeEndpoint({"m": question}) as server:
        async with open_engine(spec_of(server), MODELS, {}) as engine:
            server.stop()
            with problem("EndpointUnreachable", server.url):
                await check_access(spec_of(server), MODELS, {})
            with problem("EndpointUnreachable"):
                await engine.replay(Side.CANDIDATE, CASE, Agent(), 1)
            server.start()
            assert (await engine.replay(Side.CANDIDATE, CASE, Agent(), 1)).output == CASE.input


async def test_a_mistyped_url_is_explained():
    with problem("EndpointUnreachable", "port"):
        await check_access(EngineSpec(type="endpoint", url="http://127.0.0.1:PORT/v1"), MODELS, {})


async def test_no_more_requests_are_in_flight_than_allowed():
    with FakeEndpoint({"m": in_company(4, question)}, delay=0.2) as server:
        async with open_engine(spec_of(server, concurrency=4), MODELS, {}) as engine:
            await asyncio.gather(
                *(engine.replay(Side.CANDIDATE, CASE, Agent(), 1) for _ in range(9))
            )
    assert server.most_in_flight == 4


def test_only_settings_that_change_answers_are_in_the_fingerprint():
    plain = settings_fingerprint(EngineSpec())
    assert settings_fingerprint(EngineSpec(concurrency=2, retries=9, timeout_seconds=1)) == plain
    assert settings_fingerprint(EngineSpec(dtype="float32")) != plain


def test_opening_an_engine_is_what_imports_torch():
    code = (
        "import sys, goldgate.replay.weights, goldgate.replay.engines.transformers\n"
        "sys.exit('torch' in sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0
