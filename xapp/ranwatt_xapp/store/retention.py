"""Deletes the periods that are older than ``--retention-days``."""

import time
from collections.abc import Iterator
from typing import Final

from ranwatt_xapp.policy import RECALL_PERIODS
from ranwatt_xapp.store.database import Database

_DAY_MS: Final = 86_400_000


class Retention:
    """Deletes periods older than ``days``, except each cell's latest 1,000, which a restart learns from."""

    def __init__(self, database: Database, days: float) -> None:
        self._database = database
        self._keep_ms = days * _DAY_MS
        self._boot_unix_s = time.time() - time.monotonic()

    def sweep(self) -> Iterator[None]:
        """Delete the expired periods, yielding after each small transaction so that the caller can pause."""
        # A wall clock that has jumped ahead must not age everything at once.
        now_ms = 1000 * min(time.time(), self._boot_unix_s + time.monotonic())
        cutoff_ms = now_ms - self._keep_ms
        for cell_id in self._database.cells():
            needed_from = self._database.nth_latest_id(cell_id, RECALL_PERIODS)
            if needed_from is None:
                continue
            for page in self._database.scan(["received_unix_ms"], cell_id):
                expired = [row_id for row_id, at_ms in page if at_ms < cutoff_ms and row_id < needed_from]
                if expired:
                    self._database.delete_periods(expired)
                yield
                # Stop at a recent row, but not at one that a wrong clock stamped with a future time.
                last_id, last_ms = page[-1]
                if last_id >= needed_from or cutoff_ms <= last_ms <= now_ms:
                    break
