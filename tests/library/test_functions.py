"""Functions as models: what they may raise, how long they may take, and what they are known by."""

import asyncio
import sys
import threading
from functools import cache, partial

import pytest

import goldgate
from goldgate.library.functions import Functions
from tests.support.sums import half_right, right, sums


async def cancelled(messages):
    raise asyncio.CancelledError


async def exits_later(messages):
    sys.exit(0)


@pytest.mark.parametrize(
    ("function", "said"),
    [
        (lambda messages: sys.exit(0), "SystemExit"),
        (exits_later, "SystemExit"),
        (cancelled, "CancelledError"),
        (lambda messages: next(iter([])), "StopIteration"),
    ],
)
def test_any_way_of_giving_up_loses_the_trial(function, said):
    engine = {"timeoutSeconds": 20}
    result = goldgate.check(suite=sums(4), baseline=right, candidate=function, engine=engine)
    assert result.verdict == "Error"
    assert said in repr(result)


def test_no_call_waits_for_a_thread():
    together = threading.Barrier(40, timeout=20)

    def waits(messages):
        together.wait()
        return right(messages)

    result = goldgate.run(suite=sums(40), models=[waits], trials=1, engine={"concurrency": 40})
    assert result.models[0].mean == 1


def test_a_call_that_timed_out_is_not_waited_for():
    over, ended = threading.Event(), []

    def hangs(messages):
        ended.append(over.wait(20))

    engine = {"timeoutSeconds": 0.1}
    result = goldgate.check(suite=sums(2), baseline=right, candidate=hangs, engine=engine)
    assert (result.verdict, ended) == ("Error", [])
    over.set()


class Leaky:
    def __call__(self, messages):
        return "secret"


class Mended:
    def __call__(self, messages):
        return "no"


def says(messages, text):
    return text


@pytest.mark.parametrize(
    ("old", "new"),
    [
        (Leaky(), Mended()),
        (Leaky().__call__, Mended().__call__),
        (partial(right), partial(half_right)),
        (partial(says, text="secret"), partial(says, text="no")),
        (cache(right), cache(half_right)),
    ],
)
def test_other_code_does_not_inherit_a_veto(old, new):
    assert Functions().add(old).partition("@")[2] != Functions().add(new).partition("@")[2]


def test_calling_a_function_does_not_shed_its_veto():
    calls = 0

    def count():
        nonlocal calls
        calls += 1

    def agent(messages):
        count()
        return str(calls)

    before = Functions().add(agent)
    agent([])
    assert Functions().add(agent) == before


def test_a_variable_that_is_assigned_later_does_not_shed_a_veto(monkeypatch):
    def agent(messages):
        return client.answer

    before = Functions().add(agent)
    client = object()
    monkeypatch.setitem(globals(), "answer", "a later cell's")
    assert Functions().add(agent) == before
