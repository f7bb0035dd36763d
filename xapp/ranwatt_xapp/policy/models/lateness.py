"""Late periods, and how many of them the lower clocks must answer for."""

from typing import Final

LATE_SHARE: Final = 0.001
"""Of the periods: how many the lower clocks may make late."""
OWN_ALLOWANCE: Final = 2.0
"""Times the host's own rate. It is known from few events, and less slack lets a shorter stall be late."""
MARGIN_STEP: Final = 0.15
"""In log time. A slot that costs twice what any model expects is in time after five late periods."""
MOST_MARGIN: Final = 3.0
"""A factor of 20, which is past any clock's range. More would only keep the clocks up for longer."""
_KEPT: Final = 1 - LATE_SHARE / 10  # The counts span the periods in which ten may be made late.


class Lateness:
    """One late slot does not say whether it stalled or was slow, but the rates at high and low clocks do.

    ::

        debt ← max(0, debt + late − 0.1 %)        margin = step · (debt − 2·ρ·periods in debt − 1)

    Here ρ is the host's own rate. A margin that follows the errors holds their rate whatever causes them
    (Gibbs and Candès, NeurIPS 2021). If it raises the clocks to the top, ρ is measured there, and may excuse
    the debt.
    """

    def __init__(self) -> None:
        self._top_lates = self._top_periods = self._stalls = self._periods = 0.0
        self._debt = self._indebted_periods = 0.0

    @property
    def margin(self) -> float:
        """The log of the factor by which slots are taken to be slower than any model says."""
        return MARGIN_STEP * max(self._unexcused - 1, 0)

    @property
    def _unexcused(self) -> float:
        # The top clocks may run for a few periods only, and one late start among those is not a rate.
        top_lates = self._top_lates * (self._top_lates > 1)
        own_rate = max(top_lates / (self._top_periods + 1), self._stalls / (self._periods + 1))
        return self._debt - OWN_ALLOWANCE * own_rate * self._indebted_periods

    def observe(self, late: bool, peak_share: float, slowing: float) -> None:
        """:param slowing: the most by which the clocks can have slowed a slot, which is 1 at the top."""
        stalled = peak_share > slowing  # Even the top clocks could not have saved it.
        self._stalls, self._periods = _KEPT * self._stalls + stalled, _KEPT * self._periods + 1
        at_top = slowing <= 1
        self._top_lates = _KEPT * self._top_lates + (late and at_top)
        self._top_periods = _KEPT * self._top_periods + at_top
        self._debt += (late and not stalled and not at_top and self.margin < MOST_MARGIN) - LATE_SHARE
        self._indebted_periods += not at_top
        if self._unexcused <= 0:
            self._debt = self._indebted_periods = 0.0
