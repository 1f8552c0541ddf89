"""Long text is stored once, however many cases, suites and trajectories have it.

In a stored JSON document, the string "\\u0000" + DIGEST stands for the JSON in that row of `texts`.
"""

import base64
import hashlib
import re
import zlib
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

from pydantic_core import from_json, to_json
from sqlalchemy import Connection, bindparam, select, update

from goldgate.store.database import Database
from goldgate.store.schema import texts

_LONG = 512
_MARK = "\0"
_REFERENCE = re.compile(r'"(?<!\\")\\u0000([-\w]{32})"')
_DIGESTS_PER_QUERY = 2000
_WITH_DIGESTS = select(texts.c.digest, texts.c.data).where(texts.c.digest.in_(bindparam("digests")))


class Packer:
    """Gathers the texts that it takes out of documents."""

    def __init__(self) -> None:
        self.texts: dict[str, bytes] = {}
        self._references: dict[str, str] = {}

    def pack(self, document: str) -> str:
        if len(document) < _LONG and "\\u0000" not in document:
            return document
        return to_json(self.packed(from_json(document))).decode()

    def packed(self, value: Any) -> Any:
        """A JSON value, with references in place of its long strings."""
        if isinstance(value, str):
            # One that begins like a reference is taken out too, so that nobody can forge one.
            if len(value) < _LONG and not value.startswith(_MARK):
                return value
            if value not in self._references:
                self._references[value] = self.set_apart(value)
            return self._references[value]
        if isinstance(value, list):
            return [self.packed(each) for each in value]
        if isinstance(value, dict):
            return {self.packed(key): self.packed(each) for key, each in value.items()}
        return value

    def set_apart(self, value: Any) -> str:
        """The reference to a string, or to a value that is packed already."""
        data = to_json(value)
        digest = base64.urlsafe_b64encode(hashlib.sha256(data).digest()[:24]).decode()
        self.texts[digest] = data
        return _MARK + digest


def references_in(document: str) -> set[str]:
    return set(_REFERENCE.findall(document)) if "\\u0000" in document else set()


class TextStore:
    def __init__(self, database: Database) -> None:
        self._database = database

    def add(
        self, connection: Connection, new: Mapping[str, bytes], namespace: str, *, permanent: bool
    ) -> None:
        """A suite's are permanent. The others last while a trajectory uses them."""
        known: set[str] = set()
        for digests in _batches(list(new)):
            wanted = texts.c.digest.in_(digests)
            if permanent:
                connection.execute(
                    update(texts).where(wanted, ~texts.c.permanent).values(permanent=True)
                )
            known.update(connection.scalars(select(texts.c.digest).where(wanted)))
        compressed = ((d, zlib.compress(data, 3)) for d, data in new.items() if d not in known)
        shared = {"namespace": namespace, "permanent": permanent}
        rows = [{"digest": d, "size": len(data), "data": data, **shared} for d, data in compressed]
        if rows:
            connection.execute(self._database.insert_new(texts), rows)

    def shallow(self, document: str) -> str:
        """What it stands for, if it is one reference. The references in that stay."""
        if not (reference := _REFERENCE.fullmatch(document)):
            return document
        return _opened(self._fetched([reference[1]])[reference[1]])

    def within(self, documents: Iterable[str]) -> set[str]:
        """The digests of all that they refer to, at any depth."""
        found: set[str] = set()
        new = set().union(*map(references_in, documents))
        while new:
            found |= new
            deeper: set[str] = set()
            for digest in new:
                for data in self._fetched([digest]).values():
                    deeper |= set() if (text := _opened(data))[0] == '"' else references_in(text)
            new = deeper - found
        return found

    def unpack(self, document: str) -> str:
        return self.unpacker([document])(document)

    def unpacker(self, documents: Iterable[str]) -> Callable[[str], str]:
        """For any of these, with few queries. It raises KeyError if a text is gone."""
        stored = self._fetched(set().union(*map(references_in, documents)))
        return lambda document: self._whole(document, stored, {})

    def _whole(self, document: str, stored: dict[str, bytes], opened: dict[str, str]) -> str:
        def text_of(reference: re.Match[str]) -> str:
            digest = reference[1]
            if digest not in opened:
                text = _opened(stored[digest])
                # What a string holds is never a reference.
                opened[digest] = text if text[0] == '"' else self._whole(text, stored, opened)
            return opened[digest]

        if not (digests := references_in(document)):
            return document
        if missing := digests.difference(stored):
            stored |= self._fetched(missing)
        return _REFERENCE.sub(text_of, document)

    def _fetched(self, digests: Iterable[str]) -> dict[str, bytes]:
        stored: dict[str, bytes] = {}
        for wanted in _batches(list(digests)):
            with self._database.reading() as connection:
                stored |= dict(connection.execute(_WITH_DIGESTS, {"digests": wanted}).all())
        return stored


def _opened(data: bytes) -> str:
    try:
        return zlib.decompress(data).decode()
    except zlib.error as error:
        raise ValueError("a stored text is damaged") from error


def _batches(digests: list[str]) -> Iterator[list[str]]:
    step = _DIGESTS_PER_QUERY
    return (digests[start : start + step] for start in range(0, len(digests), step))
