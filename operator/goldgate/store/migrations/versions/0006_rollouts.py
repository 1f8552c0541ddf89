"""Each rollout has a status and a timeline. The timelines so far are read from the audit rows."""

import json
from collections import defaultdict

import sqlalchemy as sa
from alembic import op

from goldgate.release.audit import AuditRow
from goldgate.release.history import Timeline
from goldgate.store.forms import dump_timeline

revision = "0006"
down_revision = "0005"

_ROWS = """
SELECT sequence, time, action, reason, message, namespace, name, actor, run, verdict, candidate,
  previous_hash, hash, coalesce(tenant, namespace) AS tenant, CAST(details AS TEXT) AS details
FROM audit WHERE kind = 'AdapterRollout' AND sequence > :after ORDER BY sequence LIMIT 200
"""
_CHARGE = """
UPDATE holdings SET size = size + coalesce(
  (SELECT sum(length(document) + 256) FROM timelines WHERE timelines.tenant = holdings.tenant), 0)
"""


def upgrade() -> None:
    for name in ("statuses", "timelines"):
        table = op.create_table(
            name,
            sa.Column("tenant", sa.Text(), primary_key=True),
            sa.Column("rollout", sa.Text(), primary_key=True),
            sa.Column("namespace", sa.Text(), nullable=False),
            sa.Column("document", sa.Text(), nullable=False),
        )
    timelines: defaultdict[tuple[str, str, str], Timeline] = defaultdict(Timeline)
    after = 0
    while page := op.get_bind().execute(sa.text(_ROWS), {"after": after}).mappings().all():
        for row in page:
            _add(timelines[row["tenant"], row["namespace"], row["name"]], row)
        after = page[-1]["sequence"]
    rows = [
        {"tenant": tenant, "namespace": namespace, "rollout": name, "document": dump_timeline(each)}
        for (tenant, namespace, name), each in timelines.items()
    ]
    op.bulk_insert(table, rows)
    op.execute(_CHARGE)


def _add(timeline: Timeline, columns: sa.RowMapping) -> None:
    try:
        row = AuditRow(**{**columns, "details": json.loads(columns["details"])})
    except ValueError:
        # A damaged table must still open, for `audit verify` to find the row.
        timeline.add_gap(str(columns["time"]))
        return
    # The first release said this only in words.
    if row.message == "it was never patched in":
        row.details["written"] = False
    if row.action in Timeline.ACTIONS:
        timeline.add(row)
