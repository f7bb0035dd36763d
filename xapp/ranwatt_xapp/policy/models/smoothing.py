"""Forecasts a series one step ahead, since a Report describes the period that has ended."""

import math
from dataclasses import dataclass
from typing import Final

from ranwatt_common.radio.speed import LOAD_PERIODS
from ranwatt_xapp.policy.numerics import OUTLIER_SIGMAS

GAINS: Final = tuple(2.0**-halvings for halvings in range(4))
"""α: from no smoothing to much."""
_LEAST_STD: Final = 0.01  # Errors are clipped to a few of these, so from zero it could never grow again.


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
        """Move to ``value`` without counting an error."""
        self.mean = value
        for each in self._smoothers:
            each.level = value
