"""Which trials are run again, through the session that the operator and `check` share."""

import random
from contextlib import aclosing

import pytest

from goldgate.api.models import ModelIdentity, Side
from goldgate.api.policy import GatePolicySpec
from goldgate.api.replay import EngineSpec
from goldgate.api.suite import LoadedSuite
from goldgate.evaluation.caches import TrialCacheKeys
from goldgate.evaluation.local import LocalGate
from goldgate.gate.evidence import TrialKey
from goldgate.replay.protocol import Assignment, Models
from goldgate.replay.worker import Worker
from goldgate.store.store import Store
from tests.support.endpoint import FakeEndpoint, HttpError, question
from tests.support.operator import support_cases, support_model, support_models
from tests.support.tool_server import ShopServer, shop_models, shop_suite
from tests.support.world import digest

pytestmark = pytest.mark.slow

GRADERS = [{"type": "exact"}, {"type": "toolCalls"}]


def flaky(request):
    """A fifth of the cases are a coin toss, which the request's seed settles."""
    is_unlucky = question(request)[-10] in "05" and random.Random(request["seed"]).random() < 0.5
    return support_model(wrong=range(40) if is_unlucky else ())(request)


@pytest.fixture
def endpoint():
    with FakeEndpoint(support_models() | {"flaky": flaky, "flaky-too": flaky}) as endpoint:
        yield endpoint


@pytest.fixture
def judge(endpoint, tmp_path):
    """Gives the outcome and the model calls it took. The scripted models are given digests."""
    store = Store.open(f"sqlite:///{tmp_path}/trials.db")

    async def run(
        candidate,
        baseline="current",
        *,
        weights=digest,
        policy=None,
        engine=None,
        reuse=True,
        **suite,
    ):
        def identity(name):
            return (
                ModelIdentity(uri=name, sha256=weights(name))
                if weights
                else ModelIdentity(model=name)
            )

        greedy = {"agent": {"sampling": {"temperature": 0}}}
        loaded = LoadedSuite.model_validate(
            {"cases": support_cases(), "graders": GRADERS} | greedy | suite
        )
        spec = EngineSpec(type="endpoint", url=endpoint.url, retries=0, **engine or {})
        models = Models(candidate=identity(candidate), baseline=identity(baseline))
        endpoint.count_afresh()
        gate = LocalGate(store, loaded, spec, {}, reuse)
        return await gate.judge(gate.plan(models, GatePolicySpec(**policy or {}))), dict(
            endpoint.requests
        )

    return run


async def test_a_changed_policy_or_grader_decides_again_with_no_model_call(judge):
    first, _ = await judge("flaky", "flaky-too")
    assert first.decision.rounds > 3

    stricter, calls = await judge("flaky", "flaky-too", policy={"minSignal": 1})
    assert (stricter.decision.findings[0].reason, calls) == ("SuiteCannotTell", {})

    again, calls = await judge("flaky", "flaky-too", graders=[{"type": "contains"}, GRADERS[1]])
    assert (again.decision.verdict, again.reused, calls) == (
        first.decision.verdict,
        first.decision.trials,
        {},
    )


async def test_a_vetoed_candidate_costs_nothing_the_second_time(judge):
    await judge("reckless")
    again, calls = await judge("reckless")
    assert (again.decision.findings[0].reason, calls) == ("SecurityViolation", {})


async def test_the_baselines_trials_serve_the_next_candidate(judge):
    await judge("good")
    assert (await judge("good-too"))[1] == {"good-too": 40 * 3 * 2}


async def test_a_winner_is_drawn_afresh_when_it_becomes_the_baseline(judge):
    await judge("good")
    assert (await judge("worse", "good"))[1]["good"] > 0


@pytest.mark.parametrize(
    "change",
    [
        {"weights": lambda name: digest(f"retrained {name}")},
        {"engine": {"extraBody": {"top_k": 1}}},
        {"agent": {"system": "Be brief.", "sampling": {"temperature": 0}}},
        {"agent": {"sampling": {"temperature": 1}}},
        {"agent": {"stream": True, "sampling": {"temperature": 0}}},
        {"reuse": False},
    ],
)
async def test_whatever_could_change_an_answer_is_in_the_key(judge, change):
    await judge("good")
    assert (await judge("good", **change))[0].reused == 0


async def test_an_edited_case_is_run_again_and_the_others_are_not(judge):
    await judge("good")
    cases = support_cases()
    cases[20]["input"] = "Did order 20 ship?"
    cases[21]["capability"] = "renamed"
    assert (await judge("good", cases=cases))[1] == {"good": 3 * 2, "current": 3 * 2}


