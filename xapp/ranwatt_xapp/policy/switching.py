"""Decides when to change the action. A change disturbs link adaptation, so it must be worth that cost."""

from typing import Final

from ranwatt_xapp.policy.evaluation import Evaluation

URGENT_LOSS: Final = 0.1
"""A loss of value per period, a fifth of one link's traffic, that is too high to wait for a slow meter."""
WAITING_TOLERANCE: Final = 0.003
"""The constraint violation, as a share, that is tolerated while a slow meter's next reading is awaited."""


class Hysteresis:
    """Keeps the incumbent action until it is infeasible, or its summed regret reaches the switching cost.

    That is the break-even rule of ski rental, which costs at most twice the optimum (Karlin et al., 1988).
    """

    def __init__(self) -> None:
        self._regret = 0.0

    def keeps(self, evaluation: Evaluation, incumbent: int, best: int, periods: int) -> bool:
        """Return whether the candidate at index ``incumbent`` stays in force, although ``best`` ranks first.

        :param periods: how many periods have passed since the last call.
        """
        waiting = evaluation.forecast.site.meter.waiting
        loss = float(evaluation.value[best] - evaluation.value[incumbent])
        self._regret = max(self._regret + periods * loss, 0)
        feasible = all(
            violation[incumbent] <= max(violation[best], 0) + each.tolerance + waiting * WAITING_TOLERANCE
            for each, violation in evaluation.violations.items()
        )
        cheap = self._regret < evaluation.goal.objective.switching_cost or (waiting and loss < URGENT_LOSS)
        return feasible and cheap
