"""Conversions between a goal and its protobuf form."""

from typing import Any

from ranwatt_common.errors import InputError
from ranwatt_proto import operator_pb2
from ranwatt_xapp.goal_spec import Spec, goal_spec, make_goal
from ranwatt_xapp.policy import Goal
from ranwatt_xapp.policy.constraints import CONSTRAINTS


def encode_spec(spec: Spec) -> operator_pb2.Goal:
    """Return the settings that are not ``None``, which need not make a whole goal."""
    given = {key: value for key, value in spec.items() if value is not None}
    points = [operator_pb2.CostPoint(power_w=watts, cost=cost) for watts, cost in given.pop("cost_curve", ())]
    fields = operator_pb2.Goal.DESCRIPTOR.fields_by_name
    limits = {key: given.pop(key) for key in list(given) if key not in fields}
    return operator_pb2.Goal(**given, cost_curve=points, limits=limits)


def decode_spec(message: operator_pb2.Goal) -> dict[str, Any]:
    """Return the settings that were sent.

    :raises InputError: if one is unknown.
    """
    spec = {field.name: value for field, value in message.ListFields() if field.name != "limits"}
    if unknown := message.limits.keys() - CONSTRAINTS.keys():
        raise InputError(f"there is no constraint {min(unknown)!r}; these are: {', '.join(CONSTRAINTS)}")
    if message.cost_curve:
        spec["cost_curve"] = [(point.power_w, point.cost) for point in message.cost_curve]
    return spec | dict(message.limits)


def encode_goal(goal: Goal) -> operator_pb2.Goal:
    return encode_spec(goal_spec(goal))


def decode_goal(message: operator_pb2.Goal) -> Goal:
    """:raises InputError: if the fields do not make one goal."""
    return make_goal(decode_spec(message))
