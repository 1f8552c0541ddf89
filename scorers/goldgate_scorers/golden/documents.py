"""JSON, JSON Lines and YAML within the limits, without duplicate keys, and with line numbers."""

import io
import json
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from goldgate_scorers.errors import InputError
from goldgate_scorers.golden import strict_json, strict_yaml
from goldgate_scorers.golden.text import Keys, check_size, decode, error_at


@dataclass(frozen=True, slots=True)
class Document:
    """A value from a file, which can say where its parts are."""

    value: Any
    name: str
    line_of: Callable[[Keys], int]
    """The line of a part. It may parse the file again, so it is for errors only."""

    def place(self, *keys: str | int) -> str:
        return f"{self.name}:{self.line_of(keys)}"

    def error(self, cause: object, *keys: str | int) -> InputError:
        return InputError(f"{self.place(*keys)}: {cause}")

    def child(self, key: str | int) -> "Document":
        return Document(self.value[key], self.name, partial(_line_below, self.line_of, key))

    def children(self) -> Iterator["Document"]:
        """The items of a list."""
        return map(self.child, range(len(self.value)))


def _line_below(line_of: Callable[[Keys], int], key: str | int, keys: Keys) -> int:
    return line_of((key, *keys))


def on_line(value: Any, name: str, line: int) -> Document:
    return Document(value, name, lambda _: line)


_files_read: ContextVar[list[Path] | None] = ContextVar("files_read", default=None)


@contextmanager
def files_read(paths: list[Path]) -> Iterator[None]:
    """Adds each file that the block reads, so that a command can keep from writing over it."""
    token = _files_read.set(paths)
    try:
        yield
    finally:
        _files_read.reset(token)


def read_file(path: Path) -> bytes:
    """A file's bytes, unless it is past the size limit."""
    if (paths := _files_read.get()) is not None:
        paths.append(path)
    try:
        check_size(path.stat().st_size, str(path))
        return path.read_bytes()
    except OSError as error:
        raise InputError(f"{path}: cannot be read: {error.strerror}") from None


def json_documents(data: bytes, name: str) -> Iterator[Document]:
    """The one document of a JSON file, or each line of JSON Lines, whatever the file's ending."""
    check_size(len(data), name)
    lines = _lines(data, name)
    number, first = next(lines, (0, ""))
    if not first:
        return
    try:
        value = strict_json.loads(first)
    except json.JSONDecodeError as error:
        # Only a line that stops short can be the start of one long document.
        if error.pos < len(first):
            raise _invalid(name, number, error) from None
        yield from _long_documents(decode(data, name), name)
        return
    yield on_line(value, name, number)
    for number, line in lines:
        try:
            yield on_line(strict_json.loads(line), name, number)
        except json.JSONDecodeError as error:
            raise _invalid(name, number, error) from None


def yaml_documents(
    data: bytes, name: str, dialect: strict_yaml.Dialect = strict_yaml.as_written
) -> Iterator[Document]:
    """Each document of a YAML file that is not empty."""
    text = decode(data, name)
    # JSON is YAML, but for the two escapes in which it writes an emoji.
    if "\\ud" in text.lower() and text.lstrip().startswith(("{", "[")):
        with suppress(InputError):
            yield from list(json_documents(data, name))
            return
    for value, line in strict_yaml.load_all(text, name, dialect):
        yield Document(value, name, partial(strict_yaml.yaml_line_of, text, line))


def _lines(data: bytes, name: str) -> Iterator[tuple[int, str]]:
    # Bytes split at LF alone; str.splitlines would also split at a U+2028 inside a string.
    for number, line in enumerate(io.BytesIO(data), start=1):
        if text := decode(line, name, first_line=number).rstrip():
            yield number, text


def _long_documents(text: str, name: str) -> Iterator[Document]:
    """One indented document, or several in a row, as jq and OpenTelemetry's SDK print them."""
    try:
        yield _whole(text, name, 0)
    except json.JSONDecodeError as error:
        if error.msg != "Extra data":
            raise _invalid(name, error.lineno, error) from None
        above = 0
        for part in re.split(r"(?m)(?<=^\}\n)|(?<=^\}\r\n)", text):
            try:
                yield from [_whole(part, name, above)] if part.strip() else ()
            except json.JSONDecodeError as fault:
                raise _invalid(name, above + fault.lineno, fault) from None
            above += part.count("\n")


def _whole(text: str, name: str, above: int) -> Document:
    return Document(
        strict_json.loads(text), name, lambda keys: above + strict_json.json_line_of(text, keys)
    )


def _invalid(name: str, line: int, error: json.JSONDecodeError) -> InputError:
    cause = error.msg.removesuffix(" at")
    return error_at(name, line, f"not valid JSON: {cause} at column {error.colno}")
