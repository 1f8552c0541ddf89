"""JSON, JSON Lines and YAML within the limits, without duplicate keys, and with line numbers."""

import io
import json
import math
import re
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import yaml

from goldgate_scorers.errors import InputError

MAX_BYTES = 256 * 2**20
MAX_DEPTH = 64
TOO_DEEP = f"values are nested more than {MAX_DEPTH} levels deep"

Keys = tuple[str | int, ...]
"""The way from the top of a document to one of its values."""


def error_at(name: str, line: int, cause: object) -> InputError:
    return InputError(f"{name}:{line}: {cause}")


def check_size(size: int, name: str) -> None:
    if size > MAX_BYTES:
        raise InputError(f"{name}: larger than the limit of {MAX_BYTES // 2**20} MB; split it")


def decode(data: bytes, name: str, *, first_line: int = 1) -> str:
    check_size(len(data), name)
    try:
        return data.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + first_line
        cause = 'not UTF-8 text; save it as UTF-8 (in Excel, "CSV UTF-8" or .xlsx)'
        raise error_at(name, line, cause) from None


def fold(label: str) -> str:
    """A column's name without what people vary: letter case, spaces and punctuation."""
    return "".join(filter(str.isalnum, label.casefold()))


# JSON in which nothing is lost or overflows, and the line that each value is on.

_TOKEN = re.compile(r'"(?>[^"\\]++|\\.)*+"|[\[\]{},]|[^\s\[\]{},:"]+')


def _finite(text: str) -> float:
    if not math.isfinite(number := float(text)):
        raise ValueError(f"{text[:20]} is not a finite number; write null, or put it in quotes")
    return number


