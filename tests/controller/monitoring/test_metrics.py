"""What a scrape says, from a World and a real database."""

import asyncio
import re
from dataclasses import replace
from datetime import UTC, datetime, timedelta

import pytest
from prometheus_client import generate_latest
from sqlalchemy import event, text

from goldgate.api.models import Side
from goldgate.api.policy import GatePolicySpec
from goldgate.api.replay import Replay
from goldgate.api.rollout import AdapterRolloutStatus
from goldgate.controller import metrics
from goldgate.controller.decide.observed import ObservedRun
from goldgate.controller.loop.work_queue import Key, WorkQueue
from goldgate.controller.metrics import Metrics
from goldgate.gate.calibration import Calibration
from goldgate.gate.decision import Breakdown
from goldgate.gate.evidence import CaseInfo, GateInput, Round, ScoredTrial, TrialKey
from goldgate.gate.gate import restored
from goldgate.kube.client import ROLLOUT
from goldgate.release.audit import AuditEntry
from goldgate.release.runs import RunKind, Stage
from goldgate.store.evidence import StoredTrial
from goldgate.store.store import Store
from tests.support.prometheus import MONITORING, RULES, metrics_named, rollout_samples
from tests.support.runs import a_run, changed
from tests.support.world import World, digest, promoted

pytestmark = pytest.mark.slow

KEY = Key(ROLLOUT, "team", "support")
NOON = datetime(2030, 1, 7, 12, tzinfo=UTC)


@pytest.fixture
def store(request, tmp_path):
    if getattr(request, "param", None) == "postgresql":
        return Store.open(request.getfixturevalue("postgres").new_database())
    return Store.open(f"sqlite:///{tmp_path}/goldgate.db")


def scrape(metrics):
    return rollout_samples(generate_latest(metrics.registry).decode())


def look(metrics, world, **seen):
    status = AdapterRolloutStatus.model_validate(world.status)
    asyncio.run(metrics.observe(KEY, status, replace(world.observe(), **seen)))
    return scrape(metrics)


def only(samples, name):
    return {tuple(rest): v for (of, _, *rest), v in samples.items() if of == f"goldgate_{name}"}


def record(metrics, store, action="Decide", verdict="Fail", reason="Regression", name="support"):
    about = {"namespace": "team", "name": name, "message": ""}
    store.record(AuditEntry(action=action, verdict=verdict, reason=reason, **about))
    metrics.count_row(store.unannounced()[-1])


def start(store, id, *, trials=(), reused=0, **fields):
    run = a_run(id, namespace="team", rollout="support", since=NOON, **fields)
    store.record(None, run.moved_to(Stage.RUNNING, NOON + timedelta(hours=1)))
    batch = [
        StoredTrial(ScoredTrial(TrialKey(Side.CANDIDATE, "a", n + 1), 1), 0, reused=count < reused)
        for count, n in enumerate(trials)
    ]
    if batch:
        store.evidence.add_trials(store.run(id), batch, {})


def move(store, id, stage, **later):
    run = store.run(id)
    store.record(None, run.moved_to(stage, run.status.since + timedelta(**later)))


