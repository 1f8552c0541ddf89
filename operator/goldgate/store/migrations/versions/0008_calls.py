"""A run has a count of its calls, which outlasts its job and the operator."""

import sqlalchemy as sa
from alembic import op

revision = "0008"
down_revision = "0007"


def upgrade() -> None:
    op.add_column("runs", sa.Column("calls", sa.Integer(), nullable=True))
