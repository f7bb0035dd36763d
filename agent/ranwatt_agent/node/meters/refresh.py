"""Finds how often a meter refreshes its reading, from the periods in which that reading changes."""

import math
from typing import Final

_FROZEN_PERIODS: Final = 30


class RefreshTracker:
    """A meter that is slower than the period repeats itself, and so does one that rounds a steady power.

    Either kind changes only when it is refreshed, so the gaps between changes bound the refresh interval.
    """

    def __init__(self) -> None:
        self.periods = 0
        self.changes: list[int] = []
        """The numbers of the periods, counted from 1, whose reading differed from the one before."""
        self.has_fallen = False
        self.interval_periods: int | None = None
        """The meter is refreshed at least this often. It is unknown until the third change."""
        self.latest_w: float | None = None
        """It stays ``None`` if all the power is modelled."""
        self._longest_gap = 0

    @property
    def unchanged_periods(self) -> int:
        return self.periods - (self.changes[-1] if self.changes else 0)

    @property
    def frozen(self) -> bool:
        """Whether the reading has stood for far longer than it ever did before."""
        return self.unchanged_periods > max(4 * self._longest_gap, _FROZEN_PERIODS)

    def note(self, power_w: float | None) -> None:
        """Take in one period's reading."""
        self.periods += 1
        if power_w is None:
            return
        if self.latest_w is not None and not math.isclose(power_w, self.latest_w):
            self.has_fallen |= power_w < self.latest_w
            self._longest_gap = max(self._longest_gap, self.unchanged_periods)
            self.changes.append(self.periods)
            if len(self.changes) >= 3:
                # A period that mixes an old value with a new one makes two changes of one refresh.
                first, second, third = self.changes[-3:]
                gap = max(second - first, third - second)
                self.interval_periods = min(gap, self.interval_periods or gap)
        self.latest_w = power_w

    def measured_after(self, period: int) -> bool:
        """Whether the latest reading owes nothing to the time up to the end of ``period``.

        A reading may be the mean since the refresh before it, so that takes two refreshes.
        """
        if len(self.changes) >= 2 and self.changes[-2] > period:
            return True
        interval = self.interval_periods
        return interval is not None and self.periods - period >= 2 * interval and not self.frozen
