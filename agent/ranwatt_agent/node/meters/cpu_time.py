"""A stand-in for a meter, on hosts that have none: the base station's CPU time, priced in watts."""

import contextlib
import os
import time
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from ranwatt_agent.node.meters.meter import PowerReading


class _CpuTimeSample(NamedTuple):
    time_s: float
    cpu_s: float


class CpuTimeMeter:
    """P = idle_w + core_w · (CPU seconds per second of the one process called ``process``). All modelled."""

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
        self._name = process[:15]  # All that the kernel keeps.
        self._idle_w, self._core_w, self._proc, self._clock = idle_w, core_w, proc, clock
        self._stat: Path | None = None
        self._before: _CpuTimeSample | None = None
        self.read()

    def read(self) -> PowerReading | None:
        before, self._before = self._before, None
        self._stat = self._stat or self._find()
        cpu_s = self._cpu_s(self._stat) if self._stat else None
        if cpu_s is None:
            self._stat = None
            return None
        now = self._before = _CpuTimeSample(self._clock(), cpu_s)
        if before is None or now.time_s <= before.time_s or now.cpu_s < before.cpu_s:
            return None
        power_w = self._idle_w + self._core_w * (now.cpu_s - before.cpu_s) / (now.time_s - before.time_s)
        return PowerReading(power_w, power_w, round(1000 * (now.time_s - before.time_s)), 0)

    def close(self) -> None:
        pass

    def _find(self) -> Path | None:
        found = [stat for stat in self._proc.glob("[0-9]*/stat") if self._cpu_s(stat) is not None]
        return found[0] if len(found) == 1 else None

    def _cpu_s(self, stat: Path) -> float | None:
        """Return a process's user and system time, if it has the name and is no zombie."""
        with contextlib.suppress(OSError):
            head, _, tail = stat.read_text(errors="replace").rpartition(") ")
            fields = tail.split()
            if head.partition(" (")[2] == self._name and fields[0] != "Z":
                user_ticks, system_ticks = map(int, fields[11:13])
                return (user_ticks + system_ticks) / os.sysconf("SC_CLK_TCK")
        return None
