"""Brings the tables of an earlier release up to the present version."""

import sqlalchemy as sa

from ranwatt_xapp.store import schema
from ranwatt_xapp.store.schema import cells, earlier_setups, periods


def upgrade(connection: sa.Connection, found: int) -> None:
    """Upgrade a store of version ``found``, within the caller's transaction. No period is rewritten."""
    for name in schema.added_since(found):
        column = sa.schema.CreateColumn(periods.c[name]).compile(connection)
        connection.exec_driver_sql(f"ALTER TABLE {periods.name} ADD COLUMN {column}")
    if found < 3:  # Its periods do not hold their baseline, and the next Setup may declare another.
        earlier_setups.create(connection, checkfirst=True)
        connection.execute(
            earlier_setups.insert().from_select(
                ["cell_id", "setup"], sa.select(cells.c.cell_id, cells.c.setup)
            )
        )
    connection.execute(schema.version.update().values(version=schema.VERSION))
