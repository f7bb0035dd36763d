"""Detects a change point in the mean of prediction errors, by Page's CUSUM (Biometrika, 1954)."""

from typing import Final

import numpy as np

from ranwatt_xapp.policy.numerics import OUTLIER_SIGMAS, Array

# With these, the detector fires on the third error of 3 σ in a row, or on the ninth of 1.5 σ.
_SLACK_SIGMAS: Final = 0.75
_LIMIT_SIGMAS: Final = 6.5


class Cusum:
    """A two-sided CUSUM of errors e in standard deviations: S ← max(0, S + min(±e, 3) − slack)."""

    def __init__(self) -> None:
        self._rise = self._fall = 0.0
        self._rise_errors = self._fall_errors = 0

    def observe(self, sigmas: float) -> int:
        """Add an error. Return 0, or at a change point the number of errors since the sum began to grow."""
        rise = self._rise + min(sigmas, OUTLIER_SIGMAS) - _SLACK_SIGMAS
        fall = self._fall + min(-sigmas, OUTLIER_SIGMAS) - _SLACK_SIGMAS
        self._rise, self._rise_errors = (rise, self._rise_errors + 1) if rise > 0 else (0.0, 0)
        self._fall, self._fall_errors = (fall, self._fall_errors + 1) if fall > 0 else (0.0, 0)
        return self._rise_errors if rise > _LIMIT_SIGMAS else self._fall_errors if fall > _LIMIT_SIGMAS else 0


def changed_for(sigmas: Array) -> int:
    """Locate a change point: return how many of the errors, given latest first, came after it.

    That is the k with the greatest (Σ e)²/k. A CUSUM's sum may begin to grow by chance, before the change.
    """
    sums = np.cumsum(np.clip(sigmas, -OUTLIER_SIGMAS, OUTLIER_SIGMAS))
    return int(np.argmax(sums**2 / np.arange(1, len(sums) + 1))) + 1