def _unique(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(mapping := dict(pairs)) < len(pairs):
        raise ValueError("duplicate key")
    return mapping


DECODER = json.JSONDecoder(object_pairs_hook=_unique, parse_float=_finite, parse_constant=_finite)


def loads(text: str) -> Any:
    """Like json.loads, but every refusal is a JSONDecodeError, which has a line."""
    try:
        value = DECODER.decode(text)
        if text.count("{") + text.count("[") > MAX_DEPTH and _is_too_deep(value):
            raise ValueError(TOO_DEEP)
        if "\\ud" in text or "\\uD" in text:
            # Half a surrogate pair is not text, and cannot be encoded.
            json.dumps(value, ensure_ascii=False).encode()
    except json.JSONDecodeError:
        raise
    except (ValueError, RecursionError) as error:
        # The fast parser does not say where, so a slow one goes over the text again.
        cause, offset = next(_faults(text), (str(error), 0))
        raise json.JSONDecodeError(cause, text, offset) from None
    return value


def json_line_of(text: str, keys: Keys) -> int:
    """The line of the value at keys, or else of the nearest value around it."""
    depth = found = 0
    for path, _, offset in _tokens(text):
        if tuple(path[:depth]) != keys[:depth] or depth == len(keys):
            break
        if tuple(path) == keys[: depth + 1]:
            depth, found = depth + 1, offset
    return text.count("\n", 0, found) + 1


def _is_too_deep(value: Any) -> bool:
    level = [value] if isinstance(value, dict | list) else []
    for _ in range(MAX_DEPTH):
        children = (v.values() if isinstance(v, dict) else v for v in level)
        level = [c for group in children for c in group if isinstance(c, dict | list)]
    return bool(level)


def _tokens(text: str) -> Iterator[tuple[list[str | int], str, int]]:
    """Each scalar and opening bracket with its path and offset. A key comes as ":"."""
    path: list[str | int] = []
    key_is_next = False
    for match in _TOKEN.finditer(text):
        token = match.group()
        if token in ("]", "}"):
            path.pop()
            key_is_next = False
        elif token == ",":
            if isinstance(path[-1], int):
                path[-1] += 1
            else:
                key_is_next = True
        elif key_is_next:
            path[-1], key_is_next = json.loads(token), False
            yield path, ":", match.start()
        else:
            yield path, token, match.start()
            if token in ("[", "{"):
                key_is_next = token == "{"
                path.append("" if key_is_next else 0)


def _faults(text: str) -> Iterator[tuple[str, int]]:
    keys_at_depth: dict[int, set[str | int]] = {}
    for path, token, offset in _tokens(text):
        if token in ("[", "{"):
            keys_at_depth[len(path) + 1] = set()
            if len(path) >= MAX_DEPTH:
                yield TOO_DEEP, offset
            continue
        if token == ":":
            if path[-1] in keys_at_depth[len(path)]:
                yield f"duplicate key {path[-1]!r}", offset
            keys_at_depth[len(path)].add(path[-1])
        try:
            str(path[-1] if token == ":" else DECODER.decode(token)).encode()
        except UnicodeEncodeError:
            yield "a \\u escape is half of a surrogate pair, which is not text", offset
        except ValueError as error:
            yield str(error), offset


# YAML as plain JSON values, built from the parser's events.
#
# PyYAML's own loader keeps the last of two equal keys, expands aliases without bound, makes `no`
# false, and holds a tree of nodes many times the size of the file.

_NUMBER_STARTS = tuple("-0123456789")
_MOST_DIGITS = 100
_WORDS = {"": None, "~": None} | {
    spelling: value
    for word, value in (("null", None), ("true", True), ("false", False))
    for spelling in (word, word.title(), word.upper())
}
_TAGS = {None, "!", *(f"tag:yaml.org,2002:{name}" for name in ("str", "seq", "map"))}
# What a value costs besides its text, so that aliases of empty values count too.
_NODE_SIZE = 8


class Bare(NamedTuple):
    """A key or value written without quotes, whose type is open to interpretation."""

    text: str
    keys: Keys
    line: int
    is_key: bool


Dialect = Callable[[Bare], Any]


def as_written(bare: Bare) -> Any:
    """Numbers as JSON spells them, true, false and null. `no`, `007` and dates stay text."""
    if bare.is_key:
        return bare.text
    if bare.text.startswith(_NUMBER_STARTS):
        with suppress(ValueError):
            number = DECODER.decode(bare.text)
            if isinstance(number, float) or abs(number) < 10**_MOST_DIGITS:
                return number
    return _WORDS.get(bare.text, bare.text)


def load_all(text: str, name: str, dialect: Dialect) -> Iterator[tuple[Any, int]]:
    """Each document that is not empty, with the line that it starts on."""
    try:
        yield from _Builder(text, name, dialect).documents()
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        cause = " ".join(filter(None, (error.problem, error.context)))
        raise error_at(name, line, f"not valid YAML: {cause}") from None
    except yaml.reader.ReaderError as error:
        line = text.encode().count(b"\n", 0, error.position) + 1
        raise error_at(name, line, f"not valid YAML: {error.reason}") from None


def yaml_line_of(text: str, start: int, keys: Keys) -> int:
    """The line of the value at keys in the document at line start, or of the nearest around it."""
    builder = _Builder(text, "", lambda bare: bare.text, watched=keys)
    for _, line in builder.documents():
        if line == start:
            break
    return builder.watched_line or start


@dataclass(slots=True)
class _Anchored:
    value: Any
    size: int
    height: int


class _Builder:
    def __init__(self, text: str, name: str, dialect: Dialect, watched: Keys = ()) -> None:
        # JSON escapes an emoji as two halves, which only the slow parser takes.
        self._has_halves = "\\ud8" in text.lower()
        loader = yaml.SafeLoader if self._has_halves else yaml.CSafeLoader
        self._events: Iterator[Any] = yaml.parse(text, Loader=loader)
        self._name = name
        self._dialect = dialect
        self._anchors: dict[str, _Anchored] = {}
        self._size = 0
        self._deepest = 0
        self._watched = watched
        self.watched_line = 0

    def documents(self) -> Iterator[tuple[Any, int]]:
        for event in self._events:
            if isinstance(event, yaml.NodeEvent):
                self.watched_line = 0
                self._anchors.clear()
                if (value := self._value(event, ())) is not None:
                    yield value, _line(event)

    def _value(self, event: Any, keys: Keys) -> Any:
        if isinstance(event, yaml.AliasEvent):
            return self._alias(event, keys)
        if event.anchor is None:
            return self._node(event, keys)
        size, deepest, self._deepest = self._size, self._deepest, len(keys)
        value = self._node(event, keys)
        self._anchors[event.anchor] = _Anchored(value, self._size - size, self._deepest - len(keys))
        self._deepest = max(deepest, self._deepest)
        return value

    def _node(self, event: Any, keys: Keys) -> Any:
        if event.tag not in _TAGS:
            raise self._error(event, f"the tag {event.tag} is not supported")
        self._size += _NODE_SIZE
        if isinstance(event, yaml.ScalarEvent):
            return self._scalar(event, keys, is_key=False)
        self._reach(event, len(keys) + 1)
        if isinstance(event, yaml.MappingStartEvent):
            return self._mapping(keys)
        items: list[Any] = []
        while not isinstance(event := next(self._events), yaml.SequenceEndEvent):
            items.append(self._value(event, self._enter(event, keys, len(items))))
        return items

    def _scalar(self, event: Any, keys: Keys, *, is_key: bool) -> Any:
        self._size += len(event.value)
        if self._has_halves and event.style == '"':
            try:
                return event.value.encode("utf-16", "surrogatepass").decode("utf-16")
            except UnicodeDecodeError:
                raise self._error(event, "an escape is only half of a character") from None
        if event.style or event.tag:
            return event.value
        return self._dialect(Bare(event.value, keys, _line(event), is_key))

    def _mapping(self, keys: Keys) -> dict[str, Any]:
        own: dict[str, Any] = {}
        merged: dict[str, Any] = {}
        while not isinstance(event := next(self._events), yaml.MappingEndEvent):
            if not isinstance(event, yaml.ScalarEvent):
                raise self._error(event, "a key must be text; put a value with {{ }} in quotes")
            if event.value == "<<" and not event.style:
                bases = self._value(next(self._events), (*keys, "<<"))
                for base in bases if isinstance(bases, list) else [bases]:
                    if not isinstance(base, dict):
                        raise self._error(event, "<< merges only mappings")
                    # Parsers disagree on which of the two wins when << comes second.
                    if clash := own.keys() & base.keys():
                        raise self._error(event, f"<< sets {min(clash)!r} again; put << first")
                    merged = base | merged
                continue
            key = sys.intern(self._scalar(event, keys, is_key=True))
            if key in own:
                raise self._error(event, f"duplicate key {key!r}")
            own[key] = self._value(next(self._events), self._enter(event, keys, key))
        return merged | own if merged else own

    def _alias(self, event: Any, keys: Keys) -> Any:
        if (anchored := self._anchors.get(event.anchor)) is None:
            raise self._error(event, f"*{event.anchor} refers to no complete &{event.anchor} above")
        self._reach(event, len(keys) + anchored.height)
        self._size += anchored.size
        if self._size > MAX_BYTES:
            raise self._error(event, f"aliases expand past the limit of {MAX_BYTES // 2**20} MB")
        return anchored.value

    def _enter(self, event: Any, keys: Keys, key: str | int) -> Keys:
        inner = (*keys, key)
        if inner == self._watched[: len(inner)]:
            self.watched_line = _line(event)
        return inner

    def _reach(self, event: Any, depth: int) -> None:
        if depth > MAX_DEPTH:
            raise self._error(event, TOO_DEEP)
        self._deepest = max(self._deepest, depth)

    def _error(self, event: Any, cause: str) -> Exception:
        return error_at(self._name, _line(event), cause)


def _line(event: Any) -> int:
    return int(event.start_mark.line) + 1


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
        value = loads(first)
    except json.JSONDecodeError as error:
        # Only a line that stops short can be the start of one long document.
        if error.pos < len(first):
            raise _invalid(name, number, error) from None
        yield from _long_documents(decode(data, name), name)
        return
    yield on_line(value, name, number)
    for number, line in lines:
        try:
            yield on_line(loads(line), name, number)
        except json.JSONDecodeError as error:
            raise _invalid(name, number, error) from None


def yaml_documents(data: bytes, name: str, dialect: Dialect = as_written) -> Iterator[Document]:
    """Each document of a YAML file that is not empty."""
    text = decode(data, name)
    # JSON is YAML, but for the two escapes in which it writes an emoji.
    if "\\ud" in text.lower() and text.lstrip().startswith(("{", "[")):
        with suppress(InputError):
            yield from list(json_documents(data, name))
            return
    for value, line in load_all(text, name, dialect):
        yield Document(value, name, partial(yaml_line_of, text, line))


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
    return Document(loads(text), name, lambda keys: above + json_line_of(text, keys))


def _invalid(name: str, line: int, error: json.JSONDecodeError) -> InputError:
    cause = error.msg.removesuffix(" at")
    return error_at(name, line, f"not valid JSON: {cause} at column {error.colno}")