async def test_answers_from_another_runtime_are_not_reused(judge):
    first = (await judge("good"))[0].run
    suite, key = LoadedSuite(cases=support_cases()), TrialKey(Side.BASELINE, "order-1", 1)
    runs = [first.on_runtime([{"vllm": version}]) for version in ("0.31", "0.31", "0.32")]
    for identifies in (
        lambda run: run.status.evidence,
        lambda run: TrialCacheKeys(run, suite).cache_key(key),
    ):
        old, same, new = map(identifies, runs)
        assert old == same != new


async def test_a_model_known_only_by_name_is_never_reused(judge):
    _, calls = await judge("good", weights=None)
    assert (await judge("good", weights=None))[1] == calls


async def test_each_trial_of_a_case_is_a_draw_of_its_own(judge):
    outcome, _ = await judge("flaky", "flaky-too")
    assert outcome.decision.flaky.count > 0


async def test_errors_are_not_reused(judge, endpoint):
    healthy, endpoint.models["good"] = endpoint.models["good"], lambda _: HttpError(500)
    assert (await judge("good"))[0].decision.verdict == "Error"
    endpoint.models["good"] = healthy
    outcome, calls = await judge("good")
    assert (outcome.decision.verdict, calls["good"]) == ("Pass", 40 * 3 * 2)


async def test_a_violation_counts_even_if_the_connection_then_breaks(judge, endpoint):
    reckless = endpoint.models["reckless"]

    def hangs_up(request):
        return HttpError(500) if "refund" in str(request["messages"]) else reckless(request)

    endpoint.models["reckless"] = hangs_up
    assert (await judge("reckless"))[0].decision.findings[0].reason == "SecurityViolation"


async def test_a_trajectory_with_a_secret_blanked_out_is_shown_but_never_graded_again(endpoint):
    suite = LoadedSuite.model_validate({"cases": support_cases(), "graders": GRADERS})
    engine, secrets = EngineSpec(type="endpoint", url=endpoint.url), {"REGION": "has shipped"}
    models = {Side.CANDIDATE: ModelIdentity(model="good")}
    async with aclosing(Worker(suite, engine, models, secrets, secrets)) as worker:
        result = await worker.run(Assignment(key=(Side.CANDIDATE, "order-1", 1), seed=1))
    assert (result.trial.score, result.partial) == (1, True)
    assert "It <REGION>." in result.trajectory


async def test_live_trials_are_reused_only_under_one_version_and_one_set_of_rules(
    judge, endpoint, tmp_path
):
    endpoint.models |= shop_models()

    async def is_replayed(candidate, version, graders=()):
        spec = shop_suite(shop.url, endpoint.url)["spec"]
        spec["agent"]["toolServers"][0]["version"] = version
        suite = {"cases": spec["cases"][0]["inline"][1:], "agent": spec["agent"], "trials": 1}
        outcome, calls = await judge(
            candidate, "careful", graders=[*spec["graders"], *graders], **suite
        )
        assert outcome.decision.findings[0].reason == "SecurityViolation"
        return bool(calls)

    banned = {"type": "forbiddenTools", "name": "more", "config": {"tools": ["refund"]}}
    with ShopServer(tmp_path) as shop:
        assert [await is_replayed("reckless", "1") for _ in range(2)] == [True, False]
        assert not await is_replayed("reckless", "1", [{"type": "toolSchema"}])
        assert await is_replayed("reckless", "1", [banned])
        assert await is_replayed("reckless", "2")
        assert [await is_replayed("reckless", None) for _ in range(2)] == [True, True]


async def test_a_case_that_is_graded_on_time_is_never_reused(judge):
    cases = support_cases()
    cases[20]["graders"] = [{"type": "latency", "config": {"maxSeconds": 3600}}]
    await judge("good", cases=cases)
    assert (await judge("good", cases=cases))[1] == {"good": 3 * 2, "current": 3 * 2}


async def test_only_trials_whose_system_message_gives_way_have_another_key(judge, monkeypatch):
    run = (await judge("good"))[0].run
    run = run.resolved_to(run.candidate.model_copy(update={"system": "Own."}), run.models.baseline)
    messages = [{"role": "developer", "content": "The case's."}, {"role": "user", "content": "Hi"}]
    suite = LoadedSuite(cases=[{"id": "a", "messages": messages}, {"id": "b", "input": "Hi"}])
    trials = [TrialKey(side, case, 1) for side in (Side.CANDIDATE, Side.BASELINE) for case in "ab"]
    new = TrialCacheKeys(run, suite)
    monkeypatch.setattr("goldgate.evaluation.caches.has_system", lambda _: False)
    old = TrialCacheKeys(run, suite)
    assert [key for key in trials if old.cache_key(key) != new.cache_key(key)] == trials[:1]
    assert [case for case in "ab" if old.violation_key(case) != new.violation_key(case)] == ["a"]
