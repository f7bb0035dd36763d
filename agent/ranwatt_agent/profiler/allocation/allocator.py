"""Applies allocations to the host: it plans every write, saves an undo record, and only then writes."""

import logging
import os
import threading
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from typing import Final

from ranwatt_agent.linux.clocks.clock import Clock
from ranwatt_agent.linux.clocks.cpufreq import cpu_clock
from ranwatt_agent.linux.clocks.restore import UndoRecord
from ranwatt_agent.linux.machine import Machine, format_cpus
from ranwatt_agent.linux.tasks import start_ticks, threads
from ranwatt_agent.profiler.allocation.memguard import FOLDER, LINE_BYTES, Budgets, MemGuard
from ranwatt_agent.profiler.allocation.resctrl import (
    GROUP,
    ROOT,
    Resctrl,
    Schemata,
    format_schemata,
    group_name,
)
from ranwatt_agent.profiler.allocation.spec import Allocation
from ranwatt_agent.profiler.allocation.undo import (
    BOOT_ID,
    PATIENCE_S,
    HostJournal,
    HostUndo,
    MovedProcess,
    ThreadState,
)
from ranwatt_common.errors import InputError, RanwattError
from ranwatt_common.undo.journal import Busy
from ranwatt_common.undo.watchdog import watchdog

log = logging.getLogger(__name__)

_MAX_PASSES: Final = 20
# MemGuard's events are not quite LLC misses, and a run overlaps a part period at either end.
_BUDGET_SLACK, _BUDGET_SLACK_S = 1.25, 0.005

Split = tuple[Allocation, ...]
"""Simultaneous allocations, each for one program on its own CPUs. Only the first may cap a clock."""


@dataclass(frozen=True)
class KernelWrites:
    """The resctrl schemata and MemGuard budgets that realise some simultaneous allocations."""

    groups: list[Schemata]  # One for each allocation, or none if resctrl is not needed.
    root: Schemata
    budgets: Budgets


def plan_writes(machine: Machine, *allocations: Allocation) -> KernelWrites:
    """Return the writes that would realise some allocations at once, or raise if the host cannot."""
    budgets: Budgets = {}
    for allocation in allocations:
        if not allocation.cpu_set <= (online := machine.online_cpus()):
            raise InputError(f"cannot pin to CPUs {allocation.cpus}: this host has {format_cpus(online)}")
        if allocation.cpu_mhz and allocation.cpu_mhz not in (
            levels := cpu_clock(machine, allocation.cpu_set).levels()
        ):
            offered = ", ".join(f"{level:g}" for level in levels)
            raise InputError(f"cpu_mhz cannot be {allocation.cpu_mhz} on this host, which has {offered}")
        if allocation.memguard_mibps:
            for name, events in MemGuard(machine).plan(allocation.cpu_set, allocation.memguard_mibps).items():
                budgets.setdefault(name, {}).update(events)
    if any(allocation.uses_resctrl for allocation in allocations):
        return KernelWrites(*Resctrl(machine).plan(allocations), budgets)
    return KernelWrites([], {}, budgets)


def dry_run_commands(machine: Machine, *allocations: Allocation) -> list[str]:
    """Return what applying some allocations at once would write, as shell commands."""
    plan, lines = plan_writes(machine, *allocations), []
    tids = ["$TID"] if len(allocations) == 1 else [f"$TID{slot + 1}" for slot in range(len(allocations))]

    def echo(text: str, path: str) -> None:
        lines.append(f"echo '{text}' > {machine.root / path}")

    if plan.groups:
        resctrl, groups = Resctrl(machine), {group_name(slot): each for slot, each in enumerate(plan.groups)}
        lines += [f"mkdir {machine.root / resctrl.path(group)}" for group in groups]
        for group, schemata in (groups | {ROOT: _changes(resctrl.schemata(ROOT), plan.root)}).items():
            for line in format_schemata(schemata).split():
                echo(line, resctrl.path(group, "schemata"))
        for tid, group in zip(tids, groups, strict=True):
            lines.append(f"echo {tid} > {machine.root / resctrl.path(group, 'tasks')}")
    for name, events in plan.budgets.items():
        echo(MemGuard(machine).command(name, events), f"{FOLDER}/{name}")
    for tid, allocation in zip(tids, allocations, strict=True):
        if allocation.cpu_mhz:
            for domain in cpu_clock(machine, allocation.cpu_set).domains:
                echo(str(domain.step_khz(1000 * allocation.cpu_mhz)), domain.cap_file)
        if allocation.cpus:
            lines.append(f"taskset -pc {allocation.cpus} {tid}")
    return lines


