"""Buffers writes to the database, so that a slow, full or absent database does not stop control."""

import itertools
import logging
import threading
from collections import deque
from collections.abc import Mapping
from typing import Any, Final

from ranwatt_xapp.store import schema
from ranwatt_xapp.store.database import Database, Unstorable
from ranwatt_xapp.store.records import PeriodRecord

log = logging.getLogger(__name__)

_BATCH_ROWS: Final = 1000


class WriteBuffer:
    """Holds periods, and changes to the cells' table, in memory until :meth:`flush` has stored them.

    Beyond ``max_unwritten`` periods, the cell with the most periods loses its oldest. So a flood from one
    cell does not push out another cell's periods.
    """

    def __init__(self, database: Database, max_unwritten: int) -> None:
        self._database = database
        self._max_unwritten = max_unwritten
        self._mutex = threading.Lock()
        self._periods: dict[str, deque[PeriodRecord]] = {}
        self._changes: dict[str, dict[str, Any]] = {}
        self.unwritten = 0
        self.dropped = 0

    def append(self, period: PeriodRecord) -> None:
        with self._mutex:
            self._periods.setdefault(period.setup.cell_id, deque()).append(period)
            self.unwritten += 1
            if self.unwritten > self._max_unwritten:
                max(self._periods.values(), key=len).popleft()
                self.unwritten -= 1
                self.dropped += 1

    def change_cell(self, cell_id: str, **columns: Any) -> None:
        with self._mutex:
            self._changes[cell_id] = self._changes.get(cell_id, {}) | columns

    def changes(self, cell_id: str) -> Mapping[str, Any]:
        """Return the changes to the cell's row in the cells' table that have not yet been written."""
        return self._changes.get(cell_id, {})

    def holds(self, cell_id: str) -> bool:
        """Tell whether any period of the cell, or any change to its row, has not yet been written."""
        return cell_id in self._periods or cell_id in self._changes

    def flush(self) -> None:
        """Write everything that is buffered, or raise Unavailable and keep the rest. Use one thread only."""
        for _ in range(1 + self.unwritten // _BATCH_ROWS):
            with self._mutex:
                changes = dict(self._changes)
                batch = list(itertools.islice(itertools.chain(*self._periods.values()), _BATCH_ROWS))
            if changes:
                self._write_changes(changes)
            if batch:
                self._write_periods(batch)

    def _write_changes(self, changes: dict[str, dict[str, Any]]) -> None:
        self._database.update_cells(changes)
        with self._mutex:
            self._changes = {cell: new for cell, new in self._changes.items() if new is not changes.get(cell)}

    def _write_periods(self, batch: list[PeriodRecord]) -> None:
        self._insert(batch)
        with self._mutex:
            for period in batch:
                queue = self._periods.get(period.setup.cell_id)
                if queue and queue[0] is period:  # Otherwise `append` has dropped it meanwhile.
                    queue.popleft()
                    self.unwritten -= 1
            # The cells just served go to the back, so that a long queue does not keep the others waiting.
            served = {period.setup.cell_id for period in batch}
            in_turn = sorted(self._periods.items(), key=lambda item: item[0] in served)
            self._periods = {cell_id: queue for cell_id, queue in in_turn if queue}

    def _insert(self, batch: list[PeriodRecord]) -> None:
        try:
            self._database.insert_periods([schema.to_row(period) for period in batch])
        except Unstorable as error:
            if len(batch) > 1:
                self._insert(batch[: len(batch) // 2])
                self._insert(batch[len(batch) // 2 :])
            else:
                log.error("cell %r: the store refuses a report: %s", batch[0].setup.cell_id, error)
                self.dropped += 1
