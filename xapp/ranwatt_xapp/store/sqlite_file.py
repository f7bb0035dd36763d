"""Opens the SQLite file of a state folder, either for the xApp to write or for a command to read."""

import contextlib
import copy
import functools
import json
import os
import shutil
import sqlite3
from pathlib import Path
from typing import Any, Final

import sqlalchemy as sa

from ranwatt_common.errors import InputError
from ranwatt_xapp.errors import Unavailable

SQLITE_FILE: Final = "ranwatt.sqlite"


def _engine(path: Path, *pragmas: str, parameters: str) -> sa.Engine:
    def connect() -> sqlite3.Connection:
        uri = f"{path.absolute().as_uri()}?{parameters}"
        connection = sqlite3.connect(uri, uri=True, check_same_thread=False)
        for pragma in pragmas:
            connection.execute(f"PRAGMA {pragma}")
        return connection

    url = sa.URL.create("sqlite", database=str(path))
    return sa.create_engine(url, creator=connect, json_deserializer=lambda text: copy.copy(_parsed(text)))


@functools.lru_cache(1024)
def _parsed(text: str) -> Any:
    """Parse JSON. Rows repeat the same few levels of the extra knobs, which are slow to parse each time."""
    return json.loads(text)


def _beside(path: Path, suffix: str) -> Path:
    return path.with_name(path.name + suffix)


def reading_engine(path: Path) -> sa.Engine:
    """Return a read-only engine for the file, which works on a full disk and without write permission."""
    if not path.is_file():
        raise InputError(f"{path.parent} holds no ranwatt store: give the same --state as to `serve`")
    if _beside(path, "-wal").exists():  # The xApp is running, or was killed.
        return _engine(path, parameters=f"mode=ro&readonly_shm={_beside(path, '-shm').exists():d}")

    # To take a lock, SQLite would create its -wal and -shm files. So check for a writer afterwards.
    engine, written_ns = _engine(path, parameters="immutable=1"), path.stat().st_mtime_ns

    @sa.event.listens_for(engine, "commit")
    def _check_unchanged(_: sa.Connection) -> None:
        if path.stat().st_mtime_ns != written_ns:
            raise Unavailable(f"an xApp started on {path} while it was being read: run this again")

    return engine


class WrittenFile:
    """The SQLite file that the xApp writes. Only its owner can read it, and it is restored if deleted."""

    def __init__(self, path: Path) -> None:
        self._path = path
        if not path.exists():
            path.touch(0o600)  # SQLite gives its write-ahead log the same permissions.
        # With a write-ahead log, readers never block the writer, and a commit survives the process.
        self.engine = _engine(path, "journal_mode = WAL", "synchronous = NORMAL", parameters="mode=rw")

    def hold(self) -> None:
        """Keep a connection open, so that the contents can still be read if the file is deleted."""
        self._identity = self._path.stat()
        self._held = self.engine.raw_connection()
        self._held.detach()
        self._held.cursor().execute("SELECT count(*) FROM sqlite_master").fetchall()

    def close(self) -> None:
        self._held.close()

    def is_removed(self) -> bool:
        """Tell whether the file has been deleted. Raise Unavailable if another file has taken its place."""
        try:
            if os.path.samestat(self._path.stat(), self._identity):
                return False
        except FileNotFoundError:
            return True
        raise Unavailable(f"another file has replaced the store {self._path}: move it away, or restart")

    def put_back(self) -> None:
        """Copy the deleted file's contents back to its path, and continue with the copy."""
        source = self._held.dbapi_connection
        assert isinstance(source, sqlite3.Connection)
        [(size_bytes,)] = source.execute(
            "SELECT page_count * page_size FROM pragma_page_count, pragma_page_size"
        )
        if shutil.disk_usage(self._path.parent).free < size_bytes:
            raise Unavailable(f"the store {self._path} was removed, and there is no room to write it again")
        copy = _beside(self._path, ".new")
        copy.unlink(missing_ok=True)
        copy.touch(0o600)
        with contextlib.closing(sqlite3.connect(copy)) as target:
            source.backup(target)
        self.engine.dispose()
        for suffix in ("-wal", "-shm"):  # The old file's log would corrupt the new one.
            _beside(self._path, suffix).unlink(missing_ok=True)
        copy.rename(self._path)
        old = self._held
        self.hold()
        old.close()
