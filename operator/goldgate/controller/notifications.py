"""Tells webhooks and Slack what happened, from the audit table and apart from any rollout."""

import asyncio
import html
import logging
import os
import re
import ssl
from collections import deque
from collections.abc import Iterable
from contextlib import suppress
from contextvars import ContextVar
from dataclasses import dataclass, replace
from datetime import UTC, datetime, timedelta
from functools import cache
from itertools import islice
from typing import Annotated, Literal

import httpx
from prometheus_client import CollectorRegistry, Counter
from pydantic import AfterValidator

from goldgate.api.meta import Json, digest_of
from goldgate.api.reasons import Problem, Reason
from goldgate.api.rollout import AdapterRolloutStatus, Phase
from goldgate.controller.decide.steps import shorten, timestamp
from goldgate.controller.metrics import without_credentials
from goldgate.controller.settings import Event, Receiver, Settings
from goldgate.gate.decision import Verdict
from goldgate.kube.client import ROLLOUT, Kube
from goldgate.release.audit import OPERATOR, AuditAction, AuditRow
from goldgate.release.phases import may_be_approved, may_reach_deployment
from goldgate.release.runs import Run, Stage
from goldgate.report.words import plain
from goldgate.store.store import Store
from goldgate_scorers.client import Retries, is_transient
from goldgate_scorers.errors import InputError
from goldgate_scorers.model import Model

log = logging.getLogger(__name__)

# A sync applies its objects one by one, so something is often missing for a moment.
_STUCK_AFTER = timedelta(minutes=5)
_TOO_OLD = timedelta(hours=24)
_ROWS_AT_A_TIME = 100
_MOST_WAITING = 1000
_BY_ACTION = {AuditAction.PROMOTE: Event.PROMOTED, AuditAction.ROLL_BACK: Event.ROLLED_BACK}
_BY_REASON = {
    (AuditAction.COMMIT, Reason.AWAITING_MERGE): Event.AWAITING_APPROVAL,
    (AuditAction.DRIFT, Reason.DRIFTED): Event.DRIFTED,
    (AuditAction.DRIFT, Reason.DRIFT_CLEARED): Event.DRIFT_CLEARED,
    (AuditAction.NOTICE, Reason.CHANGED_BY_OTHERS): Event.SERVING_CHANGED,
    (AuditAction.NOTICE, Reason.WEIGHTS_OVERWRITTEN): Event.SERVING_CHANGED,
    (AuditAction.NOTICE, Reason.NOT_ROLLED_BACK): Event.SERVING_CHANGED,
    (AuditAction.NOTICE, Reason.SERVING_MISMATCH): Event.SERVING_CHANGED,
}
_Public = Annotated[str, AfterValidator(without_credentials)]


class Notification(Model):
    """A webhook's body, with every key always present. Keys may be added, and never changed."""

    version: Literal[1] = 1
    id: str
    time: str
    event: Event
    namespace: str
    rollout: str
    reason: str
    message: _Public
    candidate: _Public | None = None
    verdict: str | None = None
    score: float | None = None
    baseline_score: float | None = None
    run: str | None = None
    actor: str = OPERATOR
    audit_row: int | None = None


def notification_for(row: AuditRow, run: Run | None, max_attempts: int) -> Notification | None:
    """The notification for an audit row, if any. Its `run` may have moved on since."""
    event = _event(row, run, max_attempts)
    if event is None:
        return None
    decision = run.status.decision if run and row.verdict else None
    scope = "drift check: " if row.action is AuditAction.DRIFT else ""
    return Notification(
        id=row.hash,
        time=row.time,
        event=event,
        namespace=row.namespace,
        rollout=row.name,
        reason=row.reason,
        message=shorten(scope + row.message),
        candidate=row.candidate,
        verdict=row.verdict,
        score=decision.candidate.score if decision else None,
        baseline_score=decision.baseline.score if decision else None,
        run=row.run,
        actor=row.actor,
        audit_row=row.sequence,
    )


