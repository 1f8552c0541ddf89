"""Finding the runs of `check` and `run` again."""

from typing import Annotated

import typer

from goldgate.cli.cluster.query_client import Connection
from goldgate.cli.local_store import open_local_store

_LOCAL_IDS = ("check-", "score-")


LocalOption = Annotated[
    bool, typer.Option("--local", help="Use the database that `check` keeps in the user's cache.")
]


def use_local(connection: Connection) -> None:
    connection.database_url = open_local_store(None).database.engine.url.render_as_string()


def use_local_if_meant(connection: Connection, rollout: str | None, run: str | None) -> None:
    """Unless a database, a rollout, a cluster or one of a cluster's runs is named."""
    names_cluster = rollout or connection.namespace or connection.context or connection.kubeconfig
    if not connection.database_url and (run.startswith(_LOCAL_IDS) if run else not names_cluster):
        use_local(connection)
