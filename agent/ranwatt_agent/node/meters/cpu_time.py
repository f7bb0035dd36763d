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
    cpu_s: dict[Path, float]
    """The CPU time of each process, by its folder in ``/proc``."""


class CpuTimeMeter:
    """Models power as idle_w + core_w · (the cores kept busy by the one process named ``process``).

    :param any_number: count every process of that name, or none, as a site does whose stacks come and go.
    """

    excludes_radio = True

    def __init__(
        self,
        process: str,
        idle_w: float,
        core_w: float,
        *,
        any_number: bool = False,
        proc: Path = Path("/proc"),
        clock: Callable[[], float] = time.monotonic,
    ) -> None:
        self._name, self._any_number = process, any_number
        self._idle_w, self._core_w, self._proc, self._clock = idle_w, core_w, proc, clock
        self._before: _CpuTimeSample | None = None
        self.read()

    def read(self) -> PowerReading | None:
        before, self._before = self._before, None
        folders = before.cpu_s if before and not self._any_number else self._proc.glob("[0-9]*")
        stats = {folder: read_stat(folder)[1] for folder in folders if is_running(folder, self._name)}
        if len(stats) != 1 and not self._any_number:
            return None
        ticks_per_s = os.sysconf("SC_CLK_TCK")
        cpu_s = {folder: sum(map(int, stat[11:13])) / ticks_per_s for folder, stat in stats.items() if stat}
        now = self._before = _CpuTimeSample(self._clock(), cpu_s)
        if before is None or (span_s := now.time_s - before.time_s) <= 0:
            return None
        used_s = [total_s - before.cpu_s.get(folder, 0.0) for folder, total_s in cpu_s.items()]
        if min(used_s, default=0.0) < 0:
            return None
        power_w = self._idle_w + self._core_w * sum(used_s) / span_s
        return PowerReading(power_w, power_w, round(1000 * span_s), 0)

    def close(self) -> None:
        pass
