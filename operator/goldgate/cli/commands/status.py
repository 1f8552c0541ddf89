"""`goldgate status`."""

from typing import Annotated

import typer

from goldgate.cli.cluster import watching
from goldgate.cli.cluster.connection import Cluster
from goldgate.cli.completion import rollout_argument
from goldgate.cli.output import Format, OutputOption
from goldgate_scorers.errors import InputError


def status(
    cluster: Cluster,
    rollout: Annotated[
        str | None, rollout_argument("The AdapterRollout. Default: list them all.")
    ] = None,
    watch: Annotated[
        bool,
        typer.Option(
            "--watch", "-w", help="Follow it until it settles, and exit with the outcome."
        ),
    ] = False,
    timeout: Annotated[
        float | None, typer.Option(min=0, metavar="SECONDS", help="Give up watching after this.")
    ] = None,
    all_namespaces: Annotated[
        bool, typer.Option("--all-namespaces", "-A", help="List the rollouts of every namespace.")
    ] = False,
    output: OutputOption = Format.TEXT,
) -> None:
    if rollout is None:
        if watch:
            raise InputError("name the rollout to watch")
        watching.print_all(cluster, None if all_namespaces else cluster.rollout_namespace, output)
    elif all_namespaces:
        raise InputError("-A lists rollouts: for one of them, give its namespace with -n")
    elif watch:
        settled = watching.until_settled(cluster, rollout, timeout)
        watching.print_one(settled, output)
        raise typer.Exit(watching.exit_code(settled))
    else:
        watching.print_one(cluster.rollout(rollout), output)