def _event(row: AuditRow, run: Run | None, max_attempts: int) -> Event | None:
    if row.action is AuditAction.DECIDE and run:
        # As it stood when the row was written.
        decided = replace(run, status=replace(run.status, stage=Stage.DECIDED))
        return _verdict_event(decided, row, max_attempts)
    if row.action is AuditAction.REFUSE and row.reason is not Reason.SUPERSEDED:
        return Event.REJECTED if row.reason.is_remembered else Event.ERROR
    if row.action is AuditAction.DRIFT and row.verdict == Verdict.ERROR:
        return Event.RETRYING
    return _BY_ACTION.get(row.action) or _BY_REASON.get((row.action, row.reason))


def _verdict_event(run: Run, row: AuditRow, max_attempts: int) -> Event | None:
    is_serving = row.details["measuring"]
    if run.verdict is Verdict.ERROR:
        if run.status.errors + 1 >= max_attempts:
            return Event.ERROR
        return None if run.status.errors else Event.RETRYING
    if run.verdict is Verdict.FAIL:
        if is_serving:
            return Event.SERVING_FAILS_SUITE
        # An override may lift a veto, and then the candidate goes on.
        return None if may_reach_deployment(run) else Event.REJECTED
    if may_be_approved(run) and not is_serving:
        return Event.AWAITING_APPROVAL
    return Event.PASSED if run.verdict is Verdict.PASS else Event.INCONCLUSIVE


_HEADLINES = {
    Event.PASSED: "passed",
    Event.REJECTED: "rejected",
    Event.INCONCLUSIVE: "inconclusive",
    Event.AWAITING_APPROVAL: "waiting for approval",
    Event.PROMOTED: "promoted",
    Event.ROLLED_BACK: "rolling back",
    Event.RETRYING: "an error, which will be tried again",
    Event.ERROR: "stopped by an error",
    Event.STUCK: "stuck",
    Event.DRIFTED: "the live endpoint has drifted",
    Event.DRIFT_CLEARED: "the drift has cleared",
    Event.SERVING_FAILS_SUITE: "what is serving fails the suite",
    Event.SERVING_CHANGED: "what is serving is not what was evaluated",
}
# Slack's clients link whatever looks like an address, even in text that is marked as plain.
_ADDRESS_OR_MENTION = re.compile(r":(?=//)|(?<=\S)\.(?=[^\W\d_])|(?<![^\W_])[@#](?=\w)")


def slack_message(said: Notification) -> Json:
    lines = [f"{said.namespace}/{said.rollout}: {_HEADLINES[said.event]}"]
    if said.candidate:
        lines.append(f"Candidate: {said.candidate}")
    if said.score is not None:
        against = "" if said.baseline_score is None else f", baseline {said.baseline_score:.3f}"
        lines.append(f"Score: {said.score:.3f}{against}")
    lines.append(f"{said.reason}: {said.message}")
    if said.actor != OPERATOR:
        lines.append(f"By: {said.actor}")
    if said.event is Event.AWAITING_APPROVAL:
        lines.append(f"Next: goldgate approve {said.rollout} -n {said.namespace}")
    text = "\n".join(map(_inert, lines))
    return {"text": text, "mrkdwn": False, "unfurl_links": False, "unfurl_media": False}


def _inert(line: str) -> str:
    return html.escape(_ADDRESS_OR_MENTION.sub(r"[\g<0>]", plain(line)), quote=False)


# httpx logs the URL of every request.
_url_is_secret = ContextVar("url_is_secret", default=False)
logging.getLogger("httpx").addFilter(lambda _: not _url_is_secret.get())


@dataclass(frozen=True)
class DeliveryLimits:
    timeout_seconds: float = 10
    waits: tuple[float, ...] = (2, 4, 8, 16, 32, 64, 128, 256, 300)
    """The seconds between attempts."""


