"""The order in which to set a cell's knobs, so that the host can always keep up with the radio."""

from collections.abc import Mapping
from typing import NamedTuple

from ranwatt_common.actions import Action
from ranwatt_common.knobs import Scope, knob_spec


class Stages(NamedTuple):
    """The levels of one action by knob, in three groups that must be set one after the other."""

    host_first: dict[str, float]
    """The host's knobs that stay or move towards their baseline, as a clock does when it rises."""
    radio: dict[str, float]
    host_last: dict[str, float]
    """The host's knobs that move away from their baseline. A clock may fall only if the radio's caps hold."""


def in_stages(wanted: Mapping[str, float], now: Mapping[str, float | None], baseline: Action) -> Stages:
    """Group the wanted levels so that clocks rise before the radio's caps change, and fall after.

    :param now: the level in force of each of the host's knobs, or ``None`` where that is unknown.
    """
    stages = Stages({}, {}, {})
    for knob, level in wanted.items():
        if knob_spec(knob).scope is not Scope.HOST:
            stages.radio[knob] = level
        elif moves_away(level, now[knob], baseline[knob]):
            stages.host_last[knob] = level
        else:
            stages.host_first[knob] = level
    return stages


def moves_away(level: float, before: float | None, baseline: float) -> bool:
    """Return whether a knob's step from ``before`` to ``level`` leads away from its baseline, or past it.

    From an unknown level, every step but the one to the baseline may do so.
    """
    before = baseline if before is None else before
    return not min(before, baseline) <= level <= max(before, baseline)
