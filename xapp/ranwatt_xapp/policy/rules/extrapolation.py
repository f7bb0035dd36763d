"""No prior is trusted far beyond what has been measured."""

import bisect
import math
from collections.abc import Iterator, Sequence
from typing import Final

from ranwatt_xapp.policy.forecast import Forecast
from ranwatt_xapp.policy.rules.base import Limit

STEPS: Final = 8
"""In which a further knob crosses its range, at least."""
REACH: Final = 1.8
REACH_DB: Final = 2.5
"""About the same factor, on the airtime and on the TX power."""


class Extrapolation:
    """A further knob goes one step past those measured, as nothing says which way is safe.

    Under a cap, TX power and the airtimes go one level past :data:`REACH` times the most measured.
    The airtimes are free once the whole baseline is known to be within the cap.
    """

    def restrict(self, uncontrolled: Forecast) -> Iterator[Limit]:
        space, measured = uncontrolled.cell.setup.actions, uncontrolled.cell.measured
        reason = "no further than a step past what has been measured"
        for knob in space.more.keys() & measured.keys():
            low, high = measured[knob]
            levels, step = space[knob], math.ceil(len(space[knob]) / STEPS)
            lowest = max(bisect.bisect_left(levels, low) - step, 0)
            highest = min(bisect.bisect_right(levels, high) - 1 + step, len(levels) - 1)
            yield Limit(knob, reason, levels[lowest], levels[highest])
        if uncontrolled.goal.power_cap_w is None or not measured:
            return
        most_db = _after(space.tx_power_db, measured["tx_power_db"][1] + REACH_DB)
        yield Limit("tx_power_db", reason, high=most_db)
        knobs = ("dl_airtime", "ul_airtime")
        most = {
            k: _after(space[k], REACH * max(measured[each][1] for each in (k, *space.tied))) for k in knobs
        }
        short = [knob for knob in knobs if most[knob] < space[knob][-1]]
        if short and not uncontrolled.proven:
            yield from (Limit(knob, reason, high=most[knob]) for knob in short)


def _after(levels: Sequence[float], level: float) -> float:
    return levels[min(bisect.bisect_right(levels, level), len(levels) - 1)]
