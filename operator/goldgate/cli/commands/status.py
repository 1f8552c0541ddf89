"""`goldgate status` and `verify`: showing a rollout, and waiting for it."""

from typing import Annotated

import typer

from goldgate.cli.cluster import (
    Cluster,
    canary_result,
    exit_code,
    print_all,
    print_one,
    until_settled,
)
from goldgate.cli.options import RolloutName, rollout_argument
from goldgate.cli.output import ExitCode, Format, OutputOption
from goldgate.report.words import plain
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
        print_all(cluster, None if all_namespaces else cluster.rollout_namespace, output)
    elif all_namespaces:
        raise InputError("-A lists rollouts: for one of them, give its namespace with -n")
    elif watch:
        settled = until_settled(cluster, rollout, timeout)
        print_one(settled, output)
        raise typer.Exit(exit_code(settled))
    else:
        print_one(cluster.rollout(rollout), output)


# `goldgate verify`.


def verify(
    cluster: Cluster,
    rollout: RolloutName,
    timeout: Annotated[
        float, typer.Option(min=0, metavar="SECONDS", help="Give up waiting after this.")
    ] = 900,
    output: OutputOption = Format.TEXT,
) -> None:
    is_sound, message = canary_result(cluster, rollout, timeout)
    output.show(
        {"rollout": rollout, "ok": is_sound, "message": message}, plain(f"{rollout}: {message}")
    )
    raise typer.Exit(ExitCode.PASS if is_sound else ExitCode.FAIL)
