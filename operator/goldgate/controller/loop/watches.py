"""kopf watches the cluster; each change only asks for another look.

Event handlers need no finalizer and keep no copy of the spec in an annotation, and a look that
reads everything afresh cannot be wrong about what it missed.
"""

import asyncio
import signal
from itertools import count
from typing import Any

import kopf

from goldgate.api.kinds import DEPLOYMENT
from goldgate.api.meta import digest_of
from goldgate.api.problem import Problem
from goldgate.api.reasons import Reason
from goldgate.controller.loop.work_queue import Key, WorkQueue
from goldgate.kube.client import CONFIG_MAP, POLICY, ROLLOUT, SUITE, Kube
from goldgate.replay.tasks import until_one_ends

ANY = "*"
"""As a name to depend on: every object of the kind in the namespace."""

_OWN_KINDS = (ROLLOUT, SUITE, POLICY)
_RETRY_SECONDS = 2


async def watch(kube: Kube, queue: WorkQueue, namespaces: list[str] | None) -> None:
    """Returns on SIGINT or SIGTERM."""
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
    settings.networking.error_backoffs = _Forever(_RETRY_SECONDS)
    tasks = await kopf.spawn_tasks(
        registry=registry,
        settings=settings,
        standalone=True,
        clusterwide=namespaces is None,
        namespaces=namespaces or (),
        stop_flag=stop,
    )
    # In place of kopf's handlers: it returns from a signal just as from a watch that has failed.
    for number in (signal.SIGINT, signal.SIGTERM):
        asyncio.get_running_loop().add_signal_handler(number, stop.set)
    # Not kopf.run_tasks, which in the end cancels every task of the process.
    await until_one_ends(*tasks)
    if not stop.is_set():
        raise Problem(Reason.WATCH_FAILED, "a watch of the cluster has ended: see the log above")


class _Forever:
    """The same delay without end, so that watches outlast any API server outage."""

    def __init__(self, seconds: float) -> None:
        self._seconds = seconds

    def __iter__(self) -> Any:
        return iter(lambda: self._seconds, None)
