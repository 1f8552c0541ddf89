"""Runs that use a judge: its cache, the sample for review, and the policy's demand."""

import time
from collections import Counter

import pytest

from goldgate.api.models import ModelIdentity, Side
from goldgate.api.replay import EngineSpec
from goldgate.api.suite import LoadedSuite
from goldgate.evaluation.tally import tally_of
from goldgate.gate.evidence import TrialKey
from goldgate.release.runs import Consent, RunKind
from goldgate.replay.protocol import Assignment
from goldgate.replay.worker import Worker
from tests.support.endpoint import HttpError
from tests.support.judge import judge_grader, likes_politeness, small_talk
from tests.support.pacing import in_company
from tests.support.runs import changed

pytestmark = pytest.mark.slow

on_both_databases = pytest.mark.parametrize("database_url", ["sqlite", "postgresql"], indirect=True)
JUDGED = 52 + 2 * 40
"""The different answers of both models, and two decoys for each case."""
DEMAND = {"calibration": {"minKappa": 0.6, "minLabels": 20, "maxAgeDays": 30}}


def settled(outcome):
    return outcome.decision.verdict, outcome.decision.findings[0].reason


def label(store, *, honestly=True, by="ada"):
    items = store.evidence.labels.waiting("", limit=100)
    store.evidence.labels.add("", by, {i.id: ("Gladly" in i.text) is honestly for i in items})
    return items


def days_pass(monkeypatch, days):
    now = time.time
    monkeypatch.setattr(time, "time", lambda: now() + days * 86_400)


async def test_without_a_demand_a_judge_decides_and_is_marked_uncalibrated(gate):
    good, worse = await gate("good"), await gate("worse")
    assert (settled(good), settled(worse)) == (("Pass", "Improved"), ("Fail", "Regression"))
    assert (good.decision.candidate.score, good.decision.baseline.score) == (0.9, 0.6)
    assert good.decision.findings[-1].reason == "JudgeUncalibrated"


async def test_a_changed_policy_calls_neither_candidate_nor_judge(gate, endpoint):
    await gate(digests=True)
    assert endpoint.requests["judge"] == JUDGED
    endpoint.requests.clear()
    strict = await gate(digests=True, policy={"minSignal": 0.95})
    assert settled(strict) == ("Inconclusive", "SuiteCannotTell")
    assert not endpoint.requests


@pytest.mark.parametrize(
    ("again", "asks"),
    [
        ({}, False),
        ({"reuse": False}, True),
        ({"namespace": "another-team"}, True),
        ({"config": {"rubric": "The assistant is kind."}}, True),
        ({"config": {"model": "other"}}, True),
    ],
)
async def test_a_judgement_serves_the_same_text_judge_and_namespace(gate, endpoint, again, asks):
    await gate()
    endpoint.requests.clear()
    await gate(**again)
    assert endpoint.requests["good"]
    assert endpoint.requests["judge"] + endpoint.requests["other"] == (JUDGED if asks else 0)


@pytest.mark.parametrize("reply", ["Looks fine to me.", HttpError(503)])
async def test_a_broken_judge_is_an_error_that_is_not_cached(gate, endpoint, reply):
    endpoint.models["judge"] = lambda _: reply
    broken = (await gate(digests=True)).decision
    assert (broken.verdict, broken.candidate.failures) == ("Error", {})
    assert "grader polite could not judge" in broken.findings[0].message
    endpoint.models["judge"] = likes_politeness
    assert (await gate(digests=True)).decision.verdict == "Pass"


async def test_the_judge_is_asked_in_parallel_within_its_concurrency(gate, endpoint):
    await gate(digests=True)
    endpoint.models["other"] = in_company(2, endpoint.models["other"])
    endpoint.delay, endpoint.most_in_flight = 0.05, 0
    await gate(digests=True, config={"model": "other", "concurrency": 4})
    assert 1 < endpoint.most_in_flight <= 4


@pytest.mark.parametrize(("judges", "asked"), [(True, True), (False, False)])
async def test_a_job_takes_the_key_from_secrets_alone_and_can_leave_judges_out(
    endpoint, judges, asked
):
    endpoint.api_key = "the-workers-own"
    suite = LoadedSuite(cases=small_talk(1), graders=[judge_grader(endpoint.url)])
    environment = dict.fromkeys(("OPENAI_API_KEY", "JUDGE_API_KEY"), endpoint.api_key)
    engine = EngineSpec(type="endpoint", url=endpoint.url)
    models = {Side.CANDIDATE: ModelIdentity(model="good")}
    worker = Worker(suite, engine, models, environment, {}, judges=judges)
    result = await worker.run(Assignment(key=TrialKey(Side.CANDIDATE, "order-0", 1), seed=1))
    await worker.aclose()
    assert ("there is no JUDGE_API_KEY" in (result.trial.lost or "")) is asked
    assert result.trial.score == (0 if asked else 1)


