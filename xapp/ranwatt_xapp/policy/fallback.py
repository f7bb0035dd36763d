"""The action that a cell may be left on: by a lost xApp, by its guard, or by an operator's pause."""

from typing import Final

import numpy as np

from ranwatt_xapp.policy.forecast import Forecast
from ranwatt_xapp.policy.numerics import Array, Mask

SPARE: Final = 0.005
"""The share of a supply limit that the fallback leaves unused, since nobody will follow the channel."""
HEADROOM_VALUE: Final = 0.02
"""Nobody will follow the load either, so headroom counts for more than it does in the action."""


def unattended_excess(forecast: Forecast) -> Array:
    """Return each candidate's excess if it is held for long. A burst then gets no allowance over the cap."""
    cap_w = forecast.goal.power_cap_w
    return (
        np.maximum(forecast.unsafe, forecast.power_bounds.limited_w / cap_w - 1) if cap_w else forecast.unsafe
    )


def choose_fallback(forecast: Forecast, allowed: Mask, chosen: int) -> int:
    """Return the allowed candidate that serves the most with some supply to spare, or else ``chosen``."""
    merit = forecast.reward() + HEADROOM_VALUE * forecast.headroom
    merit = np.where(allowed & (unattended_excess(forecast) <= -SPARE), merit, -np.inf)
    best = int(merit[1:].argmax()) + 1
    return best if merit[best] > -np.inf else chosen
