"""Forecasts a series one step ahead, since a Report describes the period that has ended."""

import math
from dataclasses import dataclass
from typing import Final

from ranwatt_common.speed import LOAD_PERIODS
from ranwatt_xapp.policy.numerics import OUTLIER_SIGMAS

GAINS: Final = tuple(2.0**-halvings for halvings in range(4))
"""α: from no smoothing to much."""
_LEAST_STD: Final = 0.04  # Errors are clipped to a few of these, so from zero it could never grow again.


@dataclass(slots=True)
class _Exponential:
    gain: float
    squared_error: float
    level: float = math.nan


class Smoother:
    """Whichever of a few exponential smoothers (Brown, 1959) has lately been best: level ← level + α·error.

    An error that is more than noise is a step, and every smoother jumps to it.
    """

    def __init__(self, prior_std: float) -> None:
        self._smoothers = [_Exponential(gain, prior_std**2) for gain in GAINS]
        self._weight = 1 / 2
        self.mean: float | None = None
        self.std = prior_std

    def update(self, value: float) -> None:
        if self.mean is None:
            return self.reset(value)
        if (
            self._weight > 1 / LOAD_PERIODS
        ):  # 1/3, 1/4, …: a plain mean of the errors, until there are enough.
            self._weight = 1 / (round(1 / self._weight) + 1)
        stepped = abs(value - self.mean) > OUTLIER_SIGMAS * self.std
        clip, best = ((OUTLIER_SIGMAS + 1) * self.std) ** 2, self._smoothers[0]
        for each in self._smoothers:
            error = value - each.level
            squared = error * error
            each.squared_error += self._weight * ((squared if squared < clip else clip) - each.squared_error)
            each.level = value if stepped else each.level + each.gain * error
            if each.squared_error < best.squared_error:
                best = each
        self.mean, self.std = best.level, max(math.sqrt(best.squared_error), _LEAST_STD)

    def reset(self, value: float) -> None:
        """Move to ``value`` without counting an error."""
        self.mean = value
        for each in self._smoothers:
            each.level = value
