"""The joules that the host's CPU packages and DRAM use during a run."""

import math
from contextlib import suppress
from pathlib import Path
from time import monotonic
from typing import Final

from ranwatt_agent.linux.rapl import RaplMeter
from ranwatt_common.errors import RanwattError

_POLL_S: Final = 5.0  # A counter can wrap within minutes.


class Joules:
    """Counts from its creation. The total is NaN without RAPL, or if any part of it could not be read."""

    def __init__(self, powercap: Path | None) -> None:
        self._meter, self._total_j = None, math.nan
        with suppress(RanwattError, OSError):
            if powercap:
                self._meter, self._total_j = RaplMeter(powercap, clock=monotonic), 0.0
        self._read_s = monotonic()

    def poll(self) -> None:
        if monotonic() - self._read_s >= _POLL_S:
            self.total_j()

    def total_j(self) -> float:
        before_s, self._read_s = self._read_s, monotonic()
        reading = self._meter.read() if self._meter else None
        self._total_j += reading.power_w * (self._read_s - before_s) if reading else math.nan
        return self._total_j
