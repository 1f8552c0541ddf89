"""One receiver's way through the audit table, at its own pace."""

import asyncio
import logging
from collections import deque
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from itertools import islice

from prometheus_client import Counter

from goldgate.api.problem import Problem
from goldgate.controller.notifications.delivery import DeliveryLimits, address_of, deliver
from goldgate.controller.notifications.notification import Notification, notification_for
from goldgate.controller.notifications.receivers import Receiver
from goldgate.controller.notifications.slack import slack_message
from goldgate.store.store import Store

log = logging.getLogger(__name__)

_TOO_OLD = timedelta(hours=24)
_ROWS_AT_A_TIME = 100
_MOST_WAITING = 1000


class Sender:
    def __init__(
        self,
        name: str,
        receiver: Receiver,
        store: Store,
        outcomes: Counter,
        max_attempts: int,
        patience: DeliveryLimits,
    ) -> None:
        self._name, self._receiver, self._url = name, receiver, address_of(name, receiver)
        self._store, self._max_attempts, self._patience = store, max_attempts, patience
        self._sent, self._dropped = outcomes.labels(name, "Sent"), outcomes.labels(name, "Dropped")
        self._waiting: deque[Notification] = deque()
        # Kept here too, so that a database which cannot be written to causes no repeats.
        self._cursor: int | None = None

    def add(self, said: Notification) -> None:
        """For what has no audit row."""
        if not self._wants(said):
            return
        if len(self._waiting) < _MOST_WAITING:
            self._waiting.append(said)
        else:
            self._drop(said, "too many are waiting")

    async def notify(self) -> None:
        """Until it has caught up."""
        # These first, as they may say that the database is away.
        while self._waiting:
            await self._send(self._waiting.popleft())
        if self._cursor is None:
            self._cursor = await asyncio.to_thread(self._store.cursors.open, self._name)
        while page := await asyncio.to_thread(self._rows_after, self._cursor):
            # A backup that was restored meanwhile brings rows that its own operator has sent.
            with suppress(Problem):
                stored = await asyncio.to_thread(self._store.cursors.open, self._name)
                if stored > self._cursor:
                    self._cursor = stored
                    continue
            for sequence, said in page:
                if said:
                    await self._send(said)
                if said or sequence == page[-1][0]:
                    self._cursor = sequence
                    await asyncio.to_thread(self._store.cursors.move, self._name, sequence)

    def _rows_after(self, sequence: int) -> list[tuple[int, Notification | None]]:
        page = []
        for row in islice(self._store.audit_rows(after=sequence), _ROWS_AT_A_TIME):
            run = self._store.run(row.run) if row.run and row.verdict else None
            said = notification_for(row, run, self._max_attempts)
            page.append((row.sequence, said if said and self._wants(said) else None))
        return page

    def _wants(self, said: Notification) -> bool:
        events, namespaces = self._receiver.events, self._receiver.namespaces
        return (events is None or said.event in events) and (
            namespaces is None or said.namespace in namespaces
        )

    async def _send(self, said: Notification) -> None:
        if datetime.now(UTC) - datetime.fromisoformat(said.time) > _TOO_OLD:
            self._drop(said, "it is more than a day old")
            return
        is_slack = self._receiver.type == "slack"
        body = slack_message(said) if is_slack else said.model_dump(mode="json")
        if cause := await deliver(self._name, self._url, body, self._patience):
            self._drop(said, cause)
        else:
            self._sent.inc()

    def _drop(self, said: Notification, cause: str) -> None:
        self._dropped.inc()
        log.warning(
            "the receiver %s was not told of %s for %s/%s: %s",
            *(self._name, said.event, said.namespace, said.rollout, cause),
            extra={
                "receiver": self._name,
                "namespace": said.namespace,
                "rollout": said.rollout,
                "audit_row": said.audit_row,
            },
        )
