"""Conversions between a goal and its protobuf form."""

from ranwatt_common.errors import InputError
from ranwatt_proto import operator_pb2
from ranwatt_xapp.goal_spec import goal_spec, make_goal
from ranwatt_xapp.policy import Goal


def encode_goal(goal: Goal) -> operator_pb2.Goal:
    spec = goal_spec(goal)
    points = [operator_pb2.CostPoint(power_w=watts, cost=cost) for watts, cost in spec.pop("cost_curve", ())]
    return operator_pb2.Goal(**spec, cost_curve=points)


def decode_goal(message: operator_pb2.Goal) -> Goal:
    """:raises InputError: if the fields do not make one goal."""
    spec = {field.name: value for field, value in message.ListFields()}
    if not spec:
        raise InputError("goal needs a policy or one of its parameters")
    return make_goal(
        spec | {"cost_curve": [(point.power_w, point.cost) for point in message.cost_curve] or None}
    )
