"""Goals as users give them, the same in flags, in TOML, over gRPC and in the store."""

import inspect
from dataclasses import asdict
from typing import Any, Final

from ranwatt_common.errors import InputError
from ranwatt_xapp.policy import Balance, Cap, Goal, Save
from ranwatt_xapp.policy.constraints import CONSTRAINTS

GOAL_TYPES: Final[dict[str, type[Goal]]] = {"save": Save, "bp": Balance, "sbp": Cap}
_IMPLIED: Final = {"serve_share": "save", "delta": "bp", "cost_curve": "bp", "power_cap_w": "sbp"}


def goal_keys() -> tuple[str, ...]:
    """Return the names of a goal's settings."""
    return tuple(dict.fromkeys(("policy", *_IMPLIED, *CONSTRAINTS)))


def make_goal(spec: dict[str, Any], inherited: Goal | None = None) -> Goal:
    """Return the goal that ``spec`` describes. Under the policy of ``inherited``, that fills the gaps.

    Without a policy the parameters imply one, so that a cap alone means ``sbp``.

    :param spec: any of :func:`goal_keys`. ``None`` counts as left out.
    """
    given = {key: value for key, value in spec.items() if value is not None}
    inherited = inherited or Save()
    implied = next((policy for key, policy in _IMPLIED.items() if key in given), inherited.name)
    if implied == "sbp" and inherited.power_cap_w:  # Only the size of its cap changes.
        implied = inherited.name
    policy = given.pop("policy", implied).lower()
    if policy not in GOAL_TYPES:
        raise InputError(f"policy must be one of {', '.join(GOAL_TYPES)}, and is {policy!r}")
    for key in given.keys() - CONSTRAINTS.keys():
        if _IMPLIED.get(key, policy) != policy:
            raise InputError(f"{key} belongs to policy {_IMPLIED[key]}, and the policy is {policy}")
    values = (goal_spec(inherited) if inherited.name == policy else {}) | given
    values.pop("policy", None)
    for name, parameter in inspect.signature(GOAL_TYPES[policy]).parameters.items():
        if parameter.default is parameter.empty and name in _IMPLIED and name not in values:
            raise InputError(f"policy {policy} needs {name} (--{name.replace('_', '-')})")
    return GOAL_TYPES[policy](**values)


def goal_spec(goal: Goal) -> dict[str, Any]:
    """Return what :func:`make_goal` turns back into ``goal``."""
    objective: Any = goal.objective
    return {"policy": goal.name, **asdict(objective), "speed_share": goal.speed_share, **goal.limits}


def describe_goal(goal: Goal) -> str:
    """Return the goal in a few words."""
    return ", ".join(map(str, (goal.objective, *sorted(goal.constraints, key=lambda each: each.key))))
