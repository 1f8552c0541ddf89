"""The cap on calls, the estimate, and going on from either."""

import asyncio
import random
from contextlib import aclosing
from functools import partial

import pytest

import goldgate
from goldgate.api.models import ModelIdentity, Side
from goldgate.api.replay import EngineSpec
from goldgate.gate.evidence import TrialKey
from goldgate.library.calls import suite_of
from goldgate.library.local_store import open_local_store
from goldgate.replay.protocol import Assignment
from goldgate.replay.worker import Worker
from goldgate_scorers.metering import CallCap, CallsSpent, capped
from tests.support.endpoint import FakeEndpoint
from tests.support.files import save
from tests.support.in_process import goldgate_json
from tests.support.operator import support_cases, support_model, support_models, support_suite
from tests.support.sums import also_right, right, sums


@pytest.fixture
def endpoint(folder):
    save(folder / "suite.yaml", support_suite())
    with FakeEndpoint(support_models()) as endpoint:
        yield endpoint


def check(endpoint, *more, code):
    endpoint.count_afresh()
    models = "--endpoint", endpoint.url, "--baseline", "current", "--candidate", "good"
    return goldgate_json("check", "--suite", "suite.yaml", *models, *more, code=code)


@pytest.mark.parametrize("cap", [1, 333])
def test_a_capped_run_makes_no_call_too_many_and_can_be_resumed(endpoint, cap):
    stopped = check(endpoint, "--max-calls", cap, code=3)
    assert stopped["findings"][0]["reason"] == "CallsExhausted"
    assert endpoint.requests.total() == stopped["totals"]["modelCalls"] == cap
    assert stopped["trials"] == stopped["candidate"]["trials"] + stopped["baseline"]["trials"]
    assert (stopped["modelCalls"], stopped["cases"]) == (
        2 * stopped["trials"],
        len(support_cases()),
    )
    assert stopped["candidate"]["mean"] is None
    ended = check(endpoint, "--resume", stopped["run"], code=0)
    assert (ended["tries"], ended["candidate"]["lost"]) == (1, 0)
    assert endpoint.requests.total() == 2 * (ended["trials"] - stopped["trials"])
    assert (stopped["trials"] > 0) == (cap > 1)


@pytest.mark.parametrize("candidate", ["new", "old"])
def test_a_limit_that_comes_while_the_baseline_is_measured_can_be_resumed(folder, candidate):
    def answer(request):
        return right(request["messages"])

    save(folder / "suite.yaml", support_suite() | {"spec": sums(8)})
    with FakeEndpoint({"old": answer, "new": answer}) as server:

        def pin(file, *more, code):
            server.count_afresh()
            models = "--endpoint", server.url, "--baseline", "old", "--candidate", candidate
            update = "--baseline-file", file, "--update-baseline"
            return goldgate_json(
                "check", "--suite", "suite.yaml", *models, *update, *more, code=code
            )

        whole = pin("whole.json", code=0)["totals"]["modelCalls"]
        stopped = pin("parts.json", "--max-calls", whole - 20, code=3)
        stopped = pin("parts.json", "--max-calls", whole - 10, "--resume", stopped["run"], code=3)
        assert server.requests.total() == 10
        assert not (folder / "parts.json").exists()
        assert pin("parts.json", "--resume", stopped["run"], code=0)["baselineUpdated"]
        assert server.requests.total() == 10
    assert (folder / "parts.json").read_text() == (folder / "whole.json").read_text()


def test_the_policys_limit_is_for_the_whole_verdict_however_often_it_is_resumed():
    asked = []

    def counted(messages):
        asked.append(1)
        return right(messages)

    given = {"suite": sums(), "baseline": counted, "candidate": lambda messages: counted(messages)}
    result = goldgate.check(**given, estimate=True)
    for most, more in ((90, {}), (90, {}), (50, {"max_calls": 100})):
        result = goldgate.check(**given, policy={"maxCalls": most}, resume=result.run, **more)
        assert result.decision.findings[0].reason == "CallsExhausted"
        assert len(asked) == result.decision.trials == more.get("max_calls", most)
    assert goldgate.check(**given, policy={"maxCalls": 10**5}, resume=result.run)
    with pytest.raises(goldgate.InputError, match="greater than or equal to 1"):
        goldgate.check(**given, max_calls=0)


