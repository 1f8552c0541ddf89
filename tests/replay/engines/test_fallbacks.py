"""Replies that another model gave in a side's place, and names that only look like that."""

import itertools

import pytest
from aiohttp import web

from goldgate.api.models import ModelIdentity, Side
from goldgate.api.replay import EngineSpec
from goldgate.api.suite import Agent
from goldgate.replay.engines.opening import open_engine
from goldgate_scorers.cases import Case
from tests.replay.engines.helpers import problem
from tests.replay.engines.test_own_agent import ANSWER, ScriptedAgent
from tests.support.endpoint import FakeEndpoint, from_litellm

CASE = Case(id="c", input="Has 412 shipped?")
DATED, OLDER = "gpt-4o-2024-08-06", "gpt-4o-2024-05-13"
SECOND_ROUTE = {"x-portkey-last-used-option-index": "config.targets[1]"}


def said(model, text="Yes.", headers=None):
    return {"content": text, "model": model, "headers": headers}


class Gateway(FakeEndpoint):
    """Gives each name's replies in turn. Its listing is those names, unless one is given."""

    def __init__(self, replies, listing=None):
        turns = {n: itertools.cycle(r if isinstance(r, list) else [r]) for n, r in replies.items()}
        models = {name: lambda _, own=own: next(own) for name, own in turns.items()}
        super().__init__(models, lists_models=listing is not False)
        self.listing = listing

    async def _list(self, request):
        if self.listing:
            return web.json_response({"data": self.listing})
        return await super()._list(request)


async def answers(server, *names, kind="endpoint", retries=0, rounds=2):
    sides = (Side.CANDIDATE, Side.BASELINE)
    models = {side: ModelIdentity(model=name) for side, name in zip(sides, names, strict=False)}
    spec = EngineSpec(type=kind, url=server.url, retries=retries)
    async with open_engine(spec, models, {}) as engine:
        return [await engine.replay(side, CASE, Agent(), 1) for side in [*models] * rounds]


FELL_BACK = from_litellm("No.", "old", fallbacks=1, model="backend-2024-08-06")
NEW_OLD = ("new", "old")
FOREIGN = {
    "LiteLLM": (NEW_OLD, {"new": FELL_BACK, "old": from_litellm("No.", "old")}),
    "LiteLLM, for the baseline": (("x", "new"), {"x": said("x"), "new": FELL_BACK}),
    "LiteLLM, with stored scores": (("new",), {"new": FELL_BACK}),
    "LiteLLM, now and then": (("new",), {"new": [from_litellm("Yes.", "new"), FELL_BACK]}),
    "Portkey": (("new",), {"new": said("third", headers=SECOND_ROUTE)}),
    "Cloudflare": (("new",), {"new": said("third", headers={"cf-aig-step": "1"})}),
    "the other side": (NEW_OLD, {"new": said("old"), "old": said("old")}),
    "the other side, dated": (("new", "gpt-4o"), {"new": said(DATED), "gpt-4o": said(DATED)}),
    "the other side's backend": (NEW_OLD, {"new": said("llama"), "old": said("llama")}),
    "a date that is the other side": (
        ("gpt-4o", OLDER),
        {"gpt-4o": said(OLDER), OLDER: said(OLDER)},
    ),
    "a listed third": (("a/m",), {"a/m": said("b/m"), "b/m": said("b/m")}),
    "a smaller sibling": (("m",), {"m": said("m-mini"), "m-mini": said("m-mini")}),
    "a third, with no list": (("new",), {"new": said("old"), "old": said("old")}, False),
    "an unlisted third, later": (("new",), {"new": [said("new"), said("third")]}),
    "an unlisted third, first": (("new",), {"new": [said("third"), said("new")]}),
    "one of an alias's two names": (("new",), {"new": [said("llama"), said("third")]}),
    "the other side, but not while it is probed": (
        NEW_OLD,
        {"new": [said("old", "No."), *[said("new")] * 9], "old": said("old", "No.")},
    ),
}


@pytest.mark.parametrize("row", FOREIGN.values(), ids=FOREIGN)
async def test_another_models_reply_stops_the_run(row):
    names, *server = row
    with Gateway(*server) as running, problem("WrongModelAnswered"):
        await answers(running, *names)


ON_BASE = {"v2": said("base", "Tuned."), "v1": said("base", "Tuned."), "base": said("base")}
OWN = {
    "a date": (("gpt-4o", OLDER), {"gpt-4o": said(DATED), OLDER: said(OLDER), DATED: said(DATED)}),
    "the latest": (("m-latest",), {"m-latest": said("m-2.5"), "m-2.5": said("m-2.5")}),
    "a provider": (("a/m:nitro",), {"a/m:nitro": said("a/m"), "a/m": said("a/m")}),
    "aliases": (NEW_OLD, {"new": said("llama-b"), "old": said("llama-a")}),
    "a file": (("new",), {"new": said("/models/Qwen3-8B-Q4_K_M.gguf")}),
    "a LiteLLM group": (("g",), {"g": [from_litellm("Yes.", "g", model=m) for m in "ab"]}),
    "a group's next deployment": (("g",), {"g": from_litellm("Yes.", "g", fallbacks=1, model="b")}),
    "another provider of it": (("gpt-4o",), {"gpt-4o": said(DATED, headers=SECOND_ROUTE)}),
    "Azure": (
        ("eu", "gpt-4o"),
        {"eu": said(DATED), "gpt-4o": said(OLDER)},
        [{"id": "gpt-4o"}, {"id": DATED}],
    ),
    "vLLM's second name": (
        ("b",),
        {"a": said("a"), "b": said("a")},
        [{"id": "a", "root": "acme/m"}, {"id": "b", "root": "acme/m"}],
    ),
    "an adapter and its base": (("v2", "base"), ON_BASE, [{"id": "base"}]),
    "two adapters": (("v2", "v1"), ON_BASE, [{"id": n, "parent": "base"} for n in ON_BASE]),
}


@pytest.mark.parametrize("row", OWN.values(), ids=OWN)
async def test_a_model_may_answer_under_another_name(row):
    names, *server = row
    with Gateway(*server) as running:
        trajectories = await answers(running, *names)
    assert [(each.stop, each.retries) for each in trajectories] == [("answered", 0)] * 2 * len(
        names
    )


async def test_a_fallback_is_repeated_and_counted_as_a_failure():
    with Gateway({"new": [FELL_BACK, from_litellm("Yes.", "new")]}) as server:
        [trajectory] = await answers(server, "new", retries=1, rounds=1)
    assert (trajectory.output, trajectory.retries) == ("Yes.", 1)


async def test_an_agent_may_name_its_llm_but_not_the_other_side():
    def agent(model):
        return ScriptedAgent(*[{"messages": [ANSWER], "model": model}] * 4)

    with agent(DATED) as server:
        assert len(await answers(server, *NEW_OLD, kind="agent")) == 4
    with agent("old") as server, problem("WrongModelAnswered", "for 'new' as 'old'"):
        await answers(server, *NEW_OLD, kind="agent")
