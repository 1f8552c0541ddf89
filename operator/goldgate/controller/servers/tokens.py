"""The tokens that open the query API and /metrics. Whoever may read a Secret holds its token.

Those beside the operator open every namespace. A namespace's own are derived from them, so that
every replica can check one without asking the cluster, and nobody can make one up.
"""

import asyncio
import hmac
import logging
import re
import time
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from goldgate.api.reasons import Problem, Reason
from goldgate.controller.housekeeping import identify
from goldgate.kube.client import SECRET, UNREACHABLE, ApiError, Kube, token_secret
from goldgate.queries.access import METRICS, OF_A_NAMESPACE, READER, REVIEWER, Access
from goldgate.store.store import Store

log = logging.getLogger(__name__)

_SHORTEST_TOKEN = 32
# A namespace's token works for two of these, so it soon fails whoever has lost their rights.
_PERIOD_SECONDS = 1800
_REWRITE_SECONDS = 300
_OF_A_NAMESPACE = re.compile(r"([-a-z0-9]{1,63})\.")


class Grant(NamedTuple):
    namespace: str | None
    """None: all of them."""
    may_write: bool


def namespace_token(own: str, namespace: str, uid: str, period: int) -> str:
    """Derive a namespace's token. With the UID in it, it opens no other of that name."""
    about = f"{namespace}.{uid}.{period}"
    signed = hmac.new(own.encode(), about.encode(errors="replace"), "sha256")
    return f"{namespace}.{signed.hexdigest()}"


def grant_for(presented: str, own: Mapping[str, str], uid: str | None, now: float) -> Grant | None:
    """What a token opens. `own` has the operator's tokens by Secret; `uid` is the namespace's."""
    namespace, period = presented.partition(".")[0], int(now // _PERIOD_SECONDS)
    for name in (REVIEWER, READER):
        if len(token := own.get(name, "")) < _SHORTEST_TOKEN:
            continue
        if _is_same(presented, token):
            return Grant(None, name == REVIEWER)
        # Also the next, as the leader's clock may be ahead of this replica's.
        periods = (period - 1, period, period + 1)
        valid = [namespace_token(token, namespace, uid, each) for each in periods] if uid else []
        if any(_is_same(presented, each) for each in valid):
            return Grant(namespace, name == REVIEWER)
    return None


def _is_same(presented: str, token: str) -> bool:
    return hmac.compare_digest(presented.encode(errors="replace"), token.encode())


class AccessTokens:
    def __init__(self, kube: Kube, store: Store, own_url: str) -> None:
        self._kube = kube
        self._store = store
        self._own_url = own_url
        self._own: dict[str, Access] = {}
        self._handed_out: dict[str, tuple[object, float]] = {}
        self._warned: set[str] = set()

    async def grant(self, presented: str) -> Grant | None:
        named = _OF_A_NAMESPACE.match(presented)
        uid = await asyncio.to_thread(self._store.tenants.uid, named[1]) if named else None
        return grant_for(presented, {n: a.token for n, a in self._own.items()}, uid, time.time())

    def opens_metrics(self, presented: str) -> bool:
        token = self._own[METRICS].token if METRICS in self._own else ""
        return len(token) >= _SHORTEST_TOKEN and _is_same(presented, token)

    async def refresh(self) -> None:
        """Make the Secrets that are missing and take up their tokens. Every replica does this."""
        for name in (READER, REVIEWER, METRICS):
            try:
                self._own[name] = Access.of(await token_secret(self._kube, name, url=self._own_url))
            except (ApiError, *UNREACHABLE) as error:
                if isinstance(error, ApiError) and error.status < 500:
                    self._own.pop(name, None)
                self._warn_once(name, error)

    async def advertise(self) -> None:
        """Put our URL in the Secrets. Only the leader does, so that replicas do not fight."""
        for name, access in list(self._own.items()):
            if access.url != self._own_url:
                patch = {"stringData": {"url": self._own_url}}
                await self._kube.merge(SECRET, self._kube.namespace, name, patch)

    async def hand_out(self, namespaces: Iterable[str]) -> None:
        """The leader keeps each namespace's Secrets current, and brings back deleted ones."""
        known = await asyncio.to_thread(self._store.tenants.all)
        uids = {each.namespace: each.uid for each in known if each.is_present}
        for namespace in list(namespaces):
            now = time.time()
            period = int(now // _PERIOD_SECONDS)
            own = {OF_A_NAMESPACE[n]: a.token for n, a in self._own.items() if n in OF_A_NAMESPACE}
            inputs = own, uids.get(namespace), period
            written, at = self._handed_out.get(namespace, (None, 0))
            if written != inputs or now - at > _REWRITE_SECONDS:
                if uid := await self._uid_now(namespace):
                    for name, token in own.items():
                        await self._write(
                            namespace, name, namespace_token(token, namespace, uid, period)
                        )
                self._handed_out[namespace] = inputs, now

    async def _uid_now(self, namespace: str) -> str | None:
        """The namespace's present UID, as a new one must not get the token of the one before it."""
        try:
            await identify(self._kube, self._store, namespace)
        except Problem as problem:
            if problem.reason is not Reason.RESOURCE_UNAVAILABLE:
                raise
            return None
        return await asyncio.to_thread(self._store.tenants.uid, namespace)

    async def _write(self, namespace: str, name: str, token: str) -> None:
        metadata = {"name": name, "labels": {"app.kubernetes.io/managed-by": "goldgate"}}
        body = {"metadata": metadata, "stringData": {"url": self._own_url, "token": token}}
        try:
            await self._kube.apply(SECRET, namespace, body, manager="goldgate")
        except ApiError as error:
            if error.status >= 500:
                raise
            # One namespace, which may be gone or over its quota, must not hold up the others.
            if error.status != 404:
                self._warn_once(f"{namespace}/{name}", error)

    def _warn_once(self, name: str, error: Exception) -> None:
        if name not in self._warned:
            self._warned.add(name)
            log.warning("cannot keep a token in the Secret %s: %r", name, error)
