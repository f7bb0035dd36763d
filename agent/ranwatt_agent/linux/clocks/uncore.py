"""The ``uncore_mhz`` knob: it caps the clock of an Intel CPU's shared cache, memory controller and I/O."""

from collections.abc import Collection
from typing import Final

from ranwatt_agent.linux.clocks.clock import Clock
from ranwatt_agent.linux.clocks.domain import Domain, NoSuchClock, steps_between
from ranwatt_agent.linux.clocks.topology import packages
from ranwatt_agent.linux.machine import CPU_DIR, Machine

UNCORE_DIR: Final = f"{CPU_DIR}/intel_uncore_frequency"
_SERVER_FLOOR_KHZ: Final = 1_200_000
"""The lowest uncore frequency of Broadwell and Skylake servers. Later servers go lower."""


def uncore_clock(machine: Machine, cpus: Collection[int]) -> Clock:
    """Return the uncore clock of the packages that hold ``cpus``.

    :raises NoSuchClock: without Intel's driver, or if this user may not see which dies are those packages'.
    """
    wanted = packages(machine, cpus)
    if not (dies := _dies(machine, wanted)):
        raise NoSuchClock(
            "this host has no uncore limits. On Intel, and outside a virtual machine, "
            "`modprobe intel_uncore_frequency` adds them"
        )
    clocked = frozenset(cpu for cpu in machine.online_cpus() if packages(machine, [cpu]) & wanted)
    return Clock("uncore_mhz", machine, [_domain(machine, f"{UNCORE_DIR}/{name}", clocked) for name in dies])


def _dies(machine: Machine, wanted: frozenset[int]) -> list[str]:
    """Return the sysfs folders that hold the uncore limits of the sockets with the ``wanted`` ids."""
    package_of = {name: int(name.split("_")[1]) for name in machine.folders(UNCORE_DIR, "package_*_die_*")}
    # From Granite Rapids each die has limits of its own, which a write to its package's folder would flatten.
    if not (dies := machine.folders(UNCORE_DIR, "uncore*")):
        return [name for name, package in package_of.items() if package in wanted]
    try:
        return [name for name in dies if int(machine.read(f"{UNCORE_DIR}/{name}/package_id")) in wanted]
    except PermissionError:  # The kernel lets only root read it.
        if wanted >= {*package_of.values(), *packages(machine, machine.online_cpus())}:
            return dies
        raise NoSuchClock(
            f"this user may not read /{UNCORE_DIR}/{dies[0]}/package_id, which names a die's socket. "
            "Run as root, or install deploy/systemd/60-ranwatt-clocks.conf in /etc/tmpfiles.d"
        ) from None


def _domain(machine: Machine, folder: str, cpus: frozenset[int]) -> Domain:
    low_khz, top_khz = (int(machine.read(f"{folder}/initial_{end}_freq_khz")) for end in ("min", "max"))
    if low_khz == top_khz:
        # Firmware tuned for latency boots with the minimum at the maximum, which hides the real one.
        low_khz = min(_SERVER_FLOOR_KHZ, int(machine.read(f"{folder}/min_freq_khz")))
    return Domain(
        folder,
        cpus,
        f"{folder}/max_freq_khz",
        steps_between(low_khz, top_khz),
        top_khz,
        floor_file=f"{folder}/min_freq_khz",
    )
