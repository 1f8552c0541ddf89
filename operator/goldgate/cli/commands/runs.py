"""`goldgate explain`, `report` and `history`: reading what was decided."""

from pathlib import Path
from typing import Annotated

import typer

from goldgate.cli.cluster import Connection
from goldgate.cli.local_store import use_local_if_meant
from goldgate.cli.options import RolloutName, rollout_argument
from goldgate.cli.output import Format, OutputOption
from goldgate.cli.report_files import report_outputs, write_reports
from goldgate.manifests.outputs import check_outputs
from goldgate.queries.explanations import explanation
from goldgate.queries.report import report_data
from goldgate.queries.rollouts import releases
from goldgate.release.history import Period
from goldgate.report.status import explanation_text
from goldgate.report.words import headline, verdict
from goldgate.targets.serving import short_names

_LATEST = "this rollout's latest run. Default: the latest `check` or `run`."
_USUAL_FILE = Path("goldgate-report.html")


def explain(
    connection: Connection,
    rollout: Annotated[str | None, rollout_argument(f"Explain {_LATEST}")] = None,
    run: Annotated[str | None, typer.Option(metavar="ID", help="Explain this run.")] = None,
    cases: Annotated[int, typer.Option(min=0, max=100, help="How many worst cases to show.")] = 5,
    output: OutputOption = Format.TEXT,
) -> None:
    use_local_if_meant(connection, rollout, run)
    answer = connection.ask_for(explanation, run=run, rollout=rollout, cases=cases)
    output.show(answer, explanation_text(answer))


def report(
    connection: Connection,
    rollout: Annotated[str | None, rollout_argument(f"Report on {_LATEST}")] = None,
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


def history(
    connection: Connection, rollout: RolloutName, output: OutputOption = Format.TEXT
) -> None:
    found = connection.ask_for(releases, rollout=rollout)
    nothing = f"{rollout} has neither promoted nor measured anything yet."
    names = short_names(period.model for period in found)
    rows = ([names.get(period.model), *_row(period)] for period in found)
    output.table(found, "MODEL FROM UNTIL OUTCOME BY REASON VERDICT RUN", rows, nothing)


def _row(period: Period) -> list[object]:
    times = (time and f"{time[:19]}Z" for time in (period.since, period.until))
    about = period.outcome, period.by, period.reason, period.verdict, period.run
    return [*times, *about]
