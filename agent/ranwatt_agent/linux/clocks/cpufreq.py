"""The ``cpu_mhz`` knob: it writes ``scaling_max_freq`` in the cpufreq policies of the chosen CPUs.

The governor and ``scaling_min_freq`` are not changed. Since Linux 5.4 the maximum overrides any minimum.
"""

import errno
import re
from collections.abc import Collection
from typing import Final

from ranwatt_agent.linux.clocks.clock import Clock
from ranwatt_agent.linux.clocks.domain import ROUNDING_KHZ, Domain, NoSuchClock, steps_between
from ranwatt_agent.linux.clocks.topology import coupled_cpus
from ranwatt_agent.linux.machine import CPU_DIR, Machine, format_cpus

CPUFREQ_DIR: Final = f"{CPU_DIR}/cpufreq"
_MAX_PERF_PCT: Final = f"{CPU_DIR}/intel_pstate/max_perf_pct"
_EPP_IGNORES_CAPS: Final = re.compile(r"6\.[3-6]\b")
"""Linux 6.3 to 6.6, whose amd-pstate-epp driver accepts a frequency cap and never applies it."""


def cpu_clock(machine: Machine, cpus: Collection[int]) -> Clock:
    """Return the core clock of ``cpus``, and of every CPU that shares a clock or voltage with them.

    :raises NoSuchClock: if they have no cpufreq policy, as in most VMs, or the driver ignores caps.
    """
    governed = policies(machine)
    wanted = set(coupled_cpus(machine, cpus))
    for folder in [folder for folder, members in governed.items() if members & wanted]:
        wanted |= _cpus(machine.get(f"{folder}/freqdomain_cpus") or "")
    domains = [_domain(machine, folder, members) for folder, members in governed.items() if members & wanted]
    if not domains:
        raise NoSuchClock(
            f"no cpufreq policy governs CPUs {format_cpus(cpus)}. A virtual machine has none. "
            "On a real host, let the operating system control P-states in the firmware's settings"
        )
    return Clock("cpu_mhz", machine, domains)


def policies(machine: Machine) -> dict[str, frozenset[int]]:
    """Return the online CPUs of each cpufreq policy, by its folder. A policy with none is left out."""
    found = {}
    for name in machine.folders(CPUFREQ_DIR, "policy*"):
        try:
            found[f"{CPUFREQ_DIR}/{name}"] = _cpus(machine.get(f"{CPUFREQ_DIR}/{name}/affected_cpus") or "")
        except OSError as error:
            if error.errno != errno.EBUSY:
                raise
    return {folder: cpus for folder, cpus in found.items() if cpus}


def _cpus(text: str) -> frozenset[int]:
    return frozenset(map(int, text.split()))


def _domain(machine: Machine, folder: str, cpus: frozenset[int]) -> Domain:
    driver, linux = machine.get(f"{folder}/scaling_driver"), machine.get("proc/sys/kernel/osrelease") or ""
    if driver in ("amd-pstate-epp", "amd_pstate_epp") and _EPP_IGNORES_CAPS.match(linux):
        raise NoSuchClock(
            f"amd-pstate-epp ignores a cap before Linux 6.7, and this is {linux}. "
            "Upgrade the kernel, or boot with amd_pstate=passive"
        )
    top_khz = int(machine.read(f"{folder}/cpuinfo_max_freq"))
    if table := machine.get(f"{folder}/scaling_available_frequencies"):
        steps_khz, tolerance_khz = tuple(sorted(set(map(int, table.split())))), 0
    else:
        # Below AMD's lowest non-linear clock the voltage falls no further, so work costs more energy.
        low = machine.get(f"{folder}/amd_pstate_lowest_nonlinear_freq")
        low_khz = int(low or machine.read(f"{folder}/cpuinfo_min_freq"))
        steps_khz, tolerance_khz = steps_between(low_khz, top_khz), ROUNDING_KHZ
    return Domain(
        folder,
        cpus,
        f"{folder}/scaling_max_freq",
        steps_khz,
        top_khz,
        tolerance_khz,
        merges_requests=True,
        mode_file=f"{folder}/scaling_governor",
        # In passive mode, as intel_cpufreq, the driver merges this limit into scaling_max_freq.
        percent_file=_MAX_PERF_PCT if driver == "intel_pstate" else None,
        delivered_file=f"{folder}/scaling_cur_freq",
    )
