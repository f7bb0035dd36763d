"""The traffic offered to one link."""

import math
from typing import Final

from ranwatt_common.speed import LOAD_PERIODS
from ranwatt_xapp.policy.models.smoothing import Smoother

PRIOR_LOG_STD: Final = 0.15
"""The scatter expected from one period to the next, before any is seen."""
FADING: Final = 0.9
"""What is left after a period of a demand that cannot be seen, because the link is idle or full."""


class Demand:
    """Log-normal while there is any, and switching on and off as a Markov chain."""

    def __init__(self) -> None:
        self._log_bps = Smoother(PRIOR_LOG_STD)
        self._active_after = {True: 1.0, False: 1 / 2}
        self._periods = 0
        self.active = True
        self.level_bps: float | None = None
        """The median of the next period's traffic, if there is any."""
        self.mean_bps = 0.0
        """Over the latest periods, idle ones included."""

    @property
    def log_std(self) -> float:
        return min(self._log_bps.std, 2)  # Past this a log-normal's mean is all in its tail.

    @property
    def chance(self) -> float:
        """That the next period has traffic. It is never nothing."""
        return max(self._active_after[self.active], 1 / LOAD_PERIODS)

    def observe(self, offered_bps: float, *, at_least: bool = False) -> None:
        self._periods = min(self._periods + 1, LOAD_PERIODS)
        self.mean_bps += (offered_bps - self.mean_bps) / self._periods
        active, faded_bps = offered_bps >= 1, max(FADING * (self.level_bps or 0), 1)
        self._active_after[self.active] += (active - self._active_after[self.active]) / LOAD_PERIODS
        if at_least:  # Twice as much finds any demand within a few periods.
            self._log_bps.reset(math.log(max(2 * offered_bps, faded_bps)))
        elif active and self.active:
            self._log_bps.update(math.log(offered_bps))
        elif active or self.level_bps:
            self._log_bps.reset(math.log(offered_bps if active else faded_bps))
        self.active = active
        if self._log_bps.mean is not None:
            self.level_bps = math.exp(self._log_bps.mean)
