"""Keeps the store within its budgets and its volume, and in step with the cluster's namespaces."""

import asyncio
import logging
import math
import time
from collections.abc import Iterator
from contextlib import suppress
from functools import lru_cache

from prometheus_client.core import GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from goldgate.api.reasons import Problem, Reason
from goldgate.controller.settings import Settings
from goldgate.kube.client import NAMESPACE, ApiError, Kube
from goldgate.queries.report import released_or_vetoed, trajectories_shown
from goldgate.store.database import Sizes, full_problem
from goldgate.store.retention import StorageUse
from goldgate.store.store import Store
from goldgate.store.tenants import Tenant

log = logging.getLogger(__name__)

_SECONDS_BETWEEN = 30
_SECONDS_WHILE_FULL = 5
_SECONDS_BETWEEN_EXPIRIES = 3600
_MOST_HEADROOM = 2**30
_SHARE_OF_THE_VOLUME = 0.2
# For an administrator to carry a history over whole.
_GRACE_SECONDS = 7 * 86_400


def excess_bytes(
    trajectories: int, budget: float, sizes: Sizes, *, is_full: bool
) -> tuple[int, int]:
    """The bytes to delete to keep within the budget, and to keep room on the volume."""
    short = 0
    if sizes.volume is not None and sizes.available is not None:
        short = min(sizes.volume // 10, _MOST_HEADROOM) - sizes.available
    # PostgreSQL does not say how much room it lacks, nor does a quota.
    if is_full and short <= 0:
        short = trajectories // 10
    return max(trajectories - int(budget), 0), max(short, 0)


class Housekeeper(Collector):
    def __init__(self, store: Store, settings: Settings) -> None:
        self._store = store
        self._settings = settings
        self._shown = lru_cache(maxsize=4096)(lambda run: trajectories_shown(store, run))
        self._tidied_at = self._expiry_due = -math.inf
        self._freed: set[Tenant] = set()
        self._measured: tuple[StorageUse, Sizes] | None = None

    async def tidy_if_due(self) -> None:
        database = self._store.database
        # PostgreSQL frees nothing until it has vacuumed, so deleting faster would only lose more.
        seconds = _SECONDS_WHILE_FULL if database.is_full and database.volume else _SECONDS_BETWEEN
        if time.monotonic() >= self._tidied_at + seconds:
            self._tidied_at = time.monotonic()
            await asyncio.to_thread(self.tidy)

    def tidy(self) -> None:
        database, retention = self._store.database, self._store.retention
        self._try_for_room()
        held, over, short = self._measure()
        if self._free_ended(grace=0 if over or short else _GRACE_SECONDS):
            held, over, short = self._measure()
        if held and (over or short):
            freed = retention.shed(max(over, short), self._spared())
            self._try_for_room()
            # A volume that stays full would stop every team's releases.
            if database.is_full and database.volume and freed < short:
                freed += retention.shed(short - freed)
            if freed:
                log.info("deleted the oldest trajectories, to free %.1f MB", freed / 1e6)
            self._measured = retention.usage(), database.sizes()
        self._try_for_room()
        if time.monotonic() >= self._expiry_due:
            retention.expire(days=self._settings.trajectory_days, spared=self._spared())
            self._expiry_due = time.monotonic() + _SECONDS_BETWEEN_EXPIRIES
        if database.volume:
            database.volume.keep_reserve()

    def _measure(self) -> tuple[int, int, int]:
        """What trajectories take, and what has to go."""
        database = self._store.database
        usage, sizes = self._measured = self._store.retention.usage(), database.sizes()
        held, budget = usage.trajectories.total(), self._settings.trajectory_gigabytes * 1e9
        return held, *excess_bytes(held, budget, sizes, is_full=database.is_full)

    def _free_ended(self, grace: float) -> bool:
        ended = {t for t in self._store.tenants.all() if t.ended_at} - self._freed
        due = {each for each in ended if (each.ended_at or 0) + grace <= time.time()}
        for tenant in due:
            self._store.retention.free(tenant.key)
            self._freed.add(tenant)
        return bool(due)

    def _try_for_room(self) -> None:
        if self._store.database.is_full:
            with suppress(Problem):
                self._store.database.try_for_room()
                log.info("the database has room again")

    def _spared(self) -> set[str]:
        runs = released_or_vetoed(self._store, days=self._settings.trajectory_days)
        spared = {key for run in runs for key in self._shown(run)}
        for run in self._store.open_runs():
            stored = self._store.evidence.evidence_of(run)
            spared.update(each.trajectory_key or "" for each in stored if each.trial.violation)
        return spared

    def collect(self) -> Iterator[Metric]:
        is_full = self._store.database.is_full
        yield GaugeMetricFamily("goldgate_database_full", "1 while writes find no room.", is_full)
        if self._measured is None:
            return
        usage, sizes = self._measured
        yield GaugeMetricFamily("goldgate_database_bytes", "What the database holds.", sizes.used)
        if sizes.volume is not None:
            help = "The size of SQLite's volume."
            yield GaugeMetricFamily("goldgate_database_volume_bytes", help, sizes.volume)
            help = "What of it the database can still fill."
            yield GaugeMetricFamily("goldgate_database_available_bytes", help, sizes.available)
        help, labels = "What a namespace has stored, by kind.", ["namespace", "kind"]
        stored = GaugeMetricFamily("goldgate_stored_bytes", help, labels=labels)
        for kind, by_namespace in usage._asdict().items():
            for namespace, size in by_namespace.items():
                stored.add_metric([namespace, kind], size)
        yield stored


def allowance(store: Store, gigabytes: float) -> float:
    """A namespace's quota in bytes: the setting, or a share of the volume if that is smaller."""
    volume = store.database.volume
    return min(gigabytes * 1e9, volume.size * _SHARE_OF_THE_VOLUME if volume else math.inf)


def lack_of_room(store: Store, settings: Settings, namespace: str) -> Problem | None:
    """Why the namespace may have nothing more stored than what a way back needs."""
    if store.tenants.held(namespace) > (limit := allowance(store, settings.record_gigabytes)):
        return Problem(
            Reason.RECORD_QUOTA_EXCEEDED,
            f"this namespace's runs, scores and audit rows take over {limit / 1e9:.3g} GB, so only"
            " a rollback can begin: have the operator's recordGigabytes raised, or its volume"
            " enlarged",
        )
    return None if store.database.has_room() else full_problem()


async def identify(kube: Kube, store: Store, namespace: str) -> bool:
    """Bind the name to the namespace that has it now. True if it was bound to another."""
    known = await asyncio.to_thread(store.tenants.uid, namespace)
    try:
        body = await kube.get(NAMESPACE, "", namespace)
    except ApiError as error:
        if error.status != 403:
            raise
        message = f"the operator may not get the namespace {namespace}: give it the chart's rights"
        raise Problem(Reason.RESOURCE_UNAVAILABLE, message) from None
    if body is None:
        await asyncio.to_thread(store.tenants.end, namespace, known)
        return False
    uid, created = body["metadata"]["uid"], body["metadata"]["creationTimestamp"]
    if uid == known:
        return False
    return await asyncio.to_thread(store.admit, namespace, uid, created)
