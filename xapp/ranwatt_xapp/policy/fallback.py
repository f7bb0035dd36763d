"""The action that a cell may be left on: by a lost xApp, by its guard, or by an operator's pause."""

from collections.abc import Sequence
from typing import Final

import numpy as np

from ranwatt_common.actions import Action
from ranwatt_xapp.policy.candidates import Candidates
from ranwatt_xapp.policy.forecast import Forecast
from ranwatt_xapp.policy.rules import Limit

SPARE: Final = 0.02
"""Of the cap, since nobody will follow the channel meanwhile."""


class Fallback:
    """The baseline or, where a cap rules that out, the candidate that serves the most with some to spare."""

    def __init__(self) -> None:
        self._action: Action | None = None
        self.pinned = False
        """Whether the cell is running it. It then moves only to the baseline, or for the cap."""

    def choose(self, forecast: Forecast, chosen: int, limits: Sequence[Limit]) -> Action:
        """:param chosen: which of the flat candidates is to be taken, for want of a safer one."""
        uncontrolled, baseline = forecast.uncontrolled, forecast.cell.setup.uncontrolled
        if not forecast.goal.supply_limited:
            return baseline
        spare = 0.0 if self._action == baseline else SPARE
        if uncontrolled.unsafe <= -spare and not any(baseline[limit.knob] > limit.high for limit in limits):
            self._action = baseline
        elif not (self.pinned and self._action and forecast.of(Candidates.of([self._action])).unsafe <= 0):
            fit = forecast.unsafe <= -SPARE
            for limit in limits:  # The guard comes here when UEs are lost, so it must reach them as well.
                distance = limit.distance(forecast.candidates[limit.knob])
                fit &= distance <= distance[chosen]
            merit = np.where(fit, forecast.reward() + SPARE * forecast.headroom, -np.inf)
            self._action = forecast.candidates.action(
                int(merit.argmax()) if merit.max() > -np.inf else chosen
            )
        return self._action
