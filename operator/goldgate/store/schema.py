"""The tables. Every change here needs a migration; a test compares the two."""

from sqlalchemy import (
    DDL,
    JSON,
    BigInteger,
    Boolean,
    Column,
    Float,
    Index,
    Integer,
    LargeBinary,
    MetaData,
    String,
    Table,
    Text,
    event,
)

REVISION = "0008"
"""The newest migration. A database that has it is opened without loading Alembic."""

metadata = MetaData()

tenants = Table(
    "tenants",
    metadata,
    # What the other tables call a namespace is this key, unless they have a tenant too.
    Column("key", Text, primary_key=True),
    Column("namespace", Text, nullable=False, index=True),
    Column("uid", Text, nullable=False),
    Column("is_present", Boolean, nullable=False),
    Column("began_at", Float, nullable=False),
    Column("ended_at", Float),
)

# About how many bytes of runs, scores, audit rows, states, rulings and labels a tenant has.
holdings = Table(
    "holdings",
    metadata,
    Column("tenant", Text, primary_key=True),
    Column("size", BigInteger, nullable=False),
)

suites = Table(
    "suites",
    metadata,
    Column("digest", String(64), primary_key=True),
    Column("suite", Text, nullable=False),
    # What the gate needs of each case, so that a verdict can be recomputed without the graders.
    Column("cases", Text, nullable=False),
    # What the checks need of each case. Filled in before the first run that makes any.
    Column("traits", Text),
    # The rest of that, by name, which only the second rules read.
    Column("more_traits", Text),
)

suite_versions = Table(
    "suite_versions",
    metadata,
    Column("namespace", Text, primary_key=True),
    Column("name", Text, primary_key=True),
    Column("digest", String(64), nullable=False),
)

runs = Table(
    "runs",
    metadata,
    Column("sequence", Integer, primary_key=True),
    Column("id", String(64), nullable=False, unique=True),
    Column("series", String(64), nullable=False, index=True),
    Column("namespace", Text, nullable=False),
    Column("rollout", Text, nullable=False),
    Column("purpose", Text, nullable=False),
    Column("profile", Text, nullable=False),
    Column("open", Boolean, nullable=False, index=True),
    Column("has_job", Boolean, nullable=False, index=True),
    Column("start_token", String(64)),
    Column("run_token", String(64)),
    Column("revision", Integer, nullable=False),
    Column("run", Text, nullable=False),
    # The tenant's key, where that is not the namespace's name.
    Column("tenant", Text),
    # The requests that count towards maxCalls, with those of the attempts before it.
    Column("calls", Integer),
    Index("ix_runs_rollout", "namespace", "rollout", "sequence"),
)

rounds = Table(
    "rounds",
    metadata,
    Column("evidence", String(64), primary_key=True),
    Column("number", Integer, primary_key=True),
    Column("run", Integer, nullable=False),
    Column("draws", String(64), nullable=False, index=True),
    Column("round", Text, nullable=False),
)

trials = Table(
    "trials",
    metadata,
    Column("evidence", String(64), primary_key=True),
    Column("side", String(16), primary_key=True),
    Column("position", Integer, primary_key=True),
    Column("number", Integer, primary_key=True),
    Column("run", Integer, primary_key=True),
    Column("lost", Boolean, nullable=False),
    Column("reused", Boolean, nullable=False),
    Column("trial", Text, nullable=False),
    Column("grade", Text),
    Column("trajectory", String(64)),
)

trajectories = Table(
    "trajectories",
    metadata,
    Column("key", String(64), primary_key=True),
    Column("stored_at", Float, nullable=False, index=True),
    Column("trajectory", Text, nullable=False),
)

# Apart from the trajectories, so that adding up reads none of them.
trajectory_sizes = Table(
    "trajectory_sizes",
    metadata,
    Column("key", String(64), primary_key=True),
    Column("namespace", Text, nullable=False),
    Column("stored_at", Float, nullable=False),
    Column("size", Integer, nullable=False),
    Index("ix_trajectory_sizes_age", "namespace", "stored_at", "size"),
)

