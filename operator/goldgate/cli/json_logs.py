"""Logs in which every line is one JSON object, whoever writes it."""

import io
import logging
import sys
import threading
from typing import TextIO

from pythonjsonlogger.json import JsonFormatter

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
