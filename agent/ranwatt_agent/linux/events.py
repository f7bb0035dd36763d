"""Turns the names of perf events, such as ``instructions``, into the codes that count them on this CPU."""

import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from typing import Final

from ranwatt_agent.linux.machine import Machine, Pmu, format_cpus
from ranwatt_common.errors import InputError, RanwattError

HARDWARE, SOFTWARE, CACHE, RAW = 0, 1, 3, 4
MAX_EVENTS: Final = 16
DEFAULT_EVENTS: Final = ("instructions", "llc-requests", "llc-misses")
NO_PMU: Final = (
    "this host has no hardware counters (PMU). In a virtual machine, expose them (QEMU: -cpu host), "
    "or count software events: --events task-clock,page-faults"
)

_CODES: Final = {
    "cycles": (HARDWARE, 0),
    "instructions": (HARDWARE, 1),
    "cache-references": (HARDWARE, 2),
    "cache-misses": (HARDWARE, 3),
    "branches": (HARDWARE, 4),
    "branch-misses": (HARDWARE, 5),
    "llc-loads": (CACHE, 0x2),
    "llc-load-misses": (CACHE, 0x10002),
    "llc-stores": (CACHE, 0x102),
    "llc-store-misses": (CACHE, 0x10102),
    "cpu-clock": (SOFTWARE, 0),
    "task-clock": (SOFTWARE, 1),
    "page-faults": (SOFTWARE, 2),
    "context-switches": (SOFTWARE, 3),
    "cpu-migrations": (SOFTWARE, 4),
    "minor-faults": (SOFTWARE, 5),
    "major-faults": (SOFTWARE, 6),
}
# The generic cache events count the last-level cache on Intel alone: on AMD they count L2, on Arm L1.
_LLC: Final = {
    "llc-requests": {"intel": "cache-references", "arm": "llc-loads"},
    "llc-misses": {"intel": "cache-misses", "arm": "llc-load-misses"},
}
# These events happen only inside the kernel, so a count of user mode alone would always be zero.
_KERNEL_ONLY: Final = ("context-switches", "cpu-migrations")
_PROFILE_COLUMNS: Final = ("time-s", "run", "context", "running-ratio", "cycle-starts-s", "cycle-ends-s")


@dataclass(frozen=True)
class Event:
    """One perf event, with the ``type`` and ``config`` that select it in ``perf_event_attr``."""

    name: str
    type: int
    config: int
    kernel: bool = False  # Whether time in kernel mode counts too.

    @property
    def column(self) -> str:
        return self.name.replace("-", "_")


def resolve_events(
    names: Sequence[str], machine: Machine, cpus: Collection[int] | None = None, *, kernel: bool = False
) -> tuple[Event, ...]:
    """Return the perf events with these names, encoded for ``cpus`` (by default, all CPUs).

    A name is one of perf's, ``llc-requests``, ``llc-misses``, or a raw code: ``r4844`` or ``fills=r4844``.
    """
    if not 1 <= len(names) <= MAX_EVENTS:
        raise InputError(f"give 1 to {MAX_EVENTS} events, not {len(names)}")
    events = tuple(_resolve(name.strip().lower().replace("_", "-"), machine, kernel) for name in names)
    if len({event.name for event in events}) < len(events):
        raise InputError(f"an event is named twice in {','.join(names)}")
    if all(event.type == SOFTWARE for event in events):
        return events
    pmus = machine.pmus()
    if not pmus:
        raise RanwattError(NO_PMU)
    if len(pmus) == 1:
        return events
    pmu = _only_kind(pmus, set(cpus or machine.online_cpus()))
    return tuple(_on_pmu(event, pmu) for event in events)


def _resolve(name: str, machine: Machine, kernel: bool) -> Event:
    if raw := re.fullmatch(r"(?:([a-z][a-z0-9-]*)=)?r(?:0x)?([0-9a-f]{1,16})", name):
        if raw[1] in (*_CODES, *_PROFILE_COLUMNS):
            raise InputError(f"{raw[1]!r} cannot name a raw event: it already means something else")
        return Event(raw[1] or name, RAW, int(raw[2], 16), kernel)
    code = _CODES.get(_llc_event(name, machine) if name in _LLC else name)
    if code is None:
        known = ", ".join([*_LLC, *_CODES])
        raise InputError(f"unknown event {name!r}; choose from {known}, or a raw code such as fills=r4844")
    return Event(name, *code, kernel=kernel or name in _KERNEL_ONLY)


def _llc_event(name: str, machine: Machine) -> str:
    if not machine.pmus():
        raise RanwattError(NO_PMU)
    if machine.cpuinfo("vendor_id") == "GenuineIntel":
        return _LLC[name]["intel"]
    if machine.cpuinfo("CPU implementer"):
        return _LLC[name]["arm"]
    raise RanwattError(
        f"this CPU has no event known to count {name} for one process. On AMD, "
        "--events instructions,cache-references,cache-misses counts the L2 cache, "
        "and on Zen 4 dram-fills=r4844 should come close to LLC misses"
    )


def _only_kind(pmus: list[Pmu], cpus: set[int]) -> Pmu:
    for pmu in pmus:
        if cpus <= pmu.cpus:
            return pmu
    kinds = " or ".join(f"{format_cpus(pmu.cpus)} ({pmu.name})" for pmu in pmus)
    raise RanwattError(f"an event counts on one kind of core only: pin the workload to CPUs within {kinds}")


def _on_pmu(event: Event, pmu: Pmu) -> Event:
    if event.type == SOFTWARE:
        return event
    if event.type == RAW:
        return replace(event, type=pmu.type)
    return replace(event, config=pmu.type << 32 | event.config)
