"""The ``cpu_time`` meter, for hosts with no real one: it models watts from the base station's CPU time."""

import os
import time
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from ranwatt_agent.linux.tasks import is_running, read_stat
from ranwatt_agent.node.meters.meter import PowerReading


class _CpuTimeSample(NamedTuple):
    time_s: float
    cpu_s: float


class CpuTimeMeter:
    """Models power as idle_w + core_w · (the cores kept busy by the one process named ``process``)."""

    excludes_radio = True

    def __init__(
        self,
        process: str,
        idle_w: float,
        core_w: float,
        *,
        proc: Path = Path("/proc"),
        clock: Callable[[], float] = time.monotonic,
    ) -> None:
        self._name = process
        self._idle_w, self._core_w, self._proc, self._clock = idle_w, core_w, proc, clock
        self._folder: Path | None = None
        self._before: _CpuTimeSample | None = None
        self.read()

    def read(self) -> PowerReading | None:
        before, self._before = self._before, None
        self._folder = self._folder or self._find()
        if not (self._folder and is_running(self._folder, self._name)):
            self._folder = None
            return None
        user_and_system_ticks = sum(map(int, read_stat(self._folder)[1][11:13]))
        now = self._before = _CpuTimeSample(self._clock(), user_and_system_ticks / os.sysconf("SC_CLK_TCK"))
        if before is None or now.time_s <= before.time_s or now.cpu_s < before.cpu_s:
            return None
        power_w = self._idle_w + self._core_w * (now.cpu_s - before.cpu_s) / (now.time_s - before.time_s)
        return PowerReading(power_w, power_w, round(1000 * (now.time_s - before.time_s)), 0)

    def close(self) -> None:
        pass

    def _find(self) -> Path | None:
        found = [folder for folder in self._proc.glob("[0-9]*") if is_running(folder, self._name)]
        return found[0] if len(found) == 1 else None
