"""The undo record of an allocation, and the host's journal that holds it."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, Final

from ranwatt_agent.linux.clocks import restore as clocks
from ranwatt_agent.linux.machine import Machine
from ranwatt_agent.linux.tasks import start_ticks, threads
from ranwatt_agent.profiler.allocation.memguard import FOLDER, Budgets, MemGuard
from ranwatt_agent.profiler.allocation.resctrl import GROUP, ROOT, Resctrl, Schemata, longest_run
from ranwatt_common.errors import RanwattError
from ranwatt_common.undo.journal import ALLOCATION, Busy, Damaged, Journal

BOOT_ID: Final = "proc/sys/kernel/random/boot_id"
PATIENCE_S: Final = 1.0  # How long to wait for another process that briefly holds the journal.


@dataclass(frozen=True)
class ThreadState:
    """A thread's start time, CPUs and resctrl group before ranwatt moved it."""

    start_ticks: int | None
    cpus: list[int]
    group: str


@dataclass
class HostUndo:
    """The host's settings from before an allocation, from which the allocation can be undone."""

    owner: int
    root: str
    boot_id: str | None
    group: bool = False  # Whether our resctrl group may exist.
    schemata: Schemata = field(default_factory=dict)  # The root group's.
    budgets: Budgets = field(default_factory=dict)
    pid: int | None = None  # The running process that was moved, if any.
    pinned: list[int] = field(default_factory=list)  # The CPUs that it was moved to.
    threads: dict[int, ThreadState] = field(default_factory=dict)
    clock: clocks.UndoRecord | None = None

    def __str__(self) -> str:
        parts = {
            f"resctrl group {GROUP}": self.group,
            "the root group's cache ways": self.schemata,
            "MemGuard budgets": self.budgets,
            "the CPUs' clock": self.clock,
            f"the CPUs of process {self.pid}": self.pid,
        }
        return f"{', '.join(name for name, changed in parts.items() if changed)} (by process {self.owner})"

    def perform(self, machine: Machine) -> None:
        """Restore the recorded settings. Repeating this is harmless, and a failed step stops no other."""
        failures = []
        for step in (self._undo_threads, self._undo_resctrl, self._undo_memguard, self._undo_clock):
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
        if self.pid in found:  # Threads that started during the allocation get the main thread's settings.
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

    def _undo_clock(self, machine: Machine) -> None:
        if self.clock:
            clocks.undo(machine, self.clock)


def _mounted(machine: Machine) -> Resctrl | None:
    try:
        return Resctrl(machine)
    except RanwattError:
        return None


def _numbered(values: Any) -> Any:
    """Convert the keys that JSON turned into text (cache, CPU and thread ids) back to integers."""
    if not isinstance(values, dict):
        return values
    return {int(key) if key.isdigit() else key: _numbered(value) for key, value in values.items()}


class HostJournal(Journal):
    """The journal file that holds the undo record of the host's current allocation."""

    def __init__(self, machine: Machine, folder: Path) -> None:
        folder /= ALLOCATION
        super().__init__(ALLOCATION, folder / "undo.json", folder / "lock", "remove it, and restore again")
        self.machine = machine

    def save(self, undo: HostUndo) -> None:
        self.keep(ALLOCATION, asdict(undo))

    def load(self) -> HostUndo | None:
        record = self.read().get(ALLOCATION)
        return self._decode(record) if record else None

    def undo(self) -> HostUndo | None:
        """Perform and delete the journal's undo record, and return it. The caller must hold the journal."""
        record = self.roll_back({ALLOCATION: self._perform}).get(ALLOCATION)
        return self._decode(record) if record else None

    def survey(self) -> tuple[str | None, str | None]:
        """Describe the allocation that a living process holds, and the one that a dead process has left."""
        try:
            if stale := self._while_held(self.load):
                return None, stale
        except Busy:
            if undo := self.load():
                return str(undo), None
        resctrl = _mounted(self.machine)
        return None, f"resctrl group {GROUP}, with no record" if resctrl and resctrl.abandoned() else None

    def restore(self) -> str | None:
        """Undo the allocation that a dead process has left, and describe it."""
        with suppress(Busy):
            return self._while_held(self.undo) or self.remove_unrecorded()
        return None

    def _while_held(self, action: Callable[[], HostUndo | None]) -> str | None:
        if not self.path.exists():
            return None
        with self.hold(PATIENCE_S):
            return str(undo) if (undo := action()) else None

    def _decode(self, record: Mapping[str, Any]) -> HostUndo | None:
        try:
            fields = _numbered(record)
            undo = HostUndo(
                **fields | {"threads": {tid: ThreadState(**each) for tid, each in fields["threads"].items()}}
            )
        except (TypeError, KeyError, AttributeError) as error:
            raise Damaged(f"{self.path} is damaged ({error}): {self._remedy}") from None
        return undo if undo.boot_id == self.machine.get(BOOT_ID) else None  # None of it survives a reboot.

    def _perform(self, record: Mapping[str, Any]) -> None:
        if undo := self._decode(record):
            undo.perform(self.machine if undo.root == str(self.machine.root) else Machine(Path(undo.root)))

    def remove_unrecorded(self) -> str | None:
        """Remove an abandoned ranwatt resctrl group that has no undo record, and give the root its ways."""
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
