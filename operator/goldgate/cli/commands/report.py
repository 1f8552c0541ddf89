"""`goldgate report`."""

from pathlib import Path
from typing import Annotated

import typer

from goldgate.cli.cluster.query_client import Connection
from goldgate.cli.completion import rollout_argument
from goldgate.cli.local_runs import use_local_if_meant
from goldgate.cli.output import Format, OutputOption
from goldgate.cli.report_files import report_outputs, write_reports
from goldgate.manifests.outputs import check_outputs
from goldgate.queries.report import report_data
from goldgate.report.words import headline, verdict

_USUAL_FILE = Path("goldgate-report.html")


def report(
    connection: Connection,
    rollout: Annotated[
        str | None,
        rollout_argument(
            "Report on this rollout's latest run. Default: the latest `check` or `run`."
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
    use_local_if_meant(connection, rollout, run)
    paths = files or ([] if output is Format.JSON else [_USUAL_FILE])
    check_outputs(report_outputs(paths))
    found = connection.ask_for(report_data, run=run, rollout=rollout)
    write_reports(found, paths)
    output.show(found, f"{verdict(found)}: {headline(found)}")
