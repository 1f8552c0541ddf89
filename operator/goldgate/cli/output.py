"""What every command shares: `-o json`, exit codes, data on stdout and progress on stderr."""

import io
import json
import logging
import sys
import threading
from collections.abc import Iterable, Sequence
from enum import IntEnum, StrEnum
from typing import Annotated, TextIO

import typer
from pythonjsonlogger.json import JsonFormatter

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


OutputOption = Annotated[Format, typer.Option("--output", "-o", help="The format of stdout.")]


def print_json(data: object) -> None:
    """Of plain values, and of models at any depth."""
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


def progress(message: str) -> None:
    print(plain(message), file=sys.stderr, flush=True)


# Logs in which every line is one JSON object, whoever writes it.

_FIELDS = {
    "timestamp": "time",
    "levelname": "level",
    "name": "logger",
    "exc_info": "traceback",
}
_TRACEBACKS = ("Traceback (", "  + Exception Group Traceback (")


def json_handler() -> logging.Handler:
    """Takes over sys.stderr, where Python reports crashes and libraries print."""
    handler = logging.StreamHandler()
    handler.setFormatter(
        JsonFormatter(["levelname", "name", "message"], rename_fields=_FIELDS, timestamp=True)
    )
    sys.stderr = _AsRecords(handler)
    return handler


class _AsRecords(io.TextIOBase):
    """A line is a record. A traceback comes in pieces, and is one record once it is flushed."""

    def __init__(self, handler: "logging.StreamHandler[TextIO]") -> None:
        self._handler = handler
        self._held = threading.local()

    def write(self, text: str) -> int:
        self._held.text = held = getattr(self._held, "text", "") + text
        if held.endswith("\n") and not held.startswith(_TRACEBACKS):
            self.flush()
        return len(text)

    def flush(self) -> None:
        text, self._held.text = getattr(self._held, "text", "").rstrip(), ""
        if text:
            record = logging.LogRecord("stderr", logging.ERROR, "", 0, text, None, None)
            # Not through the handler, which reports its own failure on sys.stderr.
            self._handler.stream.write(self._handler.format(record) + "\n")
            self._handler.stream.flush()
