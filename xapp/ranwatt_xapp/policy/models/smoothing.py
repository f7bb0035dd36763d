"""Forecasts a series one step ahead, since a Report describes the period that has ended."""

import math
from typing import Final

from ranwatt_common.speed import LOAD_PERIODS
from ranwatt_xapp.policy.numerics import OUTLIER_SIGMAS

GAINS: Final = tuple(2.0**-halvings for halvings in range(4))
"""α: from no smoothing to much."""
_LEAST_STD: Final = 0.04  # Errors are clipped to a few of these, so from zero it could never grow again.


class Smoother:
    """Whichever of a few exponential smoothers (Brown, 1959) has lately been best: level ← level + α·error.

    An error that is more than noise is a step, and every smoother jumps to it.
    """

    def __init__(self, prior_std: float) -> None:
        self._levels: list[float] = []
        self._squared_errors = [prior_std**2] * len(GAINS)
        self._updates = 0
        self.mean: float | None = None
        self.std = prior_std

    def update(self, value: float) -> None:
        self._updates += self.mean is not None
        weight = 1 / min(self._updates + 2, LOAD_PERIODS)
        for at, level in enumerate(self._levels):
            clipped = min(abs(value - level), (OUTLIER_SIGMAS + 1) * self.std)
            self._squared_errors[at] += weight * (clipped**2 - self._squared_errors[at])
            self._levels[at] += GAINS[at] * (value - level)
        if self.mean is None or abs(value - self.mean) > OUTLIER_SIGMAS * self.std:
            self.reset(value)
        least = min(self._squared_errors)
        self.mean, self.std = (
            self._levels[self._squared_errors.index(least)],
            max(math.sqrt(least), _LEAST_STD),
        )

    def reset(self, value: float) -> None:
        """Move to ``value`` without counting an error."""
        self._levels, self.mean = [value] * len(GAINS), value
