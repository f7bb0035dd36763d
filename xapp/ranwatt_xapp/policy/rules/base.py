"""The interface of a rule."""

import math
from collections.abc import Iterable
from typing import NamedTuple, Protocol

import numpy as np

from ranwatt_xapp.policy.forecast import Forecast
from ranwatt_xapp.policy.numerics import Array


class Limit(NamedTuple):
    """The range that a knob keeps to in the next period."""

    knob: str
    reason: str
    low: float = -math.inf
    high: float = math.inf
    yields: bool = False
    """Whether it gives way, as little as it can, where safety cannot be had within it."""

    def distance(self, levels: Array) -> Array:
        """Return how far outside it some levels lie."""
        return np.maximum(np.maximum(self.low - levels, levels - self.high), 0)


class Rule(Protocol):
    def restrict(self, uncontrolled: Forecast) -> Iterable[Limit]:
        """Return the next period's limits, given the forecast for the baseline."""
