"""Each version of a suite, for good, and the long texts that suites and trajectories share."""

import base64
import hashlib
import json
import re
import zlib
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import lru_cache
from typing import Any, overload

from pydantic import TypeAdapter, field_serializer
from pydantic_core import from_json, to_json
from sqlalchemy import ColumnElement, Connection, select, update

from goldgate.api.suite import LoadedSuite
from goldgate.gate.evidence import CaseInfo
from goldgate.release.runs import case_infos, digest_of_suite, suite_digest
from goldgate.store.database import Database, batches
from goldgate.store.schema import suites, texts
from goldgate_scorers.cases import Case
from goldgate_scorers.graders.judge import NamedJudge
from goldgate_scorers.graders.registry import judges_in
from goldgate_scorers.withholding import Withholder

# Long text is stored once, however many cases, suites and trajectories have it.
#
# In stored JSON, the string "\u0000" + DIGEST stands for the JSON in that row of `texts`.

_LONG = 512
_MARK = "\0"
_REFERENCE = re.compile(r'"(?<!\\")\\u0000([-\w]{32})"')
_DIGESTS_PER_QUERY = 2000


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
        """Store texts. A suite's are permanent, and others last while a trajectory uses them."""
        known: set[str] = set()
        for digests in batches(new, _DIGESTS_PER_QUERY):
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
        """Resolve a document that is one reference, and leave the references within it."""
        if not (reference := _REFERENCE.fullmatch(document)):
            return document
        return _opened(self._fetched([reference[1]])[reference[1]])

    def within(self, documents: Iterable[str]) -> set[str]:
        """The digests of all texts that the documents refer to, at any depth."""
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
        """A function that unpacks any of these documents. It raises KeyError if a text is gone."""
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
        query, stored = select(texts.c.digest, texts.c.data), dict[str, bytes]()
        for wanted in batches(digests, _DIGESTS_PER_QUERY):
            stored |= dict(self._database.rows(query.where(texts.c.digest.in_(wanted))))
        return stored


def _opened(data: bytes) -> str:
    try:
        return zlib.decompress(data).decode()
    except zlib.error as error:
        raise ValueError("a stored text is damaged") from error


_CASES = TypeAdapter(list[CaseInfo])
_TRAITS = TypeAdapter(list[tuple[frozenset[str], frozenset[str], int]])
_BASICS = {"__all__": {"id", "capability", "must_pass", "metrics"}}
_IN_EARLIER_COLUMNS = {"__all__": {*_BASICS["__all__"], "guards", "components", "decoys"}}
_CASES_PER_QUERY = 100
# A transaction is written to SQLite's log first, which must fit in the volume's reserve.
_BYTES_PER_WRITE = 4 * 2**20

Part = tuple[dict[str, bytes], dict[str, str] | None]
"""Some texts of a snapshot and, with the last of them, its row."""


def snapshot_parts(suite: LoadedSuite, digest: str) -> Iterator[Part]:
    packer, references, size = Packer(), [], 0
    for case in suite.cases:
        text = case.model_dump_json(exclude_defaults=True)
        references.append(packer.set_apart(packer.packed(from_json(text))))
        if (size := size + len(text)) > _BYTES_PER_WRITE:
            yield packer.texts, None
            packer, size = Packer(), 0
    rest = suite.model_copy(update={"cases": []}).model_dump_json(exclude_defaults=True)
    infos = case_infos(suite)
    columns = {
        "suite": packer.packed(from_json(rest)) | {"cases": references},
        "cases": packer.packed(_CASES.dump_python(infos, mode="json", include=_BASICS)),
        **{name: packer.packed(from_json(text)) for name, text in _traits(infos).items()},
    }
    row = {name: to_json(packer.set_apart(value)).decode() for name, value in columns.items()}
    yield packer.texts, {"digest": digest, **row}


class StoredCases(Sequence[Case]):
    """A suite's cases, read on demand, so that a large suite is never in memory whole."""

    def __init__(self, texts: TextStore, packed: list[str]) -> None:
        self._texts = texts
        self._packed = packed

    def __len__(self) -> int:
        return len(self._packed)

    @overload
    def __getitem__(self, index: int) -> Case: ...
    @overload
    def __getitem__(self, index: slice) -> Sequence[Case]: ...
    def __getitem__(self, index: int | slice) -> Case | Sequence[Case]:
        if isinstance(index, slice):
            return StoredCases(self._texts, self._packed[index])
        return Case.model_validate_json(self._texts.unpack(self._packed[index]))

    def __iter__(self) -> Iterator[Case]:
        return map(Case.model_validate_json, self.as_json())

    def as_json(self) -> Iterator[str]:
        for some in batches(self._packed, _CASES_PER_QUERY):
            yield from map(self._texts.unpacker(some), some)


class _StoredSuite(LoadedSuite):
    @field_serializer("cases")
    def _all_at_once(self, cases: Sequence[Case]) -> list[Case]:
        return list(cases)


