from typing import Annotated

import typer

from goldgate.cli.cluster.connection import Connection, connected
from goldgate.cli.output import Format, OutputOption, print_json

app = typer.Typer()
database = typer.Typer(
    help="Move the operator's database, or a namespace's history.", no_args_is_help=True
)
app.add_typer(database, name="database")


@database.command("carry")
@connected
def carry(
    connection: Connection,
    reason: Annotated[str, typer.Option(help="Why, for the audit table.", show_default=False)],
    output: OutputOption = Format.TEXT,
) -> None:
    """Give a new namespace the history of the last one of its name. Needs the database's URL."""
    from goldgate.kube.client import NAMESPACE
    from goldgate_scorers.errors import InputError

    if not (name := connection.namespace):
        raise InputError("name the namespace with -n")
    if not reason.strip():
        raise InputError("--reason is empty")
    store = connection.writable_store
    found = connection.call(connection.kube.get(NAMESPACE, "", name))
    if found is None:
        raise InputError(f"there is no namespace {name}: create it first")
    uid, created = found["metadata"]["uid"], found["metadata"]["creationTimestamp"]
    is_carried = store.carry(name, uid, created, by=connection.cluster_user(), reason=reason)
    if output is Format.JSON:
        print_json({"namespace": name, "carried": is_carried})
    else:
        print(f"The namespace {name} has the history {'now' if is_carried else 'already'}.")


@database.command("copy")
def copy(
    source: Annotated[
        str, typer.Option("--from", metavar="URL", help="Such as sqlite:////data/goldgate.db.")
    ],
    target: Annotated[
        str,
        typer.Option(
            "--to", envvar="GOLDGATE_COPY_TO", metavar="URL", help="A new, empty database."
        ),
    ],
    output: OutputOption = Format.TEXT,
) -> None:
    """Copy everything, such as from SQLite to PostgreSQL. Stop the operator first."""
    from goldgate.store.copying import copy_store

    counts, head = copy_store(source, target)
    if output is Format.JSON:
        print_json({"rows": counts, "head": f"{head.sequence}:{head.hash}"})
    else:
        print(f"Copied {sum(counts.values()):,} rows. The audit chain is intact up to row", end=" ")
        print(f"{head.sequence:,}.")
