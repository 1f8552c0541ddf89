"""`goldgate audit`."""

import io
import json
import sys
from collections import deque
from collections.abc import Iterator
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from goldgate.cli.cluster import auditing
from goldgate.cli.cluster.auditing import (
    EXPORT,
    flattened,
    parse_time,
    read_rows,
    write_csv,
    write_json_lines,
)
from goldgate.cli.cluster.query_client import Connection
from goldgate.cli.completion import rollout_argument
from goldgate.cli.output import ExitCode, Format, OutputOption, print_json, print_table, progress
from goldgate.gate.decision import Decision, Verdict
from goldgate.gate.findings import counted
from goldgate.manifests.outputs import Output, write_whole
from goldgate.release.audit import AuditAction, AuditRow
from goldgate.report.terminal import paragraphs, plain
from goldgate.report.text import decision_text
from goldgate.store.audit_search import RowFilter
from goldgate.targets.values import short_name
from goldgate_scorers.errors import InputError

audit = typer.Typer()

AllNamespaces = Annotated[
    bool,
    typer.Option(
        "--all-namespaces",
        "-A",
        help="Read every namespace. This is the default with --database-url.",
    ),
]
Since = Annotated[
    str | None,
    typer.Option(
        metavar="WHEN", help="Leave out older rows: an age such as 7d, or a date or time in UTC."
    ),
]
Until = Annotated[
    str | None,
    typer.Option(metavar="WHEN", help="Leave out later rows. A date alone includes that day."),
]


class ExportFormat(StrEnum):
    CSV = "csv"
    JSONL = "jsonl"


@audit.command("list")
def list_rows(
    connection: Connection,
    rollout: Annotated[
        str | None, rollout_argument("Show only the rows of this rollout, suite or policy.")
    ] = None,
    run: Annotated[
        str | None, typer.Option(metavar="ID", help="Show only the rows of this run.")
    ] = None,
    action: Annotated[
        str | None, typer.Option(help="Show only this action, such as Decide or Patch.")
    ] = None,
    verdict: Annotated[
        str | None, typer.Option(help="Show only this verdict, such as Fail.")
    ] = None,
    candidate: Annotated[
        str | None,
        typer.Option(metavar="TEXT", help="Show only candidates with this in their name or URI."),
    ] = None,
    since: Since = None,
    until: Until = None,
    last: Annotated[
        int | None, typer.Option(min=1, metavar="N", help="Show only this many of the newest rows.")
    ] = None,
    all_namespaces: AllNamespaces = False,
    output: OutputOption = Format.TEXT,
) -> None:
    """List decisions and changes, oldest first."""
    namespace = None if all_namespaces else connection.scope
    chosen = {"action": _one_of(AuditAction, action), "verdict": _one_of(Verdict, verdict)}
    wanted = {"namespace": namespace, "name": rollout, "run": run, "candidate": candidate}
    rows = deque(_rows(connection, since, until, **wanted, **chosen), last)

    def cells(row: AuditRow) -> list[object]:
        name = row.name if namespace else f"{row.tenant or row.namespace}/{row.name}"
        what = row.action, row.verdict, row.reason, row.candidate and short_name(row.candidate)
        return [row.sequence, f"{row.time[:19]}Z", name, *what, row.actor, row.run]

    if output is Format.JSON:
        print_json([row.listed() for row in rows])
    elif not rows:
        progress(f"No rows match in namespace {namespace}." if namespace else "No rows match.")
    else:
        header = ["ROW", "TIME", "NAME", "ACTION", "VERDICT", "REASON", "CANDIDATE", "BY", "RUN"]
        print_table(header, map(cells, rows))


@audit.command("show")
def show(
    connection: Connection,
    row: Annotated[int, typer.Argument(min=1, max=2**31 - 1, help="The row's number.")],
    output: OutputOption = Format.TEXT,
) -> None:
    """Show one row in full."""
    found = next(read_rows(connection, RowFilter(sequence=row)), None)
    if found is None:
        raise InputError(f"there is no row {row}: `goldgate audit list` has their numbers")
    if output is Format.JSON:
        print_json(found.listed())
        return
    values = flattened(found)
    first = ("sequence", "time", "action", "verdict", "reason", "message", "actor")
    for name in dict.fromkeys([*first, *values]):
        if (value := values[name]) not in (None, "") and name != "findings":
            text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
            print(plain(f"{name + ':':15}{text}"))
    if decision := found.details.get("decision"):
        print(f"\n{decision_text(Decision.model_validate(decision))}")


