"""Forecasts a series one step ahead, since a Report describes the period that has ended."""

import math
from typing import Final

from ranwatt_xapp.policy.numerics import OUTLIER_SIGMAS

MEMORY_PERIODS: Final = 25
"""Over which errors, and other running means, are taken."""
GAINS: Final = (*((2.0**-halvings, 0.0) for halvings in range(4)), (0.8, 0.25))
"""(α, γ): from no smoothing to much, and one that follows a trend."""
_TREND_DAMPING: Final = 0.9
_LEAST_STD: Final = 0.04  # Errors are clipped to a few of these, so from zero it could never grow again.


class Smoother:
    """Whichever of a few damped Holt smoothers (Gardner and McKenzie, 1985) has lately been best.

    ::

        level ← level + trend + α·error        trend ← 0.9·trend + γ·error

    An error that is more than noise is a step, and every smoother jumps to it.
    """

    def __init__(self, prior_std: float) -> None:
        self._states: list[tuple[float, float]] = []
        self._squared_errors = [prior_std**2] * len(GAINS)
        self._updates = 0
        self.mean: float | None = None
        self.std = prior_std

    def update(self, value: float) -> None:
        if self.mean is not None:
            self._updates += 1
            weight = 1 / min(self._updates + 2, MEMORY_PERIODS)
            for at, ((level, trend), (alpha, gamma)) in enumerate(zip(self._states, GAINS, strict=True)):
                error = value - level - trend
                clipped = min(abs(error), (OUTLIER_SIGMAS + 1) * self.std)
                self._squared_errors[at] += weight * (clipped**2 - self._squared_errors[at])
                self._states[at] = (level + trend + alpha * error, _TREND_DAMPING * trend + gamma * error)
        if self.mean is None or abs(value - self.mean) > OUTLIER_SIGMAS * self.std:
            self.reset(value)
        best = min(range(len(GAINS)), key=self._squared_errors.__getitem__)
        self.mean, self.std = sum(self._states[best]), max(math.sqrt(self._squared_errors[best]), _LEAST_STD)

    def reset(self, value: float) -> None:
        """Move to ``value`` without counting an error."""
        self._states, self.mean = [(value, 0.0)] * len(GAINS), value

    def shift(self, step: float) -> None:
        """Move the whole series."""
        self._states = [(level + step, trend) for level, trend in self._states]
        self.mean = None if self.mean is None else self.mean + step
