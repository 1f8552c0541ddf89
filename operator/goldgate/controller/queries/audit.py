"""Audit rows, a page at a time."""

from itertools import islice
from typing import Any

from goldgate.controller.queries import query
from goldgate.store.store import Store
from goldgate_scorers.model import Model

PAGE = 1000


class RowFilter(Model):
    after: int = 0


@query()
def rows(store: Store, params: RowFilter) -> list[dict[str, Any]]:
    return [row.to_json() for row in islice(store.audit_rows(after=params.after), PAGE)]
