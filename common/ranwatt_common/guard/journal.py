"""A record on disk of each cell that is off its baseline, for restoring it after a crash."""

import contextlib
import fcntl
import hashlib
import json
import logging
import os
import time
from collections.abc import Iterator, Mapping
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import IO, Any, Final

from ranwatt_common.actions import Action
from ranwatt_common.errors import InputError, RanwattError

log = logging.getLogger(__name__)

FORMAT_VERSION: Final = 1
_SPARE: Final = ".spare"
"""A second copy of each entry. Nothing else tells ``restore`` how to reach the cell."""


class Busy(RanwattError):
    """A living process holds what was asked for."""


class Damaged(InputError):
    """An entry cannot be read, and nor can its spare."""

    def __init__(self, path: Path) -> None:
        remedy = "start the cell's node, which restores the baseline in its config"
        super().__init__(f"{path} is damaged: {remedy}, or check the cell's settings and delete the file")
        self.path = path


def default_folder() -> Path:
    """Return ``$RANWATT_JOURNAL_DIR``, or else the system's state folder for root and the user's own."""
    if chosen := os.environ.get("RANWATT_JOURNAL_DIR"):
        return Path(chosen)
    state = Path("/var/lib") if os.geteuid() == 0 else Path.home() / ".local/state"
    return state / "ranwatt/journal"


@dataclass(frozen=True, slots=True)
class Entry:
    """All that another process needs to put a cell back."""

    cell_id: str
    baseline: Action
    kind: str
    """Who can read ``recipe``, such as ``node``."""
    recipe: Mapping[str, Any]
    """How to reach the cell's knobs, as JSON values."""


def claim(folder: Path, name: str, wait_s: float = 0.0) -> IO[bytes]:
    """Take ``name`` for this process, until the returned file is closed or the process dies.

    :raises Busy: if another process still has it after ``wait_s``.
    """
    path = _path(folder, name, ".lock")
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    lock = open(path, "ab", opener=_private)  # noqa: SIM115 - the caller closes it
    deadline = time.monotonic() + wait_s
    while True:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            return lock
        except BlockingIOError:
            if time.monotonic() >= deadline:
                lock.close()
                raise Busy(f"{name} is in use by another ranwatt process") from None
            time.sleep(0.05)


class Journal:
    """One cell's entry. Only one process at a time can have it open.

    :raises Busy: if another process still controls the cell after ``wait_s``.
    """

    def __init__(self, folder: Path, cell_id: str, wait_s: float = 0.0) -> None:
        self._lock = claim(folder, f"cell {cell_id}", wait_s)
        self._path = _path(folder, f"cell {cell_id}", ".json")

    def read(self) -> Entry | None:
        """Return the entry, if the cell may be off its baseline.

        :raises Damaged: if it may be, and nothing says how to restore it.
        """
        return _read(self._path)

    def write(self, entry: Entry) -> None:
        """Record ``entry``, whole or not at all. Call it before the first change to the cell.

        :raises RanwattError: naming the file, as when its disk is full.
        """
        draft = self._path.with_suffix(".draft")
        try:
            for path in (self._path.with_suffix(_SPARE), self._path):
                with open(draft, "w", encoding="utf-8", opener=_private) as file:
                    json.dump({"version": FORMAT_VERSION, **asdict(entry)}, file, indent=2)
                    file.flush()
                    os.fsync(file.fileno())
                draft.replace(path)
        except OSError as error:
            with contextlib.suppress(OSError):
                draft.unlink()
            raise RanwattError(f"cannot write the journal {self._path}: {error.strerror}") from None

    def clear(self) -> None:
        """Record that the cell is back at its baseline."""
        for path in (self._path, self._path.with_suffix(_SPARE)):
            path.unlink(missing_ok=True)

    def close(self) -> None:
        self._lock.close()


def leftovers(folder: Path) -> Iterator[Entry]:
    """Yield the entries of processes that died with their cell off its baseline.

    :raises InputError: naming the unreadable entries, after yielding the others.
    """
    unreadable = []
    for path in sorted((folder / "cells").glob("*.json")):
        try:
            if (entry := _read(path)) is None:
                continue
            Journal(folder, entry.cell_id).close()
        except InputError as error:
            unreadable.append(str(error))
        except Busy:
            continue
        else:
            yield entry
    if unreadable:
        raise InputError("; ".join(unreadable))


def _path(folder: Path, name: str, suffix: str) -> Path:
    # Names are users' text, so they are hashed, not used as file names.
    return folder / "cells" / (hashlib.sha256(name.encode()).hexdigest()[:24] + suffix)


def _private(path: str, flags: int) -> int:
    return os.open(path, flags, 0o600)


def _read(path: Path) -> Entry | None:
    try:
        return _parse(path)
    except Damaged:
        with contextlib.suppress(Damaged):
            if spare := _parse(path.with_suffix(_SPARE)):
                log.warning("%s is damaged, so its spare copy is used", path)
                return spare
        raise


def _parse(path: Path) -> Entry | None:
    try:
        stored = json.loads(path.read_bytes())
        if stored["version"] <= FORMAT_VERSION:
            return Entry(stored["cell_id"], Action(**stored["baseline"]), stored["kind"], stored["recipe"])
    except FileNotFoundError:
        return None
    except (ValueError, KeyError, TypeError):
        raise Damaged(path) from None
    raise InputError(f"{path} was written by a newer ranwatt: restore the cell with that release")
