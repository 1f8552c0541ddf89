"""Reading runs, trials and audit rows a part at a time."""

import json
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass, field
from datetime import datetime
from functools import lru_cache, wraps
from typing import Any, NamedTuple, TypeVar

from pydantic import Field, TypeAdapter
from sqlalchemy import ColumnElement, RowMapping, Text, cast, func, select

from goldgate.api.models import Side
from goldgate.api.reasons import Reason
from goldgate.gate.evidence import ScoredTrial
from goldgate.release.audit import AuditAction, AuditRow
from goldgate.release.runs import Purpose, Run
from goldgate.store.evidence import StoredTrial, counting_for
from goldgate.store.schema import audit, runs, trials
from goldgate.store.store import Store, of_rollout
from goldgate.store.tenants import is_present
from goldgate_scorers.model import Model

_TRIALS = TypeAdapter(list[ScoredTrial])
_HAS_FULL_SCORE = trials.c.grade.is_(None) & ~trials.c.lost

T = TypeVar("T")


@dataclass(frozen=True)
class _Closed:
    key: tuple[object, str, int]
    store: Store = field(compare=False)
    run: Run = field(compare=False)


def kept_once_closed(read: Callable[[Store, Run], T]) -> Callable[[Store, Run], T]:
    """Remembers the answer for the last few runs whose trials can no longer change."""

    @lru_cache(maxsize=8)
    def kept(closed: _Closed) -> T:
        return read(closed.store, closed.run)

    @wraps(read)
    def answer(store: Store, run: Run) -> T:
        if run.stage.is_open:
            return read(store, run)
        return kept(_Closed((store.database, run.id, run.revision), store, run))

    return answer


def full_scores(store: Store, run: Run, side: Side) -> dict[int, int]:
    """By the case's position, how many trials had one. Only the others have a grade stored."""
    query = select(trials.c.position, func.count()).where(_of(run, side), _HAS_FULL_SCORE)
    with store.database.reading() as connection:
        return dict(connection.execute(query.group_by(trials.c.position)).all())


def short_trials(store: Store, run: Run, side: Side) -> list[ScoredTrial]:
    """Those that fell short of the full score, or were lost."""
    query = select(trials.c.trial).where(_of(run, side), ~_HAS_FULL_SCORE)
    with store.database.reading() as connection:
        texts = connection.scalars(query.order_by(*trials.c["position", "number"]))
        return _TRIALS.validate_json(f"[{','.join(texts)}]")


@kept_once_closed
def count_reused(store: Store, run: Run) -> int:
    query = select(func.count()).where(_of(run, *_MODELS), trials.c.reused)
    with store.database.reading() as connection:
        return connection.scalar(query) or 0


def trials_of_case(store: Store, run: Run, side: Side, position: int) -> list[StoredTrial]:
    return list(store.evidence.trials_where(_of(run, side) & (trials.c.position == position)))


@kept_once_closed
def first_lost(store: Store, run: Run) -> StoredTrial | None:
    return next(store.evidence.trials_where(_of(run, *_MODELS) & trials.c.lost, limit=1), None)


_MODELS = (Side.CANDIDATE, Side.BASELINE, Side.SERVING)


def _of(run: Run, *sides: Side) -> ColumnElement[bool]:
    is_wanted = trials.c.side.in_([side.value for side in sides])
    return counting_for(run) & is_wanted


# Audit rows for people to read, including rows that someone has damaged.

PAGE = 200


class RowFilter(Model):
    after: int = Field(default=0, ge=0, lt=2**31)
    since: str | None = None
    """A time in UTC, written as the rows write it."""
    until: str | None = None
    sequence: int | None = Field(default=None, ge=0, lt=2**31)
    namespace: str | None = None
    """The one that has this name now, and no earlier one."""
    name: str | None = None
    run: str | None = None
    action: str | None = None
    verdict: str | None = None
    candidate: str | None = None
    """Any part of its name."""