@pytest.mark.parametrize("store", ["sqlite", "postgresql"], indirect=True)
def test_each_job_is_counted_once_and_a_new_process_has_the_same_counters(store):
    metrics, world = Metrics(store), promoted("same-1")
    gpus = Replay(workers=4, gpus_per_worker=0.5)
    start(store, "slow-check", kind=RunKind.DRIFT_CHECK, evidence="d", trials=range(7))
    start(store, "first", replay=gpus, trials=range(5), reused=2)
    move(store, "first", Stage.SUPERSEDED, seconds=100)
    start(store, "second", replay=gpus, trials=range(5, 9))
    assert only(look(metrics, world), "trials_total") == {
        ("Gate", "Model"): 3,
        ("Gate", "Cache"): 2,
    }

    move(store, "second", Stage.CONCLUDED, seconds=20)
    move(store, "second", Stage.PROMOTED, days=1)
    move(store, "slow-check", Stage.CONCLUDED, seconds=500)
    for name in ("support", "support", "other"):
        record(metrics, store, name=name)
    record(metrics, store, "RollBack", None, "VerifyFailed")
    found = look(metrics, world)
    assert only(found, "evaluations_total") == {("Gate",): 2, ("Drift",): 1}
    assert only(found, "evaluation_seconds_total") == {("Gate",): 120, ("Drift",): 500}
    assert only(found, "gpu_seconds_total") == {("Gate",): 240, ("Drift",): 0}
    assert only(found, "gpu_seconds_created")["Gate",] == NOON.timestamp() + 3600 + 100
    assert only(found, "trials_total") == {
        **{("Gate", "Model"): 7, ("Gate", "Cache"): 2},
        **{("Drift", "Model"): 7, ("Drift", "Cache"): 0},
    }
    assert only(found, "decisions_total") == {("Regression", "Fail"): 2}
    assert only(found, "rollbacks_total") == {("VerifyFailed",): 1}
    assert look(Metrics(store), world) == found

    metrics.forget(KEY)
    assert scrape(metrics) == {}


def test_neither_a_scrape_nor_a_look_at_an_unchanged_rollout_asks_the_database(store):
    metrics, world, statements = Metrics(store), promoted("same-1"), []
    record(metrics, store)
    before = look(metrics, world)
    event.listen(store.database.engine, "before_execute", lambda *call: statements.append(call))
    assert (look(metrics, world), statements) == (before, [])


@pytest.mark.parametrize(
    "damage", ["ALTER TABLE audit RENAME TO away", "UPDATE runs SET run = 'damaged'"]
)
def test_the_last_samples_stand_when_the_database_fails(store, damage):
    metrics, world = Metrics(store), promoted("same-1")
    record(metrics, store)
    start(store, "open")
    before = look(metrics, world)
    with store.database.writing() as connection:
        connection.execute(text(damage))
    asyncio.run(metrics.observe(KEY, AdapterRolloutStatus.model_validate(world.status), None))
    assert scrape(metrics) == before

    world.release("worse-1")
    after = look(metrics, world)
    assert only(after, "rollout_phase") == {("Rejected", "Regression"): 1}
    assert only(after, "decisions_total") == {("Regression", "Fail"): 1}


def test_reasons_past_the_limit_are_counted_as_other(store):
    metrics = Metrics(store)
    for number in range(30):
        record(metrics, store, verdict="Error", reason=f"Invented{number}")
    counts = only(look(metrics, promoted("same-1")), "decisions_total")
    assert (len(counts), counts["Invented19", "Error"], counts["Other", "Error"]) == (21, 1, 10)


def test_peoples_names_are_bounded_and_cannot_break_a_scrape(store):
    odd = ['"}\\ 1\nup', "\ud800", "استرداد", "x" * 300 + "1", "x" * 300 + "2"]
    names = [*odd, *map(str, range(95))]
    world = World(thresholds=[{"metric": f"m{n // 2}", "min": n / 100} for n in range(100)])
    world.release("worse-1")
    run, judge = world.run, {"model": "m", "identity": "i", "labels": 5}
    capabilities = [Breakdown.model_construct(name=name, candidate=0.5) for name in names]
    run = changed(
        run,
        decision=run.status.decision.model_copy(update={"capabilities": capabilities}),
        threshold_scores=[0.5] * 100,
        calibration=[Calibration(name=f"j{n // 2}", kappa=-n / 64, **judge) for n in range(64)],
    )
    # Not through the store, which could not hold a lone surrogate.
    found = look(Metrics(store), world, gate=ObservedRun(run))
    assert [name for name, _ in only(found, "capability_score")] == [
        *('"}\\ 1\\nup', "\\ud800", "استرداد", "x" * 199 + "…"),
        *map(str, range(5)),
    ]
    assert only(found, "threshold_min") == {("", f"m{n // 2}"): n / 100 for n in range(91, 100, 2)}
    assert only(found, "judge_kappa") == {(f"j{n // 2}",): -n / 64 for n in range(45, 64, 2)}