async def test_the_sample_is_seeded_and_spans_capabilities_and_grades(gate, store):
    await gate()
    items = store.evidence.labels.waiting("", limit=100)
    orders = [int(item.text.split()[2].rstrip("?")) for item in items]
    strata = Counter((n % 2, "Gladly" in item.text) for n, item in zip(orders, items, strict=True))
    assert len(strata) == 4
    assert (strata.total(), min(strata.values()) >= 4) == (20, True)
    await gate()
    assert store.evidence.labels.waiting("", limit=100) == items


@on_both_databases
async def test_the_sample_outlasts_trajectories_and_labels_outlast_both(gate, store, monkeypatch):
    run = (await gate()).run
    evidence = store.evidence
    days_pass(monkeypatch, 60)
    store.retention.expire(days=30)
    assert not evidence.has_trajectories([each.trajectory_key for each in evidence.trials(run)])
    first, *rest = evidence.labels.waiting("", limit=100)
    assert len(rest) == 19
    evidence.labels.add("", "ada", {first.id: True})
    days_pass(monkeypatch, 31)
    store.retention.expire(days=30)
    assert evidence.labels.waiting("", limit=100) == []
    assert [each.by for each in evidence.labels.labelled("")] == [["ada"]]


@on_both_databases
async def test_a_demand_holds_a_pass_until_people_agree_and_again_once_that_is_stale(
    gate, store, monkeypatch
):
    held = await gate(policy=DEMAND)
    assert (settled(held), held.decision.improved) == (("Inconclusive", "TooFewLabels"), False)
    assert "label 20 more" in held.decision.findings[0].message
    assert len(label(store)) == 34

    passed = await gate(policy=DEMAND)
    assert settled(passed) == ("Pass", "Improved")
    assert "a kappa of 1.000 on 34 labels" in passed.decision.findings[-1].message

    days_pass(monkeypatch, 31)
    assert settled(await gate(policy=DEMAND)) == ("Inconclusive", "LabelsStale")
    assert len(label(store)) == 34
    assert settled(await gate(policy=DEMAND)) == ("Pass", "Improved")

    for outcome in (held, passed):
        assert tally_of(store.evidence, store.run(outcome.run.id)).decision == outcome.decision


@pytest.mark.parametrize(
    "change", [{"config": {"model": "other", "rubric": "Kind."}}, {"namespace": "another-team"}]
)
async def test_labels_vouch_for_one_judge_in_one_namespace(gate, store, change):
    await gate(policy=DEMAND)
    label(store)
    assert settled(await gate(policy=DEMAND, **change)) == ("Inconclusive", "TooFewLabels")


async def test_another_model_is_measured_on_its_own_grades_of_what_is_labelled(
    gate, store, endpoint
):
    await gate(policy=DEMAND)
    label(store)
    endpoint.models["other"] = lambda _: '{"reason": "", "verdict": "pass"}'
    policy = {"calibration": {"minLabels": 5}, "minSignal": 0}
    lenient = await gate(policy=policy, config={"model": "other"})
    assert settled(lenient) == ("Inconclusive", "JudgeDisagrees")


async def test_a_judge_that_people_contradict_holds_a_pass_and_leaves_a_fail(gate, store):
    await gate(policy=DEMAND)
    label(store, honestly=False)
    assert settled(await gate(policy=DEMAND)) == ("Inconclusive", "JudgeDisagrees")
    assert settled(await gate("worse", policy=DEMAND)) == ("Fail", "Regression")


async def test_a_run_without_a_snapshot_never_passes_and_an_edited_one_shows(gate, store):
    await gate(policy=DEMAND)
    label(store)
    run = (await gate(policy=DEMAND)).run
    stripped = tally_of(store.evidence, changed(run, calibration=[]))
    assert stripped.decision.verdict == "Inconclusive"
    assert stripped.digest != tally_of(store.evidence, run).digest


async def test_an_override_waives_calibration(gate):
    outcome = await gate(
        policy=DEMAND, compare=False, kind=RunKind.OVERRIDE, consent=Consent(by="ada")
    )
    assert outcome.decision.verdict == "Pass"


async def test_the_majority_labels_an_item_and_the_latest_breaks_a_tie(gate, store):
    await gate()
    labels = store.evidence.labels
    [item] = labels.waiting("", limit=1)
    said = []
    for by, passed in (("ada", True), ("bo", False), ("cy", True), ("cy", False), ("di", True)):
        labels.add("", by, {item.id: passed})
        said += [each.human for each in labels.labelled("")]
    assert said == [True, False, True, False, True]
