"""What no model is trusted with. Each rule keeps some knobs within a range, and says why."""

from ranwatt_xapp.policy.rules.base import Limit, Rule
from ranwatt_xapp.policy.rules.coverage import Coverage
from ranwatt_xapp.policy.rules.extrapolation import Extrapolation
from ranwatt_xapp.policy.rules.pinned import BlindMeter, StuckKnobs, UntimedSlots

__all__ = ["BlindMeter", "Coverage", "Extrapolation", "Limit", "Rule", "StuckKnobs", "UntimedSlots"]
