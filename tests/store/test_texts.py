"""Text that is stored once, and the budget for trajectories."""

import json
import random

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sqlalchemy import text

from goldgate.api.models import Side
from goldgate.api.suite import LoadedSuite
from goldgate.gate.evidence import ScoredTrial, TrialKey
from goldgate.release.runs import suite_digest
from goldgate.store.evidence import StoredTrial
from goldgate.store.labels import Item, Sample
from goldgate.store.snapshots import Packer, TextStore
from goldgate.store.store import Store
from goldgate_scorers.cases import Case, GraderSpec
from tests.support.runs import a_run


@pytest.fixture(params=["sqlite", "postgresql"])
def store(request, tmp_path):
    if request.param == "sqlite":
        return Store.open(f"sqlite:///{tmp_path}/goldgate.db")
    return Store.open(request.getfixturevalue("postgres").new_database())


def noise(seed, size=50_000):
    return random.Random(seed).randbytes(size // 2).hex()


def suite_of(count, **first):
    results = ([{"name": "read", "result": noise(n)}] for n in range(count))
    cases = [
        Case(id=f"c{n}", input="Read.", tool_results=each, expected={"output": "Done."})
        for n, each in enumerate(results)
    ]
    return LoadedSuite(
        cases=[cases[0].model_copy(update=first), *cases[1:]], graders=[GraderSpec(type="exact")]
    )


def add(store, namespace, texts):
    store.record(None, a_run(id := "-".join(texts)[:60], namespace=namespace, evidence=id))
    keys = (TrialKey(Side.CANDIDATE, "c", number) for number in range(len(texts)))
    store.evidence.add_trials(store.run(id), [StoredTrial(ScoredTrial(k), 0) for k in keys], texts)


def said(*contents):
    return json.dumps({"messages": [{"role": "tool", "content": each} for each in contents]})


FORGED = "\0" + "A" * 32
TEXTS = st.text(max_size=4) | st.sampled_from([FORGED, f'x"{FORGED}', "\\", "é" * 600, FORGED * 20])
VALUES = st.recursive(
    TEXTS | st.integers() | st.booleans() | st.none() | st.floats(allow_nan=False),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(TEXTS, inner, max_size=3),
    max_leaves=8,
)


def test_any_document_comes_back_as_it_went_in(store):
    texts = TextStore(store.database)

    @settings(max_examples=60)
    @given(VALUES)
    def round_trip(value):
        packer = Packer()
        packed = packer.pack(json.dumps(value))
        with store.database.writing() as connection:
            texts.add(connection, packer.texts, "n", permanent=False)
        assert json.dumps(json.loads(texts.unpack(packed))) == json.dumps(value)

    round_trip()


def test_a_model_that_writes_a_reference_does_not_get_that_text(store):
    reference = Packer().packed(noise(1))
    add(store, "a", {"theirs": said(noise(1))})
    add(store, "b", {"ours": said(reference)})
    assert json.loads(store.evidence.trajectories(["ours"])["ours"]) == json.loads(said(reference))


def test_trials_of_long_cases_take_under_two_percent_of_their_text(store):
    store.evidence.save_suite(suite_of(10), "a")
    texts = {f"t{n}": said(*[noise(n % 10)] * 20) for n in range(60)}
    add(store, "a", texts)
    usage = store.retention.usage()
    assert usage.trajectories["a"] + usage.suites["a"] < 0.02 * sum(map(len, texts.values()))
    assert json.loads(store.evidence.trajectories(["t7"])["t7"]) == json.loads(texts["t7"])


def test_an_edit_stores_only_the_case_that_changed(store):
    first = store.evidence.save_suite(suite_of(20), "a")
    before = store.retention.usage().suites["a"]
    second = store.evidence.save_suite(edited := suite_of(20, input="Read it."), "a")
    assert store.retention.usage().suites["a"] - before < 0.01 * before
    assert list(store.evidence.each_case(second)) == edited.cases
    assert store.evidence.case(first, "c0").input == "Read."
    assert [suite_digest(store.evidence.suite(d)) for d in (first, second)] == [first, second]


def test_a_stored_suite_can_be_saved_and_sent_like_any_other(store):
    stored = store.evidence.suite(store.evidence.save_suite(suite_of(2)))
    assert LoadedSuite.model_validate_json(stored.model_dump_json()) == suite_of(2)


def test_a_text_goes_with_its_last_trajectory_unless_a_suite_has_it(store):
    add(store, "a", {"old": said(noise(0), noise(8), noise(9))})
    digest = store.evidence.save_suite(suite_of(1), "a")
    add(store, "a", {"new": said(noise(9))})
    store.retention.shed(1)
    assert list(store.evidence.trajectories(["old", "new"])) == ["new"]
    assert noise(9) in store.evidence.trajectories(["new"])["new"]
    store.retention.expire(days=-1)
    assert store.retention.usage().trajectories.total() == 0
    assert store.evidence.case(digest, "c0").tool_results[0].result == noise(0)


def test_one_trajectory_that_has_lost_its_text_takes_no_other_with_it(store):
    add(store, "a", {f"k{n}": said(noise(n)) for n in range(3)})
    with store.database.writing() as connection:
        lost = Packer().packed(noise(1))[1:]
        connection.execute(text("DELETE FROM texts WHERE digest = :lost"), {"lost": lost})
    assert list(store.evidence.trajectories(["k0", "k1", "k2"])) == ["k0", "k2"]


def test_only_so_many_unlabelled_copies_wait_for_review(store, monkeypatch):
    monkeypatch.setattr("goldgate.store.labels._MOST_WAITING", 2)
    labels = store.evidence.labels
    for number in range(7):
        item = Item(id=f"item-{number}", question="Right?", text="Yes.")
        labels.set_aside("a", [Sample(item, "exact", "g", None, "c", True, 1)], None)
        if number == 0:
            labels.add("a", "ada", {item.id: True})
    assert [item.id for item in labels.waiting("a", limit=9)] == ["item-6", "item-5", "item-4"]
    assert [each.item for each in labels.labelled("a")] == ["item-0"]


def test_the_namespace_with_most_loses_its_oldest_but_for_those_that_are_spared(store):
    add(store, "modest", {"oldest": said("x" * 400)})
    keys = [f"k{n}" for n in range(6)]
    for key in keys:
        add(store, "greedy", {key: said("x" * 400)})
    each = store.retention.usage().trajectories["modest"]
    assert store.retention.shed(3 * each, spared={"k1"}) == 3 * each
    assert list(store.evidence.trajectories(["oldest", *keys])) == ["oldest", "k1", "k4", "k5"]


@pytest.mark.parametrize("kind", ["sqlite", "postgresql"])
def test_what_an_earlier_schema_stored_whole_is_read_and_counted(kind, request, tmp_path):
    url = f"sqlite:///{tmp_path}/old.db"
    store = Store(url if kind == "sqlite" else request.getfixturevalue("postgres").new_database())
    store.database.migrate("0002")
    suite, whole = suite_of(2), said(noise(1))
    with store.database.writing() as connection:
        for statement in (
            "INSERT INTO suites VALUES ('d', :suite, '[]', NULL)",
            "INSERT INTO runs VALUES (1, 'r', 'r', 'a', '', '', '', false, false, '', '', 1, '')",
            "INSERT INTO trajectories VALUES ('k', 1, :whole)",
            "INSERT INTO trials VALUES ('e', 'candidate', 0, 1, 1, false, false, '', NULL, 'k')",
        ):
            values = {"suite": suite.model_dump_json(exclude_defaults=True), "whole": whole}
            connection.execute(text(statement), values)
    store.database.migrate()
    assert list(store.evidence.suite("d").cases) == suite.cases
    assert store.evidence.trajectories(["k"]) == {"k": whole}
    assert store.retention.usage().trajectories == {"a": len(whole)}
    assert store.retention.shed(1) == len(whole)
