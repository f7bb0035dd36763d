"""How to put the host back, written to disk before it is changed.

Whoever holds the lock beside the record is alive and owns the allocation. The kernel drops a dead
process's lock, so a record whose lock is free is a leftover.
"""

import fcntl
import json
import math
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, Final

from ranwatt_agent.allocation.memguard import FOLDER, Budgets, MemGuard
from ranwatt_agent.allocation.resctrl import GROUP, ROOT, Resctrl, Schemata, longest_run
from ranwatt_agent.counters.machine import Machine
from ranwatt_agent.counters.tasks import start_ticks, threads
from ranwatt_agent.files import replacing
from ranwatt_common.errors import RanwattError

VERSION: Final = 1
BOOT_ID: Final = "proc/sys/kernel/random/boot_id"
_PATIENCE_S: Final = 1.0  # Outlasts another process's look at the journal, or its undoing.


@dataclass(frozen=True)
class Thread:
    """A running thread as it was found."""

    start_ticks: int | None
    cpus: list[int]
    group: str


@dataclass
class Undo:
    """Everything that may have been changed, as it was before."""

    owner: int
    root: str
    boot_id: str | None
    group: bool = False  # Whether our resctrl group may exist.
    schemata: Schemata = field(default_factory=dict)  # The root group's.
    budgets: Budgets = field(default_factory=dict)
    pid: int | None = None  # A running process that was moved...
    pinned: list[int] = field(default_factory=list)  # ...to these CPUs.
    threads: dict[int, Thread] = field(default_factory=dict)

    def __str__(self) -> str:
        parts = {
            f"resctrl group {GROUP}": self.group,
            "the root group's cache ways": self.schemata,
            "MemGuard budgets": self.budgets,
            f"the CPUs of process {self.pid}": self.pid,
        }
        return f"{', '.join(name for name, changed in parts.items() if changed)} (by process {self.owner})"

    def perform(self, machine: Machine) -> None:
        """Put everything back. Doing so twice is harmless, and one failure does not stop the other steps."""
        failures = []
        for step in (self._undo_threads, self._undo_resctrl, self._undo_memguard):
            try:
                step(machine)
            except (RanwattError, OSError) as error:
                failures.append(str(error))
        if failures:
            raise RanwattError(
                f"cannot restore the host: {'; '.join(failures)}. Retry: ranwatt-agent restore"
            )

    def _undo_threads(self, machine: Machine) -> None:
        found = {
            tid: thread for tid, thread in self.threads.items() if thread.start_ticks == start_ticks(tid)
        }
        if self.pid in found:  # Threads born since then take after the main one.
            found = dict.fromkeys(threads(self.pid), found[self.pid]) | found
        resctrl = _mounted(machine) if self.group else None
        groups, ours = (resctrl.groups(), resctrl.tasks(GROUP)) if resctrl else ([], set())
        for tid, thread in found.items():
            with suppress(ProcessLookupError):
                if machine.affinity(tid) == set(self.pinned):
                    machine.set_affinity(tid, thread.cpus)
                if resctrl and tid in ours and thread.group in groups:
                    resctrl.assign(thread.group, tid)

    def _undo_resctrl(self, machine: Machine) -> None:
        if self.group and (resctrl := _mounted(machine)):
            with resctrl.locked():
                resctrl.remove()
                resctrl.write(ROOT, {n: v for n, v in self.schemata.items() if n in resctrl.schemata(ROOT)})

    def _undo_memguard(self, machine: Machine) -> None:
        if self.budgets and machine.exists(FOLDER):
            MemGuard(machine).write(self.budgets)


def _mounted(machine: Machine) -> Resctrl | None:
    try:
        return Resctrl(machine)
    except RanwattError:
        return None


def _numbered(pairs: list[tuple[str, Any]]) -> dict[str | int, Any]:
    """Turn back into integers the keys that JSON made text: caches, CPUs and threads."""
    return {int(key) if key.isdigit() else key: value for key, value in pairs}


class Journal:
    """The record of the one allocation that a host may have at a time."""

    def __init__(self, machine: Machine, folder: Path) -> None:
        self.machine = machine
        self.folder = folder.absolute() / "allocation"
        self._path = self.folder / "undo.json"

    @contextmanager
    def lock(self, patience_s: float = _PATIENCE_S) -> Iterator[bool]:
        """Try for the lock, and yield whether it was had."""
        self.folder.mkdir(parents=True, exist_ok=True)
        (self.folder / "lock").touch(0o600)
        deadline = time.monotonic() + patience_s
        with (self.folder / "lock").open() as file:
            had = False
            while not had and time.monotonic() < deadline:
                try:
                    fcntl.flock(file, fcntl.LOCK_EX | (fcntl.LOCK_NB if patience_s < math.inf else 0))
                    had = True
                except BlockingIOError:
                    time.sleep(0.02)
            yield had

    def save(self, undo: Undo) -> None:
        with replacing(self._path) as scratch:
            scratch.write_text(json.dumps({"version": VERSION, **asdict(undo)}, indent=1))

    def load(self) -> Undo | None:
        try:
            record = json.loads(self._path.read_bytes(), object_pairs_hook=_numbered)
            if (version := record.pop("version")) > VERSION:
                raise RanwattError(f"{self._path} is of version {version}: restore it with a newer ranwatt")
            record["threads"] = {tid: Thread(**thread) for tid, thread in record["threads"].items()}
            undo = Undo(**record)
        except FileNotFoundError:
            return None
        except (ValueError, TypeError, KeyError, AttributeError) as error:
            raise RanwattError(f"{self._path} is damaged ({error}): remove it, and restore again") from None
        return undo if undo.boot_id == self.machine.get(BOOT_ID) else None  # None of it survives a reboot.

    def roll_back(self) -> Undo | None:
        """Undo what is recorded, and forget it. The caller holds the lock."""
        if undo := self.load():
            elsewhere = undo.root != str(self.machine.root)
            undo.perform(Machine(Path(undo.root)) if elsewhere else self.machine)
        self._path.unlink(missing_ok=True)
        return undo

    def survey(self) -> tuple[str | None, str | None]:
        """Describe what a living process holds, and what a dead one has left."""
        if self._path.exists():
            with self.lock() as had:
                if undo := self.load():
                    return (None, str(undo)) if had else (str(undo), None)
        resctrl = _mounted(self.machine)
        return None, f"resctrl group {GROUP}, with no record" if resctrl and resctrl.abandoned() else None

    def restore(self) -> str | None:
        """Undo what a dead process has left, and describe it."""
        if self._path.exists():
            with self.lock() as had:
                if not had:
                    return None
                if undo := self.roll_back():
                    return str(undo)
        return self.remove_unrecorded()

    def remove_unrecorded(self) -> str | None:
        """Remove a group whose record went with a container or a disk, and give its ways to the root."""
        resctrl = _mounted(self.machine)
        if resctrl is None or GROUP not in resctrl.groups():
            return None
        with resctrl.locked():
            if not resctrl.abandoned():
                return None
            ours, root = resctrl.schemata(GROUP), resctrl.schemata(ROOT)
            resctrl.remove()
            root.pop("MB", None)
            for name, masks in root.items():
                for domain, mask in masks.items():
                    both = mask | ours[name][domain]
                    if not mask & ours[name][domain] and (
                        resctrl.cache().sparse or longest_run(both) == both
                    ):
                        masks[domain] = both
            resctrl.write(ROOT, root)
        return f"resctrl group {GROUP}, with no record (so check the root's schemata and MemGuard yourself)"
