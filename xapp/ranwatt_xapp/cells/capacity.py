"""How many cells one process can answer in time.

Answers wait in one queue, for one core. With c the cost of a report and T each cell's period, its load is

    ρ = c · Σ 1/T

and the wait grows as ρ / (1 − ρ). A cell has one answer in the queue at most, so n cells never wait longer
than n · c, whatever their periods.
"""

import math
from typing import Final

FULL_LOAD: Final = 0.7
"""No cell is taken past it. The rest is for bursts, scrapes and cells that resume."""
OVERLOAD: Final = 0.9
"""Past it the wait is out of hand, so cells are sent away until the load is :data:`FULL_LOAD` again."""
HARMLESS_WAIT_S: Final = 0.1
_AROUND_AN_ANSWER_S: Final = 0.0004
"""What gRPC, the store and the metrics spend on a report, in other threads. From ``benchmarks/fleet.py``."""
_FIRST_GUESS_S: Final = 0.0007
"""Of an answer, until some have been timed: the default policy's, for a settled cell."""
_MEMORY_ANSWERS: Final = 2000
"""A few periods of a full process, so that the searches of one period send nobody away."""


class Capacity:
    """Follows what an answer costs, and the rate of reports that the attached cells have declared."""

    def __init__(self) -> None:
        self._answer_s = _FIRST_GUESS_S
        self._cells = 0
        self.rate_hz = 0.0

    def add(self, period_ms: int) -> None:
        self._cells += 1
        self.rate_hz += 1000 / period_ms

    def remove(self, period_ms: int) -> None:
        self._cells -= 1
        self.rate_hz -= 1000 / period_ms

    def count_answer(self, cpu_s: float) -> None:
        # One long answer, as when a library loads, says nothing of the next.
        self._answer_s += (min(cpu_s, HARMLESS_WAIT_S) - self._answer_s) / _MEMORY_ANSWERS

    def has_room(self, period_ms: int) -> bool:
        """Tell whether one more cell of this period can be answered in time."""
        return self._cells == 0 or self._fits(self._cells + 1, self.rate_hz + 1000 / period_ms, FULL_LOAD)

    def exceeds(self, load: float) -> bool:
        return self._cells > 1 and not self._fits(self._cells, self.rate_hz, load)

    @property
    def cells(self) -> int:
        """How many there is room for in all, at the mean rate of those attached, or at a report a second."""
        each_hz = self.rate_hz / self._cells if self._cells else 1.0
        return max(math.floor(max(FULL_LOAD / each_hz, HARMLESS_WAIT_S) / self._report_s), 1)

    @property
    def _report_s(self) -> float:
        return self._answer_s + _AROUND_AN_ANSWER_S

    def _fits(self, cells: int, rate_hz: float, load: float) -> bool:
        return self._report_s * min(rate_hz, cells * FULL_LOAD / HARMLESS_WAIT_S) <= load
