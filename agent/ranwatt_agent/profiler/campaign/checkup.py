"""Checks what a host can count and allocate, and says how to enable the rest. It changes nothing."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

from ranwatt_agent.linux.events import DEFAULT_EVENTS, resolve_events
from ranwatt_agent.linux.machine import Machine, format_cpus
from ranwatt_agent.profiler.allocation.memguard import MemGuard
from ranwatt_agent.profiler.allocation.resctrl import Resctrl
from ranwatt_agent.profiler.campaign.host import ProfilingHost
from ranwatt_agent.profiler.counters.sampler import Sampling
from ranwatt_common.errors import RanwattError


class HostCheck(NamedTuple):
    subject: str
    ok: bool
    detail: str


def check_host(host: ProfilingHost) -> list[HostCheck]:
    machine = host.machine
    probes: dict[str, Callable[[], str]] = {
        "software counters": partial(_counters, host, ("task-clock", "page-faults")),
        "hardware counters": partial(_counters, host, ("instructions",)),
        "LLC counters": partial(_counters, host, DEFAULT_EVENTS),
        "cache allocation": partial(_cache, machine),
        "MBA": partial(_throttle, machine),
        "MemGuard": partial(_memguard, machine),
        "steady timing": partial(_steadiness, machine),
    }
    checks = [
        HostCheck("CPU", True, f"{machine.describe()['cpu']}, CPUs {format_cpus(machine.online_cpus())}")
    ]
    for subject, probe in probes.items():
        try:
            checks.append(HostCheck(subject, True, probe()))
        except (RanwattError, OSError) as error:
            checks.append(HostCheck(subject, False, str(error)))
    return checks


def _counters(host: ProfilingHost, names: Sequence[str]) -> str:
    pmus = host.machine.pmus()
    events = resolve_events(names, host.machine, pmus[0].cpus if pmus else None)
    host.runner.check(["/bin/sh"], Sampling(events))
    kinds = " or ".join(f"{format_cpus(pmu.cpus)} ({pmu.name})" for pmu in pmus)
    return ", ".join(names) + (f"; hardware events need --cpus within {kinds}" if len(pmus) > 1 else "")


def _cache(machine: Machine) -> str:
    resctrl = Resctrl(machine)
    cache = resctrl.cache()
    ways = cache.all_bits.bit_count()
    fitting = [count for count in range(1, ways) if cache.carve(count, [cache.all_bits], 0)]
    if not fitting:
        raise RanwattError(f"none of the {ways} ways is clear of I/O")
    way_mib = resctrl.way_mib(min(machine.online_cpus()))
    size = f" of {way_mib:g} MiB" if way_mib else ""
    return (
        f"{ways} ways{size}; --cache-ways {fitting[0]} to {fitting[-1]}; "
        f"{len(resctrl.groups())} of {resctrl.capacity()} groups in use"
    )


def _throttle(machine: Machine) -> str:
    throttle = Resctrl(machine).throttle()
    return f"in {throttle}; use --{throttle.key.replace('_', '-')}"


def _memguard(machine: Machine) -> str:
    memguard = MemGuard(machine)
    lowest = min(memguard.read()[memguard.files[0]].values(), default=0)
    return f"{', '.join(memguard.files)}; the lowest budget is now {memguard.rate_mibps(lowest)} MiB/s"


def _steadiness(machine: Machine) -> str:
    facts = machine.describe()
    state = f"governor {facts['governor'] or 'unknown'}, SMT {facts['smt'] or 'unknown'}"
    advice = ["run `cpupower frequency-set -g performance`"] * (
        facts["governor"] not in (None, "performance")
    )
    advice += ["keep the workload's sibling threads idle"] * (facts["smt"] == "on")
    if advice:
        raise RanwattError(f"{state}. For repeatable profiles, {' and '.join(advice)}")
    return state
