"""The store, on SQLite and on a real PostgreSQL."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from datetime import UTC, datetime

import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from sqlalchemy import text

from goldgate.api.models import Side
from goldgate.api.reasons import Problem
from goldgate.gate.evidence import ScoredTrial, TrialKey
from goldgate.release.audit import AuditEntry, chain_faults
from goldgate.release.runs import Stage
from goldgate.store.database import Conflict
from goldgate.store.evidence import StoredTrial
from goldgate.store.schema import REVISION, metadata
from goldgate.store.store import Store
from goldgate_scorers.errors import InputError
from tests.support.runs import a_run

NOW = datetime(2030, 1, 1, tzinfo=UTC)


@pytest.fixture(params=["sqlite", "postgresql"])
def url(request, tmp_path):
    if request.param == "sqlite":
        return f"sqlite:///{tmp_path}/new/goldgate.db"
    return request.getfixturevalue("postgres").new_database()


@pytest.fixture
def store(url):
    return Store.open(url)


def entry(message="m", **fields):
    return AuditEntry(
        action="Decide", reason="r", message=message, namespace="n", name="a", **fields
    )


def new_run(store, id):
    store.record(None, a_run(id, series="s", since=NOW))
    return store.run(id)


def stored(number, **fields):
    return StoredTrial(
        ScoredTrial(TrialKey(Side.CANDIDATE, "a\0", number), **fields), 0, trajectory_key="k"
    )


@pytest.mark.parametrize("first", ["0001", REVISION])
def test_the_migrations_build_the_schema_and_can_run_again(url, first):
    Store(url).database.migrate(first)
    with Store.open(url).database.reading() as connection:
        assert compare_metadata(MigrationContext.configure(connection), metadata) == []
        assert MigrationContext.configure(connection).get_current_revision() == REVISION


def test_a_new_file_has_all_that_the_migrations_make(tmp_path):
    def contents(first):
        database = Store(f"sqlite:///{tmp_path}/{first}.db").database
        database.migrate(first)
        database.migrate()
        query = text("SELECT type, name, iif(type = 'table', '', sql) FROM sqlite_master")
        with database.reading() as connection:
            return set(connection.execute(query))

    assert contents(REVISION) == contents("0001")


def test_a_database_from_a_newer_goldgate_is_refused(store, url):
    with store.database.writing() as connection:
        connection.execute(text("UPDATE alembic_version SET version_num = '9999'"))
    with pytest.raises(Problem, match="upgrade goldgate"):
        Store.open(url)


@pytest.mark.parametrize("statement", ["UPDATE audit SET actor = 'x'", "DELETE FROM audit"])
def test_audit_rows_cannot_be_changed(store, statement):
    store.record(entry())
    with (
        pytest.raises((Problem, Conflict), match="append-only"),
        store.database.writing() as connection,
    ):
        connection.execute(text(statement))


def test_any_text_keeps_the_chain_whole(store):
    odd = "نص\0'\"; DROP TABLE audit; --\u2028"
    store.record(entry(odd, details={odd: [odd, 1.0, 1e-7, None]}))
    [row] = store.audit_rows()
    assert list(chain_faults([row], None)) == []
    assert row.details == {odd: [odd, 1.0, 1e-7, None]}


def test_two_writers_make_one_chain(store, url):
    def write(writer):
        for _ in range(20):
            while True:
                try:
                    writer.record(entry())
                    break
                except Conflict:
                    continue

    with ThreadPoolExecutor() as pool:
        list(pool.map(write, [store, Store(url)]))
    rows = list(store.audit_rows())
    assert (len(rows), list(chain_faults(rows, store.chain_head()))) == (40, [])


def test_a_stale_writer_changes_nothing_at_all(store):
    run, state = new_run(store, "a"), store.target_state("t")
    store.record(state=replace(state, pins=1))
    with pytest.raises(Conflict):
        store.record(entry(), run.moved_to(Stage.DECIDED, NOW), state=replace(state, pins=2))
    assert (list(store.audit_rows()), store.run("a"), store.target_state("t").pins) == ([], run, 1)


def test_a_closed_run_takes_no_trials_and_the_next_attempt_keeps_all_but_the_lost(store):
    first = new_run(store, "a")
    store.evidence.add_trials(first, [stored(1, score=1.0), stored(2, lost="timeout")], {})
    store.record(None, first.moved_to(Stage.CONCLUDED, NOW))
    with pytest.raises(Conflict):
        store.evidence.add_trials(first, [stored(3)], {})
    second = new_run(store, "b")
    store.evidence.add_trials(second, [stored(2, score=0.5)], {})
    assert list(store.evidence.trials(second)) == [stored(1, score=1.0), stored(2, score=0.5)]
    assert list(store.evidence.trials(first)) == [stored(1, score=1.0), stored(2, lost="timeout")]


def test_trajectories_expire_and_their_scores_stay(store):
    run = new_run(store, "a")
    store.evidence.add_trials(run, [stored(1, score=1.0)], {"k": "{}"})
    store.retention.expire(days=1)
    assert store.evidence.trajectories(["k"]) == {"k": "{}"}
    store.retention.expire(days=-1)
    assert store.evidence.trajectories(["k"]) == {}
    assert list(store.evidence.trials(run)) == [stored(1, score=1.0)]


@pytest.mark.parametrize(
    "url", ["goldgate.db", "sqlite://", "mysql://user:hunter2@db/a", "postgresql://u:hunter2@h:x"]
)
def test_an_unusable_url_is_refused_without_its_password(url):
    with pytest.raises(InputError, match="sqlite:///FILE") as refusal:
        Store(url)
    assert "hunter2" not in str(refusal.value)
