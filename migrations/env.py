"""Alembic's entry point. `rewardline migrate` hands it a connection that is already in a transaction."""

from alembic import context

from rewardline._pipeline.store.db.migrate import VERSION_TABLE
from rewardline._pipeline.store.db.tables import metadata

context.configure(
    connection=context.config.attributes["connection"],
    target_metadata=metadata,
    version_table=VERSION_TABLE,
    render_as_batch=True,
)
with context.begin_transaction():
    context.run_migrations()
