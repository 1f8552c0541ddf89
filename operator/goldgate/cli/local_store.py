"""The database in which `check` and `run` keep their trials, and finding their runs again."""

import os
import re
import shlex
from pathlib import Path
from typing import Annotated

import typer

from goldgate.cli.cluster import Connection
from goldgate.store.store import Store

_CREDENTIALS = re.compile(r"://[^/]*:.*@|password=")
_TRAJECTORY_DAYS = 30
_TRAJECTORY_BYTES = 4 * 2**30
_LOCAL_IDS = ("check-", "score-")
LocalOption = Annotated[
    bool, typer.Option("--local", help="Use the database that `check` keeps in the user's cache.")
]


def open_local_store(url: str | None) -> Store:
    if url:
        return Store.open(url)
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    store = Store.open(f"sqlite:///{cache / 'goldgate' / 'checks.db'}", is_cache=True)
    store.retention.expire(days=_TRAJECTORY_DAYS)
    store.retention.shed(store.retention.usage().trajectories.total() - _TRAJECTORY_BYTES)
    return store


def view_command(run: str, database_url: str | None) -> str:
    if database_url and _CREDENTIALS.search(database_url):
        database_url = "URL"
    where = ["--database-url", database_url] if database_url else []
    return shlex.join(["goldgate", "view", "--run", run, *where])


def use_local(connection: Connection) -> None:
    connection.database_url = open_local_store(None).database.engine.url.render_as_string()


def use_local_if_meant(connection: Connection, rollout: str | None, run: str | None) -> None:
    """Use the local database, unless another, a rollout, a cluster or its run is named."""
    names_cluster = rollout or connection.namespace or connection.context or connection.kubeconfig
    if not connection.database_url and (run.startswith(_LOCAL_IDS) if run else not names_cluster):
        use_local(connection)