def _changes(before: Schemata, after: Schemata) -> Schemata:
    """Return the entries of ``after`` that differ from ``before``."""
    changed = {n: {d: v for d, v in values.items() if before[n][d] != v} for n, values in after.items()}
    return {name: values for name, values in changed.items() if values}


def pin(machine: Machine, tid: int, cpus: frozenset[int]) -> None:
    """Pin a thread, and check that no cpuset has narrowed the request."""
    try:
        machine.set_affinity(tid, cpus)
    except ProcessLookupError:
        raise
    except OSError as error:
        raise RanwattError(f"cannot pin to CPUs {format_cpus(cpus)}: {error.strerror}") from None
    if (kept := machine.affinity(tid)) != cpus:
        raise RanwattError(f"cannot pin to CPUs {format_cpus(cpus)}: a cpuset allows {format_cpus(kept)}")


class Allocator:
    """Switches the host between allocations, or between splits. Use :func:`allocating` to get one."""

    def __init__(self, journal: HostJournal, splits: Sequence[Split]) -> None:
        self._journal = journal
        self._machine = machine = journal.machine
        self._plans = {split: plan_writes(machine, *split) for split in dict.fromkeys(splits)}
        self._undo = HostUndo(os.getpid(), str(machine.root), machine.get(BOOT_ID))
        self._resctrl = Resctrl(machine) if any(plan.groups for plan in self._plans.values()) else None
        self._memguard = MemGuard(machine) if any(plan.budgets for plan in self._plans.values()) else None
        self._current: Split = (Allocation(),)
        self._placing = threading.Lock()  # Each program of a split is started from its own thread.
        self._clock: Clock | None = None
        self._own_cpus = machine.affinity(0)
        pinned = {cpu for split in splits for allocation in split for cpu in allocation.cpu_set}
        self.spare_cpus = self._own_cpus - pinned or self._own_cpus
        """The CPUs for the sampler and co-runners: those that no allocation uses, if there are any."""

    def begin(self, stack: ExitStack, *, recorded: bool) -> None:
        """Prepare the host. If ``recorded``, save an undo record, which closing ``stack`` performs."""
        stack.callback(self._machine.set_affinity, 0, self._own_cpus)
        self._machine.set_affinity(0, self.spare_cpus)
        if not recorded:
            return
        undo = self._undo
        for plan in self._plans.values():
            if self._resctrl and plan.root:
                for name, masks in _changes(plan.root, self._resctrl.schemata(ROOT)).items():
                    undo.schemata.setdefault(name, {}).update(masks)
            if self._memguard and plan.budgets:
                for name, events in self._memguard.read().items():
                    undo.budgets.setdefault(name, {}).update({cpu: events[cpu] for cpu in plan.budgets[name]})
        alive = stack.enter_context(ExitStack())  # Keeps the group locked until the undo has ended.
        stack.enter_context(watchdog(self._journal, self._journal.undo))
        stack.callback(self._journal.undo)
        stack.callback(self._release_clock)
        if self._resctrl is None:
            self._journal.save(undo)
            return
        with self._resctrl.locked():
            groups = [
                group_name(slot) for slot in range(max(len(plan.groups) for plan in self._plans.values()))
            ]
            for group in set(groups) & set(self._resctrl.groups()):
                raise RanwattError(f"resctrl group {group} belongs to another ranwatt process")
            undo.groups = groups
            self._journal.save(undo)
            for group in groups:
                self._resctrl.create(group)
            alive.enter_context(self._resctrl.locked(GROUP))

    def apply(self, *split: Allocation) -> dict[str, object]:
        """Write an allocation, or each program's in a split. Return what was read back for the first.

        Processes that were adopted under the previous allocation are first moved back.
        """
        plan, allocation, granted = self._plans[split], split[0], dict[str, object]()
        while self._undo.processes:
            self._undo.processes[-1].move_back(self._machine, self._resctrl)
            self._undo.processes.pop()
            self._journal.save(self._undo)
        if resctrl := self._resctrl:
            with resctrl.locked():
                for slot, schemata in enumerate(plan.groups):
                    resctrl.write(group_name(slot), schemata)
                found = self._undo.schemata  # Only the root's entries that some allocation changes.
                wanted = plan.root or found
                resctrl.write(ROOT, {name: {d: wanted[name][d] for d in found[name]} for name in found})
                granted |= resctrl.granted(allocation) if plan.groups else {}
        if memguard := self._memguard:
            memguard.write(
                {name: old | plan.budgets.get(name, {}) for name, old in self._undo.budgets.items()}
            )
            # Recorded for the baseline too: a loaded MemGuard never leaves a CPU unlimited.
            budgets = memguard.read()[memguard.files[0]]
            events = [budgets[cpu] for cpu in sorted(allocation.cpu_set or budgets)]
            granted["memguard"] = {"events_per_period": events, **memguard.parameters()}
        self._release_clock()
        if allocation.cpu_mhz:
            self._clock = cpu_clock(self._machine, allocation.cpu_set)
            self._clock.take(self._keep_clock)
            self._clock.set(allocation.cpu_mhz)
            granted["cpu_mhz"] = self._clock.read()
        self._current = split
        return granted

    def check_clock(self) -> None:
        """Raise an error if thermal throttling or another program has changed the CPUs' frequency cap."""
        if self._clock:
            self._clock.check()

    def _keep_clock(self, record: UndoRecord | None) -> None:
        self._undo.clock = record
        self._journal.save(self._undo)

    def _release_clock(self) -> None:
        if self._clock:
            self._clock.release()
            self._clock = None
            self._keep_clock(None)

    def place(self, tid: int, slot: int = 0) -> None:
        """Put a thread, and those that it starts later, under the current split's allocation ``slot``."""
        allocation, group = self._current[slot], group_name(slot)
        with self._placing:
            pin(self._machine, tid, allocation.cpu_set or self._own_cpus)
            if self._resctrl and allocation.uses_resctrl:
                self._resctrl.assign(group, tid)
                if tid not in self._resctrl.tasks(group):
                    self._machine.affinity(tid)  # Raises if the thread has merely ended.
                    raise RanwattError(f"resctrl accepted thread {tid}, and does not list it")

    def adopt(self, pid: int, slot: int = 0) -> None:
        """Move a running process and its descendants under the current split's allocation ``slot``."""
        if not self._current[slot].cpus:
            return
        moved, resctrl = MovedProcess(pid, sorted(self._current[slot].cpu_set)), self._resctrl
        self._undo.processes.append(moved)
        homes = {tid: group for group in resctrl.groups() for tid in resctrl.tasks(group)} if resctrl else {}
        placed: set[int] = set()
        for _ in range(_MAX_PASSES):
            if not (new := threads(pid) - placed):
                break
            for tid in new:
                with suppress(ProcessLookupError):
                    cpus = sorted(self._machine.affinity(tid))
                    if not placed or cpus != moved.pinned:  # Otherwise it has inherited our pinning.
                        moved.threads[tid] = ThreadState(start_ticks(tid), cpus, homes.get(tid, ROOT))
            self._journal.save(self._undo)
            for tid in new:
                with suppress(ProcessLookupError):
                    self.place(tid, slot)
            placed |= new
        if not placed:
            raise InputError(f"there is no process {pid}")

    def check_traffic(self, llc_misses: float, duration_s: float) -> None:
        """Raise an error if a run's LLC misses show more memory traffic than its MemGuard budget allows."""
        (allocation,) = self._current
        if not (self._memguard and allocation.memguard_mibps):
            return
        # Each CPU has a budget, and in the current version one for reads and one for writes.
        allowed_mibps = allocation.memguard_mibps * len(allocation.cpu_set) * len(self._memguard.files)
        moved_mib = llc_misses * LINE_BYTES / 2**20
        if moved_mib > _BUDGET_SLACK * allowed_mibps * (duration_s + _BUDGET_SLACK_S):
            raise RanwattError(
                f"MemGuard is not enforcing its budget: the workload drew {moved_mib / duration_s:.0f} MiB/s "
                f"where {allowed_mibps} are allowed. Its events may not exist on this CPU; "
                "on Intel, try loading it with g_read_counter_id=0x412e"
            )


@contextmanager
def allocating(
    journal: HostJournal, choices: Sequence[Allocation | Split], *, adopts: bool = False
) -> Iterator[Allocator]:
    """Yield an allocator that can apply any one of ``choices``. Restore the host on exit, or ``kill -9``.

    :param adopts: whether a running process will be moved, in which case its pinning must be undone too.
    """
    splits = [(each,) if isinstance(each, Allocation) else each for each in choices]
    recorded = any(each.limited or (adopts and each.cpus) for split in splits for each in split)
    with ExitStack() as stack:
        if recorded:
            try:
                stack.enter_context(journal.hold(PATIENCE_S))
            except Busy:
                held = journal.load() or "it is just starting or ending"
                raise RanwattError(
                    f"another ranwatt process holds an allocation on this host: {held}"
                ) from None
            if left := journal.undo() or journal.remove_unrecorded():
                log.warning("restored what an earlier process left: %s", left)
        allocator = Allocator(journal, splits)
        allocator.begin(stack, recorded=recorded)
        yield allocator
