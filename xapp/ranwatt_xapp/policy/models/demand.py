"""Forecasts the traffic offered to one link."""

import math
from collections import deque
from typing import Final

from ranwatt_common.radio.speed import LOAD_PERIODS
from ranwatt_xapp.policy.models.smoothing import AdaptiveSmoother

PRIOR_LOG_STD: Final = 0.15
"""The prior standard deviation of the log of the traffic from one period to the next."""
PEAK_PERIODS: Final = 300
"""The number of periods n over which peak traffic is taken. The next period exceeds that peak once in n."""
STEADY_LOG_STD: Final = 0.1
"""Traffic that varies less than this is a stream, such as UDP, and no series of downloads that could wait."""


class DemandModel:
    """Traffic that switches on and off as a Markov chain, and is log-normal while it is on."""

    def __init__(self) -> None:
        self._log_bps = AdaptiveSmoother(PRIOR_LOG_STD)
        self._active_after = {True: 1.0, False: 1 / 2}
        self._recent_bps: deque[float] = deque([0.0], maxlen=PEAK_PERIODS)
        self._sum = self._sum_of_squares = 0.0
        self.idle_periods = 0
        """The number of periods in a row, up to now, that have had no traffic."""
        self.is_lower_bound = False
        """Whether the latest period with traffic gave only a lower bound on it."""
        self.median_bps: float | None = None
        """The median of the next period's traffic, if it has any. ``None`` until traffic is seen."""

    @property
    def active(self) -> bool:
        """Whether the latest period had traffic."""
        return not self.idle_periods

    @property
    def log_std(self) -> float:
        return min(self._log_bps.std, 2)  # Past this a log-normal's mean is all in its tail.

    @property
    def is_steady(self) -> bool:
        return self.log_std < STEADY_LOG_STD

    @property
    def active_probability(self) -> float:
        """The probability that the next period has traffic, which is never taken to be zero."""
        return max(self._active_after[self.active], 1 / LOAD_PERIODS)

    @property
    def latest_bps(self) -> float:
        return self._recent_bps[-1]

    @property
    def high_bps(self) -> float:
        """The next period's traffic, if it has any, at one standard deviation above the median."""
        return (self.median_bps or 0) * math.exp(self.log_std)

    @property
    def peak_bps(self) -> float:
        """The most traffic in any of the last :data:`PEAK_PERIODS`."""
        return max(self._recent_bps)

    @property
    def typical_bps(self) -> float:
        """The recent mean of the traffic d, weighted by traffic: Σ d² / Σ d. Idle periods do not lower it."""
        return self._sum_of_squares / self._sum if self._sum else 0.0

    def observe(self, offered_bps: float, *, at_least: bool = False) -> None:
        """Take in a period's traffic. With ``at_least``, the link was full and more may have been dropped."""
        self._recent_bps.append(offered_bps)
        active = offered_bps >= 1
        self._active_after[self.active] += (active - self._active_after[self.active]) / LOAD_PERIODS
        if active:
            self.is_lower_bound = at_least
            self._sum += (offered_bps - self._sum) / LOAD_PERIODS
            self._sum_of_squares += (offered_bps**2 - self._sum_of_squares) / LOAD_PERIODS
            if at_least:  # Planning for twice as much finds any demand within a few periods.
                self._log_bps.reset(math.log(max(2 * offered_bps, 0.9 * (self.median_bps or 0))))
            elif self.active:
                self._log_bps.update(math.log(offered_bps))
            else:
                self._log_bps.reset(math.log(offered_bps))
        elif self._sum:
            self._log_bps.reset(math.log(self.typical_bps))
        self.idle_periods = 0 if active else self.idle_periods + 1
        if self._log_bps.mean is not None:
            self.median_bps = math.exp(self._log_bps.mean)
