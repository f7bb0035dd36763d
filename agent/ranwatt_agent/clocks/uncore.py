"""``uncore_mhz``: the clock of an Intel package's cache, memory controller and I/O."""

from collections.abc import Collection
from typing import Final

from ranwatt_agent.clocks.clock import Clock
from ranwatt_agent.clocks.domain import Domain, NoSuchClock, steps_between
from ranwatt_agent.clocks.topology import packages
from ranwatt_agent.counters.machine import CPU_DIR, Machine

UNCORE_DIR: Final = f"{CPU_DIR}/intel_uncore_frequency"
_SERVER_FLOOR_KHZ: Final = 1_200_000
"""The minimum of Broadwell and Skylake servers. Later ones go lower."""


def uncore_clock(machine: Machine, cpus: Collection[int]) -> Clock:
    """Return the uncore clock of the packages that hold ``cpus``.

    :raises NoSuchClock: without Intel's driver.
    """
    # From Granite Rapids each die has limits of its own, which a write to its package's folder would flatten.
    dies = {
        name: int(machine.read(f"{UNCORE_DIR}/{name}/package_id"))
        for name in machine.folders(UNCORE_DIR, "uncore*")
    } or {name: int(name.split("_")[1]) for name in machine.folders(UNCORE_DIR, "package_*_die_*")}
    wanted = packages(machine, cpus)
    domains = [
        _domain(machine, f"{UNCORE_DIR}/{name}") for name, package in dies.items() if package in wanted
    ]
    if not domains:
        raise NoSuchClock(
            "this host has no uncore limits. On Intel, and outside a virtual machine, "
            "`modprobe intel_uncore_frequency` brings them"
        )
    return Clock("uncore_mhz", machine, domains)


def _domain(machine: Machine, folder: str) -> Domain:
    low_khz, top_khz = (int(machine.read(f"{folder}/initial_{end}_freq_khz")) for end in ("min", "max"))
    if low_khz == top_khz:
        # Firmware tuned for latency boots with the minimum at the maximum, which hides the real one.
        low_khz = min(_SERVER_FLOOR_KHZ, int(machine.read(f"{folder}/min_freq_khz")))
    return Domain(
        folder,
        f"{folder}/max_freq_khz",
        steps_between(low_khz, top_khz),
        top_khz,
        floor_file=f"{folder}/min_freq_khz",
    )
