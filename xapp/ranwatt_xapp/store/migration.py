"""Brings the tables of an earlier release up to the present version."""

import sqlalchemy as sa

from ranwatt_xapp.store import schema
from ranwatt_xapp.store.schema import periods


def upgrade(connection: sa.Connection, found: int) -> None:
    """Upgrade a store of version ``found``, within the caller's transaction. No period is rewritten."""
    for name in schema.added_since(found):
        column = sa.schema.CreateColumn(periods.c[name]).compile(connection)
        connection.exec_driver_sql(f"ALTER TABLE {periods.name} ADD COLUMN {column}")
    connection.execute(schema.version.update().values(version=schema.VERSION))
