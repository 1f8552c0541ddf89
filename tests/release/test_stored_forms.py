"""What is stored keeps its meaning."""

import gzip
import json
import sqlite3
from contextlib import closing
from dataclasses import replace
from datetime import datetime
from pathlib import Path
from typing import get_args

import pytest
from pydantic import BaseModel
from sqlalchemy import text

from goldgate.api.meta import digest_of
from goldgate.api.policy import FIRST_DEFAULTS, GatePolicySpec
from goldgate.controller.decide.observed import SuiteInfo
from goldgate.gate.evidence import NO_CHECKS
from goldgate.release.change import ChangeStage
from goldgate.release.runs import RunKind
from goldgate.store.forms import dump_run, dump_target_state, load_run, load_target_state
from goldgate.store.store import Store
from tests.support.world import World, pinned, promoted


def test_a_policys_digest_leaves_out_these_values_for_good():
    left_out = {
        "noise": 0.005,
        "regression": 0.03,
        "falsePassRate": 0.05,
        "falseFailRate": 0.05,
        "maxTrials": 300,
        "capabilityRegression": 0.25,
        "maxLostTrialFraction": 0.02,
        "minSignal": 0.1,
        "securityTrials": 300,
        "mode": "Enforce",
        "approval": "Never",
        "override": "KeepVeto",
        "restrictions": {"allowSystem": True, "allowBaseline": True},
    }
    assert GatePolicySpec.model_validate(left_out).digest == digest_of({})


def models_in(annotation):
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        yield annotation
        inner = [field.annotation for field in annotation.model_fields.values()]
    else:
        inner = get_args(annotation)
    for each in inner:
        yield from models_in(each)


def test_every_default_within_a_policy_is_in_the_table_of_first_defaults():
    """One that is missing would enter the digest of every stored policy."""
    having = {
        (model.__name__, field.alias or name)
        for model in models_in(GatePolicySpec)
        for name, field in model.model_fields.items()
        if not field.is_required() and field.get_default(call_default_factory=True) is not None
    }
    assert {("Window", "timeZone"), ("EngineSpec", "retries")} <= having
    assert (
        having - {(model, key) for model, keys in FIRST_DEFAULTS.items() for key in keys} == set()
    )


def flat_run(release):
    dump = Path(__file__).parents[1] / f"store/releases/{release}/database.sql.gz"
    with closing(sqlite3.connect(":memory:")) as database:
        database.executescript(gzip.decompress(dump.read_bytes()).decode())
        return json.loads(database.execute("SELECT run FROM runs ORDER BY sequence").fetchone()[0])


def test_a_run_that_the_upgrade_interrupts_is_begun_again_with_every_check(tmp_path):
    old = json.dumps(flat_run("b00d096") | {"stage": "Running", "decision": None})
    store = Store(f"sqlite:///{tmp_path}/old.db")
    store.database.migrate("0001")
    with store.database.writing() as connection:
        row = "1, :id, '', '', '', 'Gate', 'default', true, true, NULL, NULL, 1, :run"
        connection.execute(text(f"INSERT INTO runs VALUES ({row})"), {"id": "old", "run": old})
    store.database.migrate()
    [run] = store.ended_runs_with_jobs()
    assert (run.stage, run.asked.checks, store.open_runs()) == ("Superseded", NO_CHECKS, [])


def test_every_kind_of_run_and_a_targets_state_come_back_as_they_were_stored():
    world = promoted("same-1", "same-2")
    world.edit(drift={"schedule": "@daily", "url": "http://live.test/v1", "model": "support"})
    world.suite = SuiteInfo("suite-2", 3, 50)
    world.release("same-1")
    world.release("worse-3")
    world.ask("override", reason="an outage")
    world.settle()
    world.wait(days=1)
    world.settle()
    runs = [*world.runs.values(), replace(world.run, kind=RunKind.SCORE, consent=None)]
    assert {run.kind for run in runs} == set(RunKind)
    for run in runs:
        assert load_run(dump_run(run), run.sequence, run.revision) == run
    state = world.target_state
    text = dump_target_state(state)
    assert load_target_state(text, state.revision) == state


_EARLY, _LATE = "2030-01-07T11:59:00Z", "2030-01-07T11:59:00.500000Z"
_OF_THE_FIRST_RELEASE = ("kind", "run", "entries", "before", "values", "outcome")
_OF_THE_SECOND = ("id", "leaving", "undoes", "cause", "git", "replaces", "rollout")


@pytest.mark.parametrize(
    ("git", "stage", "marks", "since"),
    [
        (False, "Writing", {"patchedAt": None, "rolledOutAt": None}, None),
        (False, "RollingOut", {"patchedAt": _EARLY, "rolledOutAt": None}, _EARLY),
        (False, "Verifying", {"patchedAt": _EARLY, "rolledOutAt": _LATE}, _EARLY),
        (True, "Writing", {"isProposed": False, "syncedAt": None, "resumedAt": None}, None),
        (True, "AwaitingMerge", {"isProposed": True}, None),
        (True, "AwaitingSync", {"isProposed": True, "patchedAt": _EARLY}, _EARLY),
        (True, "RollingOut", {"patchedAt": _EARLY, "syncedAt": _EARLY, "resumedAt": _LATE}, _LATE),
        (True, "Verifying", {"patchedAt": _EARLY, "syncedAt": _LATE, "rolledOutAt": _LATE}, _LATE),
    ],
)
def test_a_change_that_was_stored_without_a_stage_is_seen_through(
    git, stage, marks, since, tmp_path
):
    world = World(git=git)
    world.repository.is_protected = "isProposed" in marks
    world.propose("same-1")
    while not ((change := world.target_state.change) and change.stage == stage):
        if change and change.is_proposed:
            world.repository.merge()
            world.wait(seconds=30)
        if change and change.stage.is_written:
            world.sync()
            world.roll_out()
        world.step()
        world.work()
    stored = json.loads(dump_target_state(world.target_state))
    keys = ("note", *_OF_THE_FIRST_RELEASE, *(_OF_THE_SECOND if git else ()))
    uid = {"deploymentUid": stored["change"]["workloadUid"]}
    stored["change"] = {key: stored["change"][key] for key in keys} | marks | uid
    old_names = {"history": "standing", "drift": "watch", "workloadUid": "deploymentUid"}
    memory = json.dumps({old_names.get(key, key): value for key, value in stored.items()})
    store, state = Store(f"sqlite:///{tmp_path}/old.db"), world.target_state
    store.database.migrate("0003")
    with store.database.writing() as connection:
        row = {"target": state.target, "revision": state.revision, "memory": memory}
        connection.execute(text("INSERT INTO memories VALUES (:target, :revision, :memory)"), row)
    store.database.migrate()
    [old] = store.changing()
    assert replace(old, change=None) == replace(state, change=None)
    assert old.change.stage is ChangeStage(stage)
    assert old.change.since == (since and datetime.fromisoformat(since))
    world.store.record(state=old)
    world.settle()
    world.repository.merge()
    world.wait(minutes=1)
    assert (world.settle()["phase"], world.value) == ("Promoted", pinned("same-1"))
    assert len(world.patches) + len(world.repository.commits) == 1


def test_an_old_override_that_was_also_a_measurement_is_still_a_security_round():
    old = flat_run("5a3b80d")
    old |= {"measuring": True, "override": {"by": "ada"}}
    assert load_run(json.dumps(old), 1, 1).kind is RunKind.OVERRIDE
