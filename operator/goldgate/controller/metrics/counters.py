"""A rollout's counters. They are read from the database, so no restart or failover resets them."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from datetime import datetime

from goldgate.api.reasons import Reason
from goldgate.controller.metrics import families
from goldgate.controller.metrics.families import Family, MetricSample
from goldgate.release.audit import AuditAction
from goldgate.store.store import Store
from goldgate.store.totals import Cost, RowCount, cost_of, count_rows, runs_since

MOST_REASONS = 20
"""A job words its own failure, so any that come later are counted as Other."""

_Sums = dict[tuple[Family, tuple[str, ...]], MetricSample]


@dataclass(frozen=True)
class Counters:
    recorded: _Sums = field(default_factory=dict)
    spent: _Sums = field(default_factory=dict)
    last_run: int = 0
    open_runs: frozenset[int] = frozenset()
    """Those up to `last_run` that are not in `spent` yet. An ended run is read only once."""

    @property
    def readings(self) -> list[MetricSample]:
        return [*self.recorded.values(), *self.spent.values()]

    def updated(self, store: Store, namespace: str, name: str) -> "Counters":
        recorded: _Sums = {}
        for row in _bounded(count_rows(store, namespace, name, AuditAction.DECIDE)):
            _add(recorded, families.DECISIONS, row.rows, row.first_at, str(row.verdict), row.reason)
        for row in _bounded(count_rows(store, namespace, name, AuditAction.ROLL_BACK)):
            _add(recorded, families.ROLLBACKS, row.rows, row.first_at, row.reason)

        spent, last_run, open_runs = dict(self.spent), self.last_run, set()
        unread = runs_since(store, namespace, name, after=last_run, also=self.open_runs)
        for sequence, run in unread:
            last_run = max(last_run, sequence)
            if run.stage.is_open:
                open_runs.add(sequence)
            elif cost := cost_of(store, sequence, run):
                _add_cost(spent, cost)
        return Counters(recorded, spent, last_run, frozenset(open_runs))


def _bounded(rows: list[RowCount]) -> Iterator[RowCount]:
    yield from rows[:MOST_REASONS]
    yield from (row._replace(reason=Reason.OTHER) for row in rows[MOST_REASONS:])


def _add_cost(sums: _Sums, cost: Cost) -> None:
    at, purpose = cost.ended_at, cost.purpose
    _add(sums, families.EVALUATIONS, 1, at, purpose)
    _add(sums, families.EVALUATION_SECONDS, cost.seconds, at, purpose)
    _add(sums, families.GPU_SECONDS, cost.seconds * cost.gpus, at, purpose)
    _add(sums, families.TRIALS, cost.fresh_trials, at, purpose, "Model")
    _add(sums, families.TRIALS, cost.reused_trials, at, purpose, "Cache")


def _add(sums: _Sums, family: Family, amount: float, at: datetime, *labels: str) -> None:
    before = sums.get((family, labels)) or family.reading(0, *labels, created=at)
    sums[family, labels] = before._replace(value=before.value + amount)
