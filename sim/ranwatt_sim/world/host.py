"""A host whose package power and slot times follow its clocks.

No public data holds a RAN stack's power against its clock. This joins other workloads' power to a real
srsenb's subframe times, so it is a model. ``tests/sim/world/test_host_fit.py`` repeats each fit.
"""

from dataclasses import dataclass, replace
from typing import Final, Self, TypeVar

from ranwatt_sim.world.base import Floats

Number = TypeVar("Number", float, Floats)

EMPTY_SLOT_US: Final = 132.0
"""srsenb's median subframe at 50 PRBs, with an idle UE."""
FULL_US: Final = (207.0, 276.0)
"""What a full downlink and a full uplink add to it, at ``TOP_MCS``."""
FULL_CORES: Final = (0.43, 0.41)
"""What they add to the whole process's CPU time."""
TOP_MCS: Final = (28, 23)
TAIL_SHAPE: Final = 13.7
"""α in P(time > x · median) = 1 / (1 + x^α), fitted to full subframes' 90th to 99.9th percentiles."""
TIMED_MHZ: Final = 2600.0
"""The clock that those times are taken to belong to: the nominal one of a virtual machine."""
MCS_0_SHARE: Final = 182 / 321
"""Of a full slot's work at the top MCS: srsLTE's decoding times in vrAIn (Ayala-Romero et al., 2019)."""
MEMORY_SHARE: Final = 0.15
"""Of a slot's time as timed, the wait for cache and memory, which the uncore's clock sets. Assumed."""
HALTED_SHARE: Final = 0.08
"""What a core in C1 draws for its clock, beside one that is awake: two EPYC 7502 (TU Dresden ZIH, 2021)."""


@dataclass(frozen=True, slots=True)
class HostModel:
    """A package under srsRAN's tuning, which allows no sleep deeper than C1, with its clocks capped.

    At a core clock f and an uncore clock u, with c(f) = k₁·f + k₃·f³ for a core that is awake:

        stretch = (1 − memory) · f_timed / f + memory · u_top / u
        busy = stretch · work
        P = floor + uncore_cores · c(u) + (busy + halted · (cores − busy)) · c(f)

    Work is in cores, and slot times in µs, both as timed. The stretch turns them into this host's.
    """

    name: str
    cores: int
    floor_w: float
    w_per_ghz: float
    w_per_ghz3: float
    resting_cores: float
    """The stack's work with no traffic."""
    deadline_us: float
    cpu_levels_mhz: tuple[int, ...]
    cpu_mhz: float
    uncore_levels_mhz: tuple[int, ...] = ()
    uncore_mhz: float = 0.0
    uncore_cores: float = 0.0
    """The uncore draws as much as so many cores at its clock."""

    @property
    def uncapped(self) -> Self:
        return replace(
            self, cpu_mhz=self.cpu_levels_mhz[-1], uncore_mhz=max(self.uncore_levels_mhz, default=0)
        )

    def core_w(self, mhz: Number) -> Number:
        return self.w_per_ghz * (mhz / 1000) + self.w_per_ghz3 * (mhz / 1000) ** 3

    def slowdown(self, misses: Number) -> Number:
        """Return how much longer work takes than as timed, with ``misses`` times the usual cache misses."""
        uncore = self.uncore_levels_mhz[-1] / self.uncore_mhz if self.uncore_levels_mhz else 1.0
        return (1 - MEMORY_SHARE) * TIMED_MHZ / self.cpu_mhz + MEMORY_SHARE * uncore * misses

    def package_w(self, work_cores: float) -> float:
        halted_w = HALTED_SHARE * self.cores * self.core_w(self.cpu_mhz)
        uncore_w = self.uncore_cores * self.core_w(self.uncore_mhz)
        return self.floor_w + uncore_w + halted_w + work_cores * self._work_w

    @property
    def resting_w(self) -> float:
        return self.package_w(self.resting_cores)

    def link_w(self, link: int, mcs: Number) -> Number:
        """Return what a link adds at full airtime."""
        return self._work_w * FULL_CORES[link] * work_share(link, mcs)

    @property
    def _work_w(self) -> float:
        return (1 - HALTED_SHARE) * self.core_w(self.cpu_mhz) * self.slowdown(1.0)


def work_share(link: int, mcs: Number) -> Number:
    """Return a full slot's work at an MCS, as a share of that at the top MCS."""
    return MCS_0_SHARE + (1 - MCS_0_SHARE) / TOP_MCS[link] * mcs


DESKTOP: Final = HostModel(
    "desktop",
    cores=6,
    floor_w=11.08,
    w_per_ghz=0.4578,
    w_per_ghz3=0.08994,
    resting_cores=0.61,
    deadline_us=3000.0,
    cpu_levels_mhz=(*range(800, 3300, 100), *range(3300, 4301, 200)),
    cpu_mhz=4300.0,
)
"""Probably an i7-8700 (PLEnergyDev's green-languages-scenarios), running srsenb with its three workers."""

SERVER: Final = HostModel(
    "server",
    cores=16,
    floor_w=42.92,
    w_per_ghz=1.161,
    w_per_ghz3=0.1201,
    resting_cores=3.918,
    deadline_us=2500.0,
    cpu_levels_mhz=tuple(range(1200, 2901, 100)),
    cpu_mhz=2900.0,
    uncore_levels_mhz=tuple(range(800, 2401, 200)),
    uncore_mhz=2400.0,
    uncore_cores=3.458,
)
"""The curve of a Xeon E5-2690 (TreeinRandomForest's nic-tuning-experiments), whose uncore follows its cores.
The floor and the resting work give the 66.4 W and 87.1 W of a socket without and with OCUDU (Ravi Shankar
Prasad's ocloud-telemetry-agent). The deadline is that of a gNB which works five half-millisecond slots ahead.
"""

HOSTS: Final = {host.name: host for host in (DESKTOP, SERVER)}
