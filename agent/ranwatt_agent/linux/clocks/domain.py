"""A clock domain: a group of CPUs, or a die's uncore, whose frequency one sysfs folder limits."""

from dataclasses import dataclass
from typing import Final

from ranwatt_common.errors import RanwattError

STEP_KHZ: Final = 100_000
"""The bus clock. A driver with no frequency table rounds each request down to a multiple of it."""
ROUNDING_KHZ: Final = STEP_KHZ // 2 - 1
"""How far a limit that is read back may differ from the request, on a driver with no frequency table."""


class ClockError(RanwattError):
    """A CPU or uncore frequency limit could not be read or set."""


class NoSuchClock(ClockError):
    """The kernel offers no working frequency limit for this clock, as in a virtual machine."""


@dataclass(frozen=True, slots=True)
class Domain:
    folder: str
    cpus: frozenset[int]
    """The CPUs that run slower when this domain is capped."""
    cap_file: str
    steps_khz: tuple[int, ...]
    """The frequencies that may be written to ``cap_file``, in rising order."""
    top_khz: int
    """The real frequency at the highest step. It exceeds that step where the step means turbo boost."""
    tolerance_khz: int = 0
    """How far the value read back from ``cap_file`` may differ from the value written."""
    merges_requests: bool = False
    """Whether ``cap_file`` shows the lowest of all limits, thermal ones included, and not the last write."""
    floor_file: str | None = None
    """The file of a minimum frequency that we must keep under the cap, because the driver does not."""
    mode_file: str | None = None
    """The governor's file. It is only watched, because a change of governor changes what a cap does."""
    percent_file: str | None = None
    """The file of a second limit, in per cent of the top frequency, which ``cap_file`` does not show."""
    delivered_file: str | None = None
    """The file of the measured frequency at which the CPUs really run."""

    def step_khz(self, clock_khz: float) -> int:
        """Return the highest step that is no faster than ``clock_khz``, or else the lowest."""
        if clock_khz >= self.top_khz:
            return self.steps_khz[-1]
        return max((step for step in self.steps_khz[:-1] if step <= clock_khz), default=self.steps_khz[0])

    def clock_khz(self, cap_khz: int) -> int:
        """Return the highest frequency that the CPUs can reach while ``cap_file`` holds ``cap_khz``."""
        return self.top_khz if cap_khz >= self.steps_khz[-1] else cap_khz


def steps_between(low_khz: int, high_khz: int) -> tuple[int, ...]:
    """Return frequencies 100 MHz apart from ``low_khz`` upwards, ending with exactly ``high_khz``."""
    return (*range(-(-low_khz // STEP_KHZ) * STEP_KHZ, high_khz - STEP_KHZ + 1, STEP_KHZ), high_khz)
