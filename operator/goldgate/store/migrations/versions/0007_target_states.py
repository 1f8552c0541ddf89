"""A target's state is stored under the names that the code has for it, and a change has a stage."""

import json
from datetime import datetime
from typing import Any

import sqlalchemy as sa
from alembic import op

revision = "0007"
down_revision = "0006"

_RENAMED = {"standing": "history", "watch": "drift", "deploymentUid": "workloadUid"}


def upgrade() -> None:
    states = op.create_table(
        "target_states",
        sa.Column("target", sa.Text(), primary_key=True),
        sa.Column("revision", sa.Integer(), nullable=False),
        sa.Column("state", sa.Text(), nullable=False),
    )
    old = op.get_bind().execute(sa.text("SELECT target, revision, memory FROM memories")).all()
    op.bulk_insert(
        states, [{"target": key, "revision": n, "state": _converted(text)} for key, n, text in old]
    )
    op.drop_table("memories")


def _converted(text: str) -> str:
    try:
        state = _renamed(json.loads(text))
        if state.get("change"):
            state["change"] = _with_stage(_renamed(state["change"]))
    except (ValueError, AttributeError):
        # One damaged row must not keep every other target from being served.
        return text
    return json.dumps(state, separators=(",", ":"))


def _renamed(stored: dict[str, Any]) -> dict[str, Any]:
    return {_RENAMED.get(key, key): value for key, value in stored.items()}


def _with_stage(change: dict[str, Any]) -> dict[str, Any]:
    """The stage was implied by the times at which each was reached."""
    if "stage" in change:
        return change
    is_proposed, rolled_out = change.pop("isProposed", False), change.pop("rolledOutAt", None)
    moments = [change.pop(key, None) for key in ("patchedAt", "syncedAt", "resumedAt")]
    patched, synced, _ = moments
    if not patched:
        stage = "AwaitingMerge" if is_proposed else "Writing"
    elif change.get("git") and not synced:
        stage = "AwaitingSync"
    else:
        stage = "Verifying" if rolled_out else "RollingOut"
    since = max(filter(None, moments), key=datetime.fromisoformat, default=None)
    is_own_place = bool(change.get("undoes") or patched or is_proposed)
    return change | {"stage": stage, "since": since, "isOwnPlace": is_own_place}
