"""Conversions between the plain messages and their protobuf form."""

import math
from dataclasses import asdict, fields
from functools import cache
from typing import Any

from google.protobuf.descriptor import Descriptor
from google.protobuf.message import Message

from ranwatt_common.actions import KNOBS, Action, ActionSpace
from ranwatt_common.errors import InputError
from ranwatt_common.messages import Control, Link, Processing, Report, Setup
from ranwatt_proto import e2_pb2


def encode_setup(setup: Setup) -> e2_pb2.Setup:
    values = asdict(setup)
    values["actions"]["more"] = [
        {"name": name, "levels": levels} for name, levels in setup.actions.more.items()
    ]
    return e2_pb2.Setup(**values)


def encode_report(report: Report) -> e2_pb2.Report:
    values = asdict(report)
    if report.processing == Processing():
        del values["processing"]
    return e2_pb2.Report(**values)


def encode_action(action: Action) -> e2_pb2.Action:
    return e2_pb2.Action(**{knob: getattr(action, knob) for knob in KNOBS}, more=action.more)


def encode_control(control: Control) -> e2_pb2.Control:
    action, fallback = encode_action(control.action), encode_action(control.fallback)
    return e2_pb2.Control(
        sequence=control.sequence, action=action, fallback=fallback, valid_for_ms=control.valid_for_ms
    )


def decode_setup(message: e2_pb2.Setup) -> Setup:
    """:raises InputError: starting with the path of the field that is unusable."""
    if not message.HasField("actions"):
        raise InputError("actions is required")
    try:
        levels: dict[str, Any] = {knob: tuple(getattr(message.actions, knob)) for knob in KNOBS}
        more = {knob.name: tuple(knob.levels) for knob in message.actions.more}
        if len(more) < len(message.actions.more):
            raise InputError("more names a knob twice")
        actions = ActionSpace(**levels, shared_airtime=message.actions.shared_airtime, more=more)
    except InputError as error:
        raise InputError(f"actions.{error}") from None
    nested: dict[str, Any] = {
        "actions": actions,
        "baseline": _require_action(message.baseline, "baseline") if message.HasField("baseline") else None,
        "initial_safe": tuple(
            _on_levels(_require_action(action, f"initial_safe[{index}]"), actions)
            for index, action in enumerate(message.initial_safe)
        ),
    }
    return Setup(**_values(message, Setup) | nested)


def decode_report(message: e2_pb2.Report) -> Report:
    """Return the Report as it was sent, impossible values included. An incomplete action is unknown."""
    applied = _values(message.applied, Action)
    nested: dict[str, Any] = {
        "applied": Action(**applied) if applied.keys() >= set(KNOBS) else None,
        "downlink": Link(**_values(message.downlink, Link)),
        "uplink": Link(**_values(message.uplink, Link)),
        "processing": Processing(**_values(message.processing, Processing)),
    }
    return Report(**_values(message, Report) | nested)


def decode_control(message: e2_pb2.Control) -> Control:
    """:raises InputError: if either action is incomplete."""
    return Control(
        message.sequence,
        _require_action(message.action, "action"),
        _require_action(message.fallback, "fallback"),
        message.valid_for_ms,
    )


def _values(message: Message, plain_type: type) -> dict[str, Any]:
    """Return the fields that ``message`` shares with a dataclass, leaving out those that are absent."""
    return {
        name: getattr(message, name)
        for name, may_be_absent in _shared_fields(message.DESCRIPTOR, plain_type)
        if not may_be_absent or message.HasField(name)
    }


@cache
def _shared_fields(descriptor: Descriptor, plain_type: type) -> list[tuple[str, bool]]:
    declared = descriptor.fields_by_name
    return [(field.name, declared[field.name].has_presence) for field in fields(plain_type)]


def _on_levels(action: Action, actions: ActionSpace) -> Action:
    """Forgive rounding: a client that declares the level 3 × 0.1 also means it by 0.3."""
    nearest = actions.nearest(action)
    alike = nearest.knobs == action.knobs and math.dist(nearest.levels(), action.levels()) < 1e-6
    return nearest if alike else action


def _require_action(message: e2_pb2.Action, path: str) -> Action:
    levels = _values(message, Action)
    for knob in KNOBS:
        if knob not in levels:
            raise InputError(f"{path}.{knob} is required")
    return Action(**levels)
