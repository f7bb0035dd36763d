"""Goals as users give them, the same in flags, in TOML, over gRPC and in the store."""

from dataclasses import MISSING, asdict, fields
from typing import Any, Final

from ranwatt_common.errors import InputError
from ranwatt_xapp.policy import Balance, Cap, Goal, Save

GOAL_TYPES: Final[dict[str, type[Goal]]] = {kind.name: kind for kind in (Save, Balance, Cap)}
_POLICY_OF: Final = {field.name: name for name, kind in GOAL_TYPES.items() for field in fields(kind)}
GOAL_KEYS: Final = ("policy", *_POLICY_OF)


def make_goal(spec: dict[str, Any], inherited: Goal | None = None) -> Goal:
    """Return the goal that ``spec`` describes, with what it leaves out taken from ``inherited``.

    A parameter implies its policy, so that a cap is never ignored for want of ``policy = "sbp"``.

    :param spec: any of :data:`GOAL_KEYS`. ``None`` counts as left out.
    """
    given = {key: value for key, value in spec.items() if value is not None}
    inherited = inherited or Save()
    policy = given.pop(
        "policy", next((_POLICY_OF[key] for key in given if key in _POLICY_OF), inherited.name)
    ).lower()
    if policy not in GOAL_TYPES:
        raise InputError(f"policy must be one of {', '.join(GOAL_TYPES)}, and is {policy!r}")
    for key in given:
        if _POLICY_OF[key] != policy:
            raise InputError(f"{key} belongs to policy {_POLICY_OF[key]}, and the policy is {policy}")
    values = (asdict(inherited) if inherited.name == policy else {}) | given
    for field in fields(GOAL_TYPES[policy]):
        if field.default is MISSING and field.name not in values:
            raise InputError(f"policy {policy} needs {field.name} (--{field.name.replace('_', '-')})")
    if "cost_curve" in values:
        values["cost_curve"] = tuple((watts, cost) for watts, cost in values["cost_curve"])
    return GOAL_TYPES[policy](**values)


def goal_spec(goal: Goal) -> dict[str, Any]:
    """Return what :func:`make_goal` turns back into ``goal``."""
    return {"policy": goal.name, **asdict(goal)}


def describe_goal(goal: Goal) -> str:
    """Return the goal in a few words."""
    match goal:
        case Save():
            return f"save, serving {100 * goal.serve_share:g} %"
        case Balance():
            return f"bp, delta {goal.delta:g}{' on a cost curve' if goal.cost_curve else ''}"
        case Cap():
            return f"sbp, cap {goal.power_cap_w:g} W"


def power_cap_w(goal: Goal) -> float | None:
    """Return the goal's cap, if it has one."""
    return goal.power_cap_w if isinstance(goal, Cap) else None
