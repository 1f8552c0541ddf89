"""A namespace is known by its UID, and what it makes the store keep is added up."""

from collections import Counter

import sqlalchemy as sa
from alembic import op

revision = "0005"
down_revision = "0004"

_KEPT = (
    "SELECT namespace, sum(length(CAST(details AS TEXT)) + length(message) + 512) FROM audit",
    "SELECT namespace, sum(length(run) + 512) FROM runs",
    "SELECT namespace, sum(length(trial) + coalesce(length(grade), 0) + 256)"
    " FROM trials JOIN runs ON trials.run = runs.sequence",
    "SELECT namespace, sum(coalesce(length(shown), 0) + 256) FROM samples",
)


def upgrade() -> None:
    op.create_table(
        "tenants",
        sa.Column("key", sa.Text(), primary_key=True),
        sa.Column("namespace", sa.Text(), nullable=False, index=True),
        sa.Column("uid", sa.Text(), nullable=False),
        sa.Column("is_present", sa.Boolean(), nullable=False),
        sa.Column("began_at", sa.Float(), nullable=False),
        sa.Column("ended_at", sa.Float()),
    )
    holdings = op.create_table(
        "holdings",
        sa.Column("tenant", sa.Text(), primary_key=True),
        sa.Column("size", sa.BigInteger(), nullable=False),
    )
    for table in ("runs", "audit", "judgements"):
        op.add_column(table, sa.Column("tenant", sa.Text()))
    sizes: Counter[str] = Counter()
    for query in _KEPT:
        for namespace, size in op.get_bind().execute(sa.text(f"{query} GROUP BY namespace")):
            sizes[namespace] += int(size)
    op.bulk_insert(holdings, [{"tenant": key, "size": size} for key, size in sizes.items() if key])
