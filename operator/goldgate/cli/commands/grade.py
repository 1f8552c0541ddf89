"""`goldgate grade`: score runs that were recorded elsewhere, or a stored run again."""

from dataclasses import replace
from pathlib import Path
from typing import Annotated

import typer

from goldgate.api.suite import LoadedSuite
from goldgate.cli.cluster.query_client import Connection
from goldgate.cli.grades import grade_all, show, show_changes
from goldgate.cli.local_runs import use_local
from goldgate.cli.output import ExitCode, Format, OutputOption, print_json, progress
from goldgate.evaluation.regrading import Regradable, regradable
from goldgate.manifests.reading import read_suite
from goldgate.queries.runs import RunChoice, find_run, judged_in, with_siblings
from goldgate_scorers.errors import InputError
from goldgate_scorers.traces.files import read_recordings
from goldgate_scorers.traces.recording import assign

_LATEST = "latest"


def grade(
    suite: Annotated[Path, typer.Option(help="The EvalSuite.")],
    trajectories: Annotated[
        Path | None, typer.Option(help="Recorded runs, as JSON, JSON Lines or .eval.")
    ] = None,
    case: Annotated[
        str | None, typer.Option(help="Grade runs that name no case against this one.")
    ] = None,
    run: Annotated[
        str | None,
        typer.Option(metavar="ID", help=f"Grade this stored run again, or the {_LATEST}."),
    ] = None,
    database_url: Annotated[
        str | None, typer.Option(metavar="URL", help="Where --run is. Default: the user's cache.")
    ] = None,
    output: OutputOption = Format.TEXT,
) -> None:
    if bool(trajectories) == bool(run) or (run and case):
        raise InputError(f"give either --trajectories FILE, or --run with an id or {_LATEST}")
    loaded = read_suite(suite)
    runs = (
        _recorded(loaded, trajectories, case)
        if trajectories
        else _stored(loaded, run, database_url)
    )
    result = grade_all(loaded, runs, again=bool(run))
    if output is Format.JSON:
        print_json(result)
    else:
        (show_changes if run else show)(result)
    if missing := result["missing"]:
        progress(f"warning: no run of {len(missing)} of the suite's cases, such as {missing[0]}")
    if errors := [trial for trial in result["trials"] if "error" in trial]:
        first = errors[0]
        progress(
            f"error: {len(errors)} of {len(runs)} runs could not be judged; "
            f"case {first['case']}, trial {first['trial']}: {first['error']}"
        )
        raise typer.Exit(ExitCode.ERROR)


def _recorded(suite: LoadedSuite, file: Path, case: str | None) -> list[Regradable]:
    runs = [replace(run, case=run.case or case) for run in read_recordings(file)]
    try:
        return list(map(Regradable, assign(runs, suite.cases)))
    except InputError as error:
        raise InputError(f"{file}: {error}") from None


def _stored(suite: LoadedSuite, id: str | None, database_url: str | None) -> list[Regradable]:
    """Never through the operator, which withholds the very strings whose leak is to be graded."""
    connection = Connection(database_url=database_url)
    if not database_url:
        use_local(connection)
    with connection.opened:
        store = connection.readable_store
        run = judged_in(store, find_run(store, RunChoice(run=None if id == _LATEST else id)))
        found, warnings = regradable(store, with_siblings(store, run), suite)
    for warning in warnings:
        progress(f"warning: {warning}")
    if not found:
        raise InputError(f"run {run.id} has no trajectory of a case that the suite still has")
    return found