def test_what_serves_is_told_apart_from_what_was_promoted(store):
    metrics, world = Metrics(store), World()

    def serving():
        [(_, sha256, gated, model)] = only(look(metrics, world), "serving_info")
        return model, sha256, gated

    world.release("reckless-1")
    assert serving() == ("/adapters/same-0", "", "false")
    assert only(scrape(metrics), "violations") == {("candidate",): 1}
    world.release("better-1")
    world.release("worse-1")
    assert serving() == ("/adapters/better-1", digest("better-1"), "true")
    assert only(scrape(metrics), "serving_score") == {(): 0.9}
    world.set_value("/adapters/hotfix")
    world.settle()
    assert serving() == ("/adapters/hotfix", "", "false")
    assert only(scrape(metrics), "serving_score") == {}
    assert ("ServingChanged",) in only(scrape(metrics), "rollout_condition")


@pytest.mark.parametrize(
    ("uri", "shown"),
    [
        ("https://ada:secret@models.test/a?signature=secret", "https://models.test/a"),
        ("hf://acme/lora@3f9c2e1", "hf://acme/lora@3f9c2e1"),
    ],
)
def test_a_candidate_is_named_without_its_credentials(store, uri, shown):
    world = World()
    world.edit(candidate={"uri": uri})
    world.reconcile()
    assert only(look(Metrics(store), world), "candidate_info") == {(shown,): 1}


def test_a_phase_keeps_its_start_until_it_or_the_spec_changes(store):
    world = World()
    world.missing = "suite"

    def hours():
        world.reconcile()
        since = only(look(Metrics(store), world), "rollout_phase_timestamp_seconds")[()]
        world.wait(hours=1)
        return (since - NOON.timestamp()) / 3600

    world.propose("same-1")
    assert [hours(), hours()] == [0, 0]
    world.propose("same-2")
    assert [hours(), hours()] == [2, 2]
    world.missing = None
    assert [hours(), hours()] == [4, 4]


def test_only_the_replica_that_works_the_queue_leads(store):
    registry = Metrics(store).registry

    async def while_working():
        working = asyncio.create_task(WorkQueue().run(None, None))
        await asyncio.sleep(0)
        working.cancel()
        return registry.get_sample_value("goldgate_leader")

    assert registry.get_sample_value("goldgate_leader") == 0
    assert asyncio.run(while_working()) == 1


def test_a_thresholds_score_is_the_one_that_the_gate_holds_it_to():
    cases = [
        CaseInfo(str(n), "ab"[n % 2], metrics=frozenset({"exact"} if n < 6 else ()))
        for n in range(8)
    ]
    floors = [("score", None), ("score", "a"), ("exact", None), ("exact", "b")]
    policy = GatePolicySpec(
        thresholds=[{"metric": metric, "capability": of, "min": 0} for metric, of in floors]
    )
    question = GateInput(cases=cases, policy=policy, trials=3, seed=0, compare=False)
    rounds = [Round(number, (1.0,) * 8, tuple(range(8))) for number in (1, 2, 3)]
    trials = [
        ScoredTrial(
            TrialKey(Side.CANDIDATE, case.id, number),
            score=n / 8 / number**2,
            metrics=dict.fromkeys(case.metrics, n / 8 / number),
        )
        for n, case in enumerate(cases)
        for number in (1, 2, 3)
    ]
    findings = restored(question, rounds, trials).decision().findings
    said = [each.message.split(" is ")[1] for each in findings if each.reason == "ThresholdMet"]
    scores = restored(question, rounds, trials).threshold_scores()
    assert [each.split(",")[0] for each in said] == [f"{score:.5g}" for score in scores]
    assert len(set(scores)) == 4


def test_every_alert_and_every_metric_about_a_rollout_is_documented():
    page = (MONITORING.parents[2] / "docs/monitoring.md").read_text()
    assert set(re.findall(r"\bGoldgate\w+", page)) == RULES.keys()
    documented = metrics_named(page)
    exported = [each for each in vars(metrics).values() if isinstance(each, metrics.Family)]
    assert {each.name + "_total" * (each.type == "counter") for each in exported} <= documented
