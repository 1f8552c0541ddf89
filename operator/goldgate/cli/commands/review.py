"""`goldgate review`."""

from pathlib import Path
from typing import Annotated

import typer

from goldgate.cli.cluster.query_client import Connection
from goldgate.cli.labels.files import read_sheet, write_sheet
from goldgate.cli.labels.reviewing import ask_about
from goldgate.cli.local_runs import LocalOption, use_local
from goldgate.cli.output import Format, OutputOption
from goldgate.gate.findings import counted
from goldgate.queries import labels
from goldgate.report.terminal import plain
from goldgate_scorers.errors import InputError


def review(
    connection: Connection,
    grader: Annotated[
        str | None, typer.Option(metavar="NAME", help="Review only this grader's items.")
    ] = None,
    item: Annotated[
        list[str] | None,
        typer.Option(metavar="ID", help="Review this item, even if it has a label."),
    ] = None,
    limit: Annotated[int, typer.Option(help="The most items to show or export.")] = 100,
    export: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Write an .xlsx or .csv sheet to fill in.")
    ] = None,
    filled: Annotated[
        Path | None, typer.Option("--import", metavar="FILE", help="Store a sheet's labels.")
    ] = None,
    by: Annotated[
        str | None, typer.Option(metavar="NAME", help="Who gave the labels, if not you.")
    ] = None,
    local: LocalOption = False,
    output: OutputOption = Format.TEXT,
) -> None:
    def report(sentence: str, **data: object) -> None:
        output.show(data, plain(sentence))

    if filled and (export or grader or item):
        raise InputError("--import goes with none of --export, --grader and --item")
    given = read_sheet(filled) if filled else None
    if local:
        use_local(connection)
    who = connection.labeller(by)
    if given:
        count = connection.ask_for(labels.add, by=who, labels=given)
    elif not (
        items := connection.ask_for(labels.items, grader=grader, items=item or [], limit=limit)
    ):
        return report("Nothing is waiting for a label.", labelled=0, exported=0, by=who)
    elif export:
        write_sheet(export, items)
        sentence = f"Wrote {counted(len(items), 'item')} to {export}. Fill in the column label."
        return report(sentence, labelled=0, exported=len(items), by=who)
    else:
        count = ask_about(
            items, lambda id, it: connection.ask_for(labels.add, by=who, labels={id: it})
        )
    return report(f"Stored {counted(count, 'label')} by {who}.", labelled=count, exported=0, by=who)
