"""Finds the CPUs that a process may run on, and the other CPUs that share their clock or voltage."""

import re
from collections.abc import Collection
from contextlib import suppress
from typing import Final

from ranwatt_agent.linux.machine import CPU_DIR, Machine, parse_cpus
from ranwatt_agent.linux.tasks import threads

# No file tells whether cores share a voltage rail. Desktop and laptop dies do, also when sold as a Xeon E.
_ONE_RAIL: Final = re.compile(
    r"Core|Pentium|Celeron|Atom|Ryzen|Athlon|Xeon.* E3?-|Intel\(R\) (Processor )?[NU]?\d{2,3}\b"
)
_PER_CORE: Final = re.compile(r"EPYC|Threadripper")  # Their names end in "64-Core Processor".


def process_cpus(machine: Machine, pid: int) -> frozenset[int]:
    """Return every CPU on which a thread of the process, or of a descendant, may run."""
    cpus: set[int] = set()
    for tid in threads(pid):
        with suppress(ProcessLookupError):
            cpus |= machine.affinity(tid)
    return frozenset(cpus)


def coupled_cpus(machine: Machine, cpus: Collection[int]) -> frozenset[int]:
    """Return ``cpus`` and all that share a core, module or voltage rail with them, and so need a cap too."""
    model = machine.cpuinfo("model name") or ""
    if _ONE_RAIL.search(model) and not _PER_CORE.search(model):
        return machine.online_cpus()
    coupled = set(cpus)
    for cpu in cpus:
        folder = f"{CPU_DIR}/cpu{cpu}"
        # The E-cores of a module share one clock and one level 2 cache. Older kernels show only the cache.
        caches = (f"{folder}/cache/{name}" for name in machine.folders(f"{folder}/cache", "index*"))
        lists = [f"{cache}/shared_cpu_list" for cache in caches if machine.get(f"{cache}/level") == "2"]
        lists += [f"{folder}/topology/thread_siblings_list", f"{folder}/topology/cluster_cpus_list"]
        coupled.update(*map(parse_cpus, filter(None, map(machine.get, lists))))
    return frozenset(coupled)


def packages(machine: Machine, cpus: Collection[int]) -> frozenset[int]:
    """Return the ids of the sockets that hold ``cpus``. Offline CPUs are ignored."""
    ids = (machine.get(f"{CPU_DIR}/cpu{cpu}/topology/physical_package_id") for cpu in cpus)
    return frozenset(int(package) for package in ids if package)
