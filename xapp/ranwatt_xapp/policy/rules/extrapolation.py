"""Keeps each knob near the levels at which power has been measured, since the prior may be wrong."""

import bisect
import math
from collections.abc import Iterator, Sequence
from typing import Final

from ranwatt_xapp.policy.goals import Goal
from ranwatt_xapp.policy.models.cell import CellModel
from ranwatt_xapp.policy.rules.knob_range import KnobRange

STEPS: Final = 8
"""A clock, or a user's own knob, takes at least this many steps to cross its whole range."""
FACTOR: Final = 1.8
"""Under a power cap, airtime and radiated power may grow to this many times the most that was measured."""
TX_STEP: Final = 0.1
"""TX power may also grow by this share of nominal, so that it reaches a far UE before the link times out."""


def extrapolation_ranges(cell: CellModel, goal: Goal, *, baseline_is_safe: bool) -> Iterator[KnobRange]:
    """Yield ranges that let a clock or a user's own knob go one step past the levels measured so far.

    Under a power cap, TX power also rises gradually, as does airtime until the baseline is in the safe set.
    """
    space, measured = cell.setup.actions, cell.measured
    reason = "no further than a step past what has been measured"
    for knob in space.more.keys() & measured.keys():
        low, high = measured[knob]
        levels, step = space[knob], math.ceil(len(space[knob]) / STEPS)
        lowest = max(bisect.bisect_left(levels, low) - step, 0)
        highest = min(bisect.bisect_right(levels, high) - 1 + step, len(levels) - 1)
        yield KnobRange(knob, reason, levels[lowest], levels[highest])
    if not (goal.supply_limited and measured):
        return
    most_db = 10 * math.log10(FACTOR * 10 ** (measured["tx_power_db"][1] / 10) + TX_STEP)
    yield KnobRange("tx_power_db", reason, high=_after(space.tx_power_db, most_db))
    links = "dl_airtime", "ul_airtime"
    for knob in () if baseline_is_safe else links:
        most = max(measured[each][1] for each in (links if space.shared_airtime else (knob,)))
        yield KnobRange(knob, reason, high=_after(space[knob], FACTOR * most))


def _after(levels: Sequence[float], level: float) -> float:
    return levels[min(bisect.bisect_right(levels, level), len(levels) - 1)]
