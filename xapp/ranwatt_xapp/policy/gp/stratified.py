"""A GP whose readings repeat a few conditions, some of which its terms may fit badly."""

import math
from typing import Final

from ranwatt_xapp.policy.gp.online import OnlineGP
from ranwatt_xapp.policy.gp.window import GPReading

SETTLING_READINGS: Final = 100
"""Within this many readings of a change point, only outliers or one step back can make another.

Errors that come in runs would otherwise make change point after change point, and never count as noise.
"""


class StratifiedGP(OnlineGP):
    """Looks for a change point only among the readings of a condition whose stratum is already full.

    A change point shifts all earlier readings. If the errors under a new condition could make one, the GP
    would conclude that this condition gives the same values as the old ones.
    """

    _settled_at, _undoable_step = 0, 0.0

    def _may_show_change(self, reading: GPReading, sigmas: float) -> bool:
        settled = self.window.count >= self._settled_at or sigmas * self._undoable_step < 0
        return math.isinf(sigmas) or (
            settled and not reading.at_least and self.window.is_full(reading.stratum)
        )

    def _apply_change_point(self, start: int, step: float, std: float) -> None:
        super()._apply_change_point(start, step, std)
        self._undoable_step = step if self.window.count >= self._settled_at else 0.0
        self._settled_at = start + SETTLING_READINGS
