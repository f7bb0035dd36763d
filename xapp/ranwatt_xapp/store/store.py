"""The store of a running xApp, with the thread that writes to the database in the background."""

import contextlib
import logging
import secrets
import socket
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Final

from ranwatt_common import wire
from ranwatt_common.messages import Setup
from ranwatt_xapp.config import XAppConfig
from ranwatt_xapp.errors import Unavailable
from ranwatt_xapp.policy import RECALL_PERIODS
from ranwatt_xapp.store.claims import Claims
from ranwatt_xapp.store.database import Database
from ranwatt_xapp.store.locks import CellLocks, FolderLock
from ranwatt_xapp.store.overrides import Overrides
from ranwatt_xapp.store.records import SITE_PREFIX, site_key
from ranwatt_xapp.store.retention import Retention
from ranwatt_xapp.store.schema import WARM_START_COLUMNS
from ranwatt_xapp.store.setups import site_setups
from ranwatt_xapp.store.writer import WriteBuffer

log = logging.getLogger(__name__)

SYNC_INTERVAL_S: Final = 0.2
_SWEEP_INTERVAL_S: Final = 600.0
_WRITE_WAIT_S: Final = 3.0
_CLOSE_WAIT_S: Final = 20.0


class Store:
    """Stores periods and overrides, and locks sites. Answering a Report never waits for the database.

    :param in_use: tells whether a cell is attached here, or about to be.
    :param on_lost: is given each cell that another replica took while the database was out of reach.
    """

    def __init__(
        self, config: XAppConfig, in_use: Callable[[str], bool], on_lost: Callable[[str], None]
    ) -> None:
        with contextlib.ExitStack() as stack:
            folder = self._folder = None if config.database else FolderLock(config.state)
            if folder:
                stack.callback(folder.close)
            self.database = Database.open(config.state, config.database, create=True)
            stack.callback(self.database.close)
            if folder:
                folder.reserve()
            claims = self._claims = Claims(in_use)
            self._in_use: Callable[[str], bool] = lambda key: any(map(in_use, claims.cells_of(key)))
            self._locks = CellLocks(self.database, self._in_use)
            stack.callback(self._locks.close)
            self._resources = stack.pop_all()

        self.replica = f"{socket.gethostname()}/{secrets.token_hex(3)}"
        self.writer = WriteBuffer(self.database, config.max_unwritten)
        self._error: str | None = None
        self._on_lost = on_lost
        self._override_rows: dict[str, Mapping[Any, Any]] = {}
        self._synced = threading.Condition()
        self._wake, self._closing = threading.Event(), threading.Event()
        self._threads = [threading.Thread(target=self._sync_until_closed, name="store", daemon=True)]
        if config.retention_days is not None:
            retention = Retention(self.database, config.retention_days)
            self._threads.append(threading.Thread(target=self._sweep, args=[retention], daemon=True))
        for thread in self._threads:
            thread.start()

    @property
    def error(self) -> str | None:
        """The reason why the store cannot be written, or ``None`` while it can."""
        return self._error or self.database.stall

    @property
    def alive(self) -> bool:
        return all(thread.is_alive() for thread in self._threads)

    def close(self) -> None:
        """Write the reports that are still in memory, and release every cell."""
        self._closing.set()
        self._wake.set()
        for thread in self._threads:
            thread.join(_CLOSE_WAIT_S)
        if self.writer.unwritten:
            log.error("%d reports could not be stored, and are lost", self.writer.unwritten)
        if not self.database.stall:  # A connection cannot be closed while a query hangs on it.
            self._resources.close()

    def claim(self, setup: Setup) -> bool:
        """Lock the cell, its site and its meter, and tell whether this process was the site's previous owner.

        :raises Refusal: if another replica has the cell or the site, another site has its meter, or the store
            is down.
        """
        cell_id, site = setup.cell_id, site_key(setup)
        unread = {
            key for key in (cell_id, site) if key not in self._locks.owned or key not in self._override_rows
        }
        self._locks.acquire(cell_id)
        self._claims.claim(setup, self._locks)
        replicas = {key: self._read_overrides(key).get("replica") for key in unread}
        declared = wire.encode_setup(setup).SerializeToString()
        site_id = setup.site_id
        self.writer.change_cell(cell_id, setup=declared, site_id=site_id, replica=self.replica, attached=True)
        if site_id:
            self.writer.change_cell(site, replica=self.replica)
            self._hand_overrides_to_site(cell_id, site)
        return replicas.get(site, self.replica) == self.replica

    def site_setups(self, site_id: str) -> dict[str, Setup]:
        """Return the latest Setup of each cell of a site, by cell id."""
        self._wait_until_written(lambda: not self.writer.changes(SITE_PREFIX + site_id))
        return site_setups(self.database, site_id)

    def release(self, cell_id: str) -> None:
        """Mark a cell as detached. Its lock is freed once its reports are written for the next owner."""
        if cell_id in self._locks.owned:
            self.writer.change_cell(cell_id, attached=False)
            self._wake.set()

    def history(self, cell_id: str) -> Sequence[Mapping[Any, Any]]:
        """Return the cell's latest 1,000 stored periods, oldest first, for it to learn from."""
        self.await_written(cell_id)
        return self.database.latest_periods(cell_id, RECALL_PERIODS, WARM_START_COLUMNS)

    def last_id(self, cell_id: str) -> int:
        """Return the id of the cell's latest stored row, or 0 if it has none."""
        return self.database.nth_latest_id(cell_id, 1) or 0

    def await_written(self, cell_id: str) -> bool:
        """Wait up to three seconds for the cell's reports to reach the database, and tell if they have."""
        holds = self.writer.holds
        return not holds(cell_id) or self._wait_until_written(lambda: not holds(cell_id))

    def is_claimed(self, key: str) -> bool:
        """Tell whether this process holds a cell or a site, and so has its overrides in memory."""
        return key in self._override_rows and self._in_use(key)

    def overrides(self, key: str) -> Overrides:
        """Return an operator's overrides for a cell or a site that this process has claimed, from memory."""
        return Overrides.of_row(self._override_rows.get(key, {}))

    def set_overrides(self, key: str, **changes: Any) -> bool:
        """Change the overrides of a cell or a site, and tell whether the change has reached the database."""
        self.change_overrides(key, **changes)
        return self._wait_until_written(lambda: not self.writer.changes(key))

    def change_overrides(self, key: str, **changes: Any) -> None:
        """Change the overrides of a cell or a site, without waiting for the database."""
        with self._synced:
            self.writer.change_cell(key, **changes)
            if key in self._override_rows:
                self._override_rows[key] = {**self._override_rows[key], **changes}

    def _read_overrides(self, key: str) -> Mapping[Any, Any]:
        """Read the row of a cell or a site into memory, and return it."""
        unwritten = self.writer.changes(key)
        row = {**self.database.row(key), **unwritten}
        with self._synced:
            self._override_rows[key] = {**row, **self.writer.changes(key)}
        return row

    def _hand_overrides_to_site(self, cell_id: str, site: str) -> None:
        """Move the goal and the pause that a cell got before it joined a site, so that neither is lost."""
        own, shared = self.overrides(cell_id), self.overrides(site)
        if own.goal or own.paused:
            outcome = (
                "is replaced by its site's" if own.goal and shared.goal else "now holds for its whole site"
            )
            log.warning("cell %r: the goal or pause that an operator gave it %s", cell_id, outcome)
            self.change_overrides(site, goal=shared.goal or own.goal, paused=shared.paused or own.paused)
            self.change_overrides(cell_id, goal=None, paused=False)

    def _wait_until_written(self, written: Callable[[], bool]) -> bool:
        self._wake.set()
        with self._synced:
            self._synced.wait_for(lambda: written() or self.error, _WRITE_WAIT_S)
        return written()

    def _sync_until_closed(self) -> None:
        closing = False
        while not closing:
            self._wake.wait(SYNC_INTERVAL_S)
            self._wake.clear()
            closing = self._closing.is_set()
            try:
                self._sync()
            except Unavailable as error:
                if not self._error:
                    log.error("%s; control goes on, and reports wait in memory", error)
                self._error = str(error)
            else:
                if self._error:
                    log.info("the store works again (%d reports dropped in all)", self.writer.dropped)
                self._error = None
            with self._synced:
                self._synced.notify_all()

    def _keep_files(self) -> None:
        """Restore the SQLite file and its folder if they were deleted, which SQLite would not notice."""
        if self._folder and (file := self.database.file):
            with self.database.failures():
                self._folder.keep()
                if file.is_removed():
                    file.put_back()
                    log.error("the store %s was removed, and has been written again", self.database.name)

    def _sync(self) -> None:
        self._keep_files()
        for key in self._locks.verify():
            for cell_id in self._claims.cells_of(key):
                self._on_lost(cell_id)
        idle = [cell_id for cell_id in self._locks.owned if not self._in_use(cell_id)]
        try:
            self.writer.flush()
            holds, cells_of = self.writer.holds, self._claims.cells_of
            idle = [key for key in idle if not any(map(holds, (key, *cells_of(key))))]
        finally:
            # A full database can still be read, so overrides still arrive and cells can still move.
            self._refresh_overrides()
            for cell_id in idle:
                self._locks.release_unless_in_use(cell_id)

    def _refresh_overrides(self) -> None:
        with self._synced:
            owned = self._locks.owned
            self._override_rows = {
                cell_id: row
                for cell_id, row in self._override_rows.items()
                if cell_id in owned or self._in_use(cell_id)
            }
        if owned and self.database.shared:  # The operator may have called another replica.
            rows = self.database.overrides(owned)
            with self._synced:
                for cell_id in owned:
                    self._override_rows[cell_id] = {**rows.get(cell_id, {}), **self.writer.changes(cell_id)}

    def _sweep(self, retention: Retention) -> None:
        while not self._closing.is_set():
            try:
                for _ in retention.sweep():
                    if self._closing.is_set():
                        return
                    time.sleep(0.02)  # Leaves the database free for writing new reports.
            except Unavailable as error:
                log.warning("old reports were not deleted: %s", error)
            self._closing.wait(_SWEEP_INTERVAL_S)
