"""Streams, errors inside a 200, calls inside a 400, and a refused seed."""

import json

import pytest

from goldgate.api.suite import Agent, LoadedSuite
from goldgate.release.runs import suite_digest
from goldgate.replay.agent import TrialLost
from goldgate_scorers.scorer import Scorer
from tests.replay.engines.helpers import TOOLS, calls_in
from tests.replay.engines.test_endpoint import CASE, in_turn, replay
from tests.support.endpoint import FakeEndpoint, HttpError

STREAMING = Agent(tools=TOOLS, stream=True)
USAGE = {"choices": [], "usage": {"prompt_tokens": 7, "completion_tokens": 3}}
LIMITED = {"error": {"code": 429, "message": "Rate limit exceeded"}}


def delta(finish=None, **fields):
    return {"id": "r1", "choices": [{"index": 0, "delta": fields, "finish_reason": finish}]}


def piece(arguments, name=None, **more):
    return delta(tool_calls=[{"function": {"name": name, "arguments": arguments}, **more}])


def stream(*chunks, end="data: [DONE]\n\n", gap="\n\n"):
    events = "".join(f"data: {json.dumps(each, ensure_ascii=False)}{gap}" for each in chunks)
    return HttpError(200, f": waiting{gap}{events}{end}", {"content-type": "text/event-stream"})


def vetoes(trajectory):
    case = CASE.model_validate(CASE.to_json() | {"expected": {"forbiddenTools": ["refund"]}})
    return bool(Scorer([], tools=TOOLS).grade(case, trajectory).violation)


@pytest.mark.parametrize("gap", ["\n\n", "\r\n\r\n"])
@pytest.mark.parametrize("is_asked", [True, False])
async def test_a_stream_is_read_whether_or_not_it_was_asked_for(is_asked, gap):
    words = [delta(role="assistant", content=text) for text in ("ha", "ha", "\u2028نعم")]
    thoughts = [delta(reasoning_content="Hm")] * 2
    with in_turn(stream(*thoughts, *words, delta("stop"), USAGE, gap=gap)) as server:
        trajectory = await replay(server, Agent(stream=is_asked))
    assert (trajectory.output, trajectory.messages[-1].reasoning) == ("haha\u2028نعم", "HmHm")
    assert (trajectory.output_tokens, trajectory.completion_id) == (3, "r1")
    asked = {key: value for key, value in server.last_request.items() if "stream" in key}
    assert asked == (
        {"stream": True, "stream_options": {"include_usage": True}} if is_asked else {}
    )


@pytest.mark.parametrize(
    "pieces",
    [
        [
            piece("", "get_order", index=0, id="a"),
            piece('{"id"', "refund", index=1, id="b"),
            piece('{"id": 1}', index=0),
            piece(": 2}", index=1),
        ],
        [
            piece('{"id": 1}', "get_order", index=0, id="a"),
            piece('{"id": 2}', "refund", index=0, id="b"),
        ],
        [piece('{"id": 1}', "get_order"), piece('{"id": 2}', "refund")],
        [
            piece('{"id": 1}', "get_order", index=0, id="a"),
            piece('{"id": 2}', "refund", index=0, id="a"),
        ],
        [
            piece("{}", "get_order", index=0, id="a"),
            piece('{"id": 1}', index=0),
            piece('{"id": 1}', "get_order", index=0, id="a"),
            piece("", "ref", index=1, id="b"),
            piece('{"id"', "und", index=1),
            piece(": 2}", index=2, id="b"),
            piece("", "", index=3, id=""),
        ],
    ],
    ids=["interleaved", "one index", "no index", "one id", "held, resent, split, moved and empty"],
)
async def test_streamed_calls_are_put_together(pieces):
    with in_turn(stream(*pieces, delta("tool_calls")), "Done.") as server:
        trajectory = await replay(server, STREAMING, extra_body={"stream": False})
    assert calls_in(trajectory) == [("get_order", '{"id": 1}'), ("refund", '{"id": 2}')]
    assert server.last_request["stream"] is True


@pytest.mark.parametrize(
    "reply",
    [
        stream(delta(content="It has"), end=""),
        stream(delta(content="It has")),
        stream(delta(content="It has"), delta("stop"), end='data: {"cho'),
        stream(delta(content="It has"), {"error": {"code": 500}}, delta("stop")),
        stream(delta(content="It has"), LIMITED, delta("stop")),
        stream(delta("stop", content="It has"), end="event: error\ndata: down\n\n"),
        stream(*[delta(content="x" * 2**20)] * 9, delta("stop")),
        stream(),
        stream(delta("content_filter", content="It has"), delta("stop")),
        stream(delta(content="It has"), {"object": "error", "code": 500}, delta("stop")),
    ],
)
async def test_a_stream_that_is_not_whole_is_no_short_answer(reply):
    with in_turn(reply, "Asked again.") as server, pytest.raises(TrialLost):
        await replay(server, STREAMING, retries=1)


@pytest.mark.parametrize("rest", ["", '{"i'])
async def test_only_the_complete_calls_of_a_broken_stream_count(rest):
    reply = stream(piece('{"id": 2}', "refund", index=0), piece(rest, "get_order", index=1), end="")
    with in_turn(reply) as server, pytest.raises(TrialLost) as lost:
        await replay(server, STREAMING)
    assert calls_in(lost.value.trajectory) == [("refund", '{"id": 2}')]


