"""Conversions between a goal and its protobuf form."""

from ranwatt_common.errors import InputError
from ranwatt_proto import operator_pb2
from ranwatt_xapp.goal_spec import goal_spec, make_goal
from ranwatt_xapp.policy import Goal
from ranwatt_xapp.policy.constraints import CONSTRAINTS


def encode_goal(goal: Goal) -> operator_pb2.Goal:
    spec = goal_spec(goal)
    points = [operator_pb2.CostPoint(power_w=watts, cost=cost) for watts, cost in spec.pop("cost_curve", ())]
    fields = operator_pb2.Goal.DESCRIPTOR.fields_by_name
    limits = {key: spec.pop(key) for key in list(spec) if key not in fields}
    return operator_pb2.Goal(**spec, cost_curve=points, limits=limits)


def decode_goal(message: operator_pb2.Goal) -> Goal:
    """:raises InputError: if the fields do not make one goal."""
    spec = {field.name: value for field, value in message.ListFields() if field.name != "limits"}
    if unknown := message.limits.keys() - CONSTRAINTS.keys():
        raise InputError(f"there is no constraint {min(unknown)!r}; these are: {', '.join(CONSTRAINTS)}")
    if not (spec or message.limits):
        raise InputError("goal needs a policy or one of its parameters")
    points = [(point.power_w, point.cost) for point in message.cost_curve]
    return make_goal(spec | dict(message.limits) | {"cost_curve": points or None})
