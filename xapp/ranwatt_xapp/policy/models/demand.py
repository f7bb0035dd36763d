"""The traffic offered to one link."""

import math
from collections import deque
from typing import Final

from ranwatt_common.radio.speed import LOAD_PERIODS
from ranwatt_xapp.policy.models.smoothing import Smoother

PRIOR_LOG_STD: Final = 0.15
"""The scatter expected from one period to the next, before any is seen."""
PEAK_PERIODS: Final = 300
"""The next period's traffic exceeds the most of the last n with a chance of about 1/n, here 0.3 %."""


class Demand:
    """Log-normal while there is any, and switching on and off as a Markov chain."""

    def __init__(self) -> None:
        self._log_bps = Smoother(PRIOR_LOG_STD)
        self._active_after = {True: 1.0, False: 1 / 2}
        self._recent_bps: deque[float] = deque([0.0], maxlen=PEAK_PERIODS)
        self._sum = self._sum_of_squares = 0.0
        self.active = True
        self.level_bps: float | None = None
        """The median of the next period's traffic, if there is any."""

    @property
    def log_std(self) -> float:
        return min(self._log_bps.std, 2)  # Past this a log-normal's mean is all in its tail.

    @property
    def chance(self) -> float:
        """The chance that the next period has traffic. It is never zero."""
        return max(self._active_after[self.active], 1 / LOAD_PERIODS)

    @property
    def latest_bps(self) -> float:
        return self._recent_bps[-1]

    @property
    def peak_bps(self) -> float:
        """The most traffic in any of the last :data:`PEAK_PERIODS`."""
        return max(self._recent_bps)

    @property
    def typical_bps(self) -> float:
        """The load that a typical bit has lately met, Σ d² / Σ d. Idle periods do not lower it."""
        return self._sum_of_squares / self._sum if self._sum else 0.0

    def observe(self, offered_bps: float, *, at_least: bool = False) -> None:
        self._recent_bps.append(offered_bps)
        active = offered_bps >= 1
        self._active_after[self.active] += (active - self._active_after[self.active]) / LOAD_PERIODS
        if active:
            self._sum += (offered_bps - self._sum) / LOAD_PERIODS
            self._sum_of_squares += (offered_bps**2 - self._sum_of_squares) / LOAD_PERIODS
            if at_least:  # Planning for twice as much finds any demand within a few periods.
                self._log_bps.reset(math.log(max(2 * offered_bps, 0.9 * (self.level_bps or 0))))
            elif self.active:
                self._log_bps.update(math.log(offered_bps))
            else:
                self._log_bps.reset(math.log(offered_bps))
        elif self._sum:
            self._log_bps.reset(math.log(self.typical_bps))
        self.active = active
        if self._log_bps.mean is not None:
            self.level_bps = math.exp(self._log_bps.mean)
