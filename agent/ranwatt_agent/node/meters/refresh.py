"""Estimates a meter's update interval from the periods in which its reading changes."""

import math
from typing import Final

_FROZEN_PERIODS: Final = 30


class RefreshTracker:
    """Estimates how many control periods pass between two updates of a meter's reading.

    A slow meter repeats its reading, and so does a fast one that rounds a steady power. In both cases a
    change implies an update, so the gaps between changes are upper bounds on the update interval.
    """

    def __init__(self) -> None:
        self.periods = 0
        self.changes: list[int] = []
        """The periods, counted from 1, in which the reading differed from the previous one."""
        self.has_fallen = False
        self.interval_periods: int | None = None
        """An upper bound on the meter's update interval, or ``None`` until the reading's third change."""
        self.latest_w: float | None = None
        """The meter's latest reading. It stays ``None`` if all the power is modelled."""
        self._longest_gap = 0

    @property
    def unchanged_periods(self) -> int:
        return self.periods - (self.changes[-1] if self.changes else 0)

    @property
    def frozen(self) -> bool:
        """Whether the meter seems stuck: its reading has stayed the same far longer than ever before."""
        return self.unchanged_periods > max(4 * self._longest_gap, _FROZEN_PERIODS)

    def note(self, power_w: float | None) -> None:
        """Record one period's reading, or ``None`` if the period had none."""
        self.periods += 1
        if power_w is None:
            return
        if self.latest_w is not None and not math.isclose(power_w, self.latest_w):
            self.has_fallen |= power_w < self.latest_w
            self._longest_gap = max(self._longest_gap, self.unchanged_periods)
            self.changes.append(self.periods)
            if len(self.changes) >= 3:
                # A period that averages an old value with a new one turns one update into two changes.
                first, second, third = self.changes[-3:]
                gap = max(second - first, third - second)
                self.interval_periods = min(gap, self.interval_periods or gap)
        self.latest_w = power_w

    def measured_after(self, period: int) -> bool:
        """Return whether the latest reading was measured entirely after the end of period ``period``.

        A reading may be the mean since the meter's previous update, so this needs two updates.
        """
        if len(self.changes) >= 2 and self.changes[-2] > period:
            return True
        interval = self.interval_periods
        return interval is not None and self.periods - period >= 2 * interval and not self.frozen
