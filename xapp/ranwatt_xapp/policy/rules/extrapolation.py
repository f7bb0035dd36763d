"""Keeps each knob near the levels at which power has been measured, since the prior may be wrong."""

import bisect
import math
from collections.abc import Iterator, Sequence
from typing import Final

from ranwatt_xapp.policy.goals import Goal
from ranwatt_xapp.policy.models.cell import CellModel
from ranwatt_xapp.policy.models.power import PILOTS
from ranwatt_xapp.policy.rules.knob_range import KnobRange

STEPS: Final = 8
"""A clock, or a user's own knob, takes at least this many steps to cross its whole range."""
FACTOR: Final = 1.8
"""Under a power cap, airtime and radiated power may grow to this many times the most that was measured."""
TX_STEP: Final = 0.1
"""TX power may also grow by this share of nominal, so that it reaches a far UE before the link times out."""
LARGEST_AMPLIFIER: Final = 3.5
"""An amplifier at full output is taken to add at most this many times the power read, ten times its prior."""
MAX_STEP_UP_DB: Final = 3.0
"""Where TX power must rise step by step, one period may double it."""


def extrapolation_ranges(
    cell: CellModel, goal: Goal, room: float, *, baseline_is_safe: bool
) -> Iterator[KnobRange]:
    """Yield ranges that let a clock or a user's own knob go one step past the levels measured so far.

    Under a power cap, TX power also rises gradually, as does airtime until the baseline is in the safe set.

    :param room: the share by which the cap exceeds the latest reading, while the next is awaited, or else 0.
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
    links, airtimes = ("dl_airtime", "ul_airtime"), {}
    for knob in () if baseline_is_safe else links:
        most = max(measured[each][1] for each in (links if space.shared_airtime else (knob,)))
        airtimes[knob] = _after(space[knob], FACTOR * most)
        yield KnobRange(knob, reason, high=airtimes[knob])
    gain = FACTOR * 10 ** (measured["tx_power_db"][1] / 10) + _tx_step(airtimes.get("dl_airtime", 1), room)
    yield KnobRange("tx_power_db", reason, high=_after(space.tx_power_db, 10 * math.log10(gain)))


def stepwise_rise(levels_db: Sequence[float], now_db: float) -> KnobRange:
    """Return the range in which TX power rises by at most :data:`MAX_STEP_UP_DB`, or by one level."""
    high_db = max(now_db + MAX_STEP_UP_DB, _after(levels_db, now_db))
    return KnobRange("tx_power_db", "TX power rises step by step, since the cap is tight", high=high_db)


def _tx_step(airtime: float, room: float) -> float:
    """Return the share of nominal by which TX power may grow under a downlink airtime cap.

    A step adds step·(PILOTS + airtime) to the amplifier's output. So a low airtime cap allows a larger step
    than :data:`TX_STEP` for the same output, as far as the largest amplifier would still fit the ``room``.
    """
    output = min(TX_STEP * (PILOTS + 1), room / LARGEST_AMPLIFIER)
    return max(TX_STEP, output / (PILOTS + airtime))


def _after(levels: Sequence[float], level: float) -> float:
    return levels[min(bisect.bisect_right(levels, level), len(levels) - 1)]
