"""Notices CPUs that run faster than the cap that their policy shows."""

from collections import Counter
from typing import Final

from ranwatt_agent.linux.clocks.domain import STEP_KHZ
from ranwatt_agent.linux.clocks.sysfs import read_khz
from ranwatt_agent.linux.machine import Machine

READINGS_IN_A_ROW: Final = 5
_MARGIN: Final = 1.1


class DeliveredClock:
    """Follows ``scaling_cur_freq``, which on x86 is measured over a CPU's last timer tick.

    For an idle or tickless CPU the kernel gives a constant instead, which may lie above the cap.
    A measurement varies in its last digits, so a reading that repeats the one before is ignored.
    """

    def __init__(self, machine: Machine) -> None:
        self._machine = machine
        self._last_khz: dict[str, int] = {}
        self._too_fast: Counter[str] = Counter()

    def exceeds(self, path: str, cap_khz: int) -> int | None:
        """Take a reading, and return it if it and the measurements before it all lie above their caps."""
        khz = read_khz(self._machine, path)
        if khz != self._last_khz.get(path):
            self._too_fast[path] = self._too_fast[path] + 1 if khz > _MARGIN * cap_khz + STEP_KHZ else 0
        self._last_khz[path] = khz
        return khz if self._too_fast[path] >= READINGS_IN_A_ROW else None
