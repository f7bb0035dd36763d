"""The policies, which learn from a cell's Reports and choose its actions. Nothing here does I/O."""

from ranwatt_xapp.policy.base import Decision, Estimate, Mode, Policy, SitePolicy
from ranwatt_xapp.policy.goals import Balance, Cap, Goal, Save, reward
from ranwatt_xapp.policy.numerics import RECALL_PERIODS
from ranwatt_xapp.policy.registry import make_policy, make_site_policy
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
    "SitePolicy",
    "make_policy",
    "make_site_policy",
    "reward",
]
