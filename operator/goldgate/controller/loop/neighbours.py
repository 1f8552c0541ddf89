"""Workloads and what their controllers make. A kind is watched only once one has been read."""

import asyncio
import logging
from contextlib import suppress

from goldgate.api.kinds import DEPLOYMENT, POD, SERVICE, Kind
from goldgate.api.meta import Json
from goldgate.api.problem import Problem
from goldgate.api.reasons import Reason
from goldgate.controller.loop.watches import ANY
from goldgate.controller.loop.work_queue import Key, WorkQueue
from goldgate.kube.client import UNREACHABLE, ApiError, Kube

log = logging.getLogger(__name__)

# kopf watches the first. The others are too many, and are read again while they matter.
_NOT_WATCHED_HERE = (DEPLOYMENT, POD, SERVICE)
_REWATCH_SECONDS = 5


class WorkloadWatches:
    def __init__(self, kube: Kube, queue: WorkQueue, namespaces: list[str] | None) -> None:
        self.kube = kube
        self.queue = queue
        self._is_cluster_wide = namespaces is None
        self._tasks: dict[tuple[Kind, str | None], asyncio.Task[None]] = {}

    def need(self, kind: Kind, namespace: str) -> None:
        scope = kind, None if self._is_cluster_wide else namespace
        if kind not in _NOT_WATCHED_HERE and (
            scope not in self._tasks or self._tasks[scope].done()
        ):
            self._tasks[scope] = asyncio.create_task(self._watch(*scope))

    async def _watch(self, kind: Kind, namespace: str | None) -> None:
        """Until the kind is removed. Each watch begins with all there is, so nothing is missed."""
        while True:
            known: set[Key] = set()
            try:
                with suppress(*UNREACHABLE):
                    async for meta in self.kube.watch(kind, namespace):
                        key = Key(kind, meta["namespace"], meta["name"])
                        self.queue.changed(key, routine=key not in known)
                        self.queue.changed(key._replace(name=ANY), routine=key not in known)
                        known.add(key)
            except ApiError as error:
                if error.status in (403, 404):
                    log.warning("cannot watch %s: %s", kind.plural, error)
                    return
            await asyncio.sleep(_REWATCH_SECONDS)


class WatchedNeighbours:
    """As one rollout reads them, which is looked at again when they change."""

    def __init__(self, watches: WorkloadWatches, key: Key) -> None:
        self._watches = watches
        self._key = key

    async def get(self, kind: Kind, name: str) -> Json | None:
        namespace = self._key.namespace
        self._watches.queue.depends_on(self._key, Key(kind, namespace, name))
        try:
            found = await self._watches.kube.get(kind, namespace, name)
        except ApiError as error:
            await self._raise_unless_absent(kind, error)
            return None
        if found:
            self._watches.need(kind, namespace)
        return found

    async def list(self, kind: Kind, labels: str = "") -> list[Json]:
        namespace = self._key.namespace
        self._watches.queue.depends_on(self._key, Key(kind, namespace, ANY))
        try:
            found = await self._watches.kube.list(kind, namespace, labelSelector=labels)
        except ApiError as error:
            await self._raise_unless_absent(kind, error)
            return []
        if found:
            self._watches.need(kind, namespace)
        return found

    async def _raise_unless_absent(self, kind: Kind, error: ApiError) -> None:
        if error.status not in (403, 404):
            raise error
        # Rights are checked before it is known whether there is such a kind.
        if error.status == 403 and await self._watches.kube.serves(kind):
            message = f"the operator may not read {kind.plural}: give it the rights of the chart"
            raise Problem(Reason.WORKLOAD_NOT_FOUND, message)
