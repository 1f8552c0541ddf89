"""`goldgate verify`."""

from typing import Annotated

import typer

from goldgate.cli.cluster.connection import Cluster
from goldgate.cli.cluster.watching import canary_result
from goldgate.cli.completion import RolloutName
from goldgate.cli.output import ExitCode, Format, OutputOption
from goldgate.report.terminal import plain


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