def page_of_rows(store: Store, wanted: RowFilter) -> list[AuditRow]:
    """The oldest that match. A page that is not full is the last."""
    columns: list[Any] = [c for c in audit.c if c is not audit.c.details]
    query = (
        select(*columns, cast(audit.c.details, Text).label("details"))
        .filter_by(
            **wanted.model_dump(exclude={"after", "since", "until", "candidate"}, exclude_none=True)
        )
        .where(audit.c.sequence > wanted.after, store.visible(audit))
    )
    if wanted.namespace:
        query = query.where(is_present(audit))
    if wanted.since:
        query = query.where(audit.c.time >= wanted.since)
    if wanted.until:
        query = query.where(audit.c.time < wanted.until)
    if wanted.candidate:
        query = query.where(audit.c.candidate.icontains(wanted.candidate, autoescape=True))
    with store.database.reading() as connection:
        found = connection.execute(query.order_by(audit.c.sequence).limit(PAGE)).mappings()
        return [_row(columns) for columns in found]


def last_row(store: Store, namespace: str, kind: str, name: str) -> AuditRow | None:
    query = select(audit).filter_by(namespace=namespace, kind=kind, name=name)
    query = query.where(is_present(audit))
    with store.database.reading() as connection:
        row = (
            connection.execute(query.order_by(audit.c.sequence.desc()).limit(1)).mappings().first()
        )
        return AuditRow(**row) if row else None


def _row(columns: RowMapping) -> AuditRow:
    try:
        return AuditRow(**{**columns, "details": json.loads(columns["details"])})
    except ValueError:
        # It keeps its place in the chain, where its hash gives it away.
        return AuditRow(
            sequence=columns["sequence"],
            action=AuditAction.NOTICE,
            reason=Reason.UNREADABLE,
            message="this version of goldgate cannot read the row",
            time=str(columns["time"]),
            namespace=str(columns["namespace"]),
            name=str(columns["name"]),
            previous_hash=str(columns["previous_hash"]),
            hash=str(columns["hash"]),
        )


# What a rollout has decided and spent so far, by its namespace and name.

_RUNS_PER_QUERY = 100


class RowCount(NamedTuple):
    verdict: str | None
    reason: str
    rows: int
    first_at: datetime


class Cost(NamedTuple):
    """Of one run's job."""

    purpose: Purpose
    ended_at: datetime
    seconds: float
    gpus: float
    fresh_trials: int
    reused_trials: int


def count_rows(store: Store, namespace: str, name: str, action: AuditAction) -> list[RowCount]:
    """In the order in which each verdict and reason first came."""
    query = (
        select(audit.c.verdict, audit.c.reason, func.count(), func.min(audit.c.time))
        .filter_by(namespace=namespace, name=name, action=action)
        .where(is_present(audit))
        .group_by(audit.c.verdict, audit.c.reason)
        .order_by(func.min(audit.c.sequence))
    )
    with store.database.reading() as connection:
        found = connection.execute(query).all()
    return [RowCount(v, reason, n, datetime.fromisoformat(at)) for v, reason, n, at in found]


def runs_since(
    store: Store, namespace: str, name: str, *, after: int, also: Collection[int]
) -> Iterator[tuple[int, Run]]:
    """With their sequences, oldest first: those past `after`, and those in `also`."""
    wanted = of_rollout(namespace, name) & ((runs.c.sequence > after) | runs.c.sequence.in_(also))
    last = 0
    while True:
        page = store.runs_where(wanted & (runs.c.sequence > last), limit=_RUNS_PER_QUERY)
        yield from ((run.sequence, run) for run in page)
        if len(page) < _RUNS_PER_QUERY:
            return
        last = page[-1].sequence


def cost_of(store: Store, sequence: int, run: Run) -> Cost | None:
    """Of a run that has ended, without the trials of earlier attempts. None if it had no job."""
    if run.status.ended_at is None or not (run.status.started_at or run.status.delivered):
        return None
    query = select(func.count(), func.count().filter(trials.c.reused)).where(
        trials.c.evidence == run.status.evidence,
        trials.c.run == sequence,
        trials.c.side != Side.DECOY.value,
    )
    with store.database.reading() as connection:
        stored, reused = connection.execute(query).one()
    # Two replicas' clocks may disagree, and a total must never fall.
    seconds = max(
        (run.status.ended_at - (run.status.started_at or run.status.ended_at)).total_seconds(), 0
    )
    gpus = run.asked.replay.workers * run.asked.replay.gpus_per_worker
    return Cost(run.kind.purpose, run.status.ended_at, seconds, gpus, stored - reused, reused)