class SnapshotStore:
    def __init__(self, database: Database) -> None:
        self._database = database
        self._texts = TextStore(database)
        # Snapshots never change, and every reconcile of an active rollout asks for these.
        self.cases = lru_cache(maxsize=64)(self._cases)
        self.withholder = lru_cache(maxsize=16)(self._withholder)
        # For a page about more suites than that, which must not read them all each time.
        self.withheld = lru_cache(maxsize=2**14)(self._withheld)
        self._outline = lru_cache(maxsize=4)(self._read_outline)
        self.positions = lru_cache(maxsize=4)(self._positions)
        self._judges: dict[str, list[NamedJudge]] = {}

    def save_suite(self, suite: LoadedSuite, namespace: str = "") -> str:
        if not self.has_suite(digest := suite_digest(suite)):
            self.save_parts(snapshot_parts(suite, digest), namespace)
        self._judges[digest] = judges_in(suite.graders, suite.cases)
        return digest

    def save_parts(self, parts: Iterable[Part], namespace: str) -> None:
        for shared, row in parts:
            with self._database.writing(is_bulk=True) as connection:
                self._texts.add(connection, shared, namespace, permanent=True)
                if row:
                    connection.execute(self._database.insert_new(suites), row)

    def has_suite(self, digest: str) -> bool:
        return bool(self._database.scalar(select(suites.c.digest).filter_by(digest=digest)))

    def fill_in_traits(self, digest: str, suite: LoadedSuite) -> None:
        """Add the traits that an old snapshot lacks. A migration has no graders to do it with."""
        row = suites.c.digest == digest
        lacking = row & suites.c.more_traits.is_(None)
        if self._database.scalar(select(suites.c.digest).where(lacking)) is None:
            return
        traits = _traits(case_infos(suite))
        with self._database.writing() as connection:
            # Stored verdicts rest on what is there already.
            for name, text in traits.items():
                is_empty = row & suites.c[name].is_(None)
                connection.execute(update(suites).where(is_empty).values({name: text}))
        self.cases.cache_clear()

    def suite(self, digest: str) -> LoadedSuite:
        rest, cases = self._outline(digest)
        return _StoredSuite.model_validate_json(rest).model_copy(update={"cases": cases})

    def stored_digest(self, digest: str) -> str:
        """The digest of the stored JSON, in which no later field or default has a part."""
        rest, cases = self._outline(digest)
        return digest_of_suite(json.loads(rest), map(json.loads, cases.as_json()))

    def each_case(self, digest: str) -> Iterator[Case]:
        return iter(self._outline(digest)[1])

    def cases_as_json(self, digest: str) -> Iterator[str]:
        return self._outline(digest)[1].as_json()

    def case(self, digest: str, id: str) -> Case:
        """Raises KeyError."""
        return self._outline(digest)[1][self.positions(digest)[id]]

    def judges(self, digest: str) -> list[NamedJudge]:
        if digest not in self._judges:
            suite = self.suite(digest)
            self._judges[digest] = judges_in(suite.graders, suite.cases)
        return self._judges[digest]

    def _positions(self, digest: str) -> dict[str, int]:
        return {case.id: position for position, case in enumerate(self.cases(digest))}

    def _read_outline(self, digest: str) -> tuple[str, StoredCases]:
        """The suite without cases, as JSON, and its cases."""
        outline: dict[str, Any] = from_json(self._texts.shallow(self._row(suites.c.suite, digest)))
        cases = StoredCases(self._texts, [to_json(case).decode() for case in outline["cases"]])
        return self._texts.unpack(to_json(outline | {"cases": []}).decode()), cases

    def _withholder(self, digest: str) -> Withholder:
        guarded = (text for text in self.cases_as_json(digest) if '"protectedStrings"' in text)
        return Withholder.of(map(Case.model_validate_json, guarded))

    def _withheld(self, digest: str, text: str) -> str:
        return self.withholder(digest).protected(text)

    def _cases(self, digest: str) -> list[CaseInfo]:
        cases = _CASES.validate_json(self._texts.unpack(self._row(suites.c.cases, digest)))
        with suppress(KeyError):
            traits = _TRAITS.validate_json(self._texts.unpack(self._row(suites.c.traits, digest)))
            cases = [
                replace(case, guards=guards, components=components, decoys=decoys)
                for case, (guards, components, decoys) in zip(cases, traits, strict=True)
            ]
            more = from_json(self._texts.unpack(self._row(suites.c.more_traits, digest)))
            known = _CASES.dump_python(cases)
            cases = _CASES.validate_python([a | b for a, b in zip(known, more, strict=True)])
        return cases

    def _row(self, column: ColumnElement[str], digest: str) -> str:
        text = self._database.scalar(select(column).where(suites.c.digest == digest))
        if text is None:
            raise KeyError(digest)
        return text


def _traits(cases: list[CaseInfo]) -> dict[str, str]:
    """The cases' traits as JSON, by column."""
    first = _TRAITS.dump_json([(c.guards, c.components, c.decoys) for c in cases])
    more = _CASES.dump_json(cases, exclude=_IN_EARLIER_COLUMNS, exclude_defaults=True)
    return {"traits": first.decode(), "more_traits": more.decode()}
