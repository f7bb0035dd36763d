"""No prior is trusted far beyond what has been measured."""

import bisect
import math
from collections.abc import Iterator, Sequence
from typing import Final

from ranwatt_xapp.policy.goals import Goal
from ranwatt_xapp.policy.models.cell import CellModel
from ranwatt_xapp.policy.rules.base import Limit

STEPS: Final = 8
"""An extra knob crosses its range in at least so many steps."""
AIRTIME_FACTOR: Final = 1.8
TX_STEP_DB: Final = 8.0
"""Two such steps reach nearly nominal power from the lowest, before a far UE's link has timed out."""


def extrapolation(cell: CellModel, goal: Goal, *, baseline_is_safe: bool) -> Iterator[Limit]:
    """An extra knob goes one step past the levels measured, as nothing says which way is safe.

    Under a cap, settings rise gradually. Airtime may reach the first level above 1.8 times the most measured,
    until the whole baseline is known to be safe, and TX power the first level more than 8 dB above it.
    """
    space, measured = cell.setup.actions, cell.measured
    reason = "no further than a step past what has been measured"
    for knob in space.more.keys() & measured.keys():
        low, high = measured[knob]
        levels, step = space[knob], math.ceil(len(space[knob]) / STEPS)
        lowest = max(bisect.bisect_left(levels, low) - step, 0)
        highest = min(bisect.bisect_right(levels, high) - 1 + step, len(levels) - 1)
        yield Limit(knob, reason, levels[lowest], levels[highest])
    if not (goal.supply_limited and measured):
        return
    yield Limit(
        "tx_power_db", reason, high=_after(space.tx_power_db, measured["tx_power_db"][1] + TX_STEP_DB)
    )
    links = "dl_airtime", "ul_airtime"
    for knob in () if baseline_is_safe else links:
        most = max(measured[each][1] for each in (links if space.shared_airtime else (knob,)))
        yield Limit(knob, reason, high=_after(space[knob], AIRTIME_FACTOR * most))


def _after(levels: Sequence[float], level: float) -> float:
    return levels[min(bisect.bisect_right(levels, level), len(levels) - 1)]
