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
FACTOR: Final = 1.8
TX_STEP: Final = 0.1
"""A share of nominal TX power. With it a far UE is reached before its link times out."""


def extrapolation(cell: CellModel, goal: Goal, *, baseline_is_safe: bool) -> Iterator[Limit]:
    """An extra knob goes one step past the levels measured, as nothing says which way is safe.

    Under a cap, settings rise gradually. Airtime may reach the first level above 1.8 times the most measured,
    until the whole baseline is known to be safe. So may TX power, with a tenth of its nominal value added.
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
    most_db = 10 * math.log10(FACTOR * 10 ** (measured["tx_power_db"][1] / 10) + TX_STEP)
    yield Limit("tx_power_db", reason, high=_after(space.tx_power_db, most_db))
    links = "dl_airtime", "ul_airtime"
    for knob in () if baseline_is_safe else links:
        most = max(measured[each][1] for each in (links if space.shared_airtime else (knob,)))
        yield Limit(knob, reason, high=_after(space[knob], FACTOR * most))


def _after(levels: Sequence[float], level: float) -> float:
    return levels[min(bisect.bisect_right(levels, level), len(levels) - 1)]
