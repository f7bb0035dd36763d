"""How to undo each change to a cell or a host, written to disk before the change is made.

A journal holds one record of each kind, as JSON values that only the code of that kind reads. Whoever holds
the lock beside it is alive and owns the changes. The kernel drops a dead process's lock, so records whose
lock is free are left over.
"""

import contextlib
import fcntl
import hashlib
import json
import logging
import os
import time
from collections.abc import Callable, Container, Iterator, Mapping
from pathlib import Path
from typing import IO, Any, Final, TypeAlias

from ranwatt_common.errors import InputError, RanwattError
from ranwatt_common.files import private

log = logging.getLogger(__name__)

FORMAT_VERSION: Final = 3
"""It has the layout of version 2. Its clock records also say what was written, and may be postponed."""
ALLOCATION: Final = "allocation"
"""The name of the host's journal, and the kind of its record."""

Records: TypeAlias = dict[str, Any]
"""By kind, in the order in which they were first kept."""


class Busy(RanwattError):
    """A living process holds what was asked for."""


class Damaged(InputError):
    """A journal cannot be read, and nor can its spare."""


def default_folder() -> Path:
    """Return ``$RANWATT_JOURNAL_DIR``, or else the system's state folder for root and the user's own."""
    if chosen := os.environ.get("RANWATT_JOURNAL_DIR"):
        return Path(chosen)
    state = Path("/var/lib") if os.geteuid() == 0 else Path.home() / ".local/state"
    return state / "ranwatt/journal"


class Journal:
    """The undo records of one cell or host. Making one touches nothing. Write only while holding it.

    :param remedy: what the user can do if it is damaged.
    """

    def __init__(self, name: str, path: Path, lock: Path, remedy: str) -> None:
        self.name, self.path, self._lock, self._remedy = name, path.absolute(), lock.absolute(), remedy
        self._spare = self.path.with_suffix(".spare")  # Nothing else says how to reach what was changed.

    def hold(self, wait_s: float = 0.0) -> IO[bytes]:
        """Own it until the returned file is closed or this process dies.

        :raises Busy: if another process still has it after ``wait_s``.
        """
        return _lock(self._lock, self.name, wait_s)

    def read(self) -> Records:
        """:raises Damaged: if something may have been changed, and nothing says how to restore it."""
        return self._load()[1]

    def keep(self, kind: str, record: Mapping[str, Any]) -> None:
        """Add a record, or replace that of its kind. Call it before making the change."""
        self.write(self.read() | {kind: record})

    def drop(self, kind: str) -> None:
        """Forget a record whose change has been undone. A damaged journal has nothing else to lose."""
        try:
            self.write({other: record for other, record in self.read().items() if other != kind})
        except Damaged:
            self.write({})

    def write(self, records: Records) -> None:
        """Replace all the records, whole or not at all.

        :raises RanwattError: naming the file, as when its disk is full.
        """
        if not records:
            for path in (self.path, self._spare):
                path.unlink(missing_ok=True)
            return
        draft = self.path.with_suffix(".draft")
        try:
            for path in (self._spare, self.path):
                with open(draft, "w", encoding="utf-8", opener=private) as file:
                    json.dump(
                        {"version": FORMAT_VERSION, "name": self.name, "records": records}, file, indent=2
                    )
                    file.flush()
                    os.fsync(file.fileno())
                draft.replace(path)
        except OSError as error:
            with contextlib.suppress(OSError):
                draft.unlink()
            raise RanwattError(f"cannot write the journal {self.path}: {error.strerror}") from None

    def roll_back(
        self, undo: Mapping[str, Callable[[Any], object]], but: Container[str] = (), *, forget: bool = True
    ) -> Records:
        """Undo each record, the newest first, by the function for its kind. Forget and return those undone.

        :param but: kinds to leave as they are.
        :param forget: if false, the journal is only read, so another process may be holding it.
        :raises RanwattError: naming those that failed, after trying all. Their records stay.
        """
        records, undone, failures = self.read(), Records(), []
        for kind in reversed([kind for kind in records if kind not in but]):
            try:
                if kind not in undo:
                    raise RanwattError(
                        f"{self.path} has a record of kind {kind}, which this command cannot undo"
                    )
                undo[kind](records[kind])
                undone[kind] = records[kind]
            except (RanwattError, OSError) as error:
                failures.append(str(error))
        if undone and forget:
            self.write({kind: record for kind, record in records.items() if kind not in undone})
        if failures:
            raise RanwattError("; ".join(failures))
        return undone

    def _load(self) -> tuple[str, Records]:
        try:
            return self._parse(self.path)
        except Damaged:
            with contextlib.suppress(Damaged):
                if (spare := self._parse(self._spare))[1]:
                    log.warning("%s is damaged, so its spare copy is used", self.path)
                    return spare
            raise

    def _parse(self, path: Path) -> tuple[str, Records]:
        try:
            stored = json.loads(path.read_bytes())
            if stored["version"] <= FORMAT_VERSION:
                return (
                    _from_version_1(stored)
                    if stored["version"] == 1
                    else (stored["name"], {**stored["records"]})
                )
        except FileNotFoundError:
            return self.name, {}
        except (ValueError, KeyError, TypeError):
            raise Damaged(f"{path} is damaged: {self._remedy}") from None
        raise InputError(f"{path} was written by a newer ranwatt: restore it with that release")


def _from_version_1(stored: dict[str, Any]) -> tuple[str, Records]:
    """It had one record, in one layout for a host and in another for a cell."""
    if "owner" in stored:
        return ALLOCATION, {ALLOCATION: {key: value for key, value in stored.items() if key != "version"}}
    return stored["cell_id"], {stored["kind"]: {"baseline": stored["baseline"], "recipe": stored["recipe"]}}


def cell_journal(folder: Path, cell_id: str) -> Journal:
    return _cell_journal(cell_id, _hashed(folder, f"cell {cell_id}").with_suffix(".json"))


def _cell_journal(cell_id: str, path: Path) -> Journal:
    remedy = "start the cell's node, which restores the baseline in its config, "
    remedy += "or check the cell's settings and delete the file"
    return Journal(cell_id, path, path.with_suffix(".lock"), remedy)


def stale_cells(folder: Path) -> Iterator[str]:
    """Yield the ids of the cells whose processes died with records in their journals.

    :raises InputError: naming the unreadable journals, after yielding the others.
    """
    unreadable = []
    for path in sorted((folder / "cells").glob("*.json")):
        journal = _cell_journal("", path)
        try:
            cell_id, records = journal._load()
            journal.hold().close()
        except InputError as error:
            unreadable.append(str(error))
        except Busy:
            continue
        else:
            if records:
                yield cell_id
    if unreadable:
        raise InputError("; ".join(unreadable))


def claim(folder: Path, name: str) -> IO[bytes]:
    """Own something that needs no undoing, such as a meter, as :meth:`Journal.hold` does."""
    return _lock(_hashed(folder, name).with_suffix(".lock"), name, 0.0)


def _hashed(folder: Path, name: str) -> Path:
    # Names are users' text, so they are not used as file names.
    return folder / "cells" / hashlib.sha256(name.encode()).hexdigest()[:24]


def _lock(path: Path, name: str, wait_s: float) -> IO[bytes]:
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    lock = open(path, "ab", opener=private)  # noqa: SIM115 - the caller closes it
    deadline_s = time.monotonic() + wait_s
    while True:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            return lock
        except BlockingIOError:
            if time.monotonic() >= deadline_s:
                lock.close()
                raise Busy(f"{name} is in use by another ranwatt process") from None
            time.sleep(0.02)
