"""A GP whose readings repeat a few conditions, some of which its terms may fit badly."""

import math
import statistics
from typing import Final

from ranwatt_xapp.policy.gp.online import OnlineGP
from ranwatt_xapp.policy.gp.window import GPReading

SETTLING_READINGS: Final = 100
"""After a change point, only outliers can make another within this many readings.

Errors that come in runs would otherwise make change point after change point, and never count as noise.
"""


class StratifiedGP(OnlineGP):
    """Declares a change point only if readings differ from earlier ones under the same conditions.

    A change point shifts all earlier readings. If the errors under a new condition could make one, the GP
    would conclude that this condition gives the same values as the old ones.
    """

    _settled_at = 0

    def _sigmas_of_change(self, reading: GPReading, sigmas: float, std: float) -> float:
        window = self.window
        if math.isinf(sigmas):
            return sigmas
        rows = list(window.strata.get(reading.stratum, ()))
        if reading.at_least or not rows or window.count < self._settled_at:
            return 0.0
        residuals = window["value"][rows] - self.posterior.coefficients @ window.features[:, rows]
        return sigmas - statistics.median(residuals.tolist()) / std

    def _apply_change_point(self, start: int, step: float, std: float) -> None:
        super()._apply_change_point(start, step, std)
        self._settled_at = start + SETTLING_READINGS
