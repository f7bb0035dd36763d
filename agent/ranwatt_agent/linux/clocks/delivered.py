"""Detects a frequency cap that the kernel shows but the CPUs do not obey."""

from collections import Counter
from typing import Final

from ranwatt_agent.linux.clocks.domain import STEP_KHZ
from ranwatt_agent.linux.clocks.sysfs import read_khz
from ranwatt_agent.linux.machine import Machine

READINGS_IN_A_ROW: Final = 5
_MARGIN: Final = 1.1


class DeliveredClock:
    """Compares the measured CPU frequency, ``scaling_cur_freq``, with the cap that was set.

    For an idle or tickless CPU the kernel gives a constant instead, which may lie above the cap.
    A real measurement varies in its last digits, so a reading equal to the previous one is ignored.
    """

    def __init__(self, machine: Machine) -> None:
        self._machine = machine
        self._last_khz: dict[str, int] = {}
        self._too_fast: Counter[str] = Counter()

    def exceeds(self, path: str, cap_khz: int) -> int | None:
        """Read the frequency. Return it, in kHz, if ``READINGS_IN_A_ROW`` readings were over the cap."""
        khz = read_khz(self._machine, path)
        if khz != self._last_khz.get(path):
            self._too_fast[path] = self._too_fast[path] + 1 if khz > _MARGIN * cap_khz + STEP_KHZ else 0
        self._last_khz[path] = khz
        return khz if self._too_fast[path] >= READINGS_IN_A_ROW else None
