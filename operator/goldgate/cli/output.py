"""What every command shares: `-o json`, exit codes, data on stdout and progress on stderr."""

import json
from collections.abc import Iterable, Sequence
from enum import IntEnum, StrEnum
from typing import Annotated

import typer

from goldgate.library.stderr import progress as progress
from goldgate.report.words import columns, plain


class ExitCode(IntEnum):
    PASS = 0
    FAIL = 1
    INVALID = 2
    INCONCLUSIVE = 3
    ERROR = 4


class Format(StrEnum):
    TEXT = "text"
    JSON = "json"

    def show(self, data: object, text: str) -> None:
        if self is Format.JSON:
            print_json(data)
        else:
            print(text)

    def table(
        self, data: object, header: str, rows: Iterable[Sequence[object]], if_empty: str
    ) -> None:
        """Show `data` as JSON, or else its rows under the words of `header`."""
        if self is Format.JSON:
            print_json(data)
        elif data:
            print_table(header.split(), rows)
        else:
            progress(if_empty)


OutputOption = Annotated[Format, typer.Option("--output", "-o", help="The format of stdout.")]


def print_json(data: object) -> None:
    """Print plain values, and models at any depth, as JSON."""
    text = json.dumps(
        data,
        indent=2,
        ensure_ascii=False,
        allow_nan=False,
        default=lambda m: m.model_dump(mode="json"),
    )
    print(text)


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Columns in the manner of kubectl."""
    lines = [list(header), *(["-" if c is None else plain(c) for c in row] for row in rows)]
    print(*columns(lines), sep="\n")
