"""Finds which periods a power reading speaks for.

A meter may be fresh, slow, frozen or coarse, and all but the first repeat themselves. A node need not say
which it has, so that is inferred from the runs of equal readings:

- A meter with many digits never repeats by chance. Its repeats are held, and the reading that ends a run
  covers the run.
- A coarse meter repeats by chance. It is slow only if its changes keep to a beat.
"""

import itertools
import math
import statistics
from collections import deque
from typing import Final

from ranwatt_common.actions import Action
from ranwatt_common.messages import Report

MAX_COVERED_PERIODS: Final = 600
_RUNS: Final = 8
_COARSE_SHARE: Final = 0.003  # Of the reading. A finer step is lost in any meter's scatter.
_CHANCE_RUN: Final = 8  # Scatter of a third of a step ends 19 runs in 20 by then.
_LEAST_PATIENCE: Final = 30  # Twice Prometheus's usual interval, at a period of a second.


class Metering:
    """Follows one cell's readings."""

    def __init__(self, period_ms: int) -> None:
        self._period_ms = period_ms
        self._runs: deque[int] = deque(maxlen=_RUNS)
        self._centiwatts: deque[float] = deque(maxlen=_RUNS)
        self._action: Action | None = None
        self._steady_periods = 0
        self._work: object = None
        self._work_moved = False
        self._declared_periods = 1
        self.reading_w = math.nan
        """The latest, without its modelled part."""
        self.run = 0
        """For how many periods it has stood."""
        self.step_w = 0.0
        """A coarse meter's resolution, and 0 for any other."""
        self.pace = 1
        """The periods from one fresh reading to the next."""
        self.covered = range(0)
        """The periods, counted back from 0, whose mean the latest report gives. They had one action."""
        self.span = 1
        """How many periods the latest reading, if it is fresh, may be the mean of."""
        self.held = False
        """Whether the latest reading is an earlier period's."""
        self.waiting = False
        """Whether the action must stay as it is for the next reading to teach anything."""

    @property
    def overdue(self) -> bool:
        """Whether the reading has stood, while the work moved, for longer than the meter's pace explains."""
        return self._work_moved and self.run > max(4 * self.pace, _LEAST_PATIENCE)

    @property
    def rounding_w(self) -> float:
        """The standard deviation of the rounding error that does not average out over the readings."""
        return 0.0 if self._flickers else self.step_w / math.sqrt(12)

    @property
    def _flickers(self) -> bool:
        """Whether scatter carries the reading from step to step, which dithers it."""
        known = self.pace == 1 and len(self._runs) == _RUNS
        return known and statistics.median(self._runs) <= _CHANCE_RUN / 2

    def observe(self, report: Report) -> None:
        """Take in a screened report."""
        self._steady_periods = self._steady_periods + 1 if report.applied == self._action else 1
        self._action, self.covered, self.span, self.held = report.applied, range(0), 1, False
        if report.power_w is None:
            self.waiting = self._steady_periods < self._declared_periods
            return
        reading_w = report.power_w - (report.modelled_power_w or 0.0) or report.power_w
        work = report.applied, report.downlink.throughput_bps, report.uplink.throughput_bps
        declared = self._declared(report)
        if math.isclose(reading_w, self.reading_w):
            self.run += 1
            self._work_moved |= work != self._work
            self._repeat(declared)
        else:
            self._change(reading_w, declared)
            self.reading_w, self.run, self._work, self._work_moved = reading_w, 1, work, False

    def _repeat(self, declared: range | None) -> None:
        aged = declared is not None and declared.start > 0
        if self.step_w and self.pace > 1 and self.run % self.pace == 1 and not (aged or self.overdue):
            self._cover(range(self.pace))  # On the beat, so a fresh reading that rounds to the same.
        elif aged or self.pace > 1 or (self._work_moved and not self.step_w):
            self.held, self.waiting = True, not self.overdue
        else:
            # A long run proves nothing: a meter can also freeze on a round number.
            self.waiting = self._work_moved and self.run <= _CHANCE_RUN
            by_chance = self.waiting and self._flickers and self.run <= max(self._runs)
            self.covered = range(by_chance or not self._work_moved)

    def _change(self, reading_w: float, declared: range | None) -> None:
        ended = self.run if self._work_moved or self.pace > 1 else min(self.run, 1)
        if ended:
            self._runs.append(ended)
        self._centiwatts.append(100 * reading_w)
        self.step_w = self._resolution_w(reading_w)
        self.pace = self._beat()
        inferred = max(self.pace, 1 if self.step_w and self.pace == 1 else ended)
        self._cover(declared if declared and declared.stop > 1 else range(min(inferred, MAX_COVERED_PERIODS)))

    def _cover(self, covered: range) -> None:
        self.span, self.waiting = len(covered), self._steady_periods < covered.stop
        self.covered = range(0) if self.waiting else covered

    def _declared(self, report: Report) -> range | None:
        """Return the periods that the node says its reading covers. A quarter of one is mere jitter."""
        if report.power_age_ms is None and report.power_span_ms is None:
            return None
        newest = (report.power_age_ms or 0) / (report.duration_ms or self._period_ms)
        oldest = newest + (report.power_span_ms or 0) / (report.duration_ms or self._period_ms)
        start = min(int(newest), MAX_COVERED_PERIODS - 1)
        self._declared_periods = min(max(math.ceil(oldest - 0.25), start + 1), MAX_COVERED_PERIODS)
        return range(start, self._declared_periods)

    def _resolution_w(self, reading_w: float) -> float:
        whole = []
        for value in self._centiwatts:
            if abs(value - round(value)) >= 1e-3:
                return 0.0
            whole.append(round(value))
        step_w = math.gcd(*whole, 0 if len(whole) == _RUNS else 100) / 100  # A few may share a factor.
        return step_w if step_w >= _COARSE_SHARE * reading_w else 0.0

    def _beat(self) -> int:
        """A node that averages a slow meter gives one mixed reading between runs, so runs count in pairs."""
        if self._runs.count(1) == _RUNS:
            return 1
        shortest = min(map(max, itertools.pairwise(self._runs)), default=max(self._runs, default=1))
        if not self.step_w:
            return shortest
        # The first run began before the first report, and is no whole number of beats.
        runs = list(self._runs)[len(self._runs) < _RUNS :]
        paces = range(min(shortest, MAX_COVERED_PERIODS), 0, -1)
        return next(pace for pace in paces if all(min(r % pace, -r % pace) <= pace // 7 for r in runs))
