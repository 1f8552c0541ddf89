"""Leader election on a Lease.

kopf's peering lets two replicas act at once, and the client's election goes on leading while the
API server is frozen. Here every renewal has a deadline, and a leader that misses it stops.
"""

import asyncio
import logging
import secrets
import socket
import time
from contextlib import suppress
from datetime import UTC, datetime

from goldgate.api.meta import Json
from goldgate.kube.client import LEASE, UNREACHABLE, ApiError, Kube

log = logging.getLogger(__name__)

LEASE_NAME = "goldgate"
_LEASE_SECONDS = 15
_RENEW_DEADLINE_SECONDS = 10
_RETRY_SECONDS = 1


class LeadershipLost(Exception):
    pass


class Lease:
    def __init__(self, kube: Kube) -> None:
        self._kube = kube
        self._identity = f"{socket.gethostname()}_{secrets.token_hex(4)}"
        self._held_until = 0.0
        self._seen = ("", 0.0)

    @property
    def is_held(self) -> bool:
        """Whether we lead, by our own clock, which ran on if the process was frozen."""
        return time.monotonic() < self._held_until

    async def acquire(self) -> None:
        while not await self._try():  # noqa: ASYNC110
            await asyncio.sleep(_RETRY_SECONDS)
        log.info("leading as %s", self._identity)

    async def keep(self) -> None:
        """Renew the Lease until that fails, and then raise LeadershipLost."""
        while self.is_held:
            await asyncio.sleep(2 * _RETRY_SECONDS)
            if self.is_held:
                await self._try()
        raise LeadershipLost

    async def release(self) -> None:
        """Let the standby take over without waiting."""
        if self.is_held:
            self._held_until = 0
            with suppress(ApiError, *UNREACHABLE):
                lease = await self._kube.get(LEASE, self._kube.namespace, LEASE_NAME)
                if lease and lease["spec"].get("holderIdentity") == self._identity:
                    await self._write(lease, {"holderIdentity": None})

    async def _try(self) -> bool:
        started = time.monotonic()
        try:
            async with asyncio.timeout(_RENEW_DEADLINE_SECONDS / 3):
                claimed = await self._claim()
        except (ApiError, *UNREACHABLE) as error:
            log.warning("could not renew or take the Lease: %r", error)
            return False
        self._held_until = started + _RENEW_DEADLINE_SECONDS if claimed else 0
        return claimed

    async def _claim(self) -> bool:
        spec = {
            "holderIdentity": self._identity,
            "leaseDurationSeconds": _LEASE_SECONDS,
            "renewTime": datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ"),
        }
        lease = await self._kube.get(LEASE, self._kube.namespace, LEASE_NAME)
        if lease is None:
            body = {"metadata": {"name": LEASE_NAME}, "spec": spec}
            return await self._kube.create(LEASE, self._kube.namespace, body)
        # Expiry is judged by how long we have seen no change, as clocks may disagree.
        version = lease["metadata"]["resourceVersion"]
        if version != self._seen[0]:
            self._seen = (version, time.monotonic())
        is_expired = time.monotonic() - self._seen[1] > _LEASE_SECONDS
        if lease["spec"].get("holderIdentity") not in (None, "", self._identity) and not is_expired:
            return False
        await self._write(lease, spec)
        return True

    async def _write(self, lease: Json, spec: Json) -> None:
        patch = {
            "metadata": {"resourceVersion": lease["metadata"]["resourceVersion"]},
            "spec": spec,
        }
        await self._kube.merge(LEASE, self._kube.namespace, LEASE_NAME, patch)
