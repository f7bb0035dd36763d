"""What no model is trusted with. Each rule keeps some knobs within a range, and says why."""

from ranwatt_xapp.policy.rules.back_off import BackOff
from ranwatt_xapp.policy.rules.base import Limit
from ranwatt_xapp.policy.rules.coverage import IN_REACH, Coverage
from ranwatt_xapp.policy.rules.extrapolation import extrapolation
from ranwatt_xapp.policy.rules.pinned import StuckKnobs, blind_meter, untimed_slots
from ranwatt_xapp.policy.rules.probes import Probes

__all__ = [
    "IN_REACH",
    "BackOff",
    "Coverage",
    "Limit",
    "Probes",
    "StuckKnobs",
    "blind_meter",
    "extrapolation",
    "untimed_slots",
]
