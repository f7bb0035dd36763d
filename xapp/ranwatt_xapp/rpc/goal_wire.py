"""Conversions between a goal's settings, by key, and the ``Goal`` message of ``operator.proto``."""

from collections.abc import Mapping
from typing import Any

from ranwatt_proto import operator_pb2


def encode_goal(values: Mapping[str, Any]) -> operator_pb2.Goal:
    """Return a message with the settings that are not ``None``. They need not make a whole goal."""
    given = {key: value for key, value in values.items() if value is not None}
    points = [operator_pb2.CostPoint(power_w=watts, cost=cost) for watts, cost in given.pop("cost_curve", ())]
    fields = operator_pb2.Goal.DESCRIPTOR.fields_by_name
    limits = {key: given.pop(key) for key in list(given) if key not in fields}
    return operator_pb2.Goal(**given, cost_curve=points, limits=limits)


def decode_goal(message: operator_pb2.Goal) -> dict[str, Any]:
    """Return the settings that the message holds, by key and not yet validated."""
    values = {field.name: value for field, value in message.ListFields() if field.name != "limits"}
    if message.cost_curve:
        values["cost_curve"] = [(point.power_w, point.cost) for point in message.cost_curve]
    return values | dict(message.limits)
