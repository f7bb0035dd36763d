"""The undo record of an allocation, and the host's journal that holds it."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import asdict, dataclass, field
from itertools import product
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
class MovedProcess:
    """A running process that was put under an allocation, with the earlier state of its threads."""

    pid: int
    pinned: list[int]  # The CPUs that it was moved to.
    threads: dict[int, ThreadState] = field(default_factory=dict)

    def move_back(self, machine: Machine, resctrl: Resctrl | None) -> None:
        """Give each thread its earlier CPUs and resctrl group, unless someone else has moved it since."""
        found = {tid: each for tid, each in self.threads.items() if each.start_ticks == start_ticks(tid)}
        if self.pid in found:  # Threads that started during the allocation get the main thread's settings.
            found = dict.fromkeys(threads(self.pid), found[self.pid]) | found
        groups = [ROOT, *resctrl.groups()] if resctrl else []
        ours = {tid for group in resctrl.own_groups() for tid in resctrl.tasks(group)} if resctrl else set()
        for tid, thread in found.items():
            with suppress(ProcessLookupError):
                if machine.affinity(tid) == set(self.pinned):
                    machine.set_affinity(tid, thread.cpus)
                if resctrl and tid in ours:
                    resctrl.assign(thread.group if thread.group in groups else ROOT, tid)


@dataclass
class HostUndo:
    """The host's settings from before an allocation, from which the allocation can be undone."""

    owner: int
    root: str
    boot_id: str | None
    groups: list[str] = field(default_factory=list)  # The resctrl groups that ranwatt may have created.
    schemata: Schemata = field(default_factory=dict)  # The root group's.
    budgets: Budgets = field(default_factory=dict)
    processes: list[MovedProcess] = field(default_factory=list)
    clock: clocks.UndoRecord | None = None

    def __str__(self) -> str:
        parts = {
            **{f"resctrl group {group}": True for group in self.groups},
            "the root group's cache ways": self.schemata,
            "MemGuard budgets": self.budgets,
            "the CPUs' clock": self.clock,
            **{f"the CPUs of process {each.pid}": True for each in self.processes},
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
        for process in self.processes:
            process.move_back(machine, _mounted(machine) if self.groups else None)

    def _undo_resctrl(self, machine: Machine) -> None:
        if self.groups and (resctrl := _mounted(machine)):
            with resctrl.locked():
                resctrl.remove(self.groups)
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


def _from_version_3(record: Mapping[str, Any]) -> dict[str, Any]:
    """Convert a record of journal versions 1 to 3, which had at most one group and one moved process."""
    fields = dict(record)
    process = {key: fields.pop(key) for key in ("pid", "pinned", "threads")}
    groups = [GROUP] if fields.pop("group") else []
    return fields | {"groups": groups, "processes": [process] if process["pid"] else []}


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
            fields = _numbered(record if "groups" in record else _from_version_3(record))
            fields["processes"] = [
                MovedProcess(
                    each["pid"], each["pinned"], {t: ThreadState(**s) for t, s in each["threads"].items()}
                )
                for each in map(_numbered, fields["processes"])
            ]
            undo = HostUndo(**fields)
        except (TypeError, KeyError, AttributeError) as error:
            raise Damaged(f"{self.path} is damaged ({error}): {self._remedy}") from None
        return undo if undo.boot_id == self.machine.get(BOOT_ID) else None  # None of it survives a reboot.

    def _perform(self, record: Mapping[str, Any]) -> None:
        if undo := self._decode(record):
            undo.perform(self.machine if undo.root == str(self.machine.root) else Machine(Path(undo.root)))

    def remove_unrecorded(self) -> str | None:
        """Remove abandoned ranwatt resctrl groups that have no undo record, and give the root their ways."""
        resctrl = _mounted(self.machine)
        if resctrl is None or GROUP not in resctrl.groups():
            return None
        with resctrl.locked():
            if not resctrl.abandoned():
                return None
            groups, root = resctrl.own_groups(), resctrl.schemata(ROOT)
            removed = [resctrl.schemata(group) for group in groups]
            resctrl.remove(groups)
            root.pop("MB", None)
            for ours, name in product(reversed(removed), root):  # The last group's ways adjoin the root's.
                for domain, mask in root[name].items():
                    both = mask | ours[name][domain]
                    adjoining = resctrl.cache().sparse or longest_run(both) == both
                    if adjoining and not mask & ours[name][domain]:
                        root[name][domain] = both
            resctrl.write(ROOT, root)
        return f"resctrl group {GROUP}, with no record (so check the root's schemata and MemGuard yourself)"
