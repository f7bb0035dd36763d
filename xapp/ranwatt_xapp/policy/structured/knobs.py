"""Which levels are worth searching, and which knobs the node turns out to ignore."""

from collections.abc import Mapping
from typing import Final

import numpy as np

from ranwatt_common.actions import KNOBS, Action
from ranwatt_common.messages import Report, Ruler, Setup
from ranwatt_xapp.policy.numerics import Array

_IGNORED_PERIODS: Final = 3
_POWER_STEPS: Final = np.array([0, 1, 2, 4, 6, 9, 99])
_POWER_STEPS_DOWN: Final = np.array([-99, -6, -2])
_MANY_MCS_LEVELS: Final = 12
_MCS_STRIDE: Final = 5


class Knobs:
    """Compares what was asked for with what was applied."""

    def __init__(self, setup: Setup) -> None:
        self._setup = setup
        self._levels = dict(zip(KNOBS, map(np.array, setup.actions.levels()), strict=True))
        self._misses = dict.fromkeys(KNOBS, 0)
        self._periods = 0
        self.asked: Action | None = None
        self.applied = setup.uncontrolled
        """The latest action in force, as far as is known."""

    def observe(self, report: Report) -> None:
        self._periods += 1
        applied = report.applied
        if report.ruled_by not in (None, Ruler.XAPP):
            self.asked = None
        if applied is None:
            self.applied = self.asked if self.asked and not self.stuck() else self.applied
            return
        if self.asked is not None and not self._setup.observe_only:
            nearest = applied if applied == self.asked else self._setup.actions.nearest(applied)
            for knob in KNOBS:
                if getattr(applied, knob) != getattr(self.applied, knob):
                    self._misses[knob] = 0
                elif getattr(nearest, knob) != getattr(self.asked, knob):
                    self._misses[knob] += 1
        self.applied = applied

    def stuck(self) -> dict[str, float]:
        """Return the knobs that have not moved although asked to, with the levels that they are at."""
        return {
            knob: getattr(self.applied, knob) for knob, n in self._misses.items() if n >= _IGNORED_PERIODS
        }

    def within(self, ceilings: Mapping[str, float]) -> dict[str, Array]:
        """Return each knob's levels up to the first that is past its ceiling."""
        return {
            knob: levels[: levels.searchsorted(ceilings[knob], "right") + 1] if knob in ceilings else levels
            for knob, levels in self._levels.items()
        }

    def near_full_airtime(self, levels: Mapping[str, Array]) -> dict[str, Array]:
        """Return the levels with few airtime caps: the highest, that in force, and one other in turn."""
        fewer = dict(levels)
        for knob in ("dl_airtime", "ul_airtime"):
            caps = levels[knob]
            in_force = min(int(caps.searchsorted(getattr(self.applied, knob))), len(caps) - 1)
            fewer[knob] = caps[sorted({len(caps) - 1, in_force, self._periods % len(caps)})]
        return fewer

    def thinned(self, levels: Mapping[str, Array], least_power_db: float, *, below: bool) -> dict[str, Array]:
        """Return those of some levels that are to be searched in this period.

        TX power falls gradually anyway, so a few of its levels suffice: close together from the least that is
        safe, further apart from there to the highest and, if ``below``, down to the lowest. With each of
        those go the downlink MCS caps at the ends and near the one in force, and a fifth of the rest in turn.
        """
        powers_db, mcs = levels["tx_power_db"], levels["dl_mcs"]
        if len(powers_db) > len(_POWER_STEPS):
            steps = np.concatenate([_POWER_STEPS_DOWN, _POWER_STEPS]) if below else _POWER_STEPS
            at = powers_db.searchsorted(least_power_db - 1e-9) + steps
            powers_db = powers_db[sorted({min(max(index, 0), len(powers_db) - 1) for index in at.tolist()})]
            if len(mcs) > _MANY_MCS_LEVELS:
                searched = np.abs(mcs - self.applied.dl_mcs) <= 1
                searched[2 * self._periods % _MCS_STRIDE :: _MCS_STRIDE] = searched[[0, -1]] = True
                mcs = mcs[searched]
        return {**levels, "tx_power_db": powers_db, "dl_mcs": mcs}
