"""About how many bytes each tenant makes the store keep, besides suites and trajectories."""

from collections import Counter

from sqlalchemy import ColumnElement, Connection, Delete, insert, select, update

from goldgate.store.schema import holdings

ROW_BYTES = 256
"""About what a row's keys and indexes take."""


def held(connection: Connection, tenant: str) -> int:
    return connection.scalar(select(holdings.c.size).filter_by(tenant=tenant)) or 0


def charge(connection: Connection, tenant: str | None, size: int) -> None:
    """In the transaction that stores them. `goldgate check` has no tenant."""
    more = update(holdings).filter_by(tenant=tenant).values(size=holdings.c.size + size)
    if tenant and size and not connection.execute(more).rowcount:
        connection.execute(insert(holdings), {"tenant": tenant, "size": size})


def refund(
    connection: Connection, deletion: Delete, tenant: ColumnElement[str], size: ColumnElement[int]
) -> int:
    """Carry out a deletion of rows that were charged for. Gives their number."""
    rows = connection.execute(deletion.returning(tenant, size)).all()
    freed: Counter[str] = Counter()
    for key, each in rows:
        freed[key] += (each or 0) + ROW_BYTES
    for key, total in freed.items():
        charge(connection, key, -total)
    return len(rows)
