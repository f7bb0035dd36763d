"""Upgrades the tables that an earlier release wrote to the present format."""

import sqlalchemy as sa

from ranwatt_xapp.store import schema
from ranwatt_xapp.store.schema import cells, earlier_setups, periods


def upgrade(connection: sa.Connection, found: int) -> None:
    """Upgrade a store of version ``found``, within the caller's transaction. No period is rewritten."""
    added = [periods.c[name] for name in schema.added_since(found)]
    if found < 5:
        added += [cells.c[name] for name in schema.CELL_COLUMNS_SINCE_5]
        schema.sites.create(connection, checkfirst=True)
    for column in added:
        definition = sa.schema.CreateColumn(column).compile(connection)
        connection.exec_driver_sql(f"ALTER TABLE {column.table.name} ADD COLUMN {definition}")
    if found < 3:  # Such old rows do not store their baseline, so keep the Setup that declares it.
        earlier_setups.create(connection, checkfirst=True)
        setups = sa.select(cells.c.cell_id, cells.c.setup)
        connection.execute(earlier_setups.insert().from_select(["cell_id", "setup"], setups))
    connection.execute(schema.version.update().values(version=schema.VERSION))
