"""The simulated host, whose kernel files set the cache, bandwidth and clock of a synthetic program."""

import threading
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager
from functools import reduce
from operator import or_
from pathlib import Path
from typing import Final

import numpy as np

from ranwatt_agent.profiler.allocation.spec import Allocation
from ranwatt_agent.profiler.campaign.host import ProfilingHost
from ranwatt_agent.profiler.counters.sampler import Place, RunTimedOutError, Sampling
from ranwatt_agent.profiles import Run
from ranwatt_common.errors import InputError
from ranwatt_sim.host.hardware import EVENT_BYTES_PER_S, Hardware
from ranwatt_sim.host.kernel import SimulatedKernel
from ranwatt_sim.host.workload import EVENTS, TOP_MHZ, Resources, Workload

_CORE_MIBPS: Final = 4000.0  # What one unthrottled core can draw.
_WORKLOAD, _CORUNNER = 2**22 + 1, 2**22 + 2  # Above every real process id.


def _contended(shared_ways: int, corunners: int) -> float:
    """Return how many of the shared cache ways the program effectively keeps, given its co-runners."""
    return shared_ways / (1.25 + 6 * corunners)


class SimulatedServer(SimulatedKernel):
    """A simulated kernel that replaces each command by the synthetic workload, and runs it instantly."""

    def __init__(self, root: Path, hardware: Hardware, seed: int = 0) -> None:
        super().__init__(root, hardware)
        # Each process gets its own random stream, so that a resumed campaign does not repeat its runs.
        visit = int(self.get("visits") or 0)
        (self.root / "visits").write_text(str(visit + 1))
        self._rng = np.random.default_rng([seed, visit])
        self._affinities: dict[int, frozenset[int]] = {}
        self._corunners = 0
        self._running = threading.Lock()  # The programs of a split take turns, each under its own allocation.

    def __reduce__(self) -> tuple[type[SimulatedKernel], tuple[Path, Hardware]]:
        """Pickle as a plain `SimulatedKernel`, so that the watchdog's process shares only the files."""
        return SimulatedKernel, (self.root, self.hardware)

    def affinity(self, tid: int) -> frozenset[int]:
        return self._affinities.get(tid) or self.online_cpus()

    def set_affinity(self, tid: int, cpus: Collection[int]) -> None:
        self._affinities[tid] = frozenset(cpus)

    def alive(self, tid: int) -> bool:
        return tid in (_WORKLOAD, _CORUNNER) or super().alive(tid)

    def check(self, command: Sequence[str], sampling: Sampling) -> None:
        if sampling.duration_s is not None or any(event.name not in EVENTS for event in sampling.events):
            raise InputError(f"the simulated host counts {', '.join(EVENTS)}, and only over whole runs")
        if sampling.cycles or sampling.breakdown.threads or sampling.breakdown.cpus:
            raise InputError("the simulated workload has no threads or functions to time or count apart")

    def run(self, command: Sequence[str], sampling: Sampling, place: Place, stop: threading.Event) -> Run:
        with self._running:
            place(_WORKLOAD)
            resources = self._finish()
            time_s, counts, cycles_s = Workload.of(command).simulate(
                resources, sampling.interval_s, self._rng
            )
        if time_s[-1] > sampling.timeout_s:
            raise RunTimedOutError(f"still running after {sampling.timeout_s:g} s")
        columns = [EVENTS.index(event.name) for event in sampling.events]
        return Run("", time_s, counts[:, columns], cycles_s=cycles_s, energy_j=resources.power_w * time_s[-1])

    @contextmanager
    def background(self, command: Sequence[str], folder: Path, place: Place) -> Iterator[Callable[[], bool]]:
        place(_CORUNNER)
        self._corunners += 1
        try:
            yield lambda: True
        finally:
            self._corunners -= 1

    def _finish(self) -> Resources:
        """End the synthetic program's run, and return the resources that the kernel's files gave it."""
        hardware, cpu = self.hardware, min(self._affinities.pop(_WORKLOAD))
        domain, groups = hardware.cache_id(cpu), {name: self.schemata(name) for name in (".", *self.groups())}
        home = next((name for name in self.groups() if str(_WORKLOAD) in self.tasks(name)), ".")
        self._write_task(".", _WORKLOAD)
        own = groups[home]
        masks = {
            name: each[hardware.caches[0]][domain] if hardware.caches else hardware.all_bits
            for name, each in groups.items()
        }
        # The root group's tasks always compete. Other groups do while the workload is in a group too.
        mine = masks.pop(home) if home != "." else masks["."]
        others = reduce(or_, masks.values()) if home != "." else mine
        ways = (mine & ~others).bit_count() + _contended((mine & others).bit_count(), self._corunners)
        limits_mibps = [_CORE_MIBPS]
        if hardware.bandwidth:
            step_mibps = {"percent": _CORE_MIBPS / 100, "mibps": 1, "amd": 125e6 / 2**20}[hardware.bandwidth]
            limits_mibps.append(own["MB"][domain] * step_mibps)
        if hardware.memguard and "enforces-nothing" not in hardware.faults:
            limits_mibps.append(self.budgets(hardware.budget_files[0])[cpu] * EVENT_BYTES_PER_S / 2**20)
        return Resources(ways * hardware.way_mib, min(limits_mibps), self.core_mhz(cpu))


def promised(allocation: Allocation, hardware: Hardware, corunners: int) -> Resources:
    """Return the resources that an allocation should give, computed without the simulated kernel."""
    ways = allocation.cache_ways or _contended(hardware.ways, corunners)
    throttled_mibps = _CORE_MIBPS * -(-(allocation.mba_percent or 100) // 10) / 10
    return Resources(
        ways * hardware.way_mib,
        min(allocation.memguard_mibps or _CORE_MIBPS, throttled_mibps),
        allocation.cpu_mhz or TOP_MHZ,
    )


def simulated_host(folder: Path, hardware: Hardware | None = None, seed: int = 0) -> ProfilingHost:
    """Return the simulated host whose files are in ``folder``, creating those files if necessary."""
    server = SimulatedServer(folder, hardware or Hardware(), seed)
    return ProfilingHost(server, folder / "journal", server, synthetic=True)