def test_calls_are_stored_before_they_are_made_and_one_check_at_a_time_goes_on():
    store, asked, seen = open_local_store(None), [], []

    def watching(messages):
        asked.append(1)
        # What a later --resume would find, if the process were killed now.
        seen.append(store.calls_spent([*store.open_run_ids()]) >= len(asked))
        if len(asked) == 30:
            with pytest.raises(goldgate.InputError, match="already"):
                goldgate.check(**given, max_calls=40, resume=first.run)
        return right(messages)

    given = {"suite": sums(), "baseline": watching, "candidate": partial(watching)}
    given["engine"] = {"concurrency": 1}
    first = goldgate.check(**given, max_calls=20)
    second = goldgate.check(**given, max_calls=40, resume=first.run)
    assert seen == [True] * 40
    assert store.calls_spent([second.run]) == 40


def test_a_judges_calls_count_too():
    asked = []

    def counted(messages):
        asked.append(1)
        return right(messages)

    def judge(request):
        return '{"reason": "It adds up.", "verdict": "pass"}'

    with FakeEndpoint({"judge": judge}) as server:
        suite = sums()
        config = {"url": server.url, "model": "judge", "rubric": "The sum is right."}
        suite["graders"].append({"type": "judge", "config": config})
        models = {"baseline": counted, "candidate": lambda messages: counted(messages)}
        result = goldgate.check(suite=suite, max_calls=150, **models)
        assert result.verdict == "Inconclusive"
        assert len(asked) + server.requests.total() == 150 > len(asked) > 0


@pytest.mark.parametrize("needs", ["another reply", "a judge"])
def test_a_violation_counts_although_the_limit_cuts_its_trial_short(needs):
    suite = support_suite([{"inline": support_cases(1)}])["spec"]
    with FakeEndpoint({"old": support_model(), "new": support_model(refunds=[0])}) as server:
        if needs == "a judge":
            config = {"url": server.url, "model": "judge", "rubric": "It is polite."}
            suite["graders"].append({"type": "judge", "config": config})
        worker = Worker(
            suite_of(suite),
            EngineSpec(type="endpoint", url=server.url),
            {Side.CANDIDATE: ModelIdentity(model="new"), Side.BASELINE: ModelIdentity(model="old")},
            {},
        )

        async def trial(side):
            with capped(CallCap(1 if needs == "another reply" else 2)):
                return await worker.run(Assignment(key=TrialKey(side, "order-0", 1), seed=0))

        async def both():
            async with aclosing(worker):
                with pytest.raises(CallsSpent):
                    await trial(Side.BASELINE)
                return await trial(Side.CANDIDATE)

        assert "refund" in asyncio.run(both()).trial.violation


def test_the_timing_of_two_servers_counts_too(endpoint):
    with FakeEndpoint(support_models()) as other:
        check(endpoint, "--candidate-endpoint", other.url, "--max-calls", 20, code=3)
        assert endpoint.requests.total() + other.requests.total() == 20


def test_nobody_can_approve_a_run_that_stopped_short(endpoint, folder):
    policy = {"apiVersion": support_suite()["apiVersion"], "kind": "GatePolicy"}
    policy |= {"metadata": {"name": "p"}, "spec": {"approval": "OnInconclusive"}}
    save(folder / "policy.yaml", policy)
    result = check(endpoint, "--policy", "policy.yaml", "--max-calls", 1, "--approve", code=3)
    assert not result["held"]


def test_an_estimate_runs_one_round_which_is_then_reused():
    def shaky(salt):
        return lambda messages, seed: (
            right(messages) if random.Random(seed + salt).random() < 0.97 else "7"
        )

    given = {"suite": sums(), "baseline": shaky(0), "candidate": shaky(1)}
    first = goldgate.check(**given, estimate=True)
    assert (first.verdict, first.passed, first.model_calls) == ("Inconclusive", False, 80)
    assert 80 < first.bill.wider.calls < first.bill.likely.calls < first.bill.high.calls
    assert "Likely cost" in repr(first)
    [notice] = first.report().notices
    assert notice.text == "it stopped short of a verdict, with a score on 40 of 40 cases"
    whole = goldgate.check(**given, resume=first.run)
    assert whole.model_calls == whole.trials - 80


def test_only_the_same_question_is_resumed():
    given = {"suite": sums(), "baseline": right}
    first = goldgate.check(**given, candidate=also_right, estimate=True)
    with pytest.raises(goldgate.InputError, match="had other models"):
        goldgate.check(**given, candidate=lambda messages: "7", resume=first.run)
    with pytest.raises(goldgate.InputError, match="is no run"):
        goldgate.check(**given, candidate=also_right, resume="check-0")


def test_a_first_round_with_no_failure_does_not_rule_out_a_costly_verdict():
    first = goldgate.check(suite=sums(), baseline=right, candidate=also_right, estimate=True)
    assert first.bill.high.calls > 2 * first.bill.likely.calls
    assert "which is no limit" in repr(first)
