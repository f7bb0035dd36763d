"""How many cells one process can answer in time.

Answers wait in one queue, for one core. With c the cost of a report and T each cell's period, its load is

    ρ = c · Σ 1/T

and the wait grows as ρ / (1 − ρ). A cell has one answer in the queue at most, so n cells never wait longer
than n · c, whatever their periods.
"""

import math
import time
from collections import Counter
from collections.abc import Callable
from typing import Final

FULL_LOAD: Final = 0.7
"""No cell is taken past it. The rest is for bursts, scrapes and cells that resume."""
OVERLOAD: Final = 0.9
"""Past it the wait is out of hand, so cells are sent away until the load is :data:`FULL_LOAD` again."""
HARMLESS_WAIT_S: Final = 0.1
_ROUND_REPORTS: Final = 12
"""More in a round would hardly make each cheaper."""
_GATHERING_SHARE: Final = 0.05
"""Of the shortest period. A node waits a quarter of its own for a Control."""
_FIRST_GUESSES_S: Final = 0.0007, 0.0006
"""Of a settled cell's answer, and of the work around it, until they have been timed."""
_MEMORY_ANSWERS: Final = 2000
"""A few periods of a full process, so that the searches of one period send nobody away."""
_WINDOW_REPORTS: Final = 1000
_LONGEST_WINDOW_S: Final = 10.0
"""In a longer one, what the process spends while idle would pass for the reports' cost."""
_MEMORY_WINDOWS: Final = 8
"""About one scrape's worth."""


class Capacity:
    """Follows what a report costs, and the rate of reports that the attached cells have declared.

    Each answer is timed by itself. The work around it (gRPC, the store, the metrics and a policy's own
    threads) is what else the process spends in a window of reports.
    """

    def __init__(self, process_cpu_s: Callable[[], float] = time.process_time) -> None:
        self._process_cpu_s = process_cpu_s
        self._answer_s, self._around_s = _FIRST_GUESSES_S
        self.restart_window()
        self._cells = 0
        self._periods_ms: Counter[int] = Counter()
        self.rate_hz = 0.0

    def add(self, period_ms: int) -> None:
        self._cells += 1
        self._periods_ms += {period_ms: 1}
        self.rate_hz += 1000 / period_ms

    def remove(self, period_ms: int) -> None:
        self._cells -= 1
        self._periods_ms -= {period_ms: 1}
        self.rate_hz -= 1000 / period_ms

    def count_answer(self, cpu_s: float, reports: int = 1) -> None:
        # One long answer, as when a library loads, says nothing of the next.
        self._answer_s += (min(cpu_s / reports, HARMLESS_WAIT_S) - self._answer_s) / _MEMORY_ANSWERS
        self._window_reports += reports
        self._explained_s += cpu_s
        if self._window_reports >= _WINDOW_REPORTS:
            if time.monotonic() - self._window_began_s < _LONGEST_WINDOW_S:
                around_s = max(self._process_cpu_s() - self._explained_s, 0) / self._window_reports
                self._around_s += (around_s - self._around_s) / _MEMORY_WINDOWS
            self.restart_window()

    def restart_window(self) -> None:
        """Leave out what the process has just spent, as on resuming a cell."""
        self._window_reports, self._window_began_s = 0, time.monotonic()
        self._explained_s = self._process_cpu_s()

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
    def gathering_s(self) -> float:
        """How long reports wait for others to be answered with. A few cells would gain nothing by it."""
        longest_s = min(_GATHERING_SHARE * min(self._periods_ms, default=0) / 1000, HARMLESS_WAIT_S / 2)
        return min(longest_s, _ROUND_REPORTS / self.rate_hz) if self.rate_hz * longest_s > 2 else 0.0

    @property
    def _report_s(self) -> float:
        return self._answer_s + self._around_s

    def _fits(self, cells: int, rate_hz: float, load: float) -> bool:
        return self._report_s * min(rate_hz, cells * FULL_LOAD / HARMLESS_WAIT_S) <= load
