"""The action that a cell may be left on: by a lost xApp, by its guard, or by an operator's pause."""

from typing import Final

import numpy as np

from ranwatt_xapp.policy.forecast import Forecast
from ranwatt_xapp.policy.numerics import Mask

SPARE: Final = 0.005
"""The share of a supply limit that the fallback leaves unused, since nobody will follow the channel."""
HEADROOM_VALUE: Final = 0.02
"""Nobody will follow the load either, so headroom counts for more than it does in the action."""


def choose_fallback(forecast: Forecast, allowed: Mask, chosen: int) -> int:
    """Return the allowed candidate that serves the most with some supply to spare, or else ``chosen``."""
    merit = forecast.reward() + HEADROOM_VALUE * forecast.headroom
    merit = np.where(allowed & (forecast.unsafe <= -SPARE), merit, -np.inf)
    best = int(merit[1:].argmax()) + 1
    return best if merit[best] > -np.inf else chosen
