"""Lets only one cell read each power meter, so that no watts are counted twice."""

import threading
from collections.abc import Callable
from typing import Final

from ranwatt_common.messages import Setup
from ranwatt_xapp.errors import AlreadyAttached
from ranwatt_xapp.store.locks import CellLocks

_PREFIX: Final = "\tmeter "
"""The start of a meter's lock key. No cell id contains a tab, so it cannot collide with a cell's key."""
_REMEDY: Final = "One meter serves one cell, or its watts would count twice: give each cell its own meter"


class MeterOwners:
    """Remembers which cell reads each meter.

    :param in_use: tells whether a cell is attached here, or about to be.
    """

    def __init__(self, in_use: Callable[[str], bool]) -> None:
        self._in_use = in_use
        self._mutex = threading.Lock()
        self._cells: dict[str, str] = {}
        """The id of the cell that reads each meter, by the key of the meter's lock."""

    def cell_of(self, key: str) -> str:
        """Return the id of the cell that a lock belongs to, whether it locks that cell or its meter."""
        return self._cells.get(key, key)

    def claim(self, setup: Setup, locks: CellLocks) -> None:
        """Reserve the cell's meter for as long as the cell is in use.

        :raises AlreadyAttached: if another cell reads the meter, here or on another replica.
        """
        cell_id = setup.cell_id
        keys = [_PREFIX + source for source in (setup.meter_id or "").split("+") if source]
        with self._mutex:
            cells = {
                held: cell for held, cell in self._cells.items() if cell != cell_id and self._in_use(cell)
            }
            other = next((cells[key] for key in keys if key in cells), None)
            self._cells = cells if other else cells | dict.fromkeys(keys, cell_id)
        if other:
            raise AlreadyAttached(f"cell {cell_id!r} reads the same meter as cell {other!r}. {_REMEDY}")
        try:
            for key in keys:
                locks.acquire(key)
        except AlreadyAttached:
            raise AlreadyAttached(
                f"cell {cell_id!r} reads the same meter as a cell on another replica. {_REMEDY}"
            ) from None
