"""Goals as users give them, the same in flags, in TOML, over gRPC and in the store.

A table, the flags or an operator's order change only the settings that they name. A limit stays, also when
the policy changes, until its key is listed under ``unset``.
"""

from collections.abc import Collection, Mapping
from dataclasses import asdict
from typing import Any, Final, TypeAlias

from ranwatt_common.errors import InputError
from ranwatt_xapp.policy import Balance, Cap, Goal, Save
from ranwatt_xapp.policy.constraints import CONSTRAINTS

Spec: TypeAlias = Mapping[str, Any]
"""Settings under any of :func:`goal_keys`."""

GOAL_TYPES: Final[dict[str, type[Goal]]] = {"save": Save, "bp": Balance, "sbp": Cap}
_IMPLIED: Final = {"serve_share": "save", "delta": "bp", "cost_curve": "bp", "power_cap_w": "sbp"}
_REQUIRED: Final = {"bp": "delta", "sbp": "power_cap_w"}


def setting_keys() -> tuple[str, ...]:
    """Return the names of the policies' parameters and of the limits."""
    return tuple(dict.fromkeys((*_IMPLIED, *CONSTRAINTS)))


def goal_keys() -> tuple[str, ...]:
    """Return every key that :func:`make_goal` takes."""
    return ("policy", "unset", *setting_keys())


def make_goal(spec: Spec, inherited: Goal | None = None, named: Collection[str] = ()) -> Goal:
    """Return ``inherited``, or else the default goal, with the changes in ``spec``.

    :param spec: a value of ``None`` counts as left out.
    :param named: as for :func:`chosen_settings`.
    """
    given = {key: value for key, value in spec.items() if value is not None}
    inherited = inherited or Save()
    policy = policy_after(given, inherited)
    given.pop("policy", None)
    unset = given.pop("unset", ())
    for key in unset:
        if key not in setting_keys():
            raise InputError(f"unset takes any of {', '.join(setting_keys())}, and has {key!r}")
        if key in given:
            raise InputError(f"{key} cannot be both given and unset")
    for key in given:
        if not suits(key, policy):
            raise InputError(f"{key} belongs to policy {_IMPLIED[key]}, and the policy is {policy}")
    kept = chosen_settings(inherited, named)
    values = {key: value for key, value in kept.items() if suits(key, policy) and key not in unset} | given
    if (required := _REQUIRED.get(policy)) and required not in values:
        raise InputError(f"policy {policy} needs {required} (--{required.replace('_', '-')})")
    return GOAL_TYPES[policy](**values)


def policy_after(spec: Spec, goal: Goal) -> str:
    """Return the policy that ``spec`` names, or that its parameters imply, or else the goal's own."""
    implied = next((policy for key, policy in _IMPLIED.items() if key in spec), goal.name)
    if implied == "sbp" and goal.power_cap_w:  # A new size for an existing cap does not change the policy.
        implied = goal.name
    if implied == "sbp" and "power_cap_w" in spec.get("unset", ()):
        implied = "save"
    policy: str = spec.get("policy", implied).lower()
    if policy not in GOAL_TYPES:
        raise InputError(f"policy must be one of {', '.join(GOAL_TYPES)}, and is {policy!r}")
    return policy


def suits(key: str, policy: str) -> bool:
    """Tell whether a setting can be used under a policy. Every limit can."""
    return key in CONSTRAINTS or _IMPLIED.get(key, policy) == policy


def chosen_settings(goal: Goal, named: Collection[str] = ()) -> dict[str, Any]:
    """Return the goal's parameters and limits, except those that are only the defaults of its policy.

    :param named: the keys that a user has given. They count as chosen even if they equal the default.
    """
    usual = goal_spec(Save()) if goal.name == "save" else {"policy": goal.name, "speed_share": 0.0}
    return {key: value for key, value in goal_spec(goal).items() if key in named or value != usual.get(key)}


def goal_spec(goal: Goal) -> dict[str, Any]:
    """Return what :func:`make_goal` turns back into ``goal``."""
    objective: Any = goal.objective
    return {"policy": goal.name, **asdict(objective), "speed_share": goal.speed_share, **goal.limits}


def describe_goal(goal: Goal) -> str:
    """Return the goal in a few words."""
    return ", ".join(map(str, (goal.objective, *sorted(goal.constraints, key=lambda each: each.key))))
