"""The radio policies: Reports in, Decisions out, and no I/O."""

from ranwatt_xapp.policy.base import RECALL_PERIODS, Decision, Estimate, Mode, Policy
from ranwatt_xapp.policy.goals import Balance, Cap, Goal, Save, reward
from ranwatt_xapp.policy.registry import make_policy
from ranwatt_xapp.policy.settings import Model, Settings

__all__ = [
    "RECALL_PERIODS",
    "Balance",
    "Cap",
    "Decision",
    "Estimate",
    "Goal",
    "Mode",
    "Model",
    "Policy",
    "Save",
    "Settings",
    "make_policy",
    "reward",
]
