"""Turns late slots into a safety margin on slot time, unless the host is as often late at its top clocks."""

from typing import Final

LATE_SHARE: Final = 0.001
"""The share of periods in which lower clocks may make a slot late."""
OWN_ALLOWANCE: Final = 2.0
"""Lower clocks may have this many times as many late periods as the top clocks, whose rate is uncertain."""
MARGIN_STEP: Final = 0.15
"""What each late period adds to the log of the bound on slot time. Five late periods double the bound."""
MOST_MARGIN: Final = 3.0
"""The largest margin on log slot time: a factor of 20, which is more than any clock's range."""
_KEPT: Final = 1 - LATE_SHARE / 10  # The counts decay over the 10,000 periods in which ten may be late.


class LatenessMargin:
    """A margin on slot time that grows with each late period that the host's own stalls do not explain.

    ::

        debt ← max(0, debt + late − 0.1 %)        margin = step · (debt − 2·ρ·periods in debt − 1)

    Here ρ is the share of periods that are late even at the top clocks. This is adaptive conformal inference
    (Gibbs and Candès, NeurIPS 2021), which holds the rate of late periods whatever causes them.
    """

    def __init__(self) -> None:
        self._top_lates = self._top_periods = self._stalls = self._periods = 0.0
        self._debt = self._indebted_periods = 0.0

    @property
    def margin(self) -> float:
        """The amount to add to the log of the predicted slot time."""
        return MARGIN_STEP * max(self._unexcused - 1, 0)

    @property
    def _unexcused(self) -> float:
        # The top clocks may run for a few periods only, and one late start among those is not a rate.
        top_lates = self._top_lates * (self._top_lates > 1)
        own_rate = max(top_lates / (self._top_periods + 1), self._stalls / (self._periods + 1))
        return self._debt - OWN_ALLOWANCE * own_rate * self._indebted_periods

    def observe(self, late: bool, peak_share: float, slowdown: float) -> None:
        """Count a period. ``slowdown`` is the factor by which its clocks slow a slot: 1 at the top clocks."""
        stalled = peak_share > slowdown  # Even the top clocks could not have saved it.
        self._stalls, self._periods = _KEPT * self._stalls + stalled, _KEPT * self._periods + 1
        at_top = slowdown <= 1
        self._top_lates = _KEPT * self._top_lates + (late and at_top)
        self._top_periods = _KEPT * self._top_periods + at_top
        self._debt += (late and not stalled and not at_top and self.margin < MOST_MARGIN) - LATE_SHARE
        self._indebted_periods += not at_top
        if self._unexcused <= 0:
            self._debt = self._indebted_periods = 0.0
