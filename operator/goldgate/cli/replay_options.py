"""The options that several commands share."""

from pathlib import Path
from typing import Annotated

import typer

Suite = Annotated[Path | None, typer.Option(metavar="FILE", help="A file with an EvalSuite.")]
Manifests = Annotated[
    list[Path] | None,
    typer.Option("--filename", "-f", help="Manifests with an AdapterRollout, in place of --suite."),
]
Rollout = Annotated[
    str | None, typer.Option(metavar="NAME", help="The rollout, if the manifests have several.")
]
BaseModel = Annotated[str | None, typer.Option(help="The model under the adapters.")]
ToolServers = Annotated[
    list[str] | None,
    typer.Option(
        "--tool-server",
        metavar="NAME=COMMAND",
        help="Start one of the suite's tool servers as a stdio program, or give it another URL.",
    ),
]
NoCache = Annotated[bool, typer.Option("--no-cache", help="Reuse no earlier trial.")]
DatabaseUrl = Annotated[
    str | None, typer.Option(metavar="URL", help="Where to keep trials. Default: the user's cache.")
]
Trajectories = Annotated[
    Path | None,
    typer.Option(metavar="FILE", help="Write every trajectory as JSON Lines, for `grade`."),
]
Scores = Annotated[
    Path | None,
    typer.Option(metavar="FILE", help="Write every score as CSV, for `compare` and `power`."),
]
FieldOption = Annotated[
    list[str] | None,
    typer.Option(
        metavar="FIELD=COLUMN",
        help="Where a file of cases keeps a field, such as input=question. Repeatable.",
    ),
]
SheetOption = Annotated[str | None, typer.Option(help="The sheet of a workbook.")]


def field_mapping(pairs: list[str]) -> dict[str, str]:
    fields: dict[str, str] = {}
    for pair in pairs:
        field, _, column = (part.strip() for part in pair.partition("="))
        if not field or not column or field in fields:
            cause = "is mapped twice" if field in fields else "is not FIELD=COLUMN"
            raise typer.BadParameter(f"{pair!r} {cause}", param_hint="--field")
        fields[field] = column
    return fields
