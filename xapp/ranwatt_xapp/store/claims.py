"""Gives each site to one replica, and each power meter to one site, so that no watts are counted twice."""

import threading
from collections.abc import Callable, Collection
from typing import Final

from ranwatt_common.messages import Setup
from ranwatt_xapp.errors import AlreadyAttached
from ranwatt_xapp.store.locks import CellLocks
from ranwatt_xapp.store.records import site_key

_METER_PREFIX: Final = "\tmeter "
"""The start of a meter's lock key. No cell id contains a tab, so it cannot collide with a cell's key."""
_REMEDY: Final = (
    "One meter serves one site, or its watts would count twice:"
    " give the cells one site_id, or give each cell its own meter"
)


class Claims:
    """Remembers which cells need the lock of each site and of each meter.

    :param in_use: tells whether a cell is attached here, or about to be.
    """

    def __init__(self, in_use: Callable[[str], bool]) -> None:
        self._in_use = in_use
        self._mutex = threading.Lock()
        self._holders: dict[str, dict[str, str]] = {}
        """By the key of a lock, the ids of the cells that need it, each with the key of the cell's site."""

    def cells_of(self, key: str) -> Collection[str]:
        """Return the ids of the cells that need a lock, whether it locks a cell, a site or a meter."""
        return self._holders.get(key, (key,))

    def claim(self, setup: Setup, locks: CellLocks) -> None:
        """Reserve the cell's site and meter for as long as the cell is in use.

        :raises AlreadyAttached: if another replica has the site, or another site reads the meter.
        """
        cell_id, site = setup.cell_id, site_key(setup)
        meters = [_METER_PREFIX + source for source in (setup.meter_id or "").split("+") if source]
        with self._mutex:
            holders = {
                key: live
                for key, cells in self._holders.items()
                if (
                    live := {cell: of for cell, of in cells.items() if cell != cell_id and self._in_use(cell)}
                )
            }
            other = next(
                (cell for key in meters for cell, of in holders.get(key, {}).items() if of != site), None
            )
            for key in () if other else (site, *meters):
                holders.setdefault(key, {})[cell_id] = site
            self._holders = holders
        if other:
            raise AlreadyAttached(f"cell {cell_id!r} reads the same meter as cell {other!r}. {_REMEDY}")
        refusals = {
            site: f"the site of cell {cell_id!r} is attached to another replica, which owns all its cells",
            **dict.fromkeys(
                meters, f"cell {cell_id!r} reads the same meter as a cell on another replica. {_REMEDY}"
            ),
        }
        for key, refusal in refusals.items():
            try:
                locks.acquire(key)
            except AlreadyAttached:
                raise AlreadyAttached(refusal) from None
