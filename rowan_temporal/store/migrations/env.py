"""Alembic's entry point. The caller holds the connection, its transaction and the migration lock."""

from alembic import context

from rowan_temporal.store.migrate import VERSION_TABLE

context.configure(connection=context.config.attributes["connection"], version_table=VERSION_TABLE)
context.run_migrations()
