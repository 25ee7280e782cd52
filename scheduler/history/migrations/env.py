"""Alembic runs this file."""

from alembic import context

from scheduler.history.schema import VERSION_TABLE

context.configure(context.config.attributes["connection"], version_table=VERSION_TABLE)
context.run_migrations()
