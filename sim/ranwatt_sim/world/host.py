"""A simulated host whose package power and slot processing times depend on its clocks.

No public data gives a RAN stack's power at each clock, so this model joins measurements of several hosts.
``benchmarks/host_fit.py`` repeats each fit, and scores the server on the figures that were left out of it.
"""

from dataclasses import dataclass, replace
from typing import Final, Self, TypeVar

from ranwatt_sim.world.base import Floats

Number = TypeVar("Number", float, Floats)

TAIL_SHAPE: Final = 13.7
"""The shape α of slot times, P(time > x·median) = 1 / (1 + x^α), fitted to the 90th to 99.9th percentiles."""
REFERENCE_MHZ: Final = 2600.0
"""The clock at which srsenb's subframes were timed, taken as that virtual machine's nominal clock."""
MEMORY_SHARE: Final = 0.15
"""The assumed share of a slot's time spent waiting for cache and memory, which the uncore's clock sets."""
HALTED_SHARE: Final = 0.08
"""A halted (C1) core's clock-dependent power over a busy core's, on two EPYC 7502 (TU Dresden ZIH, 2021)."""


@dataclass(frozen=True, slots=True)
class HostModel:
    """A CPU package at given clock caps, under srsRAN's tuning, which allows no sleep deeper than C1.

    At a core clock f and an uncore clock u, where a busy core draws c(f) = k₁·f + k₃·f³:

        slowdown = (1 − memory) · f_reference / f + memory · u_top / u
        busy = work · slowdown at u_top
        P = floor + uncore_cores · c(u) + (busy + halted · (cores − busy)) · c(f)

    Work is in cores and slot times are in µs, both at the reference clock. The slowdown converts them.
    A core that waits longer for a slower uncore draws no more than a halted one while it waits.
    """

    name: str
    cores: int
    floor_w: float
    w_per_ghz: float
    w_per_ghz3: float
    idle_cores: float
    """The stack's CPU load with no traffic, in cores at the reference clock."""
    deadline_us: float
    """The time that the stack has for a downlink slot."""
    cpu_levels_mhz: tuple[int, ...]
    cpu_mhz: float
    uncore_levels_mhz: tuple[int, ...] = ()
    uncore_mhz: float = 0.0
    uncore_cores: float = 0.0
    """The uncore draws as much power as this many busy cores would at the uncore's clock."""

    @property
    def uncapped(self) -> Self:
        return replace(
            self, cpu_mhz=self.cpu_levels_mhz[-1], uncore_mhz=max(self.uncore_levels_mhz, default=0)
        )

    def core_w(self, mhz: Number) -> Number:
        return self.w_per_ghz * (mhz / 1000) + self.w_per_ghz3 * (mhz / 1000) ** 3

    def slowdown(self, misses: Number) -> Number:
        """Return work's duration over that at the reference clock, at ``misses`` × the usual cache misses."""
        uncore = self.uncore_levels_mhz[-1] / self.uncore_mhz if self.uncore_levels_mhz else 1.0
        return (1 - MEMORY_SHARE) * REFERENCE_MHZ / self.cpu_mhz + MEMORY_SHARE * uncore * misses

    def package_w(self, work_cores: float) -> float:
        halted_w = HALTED_SHARE * self.cores * self.core_w(self.cpu_mhz)
        uncore_w = self.uncore_cores * self.core_w(self.uncore_mhz)
        return self.floor_w + uncore_w + halted_w + work_cores * self.work_w

    @property
    def idle_w(self) -> float:
        return self.package_w(self.idle_cores)

    @property
    def work_w(self) -> float:
        """The package power that each core's worth of work adds."""
        slowdown = (1 - MEMORY_SHARE) * REFERENCE_MHZ / self.cpu_mhz + MEMORY_SHARE
        return (1 - HALTED_SHARE) * self.core_w(self.cpu_mhz) * slowdown


DESKTOP: Final = HostModel(
    "desktop",
    cores=6,
    floor_w=11.08,
    w_per_ghz=0.4578,
    w_per_ghz3=0.08994,
    idle_cores=0.61,
    deadline_us=3000.0,
    cpu_levels_mhz=(*range(800, 3300, 100), *range(3300, 4301, 200)),
    cpu_mhz=4300.0,
)
"""A desktop running srsenb. Its power is probably an i7-8700's (PLEnergyDev's green-languages-scenarios)."""

SERVER: Final = HostModel(
    "server",
    cores=16,
    floor_w=25.53,
    w_per_ghz=1.161,
    w_per_ghz3=0.1201,
    idle_cores=5.08,
    deadline_us=2500.0,
    cpu_levels_mhz=tuple(range(800, 2201, 100)),
    cpu_mhz=2200.0,
    uncore_levels_mhz=tuple(range(800, 2401, 200)),
    uncore_mhz=2400.0,
    uncore_cores=8.08,
)
"""A server's socket with the clock ranges of a Xeon 6338N, whose stack works 2.5 ms ahead.

A core's power is a Xeon E5-2690's (TreeinRandomForest's nic-tuning-experiments). The floor and the idle load
give the 66.4 W and 87.0 W of a socket without and with OCUDU (Ravi Shankar Prasad's ocloud-telemetry-agent).
The uncore is sized so that both clocks together save an idle cell's 45 % of RENC (Kalia et al., NSDI 2025).
"""
