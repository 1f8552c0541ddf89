"""`goldgate baseline`."""

from pathlib import Path
from typing import Annotated

import typer

from goldgate.api.actions import Action, Verb
from goldgate.api.baseline_file import BaselineFile
from goldgate.cli.cluster.acting import act
from goldgate.cli.cluster.connection import Cluster
from goldgate.cli.cluster.pinning import model_to_pin, pin_data, pinned_file
from goldgate.cli.cluster.query_client import Connection
from goldgate.cli.commands.actions import Timeout, Why
from goldgate.cli.completion import RolloutName
from goldgate.cli.output import Format, OutputOption, print_json, progress
from goldgate.manifests.baseline_files import baseline_text, read_baseline_file, write_baseline_file
from goldgate.report.standing import baseline_summary

baseline = typer.Typer()


@baseline.command("show")
def show(connection: Connection, rollout: RolloutName, output: OutputOption = Format.TEXT) -> None:
    """Show the pinned baseline, what is serving and what was refused."""
    file = pinned_file(connection, rollout)
    output.show(file.to_json(), baseline_summary(file))


@baseline.command("export")
def export(
    connection: Connection,
    rollout: RolloutName,
    file: Annotated[Path | None, typer.Argument(help="Default: stdout.")] = None,
    output: OutputOption = Format.TEXT,
) -> None:
    """Write the file for Git that `check --baseline-file` and `baseline import` read."""
    pinned = pinned_file(connection, rollout)
    if pinned.scores is None:
        progress("The baseline has no scores yet, so `goldgate check` will replay it.")
    if file is None:
        print(baseline_text(pinned), end="")
        return
    write_baseline_file(file, pinned)
    progress(f"{file} pins {pinned.baseline.name}")
    if output is Format.JSON:
        print_json(pinned.to_json())


@baseline.command("set")
def set_baseline(
    connection: Connection,
    rollout: RolloutName,
    model: Annotated[str, typer.Argument(help="URI, URI#sha256=DIGEST, or a served name.")],
    reason: Why = "",
    timeout: Timeout = 30,
    output: OutputOption = Format.TEXT,
) -> None:
    """Pin another baseline. A candidate that is not yet promoted is judged afresh."""
    chosen = model_to_pin(connection, connection.rollout(rollout), model)
    if chosen.sha256:
        progress(f"Pinning {chosen.value}")
    elif chosen.uri:
        progress(
            f"The gate has never hashed {chosen.uri}, so it pins whatever is there at the next"
            " promotion. `goldgate digest` prints a value that pins the bytes now."
        )
    data = pin_data(BaselineFile(baseline=chosen))
    act(connection, rollout, Action(Verb.PIN, reason=reason, data=data), timeout, output)


@baseline.command("import")
def import_baseline(
    cluster: Cluster,
    rollout: RolloutName,
    file: Annotated[Path, typer.Argument(help="A file that `goldgate baseline export` wrote.")],
    reason: Why = "",
    timeout: Timeout = 30,
    output: OutputOption = Format.TEXT,
) -> None:
    """Restore the baseline, what was refused and, in a new cluster, what was serving."""
    data = pin_data(read_baseline_file(file))
    act(cluster, rollout, Action(Verb.PIN, reason=reason, data=data), timeout, output)
