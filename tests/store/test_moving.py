"""From SQLite to PostgreSQL, and through PgBouncer."""

import os
import shutil
import socket
import stat
from pathlib import Path
from tempfile import TemporaryDirectory

import pytest
from sqlalchemy import make_url, text

from goldgate.controller.jobs.child_process import ChildProcess, free_ports
from goldgate.library.local_store import open_local_store
from goldgate.store.store import Store
from goldgate_scorers.errors import InputError
from tests.support.cluster import wait_for
from tests.support.history import filled_once
from tests.support.in_process import error_of, goldgate_json
from tests.support.postgres import as_nobody
from tests.support.runs import a_run


@pytest.fixture
def history(tmp_path_factory, tmp_path):
    return filled_once(tmp_path_factory.getbasetemp()).copy(tmp_path / "goldgate.db")


@pytest.fixture
def pooled(postgres):
    """The URL of a new database, behind a PgBouncer that pools by transaction."""
    program = shutil.which("pgbouncer", path=f"{os.environ['PATH']}:/usr/sbin")
    if program is None:
        pytest.skip("install pgbouncer")
    url, [port] = make_url(postgres.new_database()), free_ports(1)
    with TemporaryDirectory() as name:
        (folder := Path(name)).chmod(0o755)
        (folder / "pool.ini").write_text(
            f"[databases]\n* = host=127.0.0.1 port={url.port} user=goldgate\n[pgbouncer]\n"
            f"listen_addr = 127.0.0.1\nlisten_port = {port}\nunix_socket_dir =\nauth_type = any\n"
            "pool_mode = transaction\nserver_round_robin = 1\nmin_pool_size = 3\n"
        )
        pool = ChildProcess([*as_nobody(), program, folder / "pool.ini"], log=folder / "log")
        with socket.socket() as probe:
            wait_for(lambda: probe.connect_ex(("127.0.0.1", port)) == 0)
        yield str(url.set(port=port))
        pool.kill()


def test_a_copy_through_pgbouncer_has_the_same_chain_and_verdicts_and_takes_new_runs(
    history, pooled
):
    before = goldgate_json("audit", "verify", "--database-url", history.url)
    copied = goldgate_json("database", "copy", "--from", history.url, "--to", pooled)
    assert copied["head"] == before["head"]
    assert goldgate_json("audit", "verify", "--database-url", pooled) == before
    run = history.run_of("worse").id
    explained = [
        goldgate_json("explain", "--run", run, "--database-url", url)
        for url in (history.url, pooled)
    ]
    assert explained[0] == explained[1]
    store = Store.open(pooled)
    for number in range(12):
        store.record(None, a_run(f"new-{number}"))
    assert store.run("new-0").sequence > store.run(run).sequence


def test_a_database_that_holds_anything_is_not_copied_into(history, postgres):
    url = postgres.new_database()
    Store.open(url).record(None, a_run("theirs"))
    assert "not empty" in error_of("database", "copy", "--from", history.url, "--to", url, code=2)
    assert Store(url).run("theirs")


def test_a_urls_own_options_stand(postgres):
    store = Store.open(f"{postgres.new_database()}?options=-c%20lock_timeout%3D7s")
    with store.database.writing() as connection:
        shown = [
            connection.scalar(text(f"SHOW {name}"))
            for name in ("lock_timeout", "idle_in_transaction_session_timeout")
        ]
    assert shown == ["7s", "10s"]


@pytest.mark.parametrize("was_there", [False, True])
def test_only_its_owner_may_read_the_local_store(tmp_path, was_there):
    file = tmp_path / "checks.db"
    if was_there:
        file.touch(0o644)
    store = Store.open(f"sqlite:///{file}", is_cache=True)
    store.record(None, a_run("a"))
    assert {stat.S_IMODE(each.stat().st_mode) for each in tmp_path.iterdir()} == {0o600}


def test_a_home_that_cannot_be_written_to_is_named_with_a_remedy(monkeypatch):
    monkeypatch.delenv("XDG_CACHE_HOME", raising=False)
    monkeypatch.setenv("HOME", "/proc/nobody")
    with pytest.raises(InputError, match=r"/proc/nobody.*set XDG_CACHE_HOME"):
        open_local_store(None)
