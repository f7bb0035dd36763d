"""Locks that give each cell exactly one owning xApp process.

With SQLite, a file lock admits one process to the state folder. With PostgreSQL, a replica holds an advisory
lock for each of its cells, which the database frees when the replica's session ends.

That session keeps one transaction open, because a pooler such as PgBouncer lends a session to other clients
only between transactions. The transaction writes nothing and holds no old snapshot, so it does not hold back
VACUUM. A pooler or proxy also hides a vanished host from the server's TCP keepalives. So the server is told
to end the session after some seconds without a query, and a living replica sends one every second.
"""

import contextlib
import fcntl
import hashlib
import os
import shutil
import threading
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, BinaryIO, Final

import sqlalchemy as sa

from ranwatt_common.files import private
from ranwatt_xapp.errors import AlreadyAttached, Unavailable
from ranwatt_xapp.store.database import Database

_ROOM_TO_OPEN_BYTES: Final = 1 << 20
_ROOM_TO_DELETE_BYTES: Final = 8 << 20  # Twice the write-ahead log, which is checkpointed first.
_WAIT_S: Final = 4.0
_SILENCE_S: Final = 10.0
"""The server frees the locks of a replica from which it has had no query for this long."""
_QUERIES_PER_SILENCE: Final = 10


class FolderLock:
    """Keeps a second xApp out of a state folder. The lock file also reserves disk space for recovery."""

    def __init__(self, state: Path) -> None:
        self._path = state / "lock"
        self._file = self._take()

    def _take(self) -> BinaryIO:
        self._path.parent.mkdir(0o700, parents=True, exist_ok=True)
        file = open(self._path, "ab", opener=private)  # noqa: SIM115
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            file.close()
            raise Unavailable(
                f"another xApp is serving from {self._path.parent}: give this one its own --state"
            ) from None
        file.truncate(0)
        return file

    def keep(self) -> None:
        """Create the state folder and its lock file again, if someone has removed them."""
        with contextlib.suppress(FileNotFoundError):
            if os.path.samestat(self._path.stat(), os.fstat(self._file.fileno())):
                return
        removed, self._file = self._file, self._take()
        removed.close()
        self.reserve()

    def reserve(self) -> None:
        """Fill the lock file with bytes that the next start frees, so it can prune a store on a full disk."""
        with contextlib.suppress(OSError):
            roomy = shutil.disk_usage(self._file.name).free > 2 * _ROOM_TO_DELETE_BYTES
            os.pwrite(self._file.fileno(), bytes(_ROOM_TO_DELETE_BYTES if roomy else _ROOM_TO_OPEN_BYTES), 0)

    def close(self) -> None:
        self._file.close()


class CellLocks:
    """Holds a PostgreSQL advisory lock for each cell that this process owns. On SQLite it owns any cell.

    :param in_use: tells whether a cell is attached here. It must be true before :meth:`acquire` is called.
    """

    def __init__(self, database: Database, in_use: Callable[[str], bool]) -> None:
        self._database = database
        self._in_use = in_use
        self._mutex = threading.RLock()  # Guards the session, and is held during its queries.
        self._disowning = threading.Lock()  # Makes checking `in_use` and releasing a cell atomic.
        self._session: sa.Connection | None = None
        self._lost: set[str] = set()
        self.owned: frozenset[str] = frozenset()

    def acquire(self, cell_id: str) -> None:
        """Lock the cell, or raise AlreadyAttached. A cell that is already owned needs no database."""
        with self._disowning:
            if cell_id in self.owned:
                return
        with self._exclusive():
            # A session that took a lock twice would have to free it twice.
            if cell_id not in self.owned and not self._call(sa.func.pg_try_advisory_lock, cell_id):
                raise AlreadyAttached(f"cell {cell_id!r} is attached to another replica")
            self._lost.discard(cell_id)
            self.owned |= {cell_id}

    def release_unless_in_use(self, cell_id: str) -> None:
        with self._exclusive():
            with self._disowning:
                if self._in_use(cell_id) or cell_id not in self.owned:
                    return
                self.owned -= {cell_id}
            self._call(sa.func.pg_advisory_unlock, cell_id)

    def verify(self) -> set[str]:
        """Reconnect if the session was lost, and return the cells that other replicas took meanwhile."""
        with self._exclusive():
            if self._database.shared:
                self._connected().execute(sa.select(1))
            lost, self._lost = self._lost, set()
            return lost

    def close(self) -> None:
        """End the database session, which frees its locks. A session with a hanging query is left open."""
        with contextlib.suppress(Unavailable), self._session_lock():
            if self._session is not None:
                self._session.invalidate()  # A session that went back to the pool would keep its locks.
                self._session.close()
                self._session = None

    @contextlib.contextmanager
    def _session_lock(self) -> Iterator[None]:
        if not self._mutex.acquire(timeout=_WAIT_S):
            raise Unavailable(f"the store {self._database.name} does not answer")
        try:
            yield
        finally:
            self._mutex.release()

    @contextlib.contextmanager
    def _exclusive(self) -> Iterator[None]:
        with self._session_lock(), self._database.failures():
            try:
                yield
            except sa.exc.SQLAlchemyError:
                self.close()
                raise

    def _call(self, function: Any, cell_id: str) -> bool:
        if not self._database.shared:
            return True
        key = int.from_bytes(hashlib.blake2b(cell_id.encode(), digest_size=8).digest(), signed=True)
        return bool(self._connected().scalar(sa.select(function(sa.literal(key, sa.BigInteger)))))

    def _connected(self) -> sa.Connection:
        if self._session is None:
            self._session = self._database.engine.connect()
            # A standby grants advisory locks of its own, but it refuses READ WRITE.
            self._session.exec_driver_sql(
                "SET TRANSACTION ISOLATION LEVEL READ COMMITTED, READ WRITE;"
                f" SET LOCAL idle_in_transaction_session_timeout = {1000 * _SILENCE_S:.0f}"
            )
            threading.Thread(target=self._keep_alive, args=[self._session], name="locks", daemon=True).start()
            self._lost |= {cell for cell in self.owned if not self._call(sa.func.pg_try_advisory_lock, cell)}
            self.owned -= self._lost
        return self._session

    def _keep_alive(self, session: sa.Connection) -> None:
        """Send a query every second until the session ends, so that the server does not free the locks."""
        while self._session is session:
            time.sleep(_SILENCE_S / _QUERIES_PER_SILENCE)
            with contextlib.suppress(Unavailable), self._exclusive():
                if self._session is session:
                    session.execute(sa.select(1))
