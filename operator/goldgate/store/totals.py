"""What a rollout has decided and spent so far, by its namespace and name."""

from collections.abc import Collection, Iterator
from datetime import datetime
from typing import NamedTuple

from sqlalchemy import func, select

from goldgate.api.models import Side
from goldgate.release.audit import AuditAction
from goldgate.release.run_parts import Purpose
from goldgate.release.runs import Run
from goldgate.store.schema import audit, runs, trials
from goldgate.store.store import Store, of_rollout
from goldgate.store.tenants import is_present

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
