"""Alembic runs this, on the connection that `Database` hands it."""

from alembic import context

from goldgate.store.schema import metadata

context.configure(connection=context.config.attributes["connection"], target_metadata=metadata)
with context.begin_transaction():
    context.run_migrations()
