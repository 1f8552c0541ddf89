"""What a tenant can make the store keep."""

import os
import time

import pytest

from goldgate.controller.housekeeping import Housekeeper
from goldgate.controller.settings import Settings
from goldgate.release.audit import AuditEntry
from goldgate.store.database import Volume
from tests.support.history import filled_once
from tests.support.in_process import goldgate_json
from tests.support.world import World, pinned, promoted, state

OVER = ("Pending", "RecordQuotaExceeded")


def use_up_the_quota(world):
    world.settings = Settings(record_gigabytes=(world.store.tenants.held("team") - 1) / 1e9)


def test_over_its_quota_a_team_adds_nothing_and_can_still_roll_back():
    world = promoted("same-1", "same-2")
    use_up_the_quota(world)
    before = len(world.audit), len(world.runs), world.store.tenants.held("team")
    for number in range(5):
        world.release(f"better-{number}")
        world.ask("override", reason="an outage")
        assert world.settle()["lastAction"]["accepted"] is False
        world.set_value(f"/adapters/other-{number}")
        world.settle()
    assert (state(world), len(world.audit), len(world.runs)) == (OVER, *before[:2])
    assert world.store.tenants.held("team") < before[2] + 1000
    for model in ("same-2", "same-1"):
        world.ask("rollback")
        world.settle()
        assert world.value == pinned(model)


def test_a_run_that_goes_over_the_quota_is_ended_and_begun_again_once_there_is_room():
    world = World()
    world.propose("better-1")
    world.until("Evaluating")
    use_up_the_quota(world)
    world.settle()
    assert (state(world), world.store.open_run_ids()) == (OVER, set())
    world.settings = Settings()
    assert world.settle()["phase"] == "Promoted"


def test_a_small_volume_is_a_quota_too(monkeypatch):
    world = promoted("same-1")
    monkeypatch.setattr(Volume, "size", 4 * world.store.tenants.held("team"))
    world.release("same-2")
    assert state(world) == OVER


def test_the_last_of_the_volume_is_kept_for_rollbacks(monkeypatch):
    world = promoted("same-1", "same-2")
    monkeypatch.setattr(Volume, "free", 10 * 2**20)
    assert world.release("same-3")["reason"] == "DatabaseFull"
    world.ask("rollback")
    world.settle()
    assert world.value == pinned("same-1")


def test_the_first_team_on_a_profile_leaves_a_slot_for_the_second():
    world = World()
    world.fill_the_queue(3, namespace="team")
    assert world.release("same-1")["reason"] == "Queued"
    world.settings = Settings(namespaces=["team"])
    assert world.settle()["phase"] == "Promoted"


@pytest.mark.parametrize("why", ["room is short", "a week has passed"])
def test_a_deleted_namespace_is_freed_but_for_what_verdicts_rest_on(
    why, monkeypatch, tmp_path_factory, tmp_path
):
    history = filled_once(tmp_path_factory.getbasetemp()).copy(tmp_path / "goldgate.db")
    store, used = history.store, history.run_of("good").asked.suite
    suite, digests = store.evidence.suite(used), {}
    for name, namespaces in {"own": ["prod"], "shared": ["prod", "other"]}.items():
        extra = suite.cases[0].model_copy(update={"id": name, "input": os.urandom(9999).hex()})
        edited = suite.model_copy(update={"cases": [*suite.cases, extra]})
        digests[name] = store.evidence.save_suite(edited, "prod")
        for namespace in namespaces:
            about = {"namespace": namespace, "name": name, "details": {"after": digests[name]}}
            row = AuditEntry(action="ChangeCases", reason="CasesLoaded", message="", **about)
            store.set_suite_version(row, digests[name])
    store.tenants.end("prod", None)
    before = store.retention.usage()
    Housekeeper(store, Settings()).tidy()
    assert store.retention.usage() == before
    assert before.records == {name: store.tenants.held(name) for name in ("prod", "other")}

    if why == "a week has passed":
        monkeypatch.setattr(time, "time", lambda now=time.time: now() + 8 * 86_400)
    budget = 1e-9 if why == "room is short" else 5
    Housekeeper(store, Settings(trajectory_gigabytes=budget)).tidy()
    after = store.retention.usage()
    assert (before.trajectories["prod"] > 0, after.trajectories["prod"]) == (True, 0)
    assert before.suites["prod"] - after.suites["prod"] > 9999
    assert not store.evidence.has_suite(digests["own"])
    assert store.evidence.stored_digest(digests["shared"]) == digests["shared"]
    assert goldgate_json("audit", "verify", "--database-url", history.url)["faults"] == []
