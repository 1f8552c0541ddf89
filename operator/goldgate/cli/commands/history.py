"""`goldgate history`."""

from goldgate.cli.cluster.query_client import Connection
from goldgate.cli.completion import RolloutName
from goldgate.cli.output import Format, OutputOption, print_json, print_table, progress
from goldgate.queries.history import releases
from goldgate.release.history import Period
from goldgate.targets.values import short_name


def history(
    connection: Connection,
    rollout: RolloutName,
    output: OutputOption = Format.TEXT,
) -> None:
    found = connection.ask_for(releases, rollout=rollout)
    if output is Format.JSON:
        print_json(found)
    elif not found:
        progress(f"{rollout} has neither promoted nor measured anything yet.")
    else:
        header = ["MODEL", "FROM", "UNTIL", "OUTCOME", "BY", "REASON", "VERDICT", "RUN"]
        print_table(header, map(_row, found))


def _row(period: Period) -> list[object]:
    times = (time and f"{time[:19]}Z" for time in (period.since, period.until))
    about = period.outcome, period.by, period.reason, period.verdict, period.run
    return [period.model and short_name(period.model), *times, *about]