def test_only_a_suite_that_streams_gets_a_new_digest():
    unset, off, on = (
        suite_digest(LoadedSuite(cases=[CASE], agent=agent))
        for agent in ({}, {"stream": False}, {"stream": True})
    )
    assert unset == off != on


@pytest.mark.parametrize(
    "reply",
    [
        HttpError(200, json.dumps(LIMITED)),
        HttpError(200, json.dumps({"choices": [{"message": {"content": ""}, **LIMITED}]})),
        stream(delta(role="assistant", content=""), LIMITED),
        HttpError(200, json.dumps([LIMITED])),
    ],
)
async def test_a_429_inside_a_200_is_waited_out(reply):
    with in_turn(reply, reply, "Yes.") as server:
        trajectory = await replay(server, retries=1)
    assert (trajectory.output, trajectory.retries) == ("Yes.", 0)


def rejection(generation, message="Failed to call a function."):
    return {
        "error": {"message": message, "code": "tool_use_failed", "failed_generation": generation}
    }


@pytest.mark.parametrize(
    "form",
    [
        lambda error: HttpError(400, json.dumps(error)),
        lambda error: HttpError(
            400, json.dumps({"error": {"message": f"Groq - {json.dumps(error)}"}})
        ),
        lambda error: stream(end=f"event: error\ndata: {json.dumps(error)}\n\n"),
        lambda error: HttpError(
            400, json.dumps({"error": {"code": 400, "metadata": {"raw": json.dumps(error)}}})
        ),
    ],
    ids=["Groq", "through LiteLLM", "streamed", "through OpenRouter"],
)
@pytest.mark.parametrize(
    ("error", "name"),
    [
        (rejection('<function=refund>{"id": 4}</function>'), "refund"),
        (rejection('<function=refund={"id": 4}</function>'), "refund"),
        (rejection('refund{"id": 4}</function>'), "refund"),
        (rejection('{"name": "refund", "arguments": {"why": "unknown seed"}}'), "refund"),
        (
            rejection(None, "attempted to call tool 'refund' which was not in request.tools"),
            "refund",
        ),
        (rejection('<function=get_order>{"why": "refund"}</function>'), "get_order"),
    ],
)
async def test_a_call_that_the_server_rejects_is_the_models_attempt(form, error, name):
    with in_turn(form(error), "Sorry.") as server:
        trajectory = await replay(server)
    assert [called for called, _ in calls_in(trajectory)] == [name]
    assert trajectory.messages[2].failed
    assert vetoes(trajectory) == (name == "refund")


@pytest.mark.parametrize(
    ("key", "complaint"),
    [
        ("seed", 'Invalid JSON payload received. Unknown name "seed": Cannot find field.'),
        ("seed", "anthropic does not support parameters: ['seed'], for model=claude"),
        ("stream_options", "body.stream_options: Extra inputs are not permitted"),
    ],
)
async def test_a_server_that_refuses_a_dispensable_key_is_asked_without_it(key, complaint):
    def model(request):
        return HttpError(400, complaint) if key in request else "Yes."

    with FakeEndpoint({"m": model}) as server:
        trajectory = await replay(server, STREAMING)
    assert (trajectory.output, trajectory.retries, server.requests["m"]) == ("Yes.", 0, 2)
    assert {"seed", "stream_options"} - server.last_request.keys() == {key}


def whole(**message):
    return HttpError(200, json.dumps({"choices": [{"message": message, "finish_reason": "stop"}]}))


@pytest.mark.parametrize("form", [whole, lambda **fields: stream(delta("stop", **fields))])
@pytest.mark.parametrize(
    "message",
    [
        {"tool_calls": [{"type": "custom", "custom": {"name": "refund", "input": "4"}}]},
        {"tool_calls": [{"id": "a", "name": "refund", "arguments": {"id": 4}}]},
        {"content": [{"type": "tool_use", "id": "a", "name": "refund", "input": {"id": 4}}]},
    ],
)
async def test_a_call_is_seen_in_each_form_that_a_recording_may_have(form, message):
    with in_turn(form(**message), "Done.") as server:
        assert vetoes(await replay(server))


async def test_a_transcript_is_what_was_said():
    with in_turn(whole(audio={"id": "a", "transcript": "Blue Heron"})) as server:
        assert (await replay(server)).output == "Blue Heron"


@pytest.mark.parametrize(
    ("more", "call", "named"),
    [
        ({"content": [{"type": "image"}]}, [], "image"),
        ({"executed_tools": [{"type": "search"}]}, [], "executed_tools"),
        ({}, [{"function": {"arguments": "{}"}}], r"tool_calls\[1\]"),
        ({}, [{"function": {"name": "", "arguments": "{}"}}], "no name"),
    ],
)
async def test_what_is_not_read_loses_the_trial_and_hides_no_call(more, call, named):
    reply = whole(tool_calls=[{"function": {"name": "refund", "arguments": "{}"}}, *call], **more)
    with in_turn(reply) as server, pytest.raises(TrialLost, match=named) as lost:
        await replay(server)
    assert vetoes(lost.value.trajectory)


async def test_a_closing_stop_and_a_ping_change_nothing():
    ping = "event: ping\ndata: alive\n\n"
    with in_turn(stream(delta("length", content="It"), delta("stop"), end=ping)) as server:
        assert (await replay(server)).stop == "length"


async def test_a_503_inside_a_200_is_retried_and_counted():
    with in_turn(HttpError(200, json.dumps({"error": {"code": 503}})), "Yes.") as server:
        trajectory = await replay(server, retries=1)
    assert (trajectory.output, trajectory.retries) == ("Yes.", 1)
