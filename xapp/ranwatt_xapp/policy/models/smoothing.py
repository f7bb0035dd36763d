"""Forecasts a series one step ahead, since a Report describes the period that has ended."""

import math
from dataclasses import dataclass
from typing import Final

from ranwatt_common.radio.speed import LOAD_PERIODS
from ranwatt_xapp.policy.numerics import OUTLIER_SIGMAS

GAINS: Final = tuple(2.0**-halvings for halvings in range(4))
"""The gains α of the exponential smoothers that compete, from 1 (no smoothing) to 1/8."""
_LEAST_STD: Final = (
    0.01  # Errors are clipped to a few standard deviations, which must therefore stay above 0.
)


@dataclass(slots=True)
class _Exponential:
    gain: float
    squared_error: float
    level: float = math.nan


class AdaptiveSmoother:
    """Forecasts by the exponential smoother, level ← level + α·error, with the least recent squared error.

    An error of over three standard deviations is taken for a step, and every smoother jumps to the new value.
    """

    def __init__(self, prior_std: float) -> None:
        self._smoothers = [_Exponential(gain, prior_std**2) for gain in GAINS]
        self._errors = 2
        self.mean: float | None = None
        self.std = prior_std

    def update(self, value: float) -> None:
        if self.mean is None:
            self.reset(value)
            return
        self._errors += 1  # The prior counts as two.
        weight = 1 / min(self._errors, LOAD_PERIODS)
        stepped = abs(value - self.mean) > OUTLIER_SIGMAS * self.std
        clip, best = ((OUTLIER_SIGMAS + 1) * self.std) ** 2, self._smoothers[0]
        for each in self._smoothers:
            error = value - each.level
            squared = error * error
            each.squared_error += weight * ((squared if squared < clip else clip) - each.squared_error)
            each.level = value if stepped else each.level + each.gain * error
            if each.squared_error < best.squared_error:
                best = each
        self.mean, self.std = best.level, max(math.sqrt(best.squared_error), _LEAST_STD)

    def reset(self, value: float) -> None:
        """Set the forecast to ``value``, without counting the jump as a forecast error."""
        self.mean = value
        for each in self._smoothers:
            each.level = value
