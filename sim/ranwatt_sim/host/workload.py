"""A synthetic controller whose cycle times and counts depend on its cache, memory bandwidth and clock.

Nothing here was measured. Its scale follows arXiv 2310.00604: five cycles of about 115 ms.
"""

import math
import zlib
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import NormalDist
from typing import Final, Self

import numpy as np
from numpy.typing import NDArray

from ranwatt_sim.host.cpufreq import Processor

CYCLES: Final = 5
EVENTS: Final = ("instructions", "llc-requests", "llc-misses")
_INSTRUCTIONS: Final = 4.4e8  # In one cycle, on an input of difficulty 1.
_INSTRUCTIONS_PER_S: Final = 5e9
_REQUESTS: Final = 2.0e6
_FOOTPRINT_MIB: Final = 7.0
_MISS_S: Final = 60e-9
_RUN_SIGMA, _CYCLE_SIGMA = 0.02, 0.035  # The std of log cycle time, between runs and within a run.
_COUNT_SCATTER: Final = 0.08
_STARTUP_S: Final = 0.002
TOP_MHZ: Final = Processor.max_mhz
_FLOOR_W, _CORE_W = 10.0, 15.0  # The package at rest, and what the workload adds at the top clock.


@dataclass(frozen=True)
class Resources:
    """The cache, memory bandwidth and clock that the synthetic program effectively has."""

    cache_mib: float
    bandwidth_mibps: float
    cpu_mhz: float = TOP_MHZ

    @property
    def power_w(self) -> float:
        """The CPU package's watts while the program runs. The core's part grows as the clock cubed."""
        return _FLOOR_W + _CORE_W * (self.cpu_mhz / TOP_MHZ) ** 3


@dataclass(frozen=True)
class Workload:
    """The synthetic controller on one input, whose difficulty scales its instructions and its memory use."""

    difficulty: float

    @classmethod
    def of(cls, command: Sequence[str]) -> Self:
        """Return the workload that replaces a command. A hash of its text sets a difficulty of 0.9 to 1.1."""
        return cls(0.9 + 0.2 * zlib.crc32(" ".join(command).encode()) / 2**32)

    def misses(self, resources: Resources) -> float:
        """Return the LLC misses per cycle: requests · (0.02 + 0.7·exp(−cache / footprint))."""
        ratio = 0.02 + 0.7 * math.exp(-resources.cache_mib / (_FOOTPRINT_MIB * self.difficulty))
        return self.difficulty * _REQUESTS * ratio

    def median_cycle_s(self, resources: Resources) -> float:
        """Return the median cycle time: computing, plus each miss's latency or transfer time if longer."""
        miss_s = max(_MISS_S, 64 / (resources.bandwidth_mibps * 2**20))
        instructions_per_s = _INSTRUCTIONS_PER_S * (resources.cpu_mhz / TOP_MHZ)
        return self.difficulty * _INSTRUCTIONS / instructions_per_s + self.misses(resources) * miss_s

    def chance_on_time(self, resources: Resources, deadline_s: float) -> float:
        """Return the exact probability that a cycle, whose time is log-normal, meets the deadline."""
        spread = NormalDist(math.log(self.median_cycle_s(resources)), math.hypot(_RUN_SIGMA, _CYCLE_SIGMA))
        return spread.cdf(math.log(deadline_s))

    def simulate(
        self, resources: Resources, interval_s: float, rng: np.random.Generator
    ) -> tuple[NDArray[np.float64], NDArray[np.float64], NDArray[np.float64]]:
        """Return one run's sample times, counts (samples × EVENTS) and cycles (begin, end)."""
        noise = rng.normal(0, _RUN_SIGMA) + rng.normal(0, _CYCLE_SIGMA, CYCLES)
        edges_s = _STARTUP_S + np.append(0, np.cumsum(self.median_cycle_s(resources) * np.exp(noise)))
        grid_s = np.arange(1, edges_s[-1] / interval_s - 0.05) * interval_s
        time_s = np.append(grid_s + rng.uniform(0, 0.02 * interval_s, len(grid_s)), edges_s[-1])
        # A cycle first linearises, which is heavy on memory, and then solves, which is heavy on arithmetic.
        cycles = np.interp(np.append(0, time_s), edges_s, np.arange(CYCLES + 1))
        swing = np.sin(2 * np.pi * cycles) / (2 * np.pi)
        work = np.diff(cycles[:, None] + swing[:, None] * [-0.3, 0.7, 0.7], axis=0)
        totals = [self.difficulty * _INSTRUCTIONS, self.difficulty * _REQUESTS, self.misses(resources)]
        counts = work * totals * rng.lognormal(0, _COUNT_SCATTER, work.shape)
        counts[:, 2] = counts[:, 1:].min(axis=1)
        return time_s.round(6), counts.round(), np.column_stack([edges_s[:-1], edges_s[1:]]).round(6)
