"""`goldgate report`."""

from pathlib import Path
from typing import Annotated

import typer

from goldgate.cli.cluster.connection import Connection, connected
from goldgate.cli.completion import rollout_names
from goldgate.cli.local_runs import use_local_if_meant
from goldgate.cli.output import Format, OutputOption, print_json

app = typer.Typer()

_USUAL_FILE = Path("goldgate-report.html")


@app.command("report")
@connected
def report(
    connection: Connection,
    rollout: Annotated[
        str | None,
        typer.Argument(
            help="Report on this rollout's latest run. Default: the latest `check` or `run`.",
            autocompletion=rollout_names,
        ),
    ] = None,
    run: Annotated[str | None, typer.Option(metavar="ID", help="Report on this run.")] = None,
    files: Annotated[
        list[Path] | None,
        typer.Option(
            "--file",
            "--report",
            metavar="FILE",
            help=f".html, .md or .xml (JUnit). May be repeated. Default: {_USUAL_FILE}.",
        ),
    ] = None,
    output: OutputOption = Format.TEXT,
) -> None:
    """Write a run's report: the verdict, what changed, and trajectories side by side."""
    from goldgate.cli.report_files import report_outputs, write_reports
    from goldgate.manifests.outputs import check_outputs
    from goldgate.queries.report import report_data
    from goldgate.queries.runs import RunChoice
    from goldgate.report.data import Report
    from goldgate.report.words import headline, verdict

    use_local_if_meant(connection, rollout, run)
    paths = files or ([] if output is Format.JSON else [_USUAL_FILE])
    check_outputs(report_outputs(paths))
    choice = RunChoice(run=run, rollout=rollout, namespace=connection.scope)
    answer = connection.ask(report_data, choice)
    found = Report.model_validate(answer)
    write_reports(found, paths)
    if output is Format.JSON:
        print_json(answer)
    else:
        print(f"{verdict(found)}: {headline(found)}")
