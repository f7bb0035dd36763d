"""Chooses the fallback under a supply limit: the action that a node holds when no Control reaches it."""

from collections.abc import Sequence
from typing import Final

import numpy as np

from ranwatt_common.actions import Action
from ranwatt_xapp.policy.base import Decision
from ranwatt_xapp.policy.evaluation import Evaluation
from ranwatt_xapp.policy.numerics import Mask
from ranwatt_xapp.policy.rules.knob_range import KnobRange

MARGIN: Final = 0.005
"""The share of a supply limit that a new fallback leaves unused, since it cannot follow the channel."""
HEADROOM_VALUE: Final = 0.02
"""The weight of unused capacity in choosing a fallback. It is high, as a fallback cannot follow the load."""


def choose_fallback(
    evaluation: Evaluation,
    ranges: Sequence[KnobRange],
    allowed: Mask,
    chosen: int,
    latest: Decision | None,
    keep: int | None,
) -> Action:
    """Return the baseline if it is safe to hold, and otherwise the safe candidate that serves the most.

    :param allowed: the candidates that may be the fallback.
    :param chosen: the index of the next period's action, which is the fallback if nothing is safe to hold.
    :param keep: the index of the present fallback, if that is to stay for as long as it is safe.
    """
    forecast, violation = evaluation.forecast, evaluation.safety_violation
    if cap_w := evaluation.goal.power_cap_w:  # A burst may last while the fallback is held, so it must fit.
        limited_w = forecast.power_bounds.limited_w
        # All of a site's cells may fall back together, so each has only its share of the room under the cap.
        limited_w = limited_w[chosen] + (limited_w - limited_w[chosen]) / forecast.rest.cap_share
        violation = np.maximum(violation, limited_w / cap_w - 1)
    baseline = forecast.cell.setup.uncontrolled
    margin = 0.0 if latest and latest.fallback == baseline else MARGIN
    if violation[0] <= -margin and all(baseline[each.knob] <= each.high for each in ranges):
        return baseline
    if keep is not None and violation[keep] <= 0:
        return evaluation.candidates.action(keep)
    merit = forecast.reward() + HEADROOM_VALUE * evaluation.headroom
    merit = np.where(allowed & (violation <= -MARGIN), merit, -np.inf)
    best = int(merit[1:].argmax()) + 1
    return evaluation.candidates.action(best if merit[best] > -np.inf else chosen)
