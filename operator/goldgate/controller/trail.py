"""What the cluster is told of the audit table: Events, and the chain's head."""

import asyncio
import logging
import socket
from collections.abc import Callable, Iterator
from datetime import UTC, datetime

from prometheus_client.core import GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from goldgate.api.meta import API_VERSION, CONFIG_MAP, GROUP, Json, digest_of
from goldgate.api.reasons import Reason
from goldgate.controller.decide.steps import shorten
from goldgate.gate.decision import Verdict
from goldgate.kube.client import EVENT, POLICY, ROLLOUT, SUITE, ApiError, Kube
from goldgate.queries.access import ANCHOR_NAME, read_anchor
from goldgate.release.audit import AuditAction, AuditEntry, AuditRow, ChainHead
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
        """The anchored row if the table lacks it. It moves the anchor before any change is made."""
        try:
            await self.advance()
        except ApiError as error:
            # An operator that may keep no anchor goes on without. Its task logs that.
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


_VERDICT_REASONS: dict[str | None, Reason] = {
    Verdict.PASS: Reason.PASSED,
    Verdict.FAIL: Reason.REJECTED,
    Verdict.INCONCLUSIVE: Reason.INCONCLUSIVE,
}
_WARNINGS = (AuditAction.ROLL_BACK, AuditAction.REFUSE, AuditAction.DENY, AuditAction.OVERRIDE)


def event_for(row: AuditRow) -> Json:
    reason, note = row.reason, row.message
    if row.action is AuditAction.DECIDE:
        reason = _VERDICT_REASONS.get(row.verdict, row.reason)
        if reason is Reason.REJECTED and row.details.get("measuring"):
            reason = Reason.SERVING_FAILS_SUITE
        note = f"{row.verdict} ({row.reason}): {row.message} [{row.candidate}]"
    elif row.action is AuditAction.PATCH:
        reason = Reason.PATCHING
    elif row.action is AuditAction.ROLL_BACK:
        reason, note = Reason.ROLLED_BACK, f"{row.reason}: {row.message}"
    is_warning = row.action in _WARNINGS or row.verdict not in (None, "Pass")
    regarding = {"kind": row.kind, "namespace": row.namespace, "name": row.name, "uid": row.uid}
    if row.kind not in (ROLLOUT.name, SUITE.name, POLICY.name):
        regarding["apiVersion"] = "v1"
    return _event(regarding, row.hash, row.time, reason, note) | {
        "action": row.action.value,
        "type": "Warning" if is_warning or row.reason.is_alarming else "Normal",
    }


def events_for(row: AuditRow) -> list[Json]:
    """A change is also told on the workload, where whoever is on call looks first."""
    own = event_for(row)
    if not (workload := row.details.get("workload")):
        return [own]
    regarding = {**workload, "namespace": row.namespace}
    note = f"AdapterRollout {row.name}: {own['note']}"
    on_workload = _event(regarding, digest_of(row.hash), row.time, own["reason"], note)
    return [own, own | on_workload | {"related": own["regarding"]}]


def _event(regarding: Json, mark: str, time: str, reason: Reason, note: str) -> Json:
    return {
        # The same name after a crash, so that nothing is said twice.
        "metadata": {"name": f"{regarding['name'][:200].rstrip('.-')}.{mark[:16]}"},
        "eventTime": time,
        "regarding": {"apiVersion": API_VERSION, **regarding},
        "reportingController": f"{GROUP}/operator",
        "reportingInstance": socket.gethostname(),
        "reason": reason,
        "note": shorten(note),
    }


def _log(row: AuditRow) -> None:
    extra = {
        "namespace": row.namespace,
        "rollout": row.name if row.kind == ROLLOUT.name else None,
        "audit_row": row.sequence,
        "run": row.run,
        "verdict": row.verdict,
    }
    log.info("%s %s/%s: %s", row.action, row.namespace, row.name, row.reason, extra=extra)


class Announcer:
    """Creates a Kubernetes Event for each audit row, and for each new reason to wait."""

    def __init__(self, kube: Kube, store: Store) -> None:
        self._kube = kube
        self._store = store
        self._draining = asyncio.Lock()
        self.listeners: list[Callable[[AuditRow], None]] = []
        """Told of each row after its Event. They must not block."""

    async def drain(self) -> None:
        """Announce the rows that have not been yet, whichever process wrote them."""
        async with self._draining:
            while rows := await asyncio.to_thread(self._store.unannounced):
                for row in rows:
                    for event in events_for(row):
                        await self._create(event)
                    await asyncio.to_thread(self._store.announced, row.sequence)
                    _log(row)
                    for listener in self.listeners:
                        listener(row)

    async def warn(self, resource: Json, reason: Reason, message: str) -> None:
        meta = resource["metadata"]
        regarding = {"kind": resource["kind"], **{k: meta[k] for k in ("namespace", "name", "uid")}}
        mark = digest_of([meta["uid"], meta["resourceVersion"], reason])
        time = datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ")
        event = _event(regarding, mark, time, reason, message)
        await self._create(event | {"action": "Reconcile", "type": "Warning"})

    async def _create(self, event: Json) -> None:
        try:
            await self._kube.create(EVENT, event["regarding"]["namespace"], event)
        except ApiError as error:
            # Such as in a namespace that is being deleted. It must not hold up the others.
            if error.status >= 500 or error.status in (401, 429):
                raise
            log.warning("the API server refused an Event: %s", error)
