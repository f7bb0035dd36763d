"""Finds host settings that waste power or interfere with a frequency cap, for ``doctor``. It only reads."""

from collections.abc import Collection, Iterator
from typing import Final

from ranwatt_agent.linux.clocks.clock import Clock
from ranwatt_agent.linux.machine import CPU_DIR, Machine, format_cpus

_POWER_DAEMONS: Final = {"thermald", "auto-cpufreq", "power-profiles-"}  # The kernel keeps 15 bytes.


def findings(machine: Machine, clocks: Collection[Clock]) -> Iterator[str]:
    """Yield one sentence for each wasteful or interfering host setting, with its remedy."""
    if "idle=poll" in (machine.get("proc/cmdline") or "").split():
        yield "idle=poll keeps every idle CPU spinning. Take it off the kernel's command line, and reboot"
    elif polling := [cpu for cpu in machine.online_cpus() if _only_polls(machine, cpu)]:
        yield (
            f"CPUs {format_cpus(polling)} spin when idle, because no sleep state is allowed: "
            "see cpuidle/state*/disable and power/pm_qos_resume_latency_us"
        )
    domains = [domain for clock in clocks for domain in clock.domains]
    floors = [(d, int(machine.read(d.floor_file))) for d in domains if d.floor_file]
    if pinned_khz := [khz for domain, khz in floors if khz >= int(machine.read(domain.cap_file))]:
        yield f"the uncore is pinned at {max(pinned_khz) / 1000:g} MHz, also when idle. uncore_mhz lowers it"
    if governors := {machine.read(d.mode_file) for d in domains if d.mode_file} - {"performance"}:
        yield (
            f"the governor is {' and '.join(sorted(governors))}, which can lag behind a burst. "
            "With the performance governor, the CPUs run at exactly the cap"
        )
    names = {machine.get(f"proc/{pid}/comm") for pid in machine.folders("proc", "[0-9]*")}
    for daemon in sorted(_POWER_DAEMONS & names):
        yield f"{daemon.rstrip('-')} is running. If it changes a limit or governor, the node stops capping"


def _only_polls(machine: Machine, cpu: int) -> bool:
    """Return whether a CPU has idle states but may use none that sleeps (that has a wake-up latency)."""
    folder = f"{CPU_DIR}/cpu{cpu}"
    states = [f"{folder}/cpuidle/{name}" for name in machine.folders(f"{folder}/cpuidle", "state*")]
    if machine.get(f"{folder}/power/pm_qos_resume_latency_us") == "n/a":  # "n/a" forbids any latency.
        return bool(states)
    sleeps = (machine.get(f"{s}/latency") != "0" and machine.get(f"{s}/disable") == "0" for s in states)
    return bool(states) and not any(sleeps)
