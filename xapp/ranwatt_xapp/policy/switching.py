"""A change of setting disturbs link adaptation, so an action stays until it is worth changing."""

from typing import Final

from ranwatt_xapp.policy.forecast import Forecast

WORTH_A_READING: Final = 0.1
"""A loss of value in one period that does not wait for a slow meter: a fifth of one link's traffic."""
WAITING_EXCESS: Final = 0.003
"""While a slow meter's reading is awaited, a bound may pass its limit by this share, as any fade makes it."""


class Hysteresis:
    """Changes when a constraint demands it, or once staying has cost as much as a change does.

    That is ski rental's break-even rule, which never pays over twice the least (Karlin et al., 1988).
    """

    def __init__(self) -> None:
        self._regret = 0.0

    def keeps(self, forecast: Forecast, kept: int, best: int, periods: int) -> bool:
        """Return whether the candidate ``kept`` stays in force, although ``best`` ranks first.

        :param periods: since the last search.
        """
        waiting, loss = forecast.cell.meter.waiting, float(forecast.value[best] - forecast.value[kept])
        self._regret = max(self._regret + periods * loss, 0)
        feasible = all(
            excess[kept] <= max(excess[best], 0) + each.tolerance + waiting * WAITING_EXCESS
            for each, excess in forecast.excess.items()
        )
        cheap = self._regret < forecast.goal.objective.switching_cost or (waiting and loss < WORTH_A_READING)
        return feasible and cheap

    def reset(self) -> None:
        """Note that the action has changed."""
        self._regret = 0.0