texts = Table(
    "texts",
    metadata,
    Column("digest", String(32), primary_key=True),
    # The first that stored it.
    Column("namespace", Text, nullable=False),
    Column("permanent", Boolean, nullable=False),
    Column("size", Integer, nullable=False),
    Column("data", LargeBinary, nullable=False),
    Index("ix_texts_usage", "permanent", "namespace", "size"),
)

text_uses = Table(
    "text_uses",
    metadata,
    Column("trajectory", String(64), primary_key=True),
    Column("text", String(32), primary_key=True, index=True),
)

judgements = Table(
    "judgements",
    metadata,
    Column("subject", String(64), primary_key=True),
    Column("key", String(64), primary_key=True),
    Column("stored_at", Float, nullable=False, index=True),
    Column("ruling", Text, nullable=False),
    Column("tenant", Text),
)

# Copies, so that they outlast the trajectories.
samples = Table(
    "samples",
    metadata,
    Column("item", String(64), primary_key=True),
    Column("identity", String(64), primary_key=True),
    Column("namespace", Text, nullable=False, index=True),
    Column("grader", Text, nullable=False),
    Column("model", Text),
    Column("case_id", Text, nullable=False),
    Column("passed", Boolean, nullable=False),
    Column("stored_at", Float, nullable=False),
    # A label from before this is too old for the policy, so the item is offered again.
    Column("due_since", Float, nullable=False),
    Column("shown", Text),
    # Of the run's trials, the share that the grader passed. Its labels are weighted by that.
    Column("pass_share", Float),
)

labels = Table(
    "labels",
    metadata,
    Column("item", String(64), primary_key=True),
    Column("labeller", Text, primary_key=True),
    Column("passed", Boolean, nullable=False),
    Column("labelled_at", Float, nullable=False),
)

target_states = Table(
    "target_states",
    metadata,
    Column("target", Text, primary_key=True),
    Column("revision", Integer, nullable=False),
    Column("state", Text, nullable=False),
)

audit = Table(
    "audit",
    metadata,
    Column("sequence", Integer, primary_key=True, autoincrement=False),
    Column("time", Text, nullable=False),
    Column("action", Text, nullable=False),
    Column("reason", Text, nullable=False),
    Column("message", Text, nullable=False),
    Column("namespace", Text, nullable=False),
    Column("kind", Text, nullable=False),
    Column("name", Text, nullable=False),
    Column("uid", Text, nullable=False),
    Column("actor", Text, nullable=False),
    Column("target", Text),
    Column("run", Text),
    Column("verdict", Text),
    Column("candidate", Text),
    Column("details", JSON, nullable=False),
    Column("previous_hash", String(64), nullable=False),
    Column("hash", String(64), nullable=False),
    Column("tenant", Text),
    Index("ix_audit_name", "namespace", "name"),
)

for _change in ("update", "delete"):
    _trigger = DDL(  # type: ignore[no-untyped-call]
        f"CREATE TRIGGER audit_no_{_change} BEFORE {_change} ON audit"
        " BEGIN SELECT RAISE(ABORT, 'the audit table is append-only'); END"
    )
    event.listen(audit, "after_create", _trigger.execute_if(dialect="sqlite"))

# A document for each rollout: its status as the operator last wrote it, and what served when.
statuses, timelines = (
    Table(
        name,
        metadata,
        Column("tenant", Text, primary_key=True),
        Column("rollout", Text, primary_key=True),
        Column("namespace", Text, nullable=False),
        Column("document", Text, nullable=False),
    )
    for name in ("statuses", "timelines")
)

# Audit rows whose Event has not been created yet.
outbox = Table(
    "outbox", metadata, Column("sequence", Integer, primary_key=True, autoincrement=False)
)

# The last audit row that each receiver of notifications is done with.
cursors = Table(
    "cursors",
    metadata,
    Column("receiver", Text, primary_key=True),
    Column("sequence", Integer, nullable=False),
)
