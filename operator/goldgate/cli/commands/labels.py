"""`goldgate review` and `calibrate`."""

from pathlib import Path
from typing import Annotated, Any

import typer

from goldgate.cli.cluster import Connection
from goldgate.cli.labels import ask_about, compare_columns, read_sheet, write_sheet
from goldgate.cli.local_store import LocalOption, use_local
from goldgate.cli.output import Format, OutputOption, print_json, print_table
from goldgate.gate.decision import counted
from goldgate.queries import labels
from goldgate.report.words import plain
from goldgate_scorers.errors import InputError

_MOST_SHOWN = 20
_NO_VERDICT = "(empty)"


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


def calibrate(
    connection: Connection,
    file: Annotated[
        Path | None,
        typer.Argument(metavar="[LABELS]", help="A .csv or .xlsx table. Default: stored labels."),
    ] = None,
    human: Annotated[
        str | None, typer.Option(metavar="COLUMN", help="The column with people's labels.")
    ] = None,
    judge: Annotated[
        str | None, typer.Option(metavar="COLUMN", help="The column with the grader's labels.")
    ] = None,
    where: Annotated[
        list[str] | None,
        typer.Option(
            metavar="COLUMN=VALUE", help="Use only the rows with this value in this column."
        ),
    ] = None,
    grader: Annotated[
        str | None, typer.Option(metavar="NAME", help="Use only this grader's stored labels.")
    ] = None,
    max_age_days: Annotated[
        int | None,
        typer.Option(metavar="DAYS", help="Leave out stored labels that are older than this."),
    ] = None,
    local: LocalOption = False,
    output: OutputOption = Format.TEXT,
) -> None:
    if file and human and judge and not (grader or max_age_days or local):
        result = compare_columns(file, human, judge, where or [])
        return print_json(result) if output is Format.JSON else _show(result)
    if file or human or judge or where:
        raise InputError(
            "give a file with --human, --judge and any --where; or none of these, for stored labels"
        )

    if local:
        use_local(connection)
    results = connection.ask_for(labels.agreements, grader=grader, max_age_days=max_age_days)
    if output is Format.JSON:
        return print_json(results)
    for position, each in enumerate(results):
        kind = f"judge {each.model}" if each.model else "code"
        title = f"{each.grader} ({kind}, version {each.identity[:8]})"
        print("\n" * bool(position) + plain(f"{title}, labelled by {', '.join(each.labelled_by)}"))
        _show(each.model_dump(mode="json"))
    return None if results else print("There are no labels yet: give some with `goldgate review`.")


def _show(result: dict[str, Any]) -> None:
    items, disagreements = result["items"], result["disagreements"]
    agreed = f"{items - len(disagreements):,} of {items:,}"
    if "labelledBy" in result:
        print(f"Agreement {result['agreement']:.1%} in the whole run, from {agreed} in the sample")
    else:
        print(f"Agreement {result['agreement']:.1%}: {agreed}")
    if result["kappa"] is None:
        print("No kappa: every label is the same, so the agreement shows nothing")
    else:
        low, high = result["interval"]
        print(f"Cohen's kappa {result['kappa']:.3f} (95% interval {low:.3f} to {high:.3f})")
    if result["failuresCaught"] is not None:
        print(f"It catches {result['failuresCaught']:.1%} of what people fail")
    classes = [name or _NO_VERDICT for name in result["classes"]]
    print()
    print_table(
        ["HUMAN \\ JUDGE", *map(plain, classes)],
        ([name, *row] for name, row in zip(classes, result["confusion"], strict=True)),
    )
    if disagreements:
        print()
        print_table(
            [key.upper() for key in disagreements[0]],
            (
                [*(each | {"judge": each["judge"] or _NO_VERDICT}).values()]
                for each in disagreements[:_MOST_SHOWN]
            ),
        )
    if len(disagreements) > _MOST_SHOWN:
        print(f"and {len(disagreements) - _MOST_SHOWN:,} more with -o json")
