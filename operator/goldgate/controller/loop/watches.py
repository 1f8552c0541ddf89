"""Watches of the cluster. A change only asks for another look at what depends on it.

Event handlers need no finalizer and keep no copy of the spec in an annotation, and a look that
reads everything afresh cannot be wrong about what it missed.
"""

import asyncio
import logging
import signal
from collections.abc import Awaitable
from contextlib import suppress
from itertools import count, repeat
from typing import Any, TypeVar

import kopf

from goldgate.api.meta import (
    CONFIG_MAP,
    DEPLOYMENT,
    NETWORK_POLICY,
    POD,
    SERVICE,
    Json,
    Kind,
    digest_of,
)
from goldgate.api.reasons import Problem, Reason
from goldgate.controller.loop.work_queue import Key, WorkQueue
from goldgate.kube.client import POLICY, ROLLOUT, SUITE, UNREACHABLE, ApiError, Kube
from goldgate.replay.dispatch import until_one_ends

log = logging.getLogger(__name__)
T = TypeVar("T")

ANY = "*"
"""As a name to depend on: every object of the kind in the namespace."""

_OWN_KINDS = (ROLLOUT, SUITE, POLICY)
# kopf watches the first two. The others are too many, and are read again while they matter.
_NOT_WATCHED_HERE = (DEPLOYMENT, CONFIG_MAP, NETWORK_POLICY, POD, SERVICE)
_RETRY_SECONDS = 2
_REWATCH_SECONDS = 5
_CLOSED = "Connection closed."


async def watch(kube: Kube, queue: WorkQueue, namespaces: list[str] | None) -> None:
    """Watch goldgate's resources, Deployments and ConfigMaps until SIGINT or SIGTERM."""
    registry = kopf.OperatorRegistry()
    versions: dict[Key, str] = {}

    async def on_event(*, event: kopf.RawEvent, param: Any = None, **_: Any) -> None:
        meta = event["object"]["metadata"]
        key = Key(param, meta["namespace"], meta["name"])
        is_listing = event["type"] is None
        if param in _OWN_KINDS:
            # Leaves out the status, which is our own writing.
            watched: Any = meta
            version = digest_of([watched.get(f) for f in ("uid", "generation", "annotations")])
            if event["type"] == "DELETED":
                versions.pop(key, None)
                queue.add(key)
            elif versions.get(key) != version:
                versions[key] = version
                queue.add(key, routine=is_listing)
            elif param is ROLLOUT:
                return
        queue.changed(key, routine=is_listing)
        queue.changed(key._replace(name=ANY), routine=is_listing)

    for kind in (*_OWN_KINDS, DEPLOYMENT, CONFIG_MAP):
        kopf.on.event(kind.api_version, kind.plural, param=kind, registry=registry)(on_event)

    logins, stop = count(), asyncio.Event()

    @kopf.on.login(registry=registry)
    async def login(**_: Any) -> kopf.ConnectionInfo:
        if attempt := next(logins):
            await asyncio.sleep(_RETRY_SECONDS)
        config = kube.configuration
        header = await config.get_api_key_with_prefix("BearerToken") or ""
        return kopf.ConnectionInfo(
            server=config.host,
            ca_path=config.ssl_ca_cert,
            insecure=not config.verify_ssl,
            token=header.rpartition(" ")[2] or None,
            certificate_path=config.cert_file,
            private_key_path=config.key_file,
            # After one 401, kopf never again takes credentials that are equal to those.
            priority=attempt,
        )

    settings = kopf.OperatorSettings()
    settings.posting.enabled = False
    # Needs no right to list CRDs or namespaces.
    settings.scanning.disabled = True
    # A watch can die without a word; these bound how long that goes unnoticed.
    settings.watching.server_timeout = 300
    settings.watching.client_timeout = 330
    settings.watching.connect_timeout = 10
    # Without end, so that watches outlast any outage of the API server.
    settings.networking.error_backoffs = repeat(_RETRY_SECONDS)
    # Or kopf would kill the process ten minutes after its watches were started again.
    settings.process.ultimate_exiting_timeout = None
    while True:
        tasks = await kopf.spawn_tasks(
            registry=registry,
            settings=settings,
            standalone=True,
            clusterwide=namespaces is None,
            namespaces=namespaces or (),
            stop_flag=stop,
        )
        # In place of kopf's handlers: it returns from a signal just as from a failed watch.
        for number in (signal.SIGINT, signal.SIGTERM):
            asyncio.get_running_loop().add_signal_handler(number, stop.set)
        try:
            # Not kopf.run_tasks, which in the end cancels every task of the process.
            await until_one_ends(*tasks)
            break
        except RuntimeError as error:
            # After a 401, kopf closes the listings that other watches have yet to read.
            if str(error) != _CLOSED:
                raise
            log.warning("a listing was cut off, so the watches start again")
    if not stop.is_set():
        raise Problem(Reason.WATCH_FAILED, "a watch of the cluster has ended: see the log above")


class WorkloadWatches:
    """Watches workloads and what their controllers make, each kind once one has been read."""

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
        """Watch a kind until it is removed. Each watch begins with all there is, so misses none."""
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
    """Reads objects for one rollout, which is reconciled again when they change."""

    def __init__(self, watches: WorkloadWatches, key: Key) -> None:
        self._watches = watches
        self._key = key

    async def get(self, kind: Kind, name: str) -> Json | None:
        return await self._read(kind, name, self._watches.kube.get(kind, self._key.namespace, name))

    async def list(self, kind: Kind, labels: str = "") -> list[Json]:
        request = self._watches.kube.list(kind, self._key.namespace, labelSelector=labels)
        return await self._read(kind, ANY, request) or []

    async def _read(self, kind: Kind, name: str, request: Awaitable[T]) -> T | None:
        self._watches.queue.depends_on(self._key, Key(kind, self._key.namespace, name))
        try:
            found = await request
        except ApiError as error:
            if error.status not in (403, 404):
                raise
            # Rights are checked before it is known whether there is such a kind.
            if error.status == 403 and await self._watches.kube.serves(kind):
                cause = f"the operator may not read {kind.plural}: give it the rights of the chart"
                raise Problem(Reason.WORKLOAD_NOT_FOUND, cause) from None
            return None
        if found:
            self._watches.need(kind, self._key.namespace)
        return found
