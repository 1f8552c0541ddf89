"""Suites have room for what the second rules need, and no run goes on under the first."""

import json

import sqlalchemy as sa
from alembic import op

revision = "0004"
down_revision = "0003"

_UNDECIDED = ("Queued", "Running", "Concluded")

_runs = sa.table("runs", *map(sa.column, ("sequence", "run")), sa.column("open", sa.Boolean))


def upgrade() -> None:
    op.add_column("suites", sa.Column("more_traits", sa.Text(), nullable=True))
    connection = op.get_bind()
    likely = sa.or_(*(_runs.c.run.contains(f'"stage":"{stage}"') for stage in _UNDECIDED))
    for sequence, text in connection.execute(
        sa.select(*_runs.c["sequence", "run"]).where(likely)
    ).all():
        run = json.loads(text)
        # The next attempt takes its place. A drift check or an override promotes by neither rules.
        if run["stage"] in _UNDECIDED and run.get("purpose") != "Drift" and not run.get("override"):
            ended = json.dumps(run | {"stage": "Superseded"}, separators=(",", ":"))
            values = {"run": ended, "open": False}
            connection.execute(sa.update(_runs).where(_runs.c.sequence == sequence).values(values))
