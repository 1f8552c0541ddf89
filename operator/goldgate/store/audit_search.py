"""Audit rows for people to read, including rows that someone has damaged."""

import json
from typing import Any

from pydantic import Field
from sqlalchemy import RowMapping, Text, cast, select

from goldgate.api.reasons import Reason
from goldgate.release.audit import AuditAction, AuditRow
from goldgate.store.schema import audit
from goldgate.store.store import Store
from goldgate.store.tenants import is_present
from goldgate_scorers.model import Model

PAGE = 200


class RowFilter(Model):
    after: int = Field(default=0, ge=0, lt=2**31)
    since: str | None = None
    """A time in UTC, written as the rows write it."""
    until: str | None = None
    sequence: int | None = Field(default=None, ge=0, lt=2**31)
    namespace: str | None = None
    """The one that has this name now, and no earlier one."""
    name: str | None = None
    run: str | None = None
    action: str | None = None
    verdict: str | None = None
    candidate: str | None = None
    """Any part of its name."""


def page_of_rows(store: Store, wanted: RowFilter) -> list[AuditRow]:
    """The oldest that match. A page that is not full is the last."""
    columns: list[Any] = [c for c in audit.c if c is not audit.c.details]
    query = (
        select(*columns, cast(audit.c.details, Text).label("details"))
        .filter_by(
            **wanted.model_dump(exclude={"after", "since", "until", "candidate"}, exclude_none=True)
        )
        .where(audit.c.sequence > wanted.after, store.visible(audit))
    )
    if wanted.namespace:
        query = query.where(is_present(audit))
    if wanted.since:
        query = query.where(audit.c.time >= wanted.since)
    if wanted.until:
        query = query.where(audit.c.time < wanted.until)
    if wanted.candidate:
        query = query.where(audit.c.candidate.icontains(wanted.candidate, autoescape=True))
    with store.database.reading() as connection:
        found = connection.execute(query.order_by(audit.c.sequence).limit(PAGE)).mappings()
        return [_row(columns) for columns in found]


def last_row(store: Store, namespace: str, kind: str, name: str) -> AuditRow | None:
    query = select(audit).filter_by(namespace=namespace, kind=kind, name=name)
    query = query.where(is_present(audit))
    with store.database.reading() as connection:
        row = (
            connection.execute(query.order_by(audit.c.sequence.desc()).limit(1)).mappings().first()
        )
        return AuditRow(**row) if row else None


def _row(columns: RowMapping) -> AuditRow:
    try:
        return AuditRow(**{**columns, "details": json.loads(columns["details"])})
    except ValueError:
        # It keeps its place in the chain, where its hash gives it away.
        return AuditRow(
            sequence=columns["sequence"],
            action=AuditAction.NOTICE,
            reason=Reason.UNREADABLE,
            message="this version of goldgate cannot read the row",
            time=str(columns["time"]),
            namespace=str(columns["namespace"]),
            name=str(columns["name"]),
            previous_hash=str(columns["previous_hash"]),
            hash=str(columns["hash"]),
        )
