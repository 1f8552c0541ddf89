"""Audit rows and their verdicts, a page at a time."""

import time

from goldgate.queries import query
from goldgate.queries.verification import Recomputer
from goldgate.release.audit import AuditRow
from goldgate.store.audit_search import RowFilter, page_of_rows
from goldgate.store.store import Store
from goldgate_scorers.model import Model

_SECONDS_PER_ANSWER = 5


class Recomputed(Model):
    last: int | None
    """The row to go on after, or None at the end of the table."""
    decisions: int
    faults: list[str]


@query(verbatim=True)
def rows(store: Store, params: RowFilter) -> list[AuditRow]:
    return page_of_rows(store, params)


@query(verbatim=True)
def recompute(store: Store, params: RowFilter) -> Recomputed:
    recomputer, deadline = Recomputer(store), time.monotonic() + _SECONDS_PER_ANSWER
    last, decisions, faults = None, 0, []
    for row in page_of_rows(store, params):
        last = row.sequence
        if row.verdict:
            decisions += 1
            faults += recomputer.faults(row)
        if time.monotonic() > deadline:
            break
    return Recomputed(last=last, decisions=decisions, faults=faults)