@audit.command("export")
def export(
    connection: Connection,
    file: Annotated[Path | None, typer.Argument(help="The file to write. Default: stdout.")] = None,
    form: Annotated[
        ExportFormat | None,
        typer.Option(
            "--format",
            case_sensitive=False,
            help="The file's format. Default: by its ending, or else csv.",
        ),
    ] = None,
    rollout: Annotated[
        str | None, typer.Option(metavar="NAME", help="Export only the rows of this rollout.")
    ] = None,
    since: Since = None,
    until: Until = None,
    all_namespaces: AllNamespaces = False,
    output: OutputOption = Format.TEXT,
) -> None:
    """Write rows as CSV that is safe in a spreadsheet, or in full as JSON Lines."""
    namespace = None if all_namespaces else connection.scope
    rows = list(_rows(connection, since, until, namespace=namespace, name=rollout))
    named_json = file is not None and "json" in file.suffix.lower()
    is_csv = form is ExportFormat.CSV or (form is None and not named_json)
    write = write_csv if is_csv else write_json_lines
    if file is None and output is Format.JSON:
        print_json([row.listed() for row in rows])
    elif file is None:
        write(rows, sys.stdout)
    else:
        write(rows, text := io.StringIO())
        # Without the byte order mark, Excel misreads all but ASCII.
        data = text.getvalue().encode("utf-8-sig" if is_csv else "utf-8")
        write_whole([(Output(file, EXPORT), [data])])
        progress(f"{file} has {len(rows):,} rows of {namespace or 'all namespaces'}")
        if output is Format.JSON:
            print_json({"file": str(file), "rows": len(rows)})


@audit.command("verify")
def verify(
    connection: Connection,
    anchor: Annotated[
        str | None,
        typer.Option(
            metavar="ROW:HASH",
            help="A head that an earlier verify printed, to detect removed rows. Default: the"
            " cluster's.",
        ),
    ] = None,
    output: OutputOption = Format.TEXT,
) -> None:
    """Check the whole table's chain, and recompute every verdict. Exit code 1 on a fault."""
    known = None if anchor is None else auditing.parse_anchor(anchor)
    if known is None and not (connection.database_url or connection.tenant):
        known = auditing.cluster_anchor(connection)
    result = auditing.verify_table(connection, known)
    found = counted(len(result.faults), "fault") if result.faults else "No faults"
    count = f"{found} in {counted(result.rows, 'row')} and {counted(result.decisions, 'verdict')}."
    head = [] if result.namespace else [f"The head is {result.head}"]
    output.show(result.to_json(), paragraphs([*result.faults, count, *head]))
    if result.namespace:
        progress(
            f"Only the rows of namespace {result.namespace} were checked, each by itself. Removed"
            " rows show only in the whole chain, which takes the operator-wide reader."
        )
    elif not result.anchored:
        progress(
            "Truncation was not checked, nor a chain rewritten whole: there is no anchor. Give"
            " --anchor the ConfigMap goldgate-audit-head's sequence:hash, or an earlier head."
        )
    raise typer.Exit(ExitCode.PASS if result.ok else ExitCode.FAIL)


def _rows(
    connection: Connection, since: str | None, until: str | None, **equal: str | None
) -> Iterator[AuditRow]:
    span = {
        "since": since and parse_time(since, "since"),
        "until": until and parse_time(until, "until"),
    }
    wanted = RowFilter.model_validate(span | equal)
    return read_rows(connection, wanted)


def _one_of(choices: type[StrEnum], word: str | None) -> str | None:
    found = next((each.value for each in choices if each.lower() == (word or "").lower()), None)
    if word and not found:
        raise InputError(f"{word} is none of {', '.join(choices)}")
    return found
