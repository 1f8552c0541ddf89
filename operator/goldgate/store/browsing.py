"""Reading a run's trials a part at a time, for people who look through them."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import lru_cache, wraps
from typing import TypeVar

from pydantic import TypeAdapter
from sqlalchemy import ColumnElement, func, select

from goldgate.api.models import Side
from goldgate.gate.evidence import ScoredTrial
from goldgate.release.runs import Run
from goldgate.store.evidence import StoredTrial, counting_for
from goldgate.store.schema import trials
from goldgate.store.store import Store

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
