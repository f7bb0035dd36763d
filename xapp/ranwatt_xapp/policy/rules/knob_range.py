"""The range of levels to which a safety rule confines a knob."""

import math
from typing import NamedTuple


class KnobRange(NamedTuple):
    """The levels that a knob must stay between in the next period, and the reason to show the operator."""

    knob: str
    reason: str
    low: float = -math.inf
    high: float = math.inf
    soft: bool = False
    """Whether the knob may leave the range, by as little as possible, if a supply limit needs that."""
    urgent: bool = False
    """Whether the range overrules the model, so that its reason replaces the model's in the decision."""
    keeps_ue: bool = False
    """Whether leaving the range would lose a UE, which only a power cap that is then met can justify."""
