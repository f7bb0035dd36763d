"""The radio policies: Reports in, Decisions out, and no I/O."""

from ranwatt_common.messages import Setup
from ranwatt_xapp.policy.base import RECALL_PERIODS, Decision, Estimate, Mode, Policy
from ranwatt_xapp.policy.goals import Balance, Cap, Goal, Save, reward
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


def make_policy(setup: Setup, goal: Goal, settings: Settings | None = None) -> Policy:
    """Return a policy for the cell that ``setup`` declares, with nothing learned yet."""
    # Imported here so that naming a goal does not load torch.
    from ranwatt_xapp.policy.published import PublishedPolicy
    from ranwatt_xapp.policy.structured import StructuredPolicy

    settings = settings or Settings()
    policy_type = PublishedPolicy if settings.model is Model.PUBLISHED else StructuredPolicy
    return policy_type(setup, goal, settings)
