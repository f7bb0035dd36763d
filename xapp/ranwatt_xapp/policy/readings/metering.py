"""Infers each power reading's averaging window: the periods whose mean power it gives.

A slow meter, a frozen meter and one that rounds coarsely all repeat their readings. A node need not say which
kind it has, so the kind is inferred from the lengths of the runs of equal readings:

- A meter with many digits never repeats by chance. Its repeats are stale, and the new reading that ends a run
  is the mean over that run.
- A coarse meter does repeat by chance. It counts as slow only if it changes at a regular interval.
"""

import itertools
import math
import statistics
from collections import deque
from typing import Final

from ranwatt_common.actions import Action
from ranwatt_common.messages import Report
from ranwatt_common.radio.speed import LOAD_PERIODS
from ranwatt_common.sites import site_reading

MAX_WINDOW_PERIODS: Final = 600
_RUNS: Final = 8
_COARSE_SHARE: Final = 0.003  # A resolution under this share of the reading is lost in any meter's noise.
_CHANCE_RUN: Final = 8  # With noise of a third of a step, 19 in 20 runs of equal readings are shorter.
_LEAST_PATIENCE: Final = 30  # Periods before a meter can count as frozen: twice Prometheus's usual interval.


class Metering:
    """Infers from a meter's readings its resolution, its update interval and whether it is frozen."""

    def __init__(self, period_ms: int) -> None:
        self._period_ms = period_ms
        self._runs: deque[int] = deque(maxlen=_RUNS)
        self._centiwatts: deque[float] = deque(maxlen=_RUNS)
        self._held: list[tuple[Action | None, int]] = []
        """Each cell's latest action, and for how many periods in a row it has been in force."""
        self._steady_periods = self._unread_periods = self._changes = 0
        self._work: object = None
        self._work_moved = False
        self._declared_periods = 1
        self.reading_w = math.nan
        """The latest power reading, less any part that the node modelled."""
        self.run_length = 0
        """The number of periods in a row that have given the latest reading."""
        self.step_w = 0.0
        """The meter's resolution if it rounds coarsely, and otherwise 0."""
        self.update_periods = 1
        """The meter's update interval: the number of periods from one new reading to the next."""
        self.window = range(0)
        """The ages of the periods that the latest reading averages.

        It is empty if the reading is stale, or if it mixes actions and a recent reading did not.
        """
        self.span = 1
        """The number of periods that the latest reading averages, if that reading is new."""
        self.stale = False
        """Whether the latest reading only repeats one that was taken in an earlier period."""
        self.waiting = False
        """Whether the action must stay unchanged, so that the next reading averages one action only."""

    @property
    def frozen(self) -> bool:
        """Whether the reading has stood for several update intervals, while the traffic or action changed."""
        return self._work_moved and self.run_length > max(4 * self.update_periods, _LEAST_PATIENCE)

    @property
    def on_time(self) -> bool:
        """Whether a reading was used within twice the time that the meter takes to measure an action."""
        return self._unread_periods < 2 * max(self.update_periods, self._declared_periods)

    @property
    def rounding_w(self) -> float:
        """The standard deviation of the rounding error that does not average out over the readings."""
        return 0.0 if self._flickers else self.step_w / math.sqrt(12)

    @property
    def _flickers(self) -> bool:
        """Whether noise moves a coarse meter's reading between steps, so that rounding errors average out."""
        known = self.update_periods == 1 and len(self._runs) == _RUNS
        return known and statistics.median(self._runs) <= _CHANCE_RUN / 2

    def observe(self, *reports: Report) -> None:
        """Update what is known of the meter from the screened reports of a site's cells for one period."""
        if not reports:
            self.window = range(0)
            return
        actions = [each.applied for each in reports]
        before = self._held if len(self._held) == len(actions) else [(None, 0)] * len(actions)
        self._held = [(now, 1 + n * (now == then)) for now, (then, n) in zip(actions, before, strict=True)]
        # Among many cells one is always changing, so a reading may span changes in up to a third of them.
        self._steady_periods = sorted(periods for _, periods in self._held)[len(actions) // 3]
        self.window, self.span, self.stale = range(0), 1, False
        self._unread_periods += 1
        report = site_reading(reports)
        if report is None or report.power_w is None:
            self.waiting = self._steady_periods < self._declared_periods
            return
        reading_w = report.power_w - (report.modelled_power_w or 0.0) or report.power_w
        work = actions, [(each.downlink.throughput_bps, each.uplink.throughput_bps) for each in reports]
        declared = self._declared(report)
        if math.isclose(reading_w, self.reading_w):
            self.run_length += 1
            self._work_moved |= work != self._work
            self._repeat(declared)
        else:
            self._change(reading_w, declared, same_work=work == self._work)
            self.reading_w, self.run_length, self._work, self._work_moved = reading_w, 1, work, False
        if self.window:
            self._unread_periods = 0

    def _repeat(self, declared: range | None) -> None:
        aged = declared is not None and declared.start > 0
        # A meter that froze would teach that a new action is free. A young model would believe that.
        young = self._changes * self.update_periods <= LOAD_PERIODS
        credible = self._steady_periods >= self.run_length or not young
        if (
            self.step_w
            and self.update_periods > 1
            and self.run_length % self.update_periods == 1
            and credible
            and not (aged or self.frozen)
        ):
            self._set_window(range(self.update_periods))  # An update was due, and rounds to the same value.
        elif aged or self.update_periods > 1 or (self._work_moved and not self.step_w):
            self.stale, self.waiting = True, not self.frozen
        else:
            # A long run proves nothing: a meter can also freeze on a round number.
            self.waiting = self._work_moved and self.run_length <= _CHANCE_RUN
            by_chance = credible and self.waiting and self._flickers and self.run_length <= max(self._runs)
            self.window = range(by_chance or not self._work_moved)

    def _change(self, reading_w: float, declared: range | None, *, same_work: bool) -> None:
        # A run under steady work may be a noiseless meter's, but such a meter changes only with the work.
        slow = self._work_moved or self.update_periods > 1 or (same_work and not self.step_w)
        ended = self.run_length if slow else min(self.run_length, 1)
        if ended:
            self._runs.append(ended)
        self._changes += 1
        self._centiwatts.append(100 * reading_w)
        self.step_w = self._resolution_w(reading_w)
        self.update_periods = self._update_interval()
        inferred = max(self.update_periods, 1 if self.step_w and self.update_periods == 1 else ended)
        self._set_window(
            declared if declared and declared.stop > 1 else range(min(inferred, MAX_WINDOW_PERIODS))
        )

    def _set_window(self, window: range) -> None:
        self.span, self.waiting = len(window), self._steady_periods < window.stop
        # A new load can keep the action changing, and a new cell's first steps fall within a slow meter's
        # first interval. Then a rough reading is better than none at all.
        first = len(self._runs) == 1 and self._runs[0] > 1
        if not self.waiting or first or self._unread_periods >= 2 * window.stop:
            self.window = window

    def _declared(self, report: Report) -> range | None:
        """Return the averaging window that the node declares, if it does. A quarter of a period is jitter."""
        if report.power_age_ms is None and report.power_span_ms is None:
            return None
        newest = (report.power_age_ms or 0) / (report.duration_ms or self._period_ms)
        oldest = newest + (report.power_span_ms or 0) / (report.duration_ms or self._period_ms)
        start = min(int(newest), MAX_WINDOW_PERIODS - 1)
        self._declared_periods = min(max(math.ceil(oldest - 0.25), start + 1), MAX_WINDOW_PERIODS)
        return range(start, self._declared_periods)

    def _resolution_w(self, reading_w: float) -> float:
        whole = []
        for value in self._centiwatts:
            if abs(value - round(value)) >= 1e-3:
                return 0.0
            whole.append(round(value))
        step_w = math.gcd(*whole, 0 if len(whole) == _RUNS else 100) / 100  # A few may share a factor.
        return step_w if step_w >= _COARSE_SHARE * reading_w else 0.0

    def _update_interval(self) -> int:
        """Return the meter's update interval in periods, from the lengths of the runs of equal readings."""
        if self._runs.count(1) == _RUNS:
            return 1
        # A node that averages a slow meter gives one mixed reading between runs, so runs count in pairs.
        shortest = min(map(max, itertools.pairwise(self._runs)), default=max(self._runs, default=1))
        if not self.step_w:
            return shortest
        # The first run began before the first report, and is no whole number of intervals.
        runs = list(self._runs)[len(self._runs) < _RUNS :]
        intervals = range(min(shortest, MAX_WINDOW_PERIODS), 0, -1)
        return next(n for n in intervals if all(min(r % n, -r % n) <= n // 7 for r in runs))
