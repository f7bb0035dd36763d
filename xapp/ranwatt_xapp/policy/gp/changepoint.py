"""Notices that a level has shifted, by Page's CUSUM (Biometrika, 1954) on clipped errors."""

from typing import Final

import numpy as np

from ranwatt_xapp.policy.numerics import OUTLIER_SIGMAS, Array

# So it fires on the third gross error in a row, or the ninth of 1.5 σ.
_SLACK_SIGMAS: Final = 0.75
_LIMIT_SIGMAS: Final = 6.5


class Cusum:
    """S ← max(0, S + min(±e, 3) − slack) for each sign, over errors e in standard deviations."""

    def __init__(self) -> None:
        self._rise = self._fall = 0.0
        self._rise_errors = self._fall_errors = 0

    def observe(self, sigmas: float) -> int:
        """Count an error. Return over how many of the latest the level has shifted, or 0 if it has not."""
        rise = self._rise + min(sigmas, OUTLIER_SIGMAS) - _SLACK_SIGMAS
        fall = self._fall + min(-sigmas, OUTLIER_SIGMAS) - _SLACK_SIGMAS
        self._rise, self._rise_errors = (rise, self._rise_errors + 1) if rise > 0 else (0.0, 0)
        self._fall, self._fall_errors = (fall, self._fall_errors + 1) if fall > 0 else (0.0, 0)
        return self._rise_errors if rise > _LIMIT_SIGMAS else self._fall_errors if fall > _LIMIT_SIGMAS else 0


def changed_for(sigmas: Array) -> int:
    """Return over how many of a run's errors, latest first, the level has most likely been shifted.

    That is the k with the greatest (Σ e)²/k. The run may have begun by chance, before the shift did.
    """
    sums = np.cumsum(np.clip(sigmas, -OUTLIER_SIGMAS, OUTLIER_SIGMAS))
    return int(np.argmax(sums**2 / np.arange(1, len(sums) + 1))) + 1
