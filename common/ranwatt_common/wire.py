"""Converts Setups, Reports and Controls between plain Python values and protobuf messages."""

import json
from dataclasses import asdict, astuple
from functools import lru_cache
from typing import Any, Final

from google.protobuf.message import Message

from ranwatt_common.actions import KNOBS, Action, ActionSpace
from ranwatt_common.errors import InputError
from ranwatt_common.measurements import PARTS
from ranwatt_common.messages import Control, Processing, Report, Setup, Site
from ranwatt_common.nr_setup import NrLink, NrSetup, TddPattern
from ranwatt_proto import e2_pb2

_RADIO_KNOBS: Final = frozenset(KNOBS)


def encode_setup(setup: Setup) -> e2_pb2.Setup:
    values = asdict(setup)
    values["actions"]["more"] = [
        {"name": name, "levels": levels} for name, levels in setup.actions.more.items()
    ]
    return e2_pb2.Setup(**values)


def encode_report(report: Report) -> e2_pb2.Report:
    nested: dict[str, Any] = {
        "applied": report.applied and encode_action(report.applied),
        "downlink": _fields(report.downlink),
        "uplink": _fields(report.uplink),
        "processing": None if report.processing == Processing() else _fields(report.processing),
    }
    return e2_pb2.Report(**_fields(report) | nested)


def encode_action(action: Action) -> e2_pb2.Action:
    return e2_pb2.Action(**{knob: getattr(action, knob) for knob in KNOBS}, more=action.more)


def encode_control(control: Control) -> e2_pb2.Control:
    action, fallback = encode_action(control.action), encode_action(control.fallback)
    return e2_pb2.Control(
        sequence=control.sequence, action=action, fallback=fallback, valid_for_ms=control.valid_for_ms
    )


def decode_setup(message: e2_pb2.Setup) -> Setup:
    """Convert a protobuf Setup. An :class:`InputError` starts with the path of the field that is unusable."""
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
    site: dict[str, Any] = {"site_id": "", **_values(message.site)}
    nested: dict[str, Any] = {
        "cell_id": message.cell_id,
        "period_ms": message.period_ms,
        "actions": actions,
        "site": Site(**site) if message.HasField("site") else None,
        "nr": _decode_nr(message.nr) if message.HasField("nr") else None,
        "baseline": _require_action(message.baseline, "baseline") if message.HasField("baseline") else None,
        "initial_safe": tuple(
            actions.snap(_require_action(action, f"initial_safe[{index}]"))
            for index, action in enumerate(message.initial_safe)
        ),
    }
    return Setup(**_values(message) | nested)


def _decode_nr(message: e2_pb2.NrSetup) -> NrSetup:
    """Convert a protobuf NrSetup. With a subcarrier spacing, no TDD pattern means FDD."""
    try:
        tdd = tuple(TddPattern(p.period_slots, p.dl_slots, p.ul_slots, p.dl_symbols) for p in message.tdd)
        scs_khz = message.scs_khz if message.HasField("scs_khz") else None
        links = NrLink(**_values(message.downlink)), NrLink(**_values(message.uplink))
        return NrSetup(scs_khz, tdd if tdd or scs_khz else None, *links)
    except InputError as error:
        raise InputError(f"nr: {error}") from None


@lru_cache(maxsize=256)
def nr_to_text(nr: NrSetup | None) -> str | None:
    """Return NR settings as nested JSON lists. The text is short, because every stored period has it."""
    return None if nr is None else json.dumps(astuple(nr), separators=(",", ":"))


def nr_from_text(text: str | None) -> NrSetup | None:
    """Read the text of :func:`nr_to_text`, or raise :class:`InputError`."""
    if not text:
        return None
    try:
        scs_khz, tdd, downlink, uplink = json.loads(text)
        patterns = None if tdd is None else tuple(TddPattern(*each) for each in tdd)
        return NrSetup(scs_khz, patterns, NrLink(*downlink), NrLink(*uplink))
    except (InputError, ValueError, TypeError, RecursionError) as error:
        raise InputError(f"nr is not an NR carrier's settings: {error}") from None


def decode_report(message: e2_pb2.Report) -> Report:
    """Convert a protobuf Report without checking its values. An incomplete action becomes ``None``."""
    values = _values(message)
    values.setdefault("sequence", 0)
    if "applied" in values:
        levels = _values(values["applied"])
        values["applied"] = Action(**levels) if levels.keys() >= _RADIO_KNOBS else None
    for part, (record, _) in PARTS.items():
        if part in values:
            values[part] = record(**_values(values[part]))
    return Report(**values)


def decode_control(message: e2_pb2.Control) -> Control:
    """Convert a protobuf Control. Raise :class:`InputError` if its action or fallback lacks a radio knob."""
    return Control(
        message.sequence,
        _require_action(message.action, "action"),
        _require_action(message.fallback, "fallback"),
        message.valid_for_ms,
    )


def _fields(record: Any) -> dict[str, Any]:
    return {name: getattr(record, name) for name in record.__slots__}


def _values(message: Message) -> dict[str, Any]:
    """Return the fields that are present in a protobuf message. A non-optional 0 or "" counts as absent."""
    return {field.name: value for field, value in message.ListFields()}


def _require_action(message: e2_pb2.Action, path: str) -> Action:
    levels = _values(message)
    for knob in KNOBS:
        if knob not in levels:
            raise InputError(f"{path}.{knob} is required")
    return Action(**levels)
