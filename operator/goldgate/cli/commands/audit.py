"""`goldgate audit`."""

from typing import Annotated

import typer

from goldgate.cli.output import Format, OutputOption, print_json, print_table

app = typer.Typer()
audit = typer.Typer(help="Read and verify the audit table.", no_args_is_help=True)
app.add_typer(audit, name="audit")


@audit.command("list")
def list_rows(
    database_url: Annotated[str, typer.Option(envvar="GOLDGATE_DATABASE_URL", metavar="URL")],
    output: OutputOption = Format.TEXT,
) -> None:
    """Every decision and change, oldest first."""
    from goldgate.store.store import Store

    rows = list(Store.open(database_url, create=False).audit_rows())
    if output is Format.JSON:
        print_json([row.listed() for row in rows])
        return
    print_table(
        ["ROW", "TIME", "NAME", "ACTION", "VERDICT", "REASON", "CANDIDATE", "BY"],
        (
            [
                r.sequence,
                f"{r.time[:19]}Z",
                r.name,
                r.action,
                r.verdict,
                r.reason,
                r.candidate,
                r.actor,
            ]
            for r in rows
        ),
    )
