"""A group of CPUs, or a die, whose clock one sysfs folder limits."""

from dataclasses import dataclass
from typing import Final

from ranwatt_common.errors import RanwattError

STEP_KHZ: Final = 100_000
"""The bus clock. A driver without a table of its own gives the multiple below what it is asked for."""
ROUNDING_KHZ: Final = STEP_KHZ // 2 - 1
"""How far from the request such a driver's read-back may lie."""


class ClockError(RanwattError):
    """A clock could not be read or set."""


class NoSuchClock(ClockError):
    """This host does not let the kernel set that clock."""


@dataclass(frozen=True, slots=True)
class Domain:
    folder: str
    cpus: frozenset[int]
    """The CPUs that a cap slows."""
    cap_file: str
    steps_khz: tuple[int, ...]
    """What may be written to ``cap_file``, rising."""
    top_khz: int
    """The clock that the last step gives. It is higher than the step if that stands for boost."""
    tolerance_khz: int = 0
    """How far a read-back may lie from the request."""
    merges_requests: bool = False
    """Whether ``cap_file`` shows the least of several limits, such as heat's, and not the last write."""
    floor_file: str | None = None
    """A minimum that must be kept under the cap, because the driver does not."""
    mode_file: str | None = None
    """A setting that is never written, but changes what a cap does."""
    percent_file: str | None = None
    """A further limit, in per cent of the top clock, that ``cap_file`` does not show."""
    delivered_file: str | None = None
    """The clock at which the CPUs really run."""

    def step_khz(self, clock_khz: float) -> int:
        """Return the highest step that is no faster than ``clock_khz``, or else the lowest."""
        if clock_khz >= self.top_khz:
            return self.steps_khz[-1]
        return max((step for step in self.steps_khz[:-1] if step <= clock_khz), default=self.steps_khz[0])

    def clock_khz(self, cap_khz: int) -> int:
        """Return the clock that a cap allows."""
        return self.top_khz if cap_khz >= self.steps_khz[-1] else cap_khz


def steps_between(low_khz: int, high_khz: int) -> tuple[int, ...]:
    """Return the multiples of the bus clock up to a step under the top, and the top, which may be odd."""
    return (*range(-(-low_khz // STEP_KHZ) * STEP_KHZ, high_khz - STEP_KHZ + 1, STEP_KHZ), high_khz)
