"""Suites, rounds, trials and trajectories: what a verdict rests on."""

import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import TypeVar

from pydantic import TypeAdapter
from sqlalchemy import ColumnElement, Connection, func, insert, select

from goldgate.api.models import Side
from goldgate.gate.evidence import SEARCH, Round, ScoredTrial
from goldgate.release.runs import Run
from goldgate.store.database import Conflict, Database, batches
from goldgate.store.labels import LabelStore
from goldgate.store.schema import (
    judgements,
    rounds,
    runs,
    text_uses,
    trajectories,
    trajectory_sizes,
    trials,
)
from goldgate.store.snapshots import Packer, SnapshotStore, references_in
from goldgate.store.tenants import ROW_BYTES, charge
from goldgate_scorers.graders.judge import Ruling

_ROUND = TypeAdapter(Round)
_TRIAL = TypeAdapter(ScoredTrial)
_TRAJECTORY_ROW_BYTES = 512
"""About what a trajectory's keys and indexes take."""

IS_TRIAL = (trials.c.side != Side.DECOY.value) & (trials.c.number > SEARCH)

T = TypeVar("T")


@dataclass(frozen=True, slots=True)
class StoredTrial:
    trial: ScoredTrial
    position: int
    """The case's place in the suite."""
    reused: bool = False
    grade: str | None = None
    """The TrialGrade as JSON, kept where the score is short of 1."""
    trajectory_key: str | None = None


def trajectory_key(stored: StoredTrial) -> str | None:
    return stored.trajectory_key


def counting_for(run: Run) -> ColumnElement[bool]:
    """Select a run's trials and those of earlier attempts, but for the ones that they lost."""
    counts = (trials.c.run == run.sequence) | ((trials.c.run < run.sequence) & ~trials.c.lost)
    return (trials.c.evidence == run.status.evidence) & counts


def _require_open(connection: Connection, run: Run) -> None:
    """Check that a run is open, and lock it so: a verdict's evidence must not grow."""
    if not connection.scalar(select(runs.c.open).where(runs.c.id == run.id).with_for_update()):
        raise Conflict(f"run {run.id} is closed")