def address_of(name: str, receiver: Receiver) -> httpx.URL:
    text, source = receiver.url or "", "url"
    if receiver.url_env:
        text, source = os.environ.get(receiver.url_env, ""), f"the variable {receiver.url_env}"
    # A Secret that was made from a file ends in a newline.
    words = text.split()
    with suppress(ValueError, httpx.InvalidURL):
        url = httpx.URL(words[0] if len(words) == 1 else "")
        if url.scheme in ("http", "https") and url.host and 0 <= (url.port or 0) < 2**16:
            return url
    fault = "is not one http:// or https:// URL" if words else "is not set, or is empty"
    raise InputError(f"notifications.{name}: {source} {fault}")


async def deliver(name: str, url: httpx.URL, body: Json, limits: DeliveryLimits) -> str | None:
    """Post with retries, and return why it failed, if it did. No error shows the secret URL."""
    retries = Retries(limits.waits)
    while True:
        try:
            response = await _post(url, body, limits.timeout_seconds)
        except Exception as error:
            cause, wait = type(error).__name__, retries.next_wait()
        else:
            if response.is_success:
                return None
            cause = f"HTTP {response.status_code}"
            if not is_transient(response.status_code):
                return cause
            wait = retries.next_wait(response.status_code, response.headers)
        if wait is None:
            return cause
        log.warning("the receiver %s failed (%s): trying again in %g s", name, cause, wait)
        await asyncio.sleep(wait)


async def _post(url: httpx.URL, body: Json, seconds: float) -> httpx.Response:
    """Post once. The answer's body is never read, so it can be of any size."""
    secrecy = _url_is_secret.set(True)
    try:
        async with (
            httpx.AsyncClient(verify=_system_trust(), timeout=None) as client,
            asyncio.timeout(seconds),
            client.stream("POST", url, json=body) as response,
        ):
            return response
    finally:
        _url_is_secret.reset(secrecy)


@cache
def _system_trust() -> ssl.SSLContext:
    """The system's trust store, which has any private authority, unlike httpx's own bundle."""
    return ssl.create_default_context()


class StuckRollouts:
    """Finds rollouts that cannot begin. No run is made for them, so they have no audit row."""

    def __init__(self) -> None:
        self._since: dict[str, datetime] = {}
        self._told: set[str] = set()

    def newly_stuck(self, rollouts: Iterable[Json], now: datetime) -> list[Notification]:
        """Given every rollout from time to time, return those that have now waited too long."""
        stuck = {said.id: said for body in rollouts if (said := _if_stuck(body, now))}
        self._since = {id: self._since.get(id, now) for id in stuck}
        due = {id for id, since in self._since.items() if now - since >= _STUCK_AFTER}
        new, self._told = due - self._told, due
        return [said for id, said in stuck.items() if id in new]


def _if_stuck(body: Json, now: datetime) -> Notification | None:
    meta, status = body["metadata"], AdapterRolloutStatus.model_validate(body["status"])
    ready, reason = status.condition("Ready"), Reason(status.reason or "")
    is_held_up = status.phase is Phase.PENDING and not reason.is_intended
    if not (ready and (is_held_up or reason is Reason.INVALID_SPEC)):
        return None
    occasion = [meta["uid"], status.observed_generation, ready.reason, ready.last_transition_time]
    return Notification(
        id=digest_of(occasion),
        time=timestamp(now),
        event=Event.STUCK,
        namespace=meta["namespace"],
        rollout=meta["name"],
        reason=ready.reason,
        message=ready.message,
        candidate=status.candidate,
    )


