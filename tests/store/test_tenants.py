"""Tenants and what they hold, on both databases."""

import pytest

from goldgate.api.models import ModelIdentity, Side
from goldgate.api.suite import LoadedSuite
from goldgate.evaluation.caches import TrialCacheKeys
from goldgate.gate.evidence import TrialKey
from goldgate.queries import labels
from goldgate.release.target_state import TargetState
from goldgate.store.labels import Item, Sample
from goldgate.store.store import Store
from goldgate_scorers.errors import InputError
from goldgate_scorers.graders.judge import Ruling
from tests.support.runs import a_run

SAMPLE = Sample(Item(id="i", question="Right?", text="x" * 999), "judge", "j", None, "a", True, 1)


@pytest.fixture(params=["sqlite", "postgresql"])
def store(request, tmp_path):
    is_shared = request.param == "postgresql"
    url = request.getfixturevalue("postgres").new_database() if is_shared else None
    store = Store.open(url or f"sqlite:///{tmp_path}/goldgate.db")
    store.admit("team", "first", "")
    return store


def test_a_later_namespace_has_no_runs_or_items_until_they_are_carried(store):
    def seen():
        ours = store.within("team")
        items = labels.items.answer(ours, labels.SampleChoice(limit=9))
        return bool(ours.run("r")), bool(ours.latest_run("team", "a")), len(items)

    run = a_run("r", namespace="team", rollout="a")
    store.record(None, run, state=TargetState(target="team/a/env:A"))
    store.evidence.labels.set_aside("team", [SAMPLE], None)
    assert store.admit("team", "second", "")
    assert (seen(), store.tenants.held("team")) == ((False, False, 0), pytest.approx(900, abs=300))
    assert store.carry("team", "second", "", by="root", reason="ours")
    assert seen() == (True, True, 1)


def test_what_expires_is_given_back_and_an_item_takes_only_so_many_labels(store):
    for _ in range(2):
        store.evidence.add_judgements(
            {("s", "k"): Ruling(reason="x" * 999, verdict="pass")}, "team"
        )
        store.evidence.labels.set_aside("team", [SAMPLE], None)
    assert 2000 < store.tenants.held("team") < 3000
    store.retention.free("team")
    assert store.tenants.held("team") == 0
    store.evidence.labels.set_aside("team", [SAMPLE], None)
    for person in range(20):
        store.evidence.labels.add("team", str(person), {"i": True})
    store.evidence.labels.add("team", "0", {"i": False})
    with pytest.raises(InputError, match="the labels of 20 people"):
        store.evidence.labels.add("team", "one more", {"i": True})


def test_a_later_namespace_reuses_no_trial():
    suite = LoadedSuite(cases=[{"id": "a", "input": "Hi", "expected": {"output": "Hello"}}])
    weights, trial = ModelIdentity(uri="/a", sha256="a" * 64), TrialKey(Side.CANDIDATE, "a", 1)
    runs = [a_run("r", namespace="team", tenant=t, candidate=weights) for t in ("", "team~second")]
    assert len({TrialCacheKeys(run, suite).cache_key(trial) for run in runs}) == 2