class EvidenceStore(SnapshotStore):
    def __init__(self, database: Database) -> None:
        super().__init__(database)
        self.labels = LabelStore(database)

    def rounds(self, run: Run) -> list[Round]:
        query = (
            select(rounds.c.round)
            .where(rounds.c.evidence == run.status.evidence, rounds.c.run <= run.sequence)
            .order_by(rounds.c.number)
        )
        return [_ROUND.validate_json(text) for text in self._database.scalars(query)]

    def save_round(self, run: Run, draws: str, planned: Round) -> Round:
        """Store the next round. An earlier one with the same `draws` wins, as it is cached."""
        earlier = select(rounds.c.round).where(
            rounds.c.draws == draws, rounds.c.number == planned.number
        )
        with self._database.writing() as connection:
            _require_open(connection, run)
            text = connection.scalar(earlier.limit(1)) or _ROUND.dump_json(planned).decode()
            row = {"evidence": run.status.evidence, "number": planned.number, "run": run.sequence}
            connection.execute(insert(rounds), {**row, "draws": draws, "round": text})
            charge(connection, run.owner.scope, len(text) + ROW_BYTES)
        return _ROUND.validate_json(text)

    def trials(self, run: Run) -> Iterator[StoredTrial]:
        return self.trials_where(counting_for(run) & IS_TRIAL)

    def evidence_of(self, run: Run) -> Iterator[StoredTrial]:
        """Its trials, decoys and searches."""
        return self.trials_where(counting_for(run))

    def trials_where(
        self, condition: ColumnElement[bool], *, limit: int | None = None
    ) -> Iterator[StoredTrial]:
        query = select(*trials.c["trial", "position", "reused", "grade", "trajectory"])
        query = query.where(condition).order_by(*trials.c["side", "position", "number"])
        rows = self._database.rows(query.limit(limit))
        for trial, *rest in rows:
            yield StoredTrial(_TRIAL.validate_json(trial), *rest)

    def add_trials(self, run: Run, batch: Sequence[StoredTrial], texts: dict[str, str]) -> None:
        """Store trials and, by key, their new trajectories. Only an open run takes any."""
        rows = [
            {
                "evidence": run.status.evidence,
                "side": stored.trial.key.side.value,
                "position": stored.position,
                "number": stored.trial.key.number,
                "run": run.sequence,
                "lost": stored.trial.lost is not None,
                "reused": stored.reused,
                "trial": _TRIAL.dump_json(stored.trial, exclude_defaults=True).decode(),
                "grade": stored.grade,
                "trajectory": stored.trajectory_key,
            }
            for stored in batch
        ]
        packer = Packer()
        packed = {key: packer.pack(text) for key, text in texts.items()}
        with self._database.writing(is_bulk=True) as connection:
            _require_open(connection, run)
            connection.execute(insert(trials), rows)
            size = sum(len(f"{row['trial']}{row['grade'] or ''}") + ROW_BYTES for row in rows)
            charge(connection, run.owner.scope, size)
            self._texts.add(connection, packer.texts, run.owner.scope, permanent=False)
            self._add_trajectories(connection, packed, run.owner.scope)

    def _add_trajectories(
        self, connection: Connection, packed: Mapping[str, str], namespace: str
    ) -> None:
        now = time.time()
        rows = [
            {"key": key, "trajectory": text, "size": len(text.encode()) + _TRAJECTORY_ROW_BYTES}
            | {"namespace": namespace, "stored_at": now}
            for key, text in packed.items()
        ]
        uses = [{"trajectory": k, "text": d} for k, t in packed.items() for d in references_in(t)]
        for table, values in ((trajectories, rows), (trajectory_sizes, rows), (text_uses, uses)):
            if values:
                connection.execute(self._database.insert_new(table), values)

    def has_trajectories(self, keys: Sequence[str]) -> set[str]:
        return {k for some in batches(keys, 5000) for k in self._by_key(trajectories.c.key, some)}

    def trajectories(self, keys: Sequence[str]) -> dict[str, str]:
        """The trajectories that have not expired, as JSON by key."""
        return {key: text for key, text in self.with_trajectories(keys, str) if text}

    def with_trajectories(
        self, items: Iterable[T], key_of: Callable[[T], str | None]
    ) -> Iterator[tuple[T, str | None]]:
        """Pair each item with its trajectory's JSON, if stored. Few are in memory at a time."""
        for some in batches(items, 50):
            keys = list(map(key_of, some))
            found = self._by_key(trajectories.c.trajectory, list(filter(None, keys)))
            unpack = self._texts.unpacker(found.values())
            for item, key in zip(some, keys, strict=True):
                text = None
                # A text is gone too if its trajectory expired in between.
                with suppress(KeyError):
                    text = unpack(found[key]) if key else None
                yield item, text

    def _by_key(self, column: ColumnElement[str], keys: Sequence[str]) -> dict[str, str]:
        if not keys:
            return {}
        query = select(trajectories.c.key, column.label("value"))
        return dict(self._database.rows(query.where(trajectories.c.key.in_(keys))))

    def judgements(
        self, subject: str, keys: Sequence[str] | None, *, limit: int
    ) -> dict[str, Ruling]:
        """A judge's rulings that have these keys, or else its latest."""
        query = select(judgements.c.key, judgements.c.ruling).filter_by(subject=subject)
        if keys is not None:
            query = query.where(judgements.c.key.in_(keys))
        rows = self._database.rows(query.order_by(judgements.c.stored_at.desc()).limit(limit))
        return {key: Ruling.model_validate_json(text) for key, text in rows}

    def add_judgements(self, new: Mapping[tuple[str, str], Ruling], tenant: str) -> None:
        """Store rulings, which are given by subject and key."""
        now = time.time()
        rows = [
            {"subject": subject, "key": key, "stored_at": now, "ruling": ruling.model_dump_json()}
            | {"tenant": tenant}
            for (subject, key), ruling in new.items()
        ]
        added = self._database.insert_new(judgements).returning(func.length(judgements.c.ruling))
        with self._database.writing(is_bulk=True) as connection:
            charge(connection, tenant, sum(n + ROW_BYTES for n in connection.scalars(added, rows)))
