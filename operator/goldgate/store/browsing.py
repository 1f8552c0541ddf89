"""Reading runs and trials a part at a time, for people who look through them."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import lru_cache, wraps
from typing import TypeVar

from pydantic import TypeAdapter
from sqlalchemy import ColumnElement, Select, func, select

from goldgate.api.models import Side
from goldgate.gate.evidence import ScoredTrial
from goldgate.release.runs import Run
from goldgate.store.evidence import StoredTrial, counting_for
from goldgate.store.forms import load_run
from goldgate.store.schema import runs, trials
from goldgate.store.store import Store
from goldgate.store.tenants import is_present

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


def rollouts(store: Store, namespace: str | None) -> list[tuple[str, str]]:
    """The namespace and name of each that has had a run."""
    query = select(runs.c.namespace, runs.c.rollout).where(runs.c.rollout != "").distinct()
    query = query.where(store.visible(runs), is_present(runs))
    if namespace is not None:
        query = query.where(runs.c.namespace == namespace)
    with store.database.reading() as connection:
        return sorted((namespace, name) for namespace, name in connection.execute(query))


def runs_of(store: Store, namespace: str, rollout: str, *, skip: int = 0, limit: int) -> list[Run]:
    """The latest first. Those of `check` and `run` have neither a namespace nor a rollout."""
    query = _runs(store).filter_by(namespace=namespace, rollout=rollout).where(is_present(runs))
    return _loaded(store, query.order_by(runs.c.sequence.desc()).offset(skip).limit(limit))


def series_of(store: Store, run: Run) -> list[Run]:
    return _loaded(store, _runs(store).filter_by(series=run.series).order_by(runs.c.sequence))


def _runs(store: Store) -> Select[str, int, int]:
    query = select(runs.c.run, runs.c.sequence, runs.c.revision)
    return query.where(store.visible(runs))


def _loaded(store: Store, query: Select[str, int, int]) -> list[Run]:
    with store.database.reading() as connection:
        return [load_run(*row) for row in connection.execute(query)]


def full_scores(store: Store, run: Run, side: Side) -> dict[int, int]:
    """By the case's position, how many trials had one. Only the others have a grade stored."""
    query = select(trials.c.position, func.count()).where(_of(run, side), _HAS_FULL_SCORE)
    with store.database.reading() as connection:
        return dict(connection.execute(query.group_by(trials.c.position)).all())


def short_trials(store: Store, run: Run, side: Side) -> list[ScoredTrial]:
    """Those that fell short of the full score, or were lost."""
    query = select(trials.c.trial).where(_of(run, side), ~_HAS_FULL_SCORE)
    with store.database.reading() as connection:
        return _parsed(list(connection.scalars(query.order_by(*trials.c["position", "number"]))))


@kept_once_closed
def count_reused(store: Store, run: Run) -> int:
    query = select(func.count()).where(_of(run, *_MODELS), trials.c.reused)
    with store.database.reading() as connection:
        return connection.scalar(query) or 0


def trials_of_case(store: Store, run: Run, side: Side, position: int) -> list[StoredTrial]:
    return _stored(store, _of(run, side) & (trials.c.position == position), None)


@kept_once_closed
def first_lost(store: Store, run: Run) -> StoredTrial | None:
    return next(iter(_stored(store, _of(run, *_MODELS) & trials.c.lost, 1)), None)


def _stored(store: Store, wanted: ColumnElement[bool], limit: int | None) -> list[StoredTrial]:
    query = select(*trials.c["trial", "position", "reused", "grade", "trajectory"]).where(wanted)
    query = query.order_by(*trials.c["side", "position", "number"]).limit(limit)
    with store.database.reading() as connection:
        rows = connection.execute(query).all()
    parsed = _parsed([row[0] for row in rows])
    return [StoredTrial(trial, *row[1:]) for trial, row in zip(parsed, rows, strict=True)]


def _parsed(texts: list[str]) -> list[ScoredTrial]:
    return _TRIALS.validate_json(f"[{','.join(texts)}]")


_MODELS = (Side.CANDIDATE, Side.BASELINE, Side.SERVING)


def _of(run: Run, *sides: Side) -> ColumnElement[bool]:
    is_wanted = trials.c.side.in_([side.value for side in sides])
    return counting_for(run) & is_wanted
