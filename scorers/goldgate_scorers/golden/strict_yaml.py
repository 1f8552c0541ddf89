"""YAML as plain JSON values, built from the parser's events.

PyYAML's own loader keeps the last of two equal keys, expands aliases without bound, makes `no`
false, and holds a tree of nodes many times the size of the file.
"""

import math
import re
import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import yaml

from goldgate_scorers.golden.text import MAX_BYTES, MAX_DEPTH, TOO_DEEP, Keys, error_at

_NUMBER = re.compile(r"-?(0|[1-9][0-9]{0,99})(?P<real>(\.[0-9]+)?([eE][-+]?[0-9]+)?)")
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
    if number := _NUMBER.fullmatch(bare.text):
        value = float(bare.text) if number["real"] else int(bare.text)
        return value if math.isfinite(value) else bare.text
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
