"""Splits a site's power cap among its cells, so that each watt goes to the cell that gains most by it.

Each cell offers the candidates of its latest search, and one of each cell's is chosen::

    maximise  Σ value_c(x_c)    subject to  Σ Δbound_c(x_c) ≤ cap − the site's present bound on power

That is a multiple-choice knapsack problem, which is solved by merging Pareto fronts (Nemhauser and Ullmann,
1969). A cell then searches afresh, while the watts of the cells that have yet to move are held back for them.
"""

from collections.abc import Sequence
from typing import Final, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from ranwatt_xapp.policy.constraints import PowerCap
from ranwatt_xapp.policy.numerics import Array
from ranwatt_xapp.policy.planner import SearchOutcome
from ranwatt_xapp.policy.switching import URGENT_LOSS

RESOLUTION: Final = 0.001
"""Choices whose power differs by less than this share of the cap count as alike, which bounds the work."""


class Offer(NamedTuple):
    """What each of a cell's candidate actions would add to the site's bound on power, and to the value."""

    added_w: Array
    gain: Array

    @classmethod
    def of(cls, outcome: SearchOutcome, cap: PowerCap) -> Self:
        """Return the candidates that break no other constraint more than the chosen action does."""
        evaluation, chosen, allowed = outcome
        allowed = allowed & (np.arange(len(allowed)) > 0)  # The rules have not limited the baseline.
        for constraint, violation in evaluation.violations.items():
            if constraint != cap:
                allowed &= violation <= max(violation[chosen], 0)
        allowed[chosen] = True
        excess, gain = evaluation.violations[cap], evaluation.value - evaluation.value[chosen]
        waiting = evaluation.forecast.site.meter.waiting
        gain[chosen] += URGENT_LOSS if waiting else evaluation.goal.objective.switching_cost
        return cls(cap.limit * (excess - excess[chosen])[allowed], gain[allowed])


NO_CHOICE: Final = Offer(np.zeros(1), np.zeros(1))
"""The offer of a cell whose action cannot be changed."""


def split_watts(offers: Sequence[Offer], room_w: float, step_w: float) -> Array:
    """Return the watts that each cell adds in the best choice that adds at most ``room_w`` in all.

    If no choice fits, each cell sheds all that it can.
    """
    total_w, total_gain, picks_w = np.zeros(1), np.zeros(1), np.zeros((0, 1))
    for offer in offers:
        added_w, gain = (values[_pareto_front(*offer, step_w)] for values in offer)
        total_w, total_gain = np.add.outer(total_w, added_w).ravel(), np.add.outer(total_gain, gain).ravel()
        front = _pareto_front(total_w, total_gain, step_w)
        total_w, total_gain = total_w[front], total_gain[front]
        picks_w = np.vstack([picks_w[:, front // len(gain)], added_w[front % len(gain)]])
    return picks_w[:, max(int(np.searchsorted(total_w, room_w, side="right")) - 1, 0)]


def _pareto_front(added_w: Array, gain: Array, step_w: float) -> NDArray[np.intp]:
    """Return, by rising watts, the choices that gain more than any other with no more steps of watts."""
    order = np.lexsort((-gain, np.ceil(added_w / step_w)))
    return order[np.diff(np.maximum.accumulate(gain[order]), prepend=-np.inf) > 0]
