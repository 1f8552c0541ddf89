"""Prometheus metrics. A look at a rollout prepares its samples; a scrape only hands them out."""

import asyncio
import logging
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

from prometheus_client import CollectorRegistry, Counter, ProcessCollector
from prometheus_client.core import Metric, Sample
from prometheus_client.registry import Collector

from goldgate.api.problem import Problem
from goldgate.api.rollout import AdapterRolloutStatus
from goldgate.controller.decide.observed import Observed
from goldgate.controller.loop.work_queue import LEADING, Key
from goldgate.controller.metrics import gauges
from goldgate.controller.metrics.counters import Counters
from goldgate.controller.metrics.families import Family, MetricSample
from goldgate.kube.client import POLICY, ROLLOUT, SUITE
from goldgate.release.audit import AuditRow
from goldgate.store.store import Store

log = logging.getLogger(__name__)


@dataclass
class _Rollout:
    status: AdapterRolloutStatus | None = None
    gauges: list[tuple[Family, Sample]] = field(default_factory=list)
    totals: list[tuple[Family, Sample]] = field(default_factory=list)
    counters: Counters = field(default_factory=Counters)
    counted_runs: list[tuple[str, int]] | None = None
    """The latest runs and their revisions when the counters were read. None: read them again."""


class Metrics(Collector):
    def __init__(self, store: Store) -> None:
        self._store = store
        self._rollouts: dict[Key, _Rollout] = {}
        self.registry = CollectorRegistry()
        self.registry.register(self)
        self.registry.register(LEADING)
        ProcessCollector(registry=self.registry)
        self._errors = Counter(
            "goldgate_reconcile_errors", "Looks that failed.", ["kind"], registry=self.registry
        )
        for kind in (ROLLOUT, SUITE, POLICY):
            # Or increase() would miss the first.
            self._errors.labels(kind.name)

    async def observe(self, key: Key, status: AdapterRolloutStatus, seen: Observed | None) -> None:
        """`seen` is None if the spec or the database could not be read."""
        rollout = self._rollouts.setdefault(key, _Rollout())
        if seen or status != rollout.status:
            details = gauges.from_observation(seen) if seen else ()
            rollout.gauges = _samples(key, [*gauges.from_status(status), *details])
            rollout.status = status
        views = (seen.gate, seen.drift) if seen else ()
        runs = [(view.run.id, view.run.revision) for view in views if view.run]
        if runs == rollout.counted_runs:
            return
        try:
            rollout.counters = await asyncio.to_thread(
                rollout.counters.updated, self._store, key.namespace, key.name
            )
        except Problem:
            # While the database is away, the last counts stand.
            return
        except ValueError as error:
            # A damaged row of long ago must not hold up the rollout.
            log.warning("could not count for %s: %r", key, error, extra=key.log_fields(status.run))
        rollout.totals, rollout.counted_runs = _samples(key, rollout.counters.readings), runs

    def forget(self, key: Key) -> None:
        self._rollouts.pop(key, None)

    def count_row(self, row: AuditRow) -> None:
        """Some rows, such as a rollback's, change no run. The look that wrote it counts it."""
        if rollout := self._rollouts.get(Key(ROLLOUT, row.namespace, row.name)):
            rollout.counted_runs = None

    def count_error(self, key: Key) -> None:
        self._errors.labels(key.kind.name).inc()

    def collect(self) -> Iterator[Metric]:
        samples = defaultdict(list)
        for rollout in list(self._rollouts.values()):
            for family, sample in (*rollout.gauges, *rollout.totals):
                samples[family].append(sample)
        for family, found in samples.items():
            metric = Metric(family.name, family.help, family.type)
            metric.samples = found
            yield metric


def _samples(key: Key, readings: Iterable[MetricSample]) -> list[tuple[Family, Sample]]:
    """Of two with the same labels, the first is kept."""
    unique: dict[tuple[Family, tuple[str, ...]], MetricSample] = {}
    for reading in readings:
        unique.setdefault((reading.family, reading.labels), reading)
    samples = []
    for family, values, value, created in unique.values():
        labels = {"namespace": key.namespace, "rollout": key.name}
        labels.update(zip(family.labels, values, strict=True))
        parts = {"_total": value, "_created": created.timestamp()} if created else {"": value}
        samples += [(family, Sample(family.name + end, labels, n)) for end, n in parts.items()]
    return samples
