"""Notices that a level has shifted, by Page's CUSUM (Biometrika, 1954) on clipped errors."""

from typing import Final

from ranwatt_xapp.policy.numerics import OUTLIER_SIGMAS

# So it fires on the third gross error in a row, or the ninth of 1.5 σ.
_SLACK_SIGMAS: Final = 0.75
_LIMIT_SIGMAS: Final = 6.5


class Cusum:
    """S ← max(0, S + min(±e, 3) − slack) for each sign, over errors e in standard deviations."""

    def __init__(self) -> None:
        self._runs = {1: (0.0, 0), -1: (0.0, 0)}

    @property
    def rise_sigmas(self) -> float:
        """How far the evidence of a rise has come, beyond what one error within 2 σ leaves."""
        return max(self._runs[1][0] - (2 - _SLACK_SIGMAS), 0)

    def observe(self, sigmas: float) -> int:
        """Count an error. Return over how many of the latest the level has shifted, or 0 if it has not."""
        for sign, (total, length) in self._runs.items():
            total += min(sign * sigmas, OUTLIER_SIGMAS) - _SLACK_SIGMAS
            self._runs[sign] = (total, length + 1) if total > 0 else (0.0, 0)
        return max(length if total > _LIMIT_SIGMAS else 0 for total, length in self._runs.values())
