"""An operator's changes to a cell's configured goal, in the form in which the store keeps them.

That form is the whole goal as it was after the latest order, with the settings that orders have named under
the key ``changes``. The changes are applied to the present configuration, so a cap that is configured later
takes effect. The whole goal holds only if there are no changes, or if they no longer fit the configuration.
"""

import contextlib
from typing import Any

from ranwatt_common.errors import InputError
from ranwatt_xapp.config import CellConfig
from ranwatt_xapp.goal_spec import (
    Spec,
    chosen_settings,
    goal_spec,
    make_goal,
    policy_after,
    setting_keys,
    suits,
)
from ranwatt_xapp.policy import Goal


def ordered_goal(stored: Spec, configured: CellConfig) -> Goal:
    """Return the goal that is in force under the stored orders."""
    return _read(stored, configured)[0]


def add_order(stored: Spec | None, order: Spec, configured: CellConfig) -> dict[str, Any]:
    """Return what to store once ``order`` has been added to any earlier orders.

    :raises InputError: if the result is no goal that the cell's model can pursue.
    """
    before, earlier = _read(stored, configured) if stored else (configured.goal, {})
    policy, unset = policy_after(order, before), set(order.get("unset", ()))
    changes = {key: value for key, value in earlier.items() if suits(key, policy) and key not in unset}
    changes |= {**order, "unset": sorted(unset | set(earlier.get("unset", ())) - order.keys())}
    if "policy" in changes or policy != before.name:
        changes["policy"] = policy
    return goal_spec(_apply(changes, configured)) | {"changes": changes}


def _apply(changes: Spec, configured: CellConfig) -> Goal:
    goal = make_goal(changes, configured.goal, configured.named)
    configured.settings.check(goal)
    return goal


def _read(stored: Spec, configured: CellConfig) -> tuple[Goal, Spec]:
    """Return the goal in force, and the changes that turn the configured goal into it."""
    whole = dict(stored)
    if changes := whole.pop("changes", None):
        with contextlib.suppress(InputError):
            return _apply(changes, configured), changes
    goal = make_goal(whole)
    chosen = chosen_settings(goal)
    return goal, {"policy": goal.name, **chosen, "unset": sorted(setting_keys() - chosen.keys())}
