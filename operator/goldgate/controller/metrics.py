"""Prometheus metrics. Gauges come from each rollout's last status, so they go when it does."""

from collections.abc import Iterator

from prometheus_client import CollectorRegistry, Counter, ProcessCollector
from prometheus_client.core import GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from goldgate.api.rollout import AdapterRolloutStatus
from goldgate.controller.decide.observed import Observed
from goldgate.controller.work_queue import Key
from goldgate.store.audit import AuditAction, AuditRow

_ROLLOUT = ["namespace", "rollout"]


class Metrics(Collector):
    def __init__(self) -> None:
        self._statuses: dict[Key, AdapterRolloutStatus] = {}
        self.registry = CollectorRegistry()
        self.registry.register(self)
        ProcessCollector(registry=self.registry)
        self._decisions = Counter(
            "goldgate_decisions",
            "Verdicts recorded.",
            [*_ROLLOUT, "verdict", "reason"],
            registry=self.registry,
        )
        self._errors = Counter(
            "goldgate_reconcile_errors", "Looks that failed.", ["kind"], registry=self.registry
        )

    def observe(self, key: Key, seen: Observed, status: AdapterRolloutStatus) -> None:
        self._statuses[key] = status

    def forget(self, key: Key) -> None:
        self._statuses.pop(key, None)
        self._decisions.remove_by_labels({"namespace": key.namespace, "rollout": key.name})

    def count_row(self, row: AuditRow) -> None:
        if row.action is AuditAction.DECIDE:
            self._decisions.labels(row.namespace, row.name, row.verdict, row.reason).inc()

    def count_error(self, key: Key) -> None:
        self._errors.labels(key.kind.name).inc()

    def collect(self) -> Iterator[Metric]:
        phases = GaugeMetricFamily(
            "goldgate_rollout_phase",
            "1 for the present phase.",
            labels=[*_ROLLOUT, "phase", "reason"],
        )
        scores = GaugeMetricFamily(
            "goldgate_score", "The score in the latest decision.", labels=[*_ROLLOUT, "side"]
        )
        drifted = GaugeMetricFamily(
            "goldgate_drifted", "1 while the live endpoint has drifted.", labels=_ROLLOUT
        )
        for key, status in list(self._statuses.items()):
            rollout = [key.namespace, key.name]
            phases.add_metric([*rollout, status.phase or "", status.reason or ""], 1)
            for side, score in (("candidate", status.score), ("baseline", status.baseline_score)):
                if score is not None:
                    scores.add_metric([*rollout, side], score)
            if (drift := status.condition("Drifted")) and drift.status != "Unknown":
                drifted.add_metric(rollout, int(drift.status == "True"))
        yield from (phases, scores, drifted)
