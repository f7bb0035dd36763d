"""The undo journal, which records on disk how to undo each change to a cell or host before it is made.

A journal holds one undo record of each kind, as JSON values that only the code for that kind reads. The
process that holds the journal's lock file owns the changes. The kernel drops a dead process's lock, so the
records of an unlocked journal describe stale settings.
"""

import contextlib
import fcntl
import hashlib
import json
import logging
import os
import threading
import time
from collections.abc import Callable, Container, Iterator, Mapping
from pathlib import Path
from typing import IO, Any, Final, TypeAlias

from ranwatt_common.errors import InputError, RanwattError
from ranwatt_common.files import private

log = logging.getLogger(__name__)

FORMAT_VERSION: Final = 5
"""The journal's format. Versions 3 and 4 added to the records of clocks and allocations, and 5 sleep."""
ALLOCATION: Final = "allocation"
"""The name of the profiler's journal of cache and bandwidth allocations, and the kind of its one record."""

_EDITING: Final = threading.Lock()
"""Is held from reading a journal until writing it back, since several threads keep records in one."""

Records: TypeAlias = dict[str, Any]
"""A journal's undo records by kind, from the oldest to the newest."""


class Busy(RanwattError):
    """Another running process holds the journal or the device that was asked for."""


class Damaged(InputError):
    """Neither a journal's file nor its spare copy can be parsed."""


def default_folder() -> Path:
    """Return the journals' folder: ``$RANWATT_JOURNAL_DIR``, or else root's or this user's state folder."""
    if chosen := os.environ.get("RANWATT_JOURNAL_DIR"):
        return Path(chosen)
    state = Path("/var/lib") if os.geteuid() == 0 else Path.home() / ".local/state"
    return state / "ranwatt/journal"


class Journal:
    """The undo records of one cell or host, on disk. A process must :meth:`hold` the journal to write it.

    :param remedy: what the error message tells the user to do if the journal is damaged.
    """

    def __init__(self, name: str, path: Path, lock: Path, remedy: str) -> None:
        self.name, self.path, self._lock, self._remedy = name, path.absolute(), lock.absolute(), remedy
        self._spare = self.path.with_suffix(".spare")  # Only the journal says how to reach what was changed.

    def hold(self, wait_s: float = 0.0) -> IO[bytes]:
        """Lock the journal until the returned file is closed or this process dies.

        :raises Busy: if another process still holds the lock after ``wait_s`` seconds.
        """
        return _lock(self._lock, self.name, wait_s)

    def read(self) -> Records:
        """Return the undo records, or raise :class:`Damaged` if neither copy of the journal can be parsed."""
        return self._load()[1]

    def keep(self, kind: str, record: Mapping[str, Any], *, last: bool = False) -> None:
        """Write an undo record, replacing any of the same kind. Call this before making the change.

        :param last: store it as the oldest record, so that it is undone after all the others.
        """
        with _EDITING:
            self.write(({kind: record} if last else {}) | self.read() | {kind: record})

    def drop(self, kind: str) -> None:
        """Delete the undo record of a change that has been undone. A damaged journal is deleted whole."""
        with _EDITING:
            try:
                self.write({other: record for other, record in self.read().items() if other != kind})
            except Damaged:
                self.write({})

    def write(self, records: Records) -> None:
        """Replace all of the journal's undo records in one atomic write. With no records, delete its files.

        :raises RanwattError: naming the file, as when its disk is full.
        """
        if not records:
            for path in (self.path, self._spare):
                path.unlink(missing_ok=True)
            return
        draft = self.path.with_suffix(".draft")
        try:
            for path in (self._spare, self.path):
                draft.unlink(missing_ok=True)  # A link in its place must not be written through.
                with open(draft, "x", encoding="utf-8", opener=private) as file:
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
        """Undo each record, newest first, with the function for its kind. Delete and return those undone.

        :param but: the kinds of record that are not to be undone.
        :param forget: if false, no record is deleted, so another process may be holding the journal.
        :raises RanwattError: naming the records that failed, after trying all. Those stay in the journal.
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
            with path.open("rb") as file:
                owner, content = os.fstat(file.fileno()).st_uid, file.read()
        except FileNotFoundError:
            return self.name, {}
        if owner not in (0, os.geteuid()):  # A journal names programs to run and files to write.
            raise InputError(f"{path} belongs to uid {owner}, so run this command as that user")
        try:
            stored = json.loads(content)
            if stored["version"] <= FORMAT_VERSION:
                return (
                    _from_version_1(stored)
                    if stored["version"] == 1
                    else (stored["name"], {**stored["records"]})
                )
        except (ValueError, KeyError, TypeError):
            raise Damaged(f"{path} is damaged: {self._remedy}") from None
        raise InputError(f"{path} was written by a newer ranwatt: restore it with that release")


def _from_version_1(stored: dict[str, Any]) -> tuple[str, Records]:
    """Return the name and records of a version 1 journal, which held one record of a host or of a cell."""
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
    """Lock a device that needs no undoing, such as a meter, until the returned file is closed."""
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