@dataclass
class Sender:
    """Takes one receiver through the audit table, at its own pace."""

    name: str
    receiver: Receiver
    store: Store
    outcomes: Counter
    max_attempts: int
    limits: DeliveryLimits

    def __post_init__(self) -> None:
        self._url = address_of(self.name, self.receiver)
        self._sent = self.outcomes.labels(self.name, "Sent")
        self._dropped = self.outcomes.labels(self.name, "Dropped")
        self._waiting: deque[Notification] = deque()
        # Kept here too, so that a database which cannot be written to causes no repeats.
        self._cursor: int | None = None

    def add(self, said: Notification) -> None:
        """Queue a notification that has no audit row."""
        if not self._wants(said):
            return
        if len(self._waiting) < _MOST_WAITING:
            self._waiting.append(said)
        else:
            self._drop(said, "too many are waiting")

    async def notify(self) -> None:
        """Send what is due, until the receiver has caught up."""
        # These first, as they may say that the database is away.
        while self._waiting:
            await self._send(self._waiting.popleft())
        if self._cursor is None:
            self._cursor = await asyncio.to_thread(self.store.cursors.open, self.name)
        while page := await asyncio.to_thread(self._rows_after, self._cursor):
            # A backup that was restored meanwhile brings rows that its own operator has sent.
            with suppress(Problem):
                stored = await asyncio.to_thread(self.store.cursors.open, self.name)
                if stored > self._cursor:
                    self._cursor = stored
                    continue
            for sequence, said in page:
                if said:
                    await self._send(said)
                if said or sequence == page[-1][0]:
                    self._cursor = sequence
                    await asyncio.to_thread(self.store.cursors.move, self.name, sequence)

    def _rows_after(self, sequence: int) -> list[tuple[int, Notification | None]]:
        page = []
        for row in islice(self.store.audit_rows(after=sequence), _ROWS_AT_A_TIME):
            run = self.store.run(row.run) if row.run and row.verdict else None
            said = notification_for(row, run, self.max_attempts)
            page.append((row.sequence, said if said and self._wants(said) else None))
        return page

    def _wants(self, said: Notification) -> bool:
        events, namespaces = self.receiver.events, self.receiver.namespaces
        return (events is None or said.event in events) and (
            namespaces is None or said.namespace in namespaces
        )

    async def _send(self, said: Notification) -> None:
        if datetime.now(UTC) - datetime.fromisoformat(said.time) > _TOO_OLD:
            self._drop(said, "it is more than a day old")
            return
        is_slack = self.receiver.type == "slack"
        body = slack_message(said) if is_slack else said.model_dump(mode="json")
        if cause := await deliver(self.name, self._url, body, self.limits):
            self._drop(said, cause)
        else:
            self._sent.inc()

    def _drop(self, said: Notification, cause: str) -> None:
        self._dropped.inc()
        log.warning(
            "the receiver %s was not told of %s for %s/%s: %s",
            *(self.name, said.event, said.namespace, said.rollout, cause),
            extra={
                "receiver": self.name,
                "namespace": said.namespace,
                "rollout": said.rollout,
                "audit_row": said.audit_row,
            },
        )


_LIMITS = DeliveryLimits()


class Notifier:
    def __init__(
        self,
        kube: Kube,
        settings: Settings,
        store: Store,
        registry: CollectorRegistry,
        limits: DeliveryLimits = _LIMITS,
    ) -> None:
        """A receiver that is new hears of what happens from now on."""
        outcomes = Counter(
            "goldgate_notifications",
            "Notifications that a receiver accepted, or that were given up.",
            ["receiver", "outcome"],
            registry=registry,
        )
        self.senders = [
            Sender(name, receiver, store, outcomes, settings.max_attempts, limits)
            for name, receiver in settings.notifications.items()
        ]
        self._kube, self._scopes = kube, settings.scopes
        self._stuck = StuckRollouts()
        store.cursors.keep_only(settings.notifications)
        for name in settings.notifications:
            store.cursors.open(name)

    async def find_stuck_rollouts(self) -> None:
        if not self.senders:
            return
        rollouts = [
            body for place in self._scopes for body in await self._kube.list(ROLLOUT, place)
        ]
        for said in self._stuck.newly_stuck(rollouts, datetime.now(UTC)):
            for sender in self.senders:
                sender.add(said)
