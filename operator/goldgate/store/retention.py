"""What the store holds for each namespace, and the deletion of trajectories in small steps."""

import threading
import time
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from itertools import islice
from typing import NamedTuple

from sqlalchemy import ColumnElement, Connection, delete, exists, func, select, tuple_, update

from goldgate.release.audit import AuditAction
from goldgate.store.database import Database, batches
from goldgate.store.forms import load_run
from goldgate.store.labels import DAY, LabelStore
from goldgate.store.schema import (
    audit,
    holdings,
    judgements,
    runs,
    statuses,
    suite_versions,
    suites,
    text_uses,
    texts,
    trajectories,
)
from goldgate.store.schema import trajectory_sizes as sizes
from goldgate.store.snapshots import TextStore
from goldgate.store.tenants import refund

# One large deletion would need a log of its own size, which a full volume has no room for.
_ROWS_AT_ONCE = 100


class StorageUse(NamedTuple):
    """The bytes stored, by namespace."""

    trajectories: Counter[str]
    suites: Counter[str]
    records: Counter[str]
    """Runs, scores, audit rows and the like."""


class Retention:
    def __init__(self, database: Database) -> None:
        self._database = database
        self.suites_turn = threading.Lock()
        """Held to store or audit a suite, whose texts must not be freed meanwhile."""

    def usage(self) -> StorageUse:
        own = select(sizes.c.namespace, func.sum(sizes.c.size)).group_by(sizes.c.namespace)
        groups = texts.c.permanent, texts.c.namespace
        shared = select(*groups, func.sum(texts.c.size)).group_by(*groups)
        rows = self._database.rows
        records = Counter(dict(rows(select(holdings.c.tenant, holdings.c.size))))
        usage = StorageUse(Counter(dict(rows(own))), Counter(), records)
        for is_permanent, namespace, size in rows(shared):
            (usage.suites if is_permanent else usage.trajectories)[namespace] += size
        return usage

    def expire(self, *, days: float, spared: Collection[str] = ()) -> None:
        """Delete old trajectories and rulings, and in time the copies set aside for review."""
        cutoff = time.time() - days * DAY
        old = select(trajectories.c.key).where(trajectories.c.stored_at < cutoff)
        keys = [key for key in self._database.scalars(old) if key not in spared]
        for some in batches(keys, _ROWS_AT_ONCE):
            self._delete(some)
        self._delete_rulings(judgements.c.stored_at < cutoff)
        LabelStore(self._database).expire(days=days)

    def free(self, tenant: str) -> None:
        """Delete what a departed tenant stored, but for its labels and the audit's evidence."""
        for some in batches((key for key, _ in self._oldest(tenant, ())), _ROWS_AT_ONCE):
            self._delete(some)
        self._delete_rulings(judgements.c.tenant == tenant)
        LabelStore(self._database).free(tenant)
        with self._database.writing() as connection:
            gone = delete(statuses).filter_by(tenant=tenant)
            refund(connection, gone, statuses.c.tenant, func.length(statuses.c.document))
        with self.suites_turn:
            self._free_suites(tenant)

    def _free_suites(self, tenant: str) -> None:
        """Delete a tenant's suite versions that no run used and no other tenant has had."""
        owner = func.coalesce(audit.c.tenant, audit.c.namespace)
        loaded = select(owner, audit.c.details).filter_by(action=AuditAction.CHANGE_CASES)
        with self._database.reading() as connection:
            stored = set(connection.scalars(select(suites.c.digest)))
            had = [(key, details.get("after")) for key, details in connection.execute(loaded)]
            unused = {digest for key, digest in had if key == tenant} & stored
            unused -= {digest for key, digest in had if key != tenant}
            for text in connection.scalars(select(runs.c.run)) if unused else ():
                unused.discard(load_run(text, 0, 0).asked.suite)
            if not unused:
                return
            rows = connection.execute(select(suites)).all()
        within = TextStore(self._database).within
        gone = within(part for row in rows if row.digest in unused for part in row if part)
        gone -= within(part for row in rows if row.digest not in unused for part in row if part)
        with self._database.writing() as connection:
            for digest in unused:
                connection.execute(delete(suite_versions).filter_by(digest=digest))
                connection.execute(delete(suites).filter_by(digest=digest))
        for some in batches(gone, _ROWS_AT_ONCE):
            with self._database.writing() as connection:
                # A trajectory may still use it.
                connection.execute(
                    update(texts).where(texts.c.digest.in_(some)).values(permanent=False)
                )
                _delete_unused(connection, some)

    def _delete_rulings(self, which: ColumnElement[bool]) -> None:
        key, size = (judgements.c.subject, judgements.c.key), func.length(judgements.c.ruling)
        some = tuple_(*key).in_(select(*key).where(which).limit(10 * _ROWS_AT_ONCE))
        deletion = delete(judgements).where(some)
        while True:
            with self._database.writing() as connection:
                if not refund(connection, deletion, judgements.c.tenant, size):
                    return

    def shed(self, excess: int, spared: Collection[str] = ()) -> int:
        """Delete the largest namespace's oldest trajectories, and return the bytes freed."""
        held, freed = self.usage().trajectories, 0
        oldest = {namespace: self._oldest(namespace, spared) for namespace in held}
        step = 1
        while oldest and freed < excess:
            namespace = max(oldest, key=held.__getitem__)
            if not (rows := dict(islice(oldest[namespace], step))):
                del oldest[namespace]
                continue
            size = sum(rows.values()) + self._delete(list(rows))
            held[namespace] -= size
            freed += size
            # What a trajectory's texts free is known only afterwards.
            step = max(min((excess - freed) * len(rows) // size, 2 * step, _ROWS_AT_ONCE), 1)
        return freed

    def _oldest(self, namespace: str, spared: Collection[str]) -> Iterator[tuple[str, int]]:
        order, after = (sizes.c.stored_at, sizes.c.key), (0.0, "")
        query = select(*order, sizes.c.size).filter_by(namespace=namespace).order_by(*order)
        while True:
            later = sizes.c.stored_at >= after[0], tuple_(*order) > after
            rows = self._database.rows(query.where(*later).limit(10 * _ROWS_AT_ONCE))
            if not rows:
                return
            yield from ((key, size) for _, key, size in rows if key not in spared)
            after = rows[-1][0], rows[-1][1]

    def _delete(self, keys: Sequence[str]) -> int:
        """Delete trajectories, and return the size of the texts that went with them."""
        with self._database.writing() as connection:
            for table in (trajectories, sizes):
                connection.execute(delete(table).where(table.c.key.in_(keys)))
            uses = delete(text_uses).where(text_uses.c.trajectory.in_(keys))
            used = set(connection.scalars(uses.returning(text_uses.c.text)))
            return _delete_unused(connection, sorted(used))


def _delete_unused(connection: Connection, digests: Sequence[str]) -> int:
    is_used = exists().where(text_uses.c.text == texts.c.digest)
    unused = delete(texts).where(~texts.c.permanent, ~is_used).returning(texts.c.size)
    return sum(
        sum(connection.scalars(unused.where(texts.c.digest.in_(some))))
        for some in batches(digests, 10 * _ROWS_AT_ONCE)
    )
