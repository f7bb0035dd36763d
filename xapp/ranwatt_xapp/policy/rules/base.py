"""What a rule gives."""

import math
from typing import NamedTuple


class Limit(NamedTuple):
    """The range that a knob keeps to in the next period."""

    knob: str
    reason: str
    low: float = -math.inf
    high: float = math.inf
    yields: bool = False
    """Whether it gives way, as little as it can, where a supply limit cannot be kept within it."""
    urgent: bool = False
    """Whether it takes the choice from the model, and so is the whole reason for the action."""
