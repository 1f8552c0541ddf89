"""The head of the audit chain, kept in the cluster so that a truncated table shows."""

import asyncio
import logging
from collections.abc import Iterator

from prometheus_client.core import GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from goldgate.api.reasons import Reason
from goldgate.kube.client import CONFIG_MAP, ApiError, Kube
from goldgate.queries.access import ANCHOR_NAME, read_anchor
from goldgate.release.audit import AuditAction, AuditEntry, ChainHead
from goldgate.store.store import Store

log = logging.getLogger(__name__)


class Anchor(Collector):
    def __init__(self, kube: Kube, store: Store) -> None:
        self._kube = kube
        self._store = store
        self._written: ChainHead | None = None
        self._moving = asyncio.Lock()
        self._lost: ChainHead | None = None
        """The row that the cluster remembers, if the table lacks it."""

    async def lost_head(self) -> str | None:
        """Asked before each step, so the anchor has a change's row before the change is made."""
        try:
            await self.advance()
        except ApiError as error:
            # An operator that may keep no anchor goes on without. The chore logs that.
            if error.status not in (403, 404):
                raise
        return self._lost.mark if self._lost else None

    async def advance(self) -> None:
        async with self._moving:
            await self._advance()

    async def _advance(self) -> None:
        head = await asyncio.to_thread(self._store.chain_head)
        if head == self._written and not self._lost:
            return
        anchor = await read_anchor(self._kube, self._kube.namespace)
        if anchor and not await asyncio.to_thread(self._store.has_row, anchor.mark):
            # Moving it would erase the only sign of what happened.
            if not self._lost:
                log.error(
                    "the audit table lacks row %d, which the cluster remembers, so nothing is"
                    " promoted. Restore a newer database, or delete the ConfigMap %s to go on",
                    anchor.sequence,
                    ANCHOR_NAME,
                )
            self._lost = anchor
            return
        if self._lost and anchor is None:
            await asyncio.to_thread(self._store.record, self._accepted(self._lost))
            self._lost, head = None, await asyncio.to_thread(self._store.chain_head)
        if head.sequence and head != anchor:
            data = {"sequence": str(head.sequence), "hash": head.hash}
            body = {"metadata": {"name": ANCHOR_NAME}, "data": data}
            await self._kube.apply(CONFIG_MAP, self._kube.namespace, body, manager="goldgate")
        self._written, self._lost = head, None

    def collect(self) -> Iterator[Metric]:
        help = "1 while the audit table lacks the row that the cluster remembers."
        yield GaugeMetricFamily("goldgate_audit_anchor_broken", help, bool(self._lost))

    def _accepted(self, lost: ChainHead) -> AuditEntry:
        return AuditEntry(
            action=AuditAction.NOTICE,
            reason=Reason.LOSS_ACCEPTED,
            message=f"the anchor was deleted, so releases go on without row {lost.sequence}",
            namespace=self._kube.namespace,
            kind=CONFIG_MAP.name,
            name=ANCHOR_NAME,
            details={"lost": [lost.mark]},
        )
