"""Reads the cells' stored Setups."""

import sqlalchemy as sa

from ranwatt_common import wire
from ranwatt_common.actions import Action
from ranwatt_common.messages import Setup
from ranwatt_proto import e2_pb2
from ranwatt_xapp.store.database import Database
from ranwatt_xapp.store.schema import earlier_setups


def latest_setup(database: Database, cell_id: str) -> Setup | None:
    """Return the Setup with which the cell last attached, if it ever has."""
    row = database.cells([cell_id]).get(cell_id)
    return _decoded(row["setup"] if row else None)


def site_setups(database: Database, site_id: str) -> dict[str, Setup]:
    """Return the latest Setup of each cell that last attached as part of this site, sorted by cell id."""
    rows = database.site_cells(site_id)
    return {cell_id: setup for cell_id, row in rows.items() if (setup := _decoded(row["setup"]))}


def earlier_baseline(database: Database, cell_id: str) -> Action | None:
    """Return the baseline action for a cell's periods from before format 3, whose rows do not store one."""
    query = sa.select(earlier_setups.c.setup).where(earlier_setups.c.cell_id == cell_id)
    with database.failures(), database.engine.begin() as connection:
        upgraded = sa.inspect(connection).has_table(earlier_setups.name)
        encoded = connection.scalar(query) if upgraded else None
    setup = _decoded(encoded) or latest_setup(database, cell_id)
    return setup.uncontrolled if setup else None


def _decoded(encoded: bytes | None) -> Setup | None:
    return wire.decode_setup(e2_pb2.Setup.FromString(encoded)) if encoded else None
