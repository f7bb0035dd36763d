"""Measures the energy that the host's CPU packages and DRAM use during a run, through RAPL."""

import math
from contextlib import suppress
from pathlib import Path
from time import monotonic
from typing import Final

from ranwatt_agent.linux.rapl import RaplCounters
from ranwatt_common.errors import RanwattError

_POLL_S: Final = 5.0  # A counter can wrap within minutes.


class Joules:
    """Sums RAPL's energy in joules from its creation. The sum is NaN if any reading is unavailable."""

    def __init__(self, powercap: Path | None) -> None:
        self._meter, self._total_j = None, math.nan
        with suppress(RanwattError, OSError):
            if powercap:
                self._meter, self._total_j = RaplCounters(powercap, clock=monotonic), 0.0
        self._read_s = monotonic()

    def poll(self) -> None:
        if monotonic() - self._read_s >= _POLL_S:
            self.total_j()

    def total_j(self) -> float:
        before_s, self._read_s = self._read_s, monotonic()
        power_w = self._meter.mean_power_w() if self._meter else None
        self._total_j += math.nan if power_w is None else power_w * (self._read_s - before_s)
        return self._total_j
