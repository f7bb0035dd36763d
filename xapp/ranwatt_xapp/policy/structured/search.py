"""Searches the two links apart, since only power joins them, and then their best few together."""

from collections.abc import Mapping
from dataclasses import dataclass, fields
from typing import Final, TypeAlias

import numpy as np
from numpy.typing import NDArray

from ranwatt_common.actions import Action
from ranwatt_xapp.policy.numerics import Array
from ranwatt_xapp.policy.structured.link import LinkState
from ranwatt_xapp.policy.structured.objectives import CapObjective, Objective
from ranwatt_xapp.policy.structured.options import Options
from ranwatt_xapp.policy.structured.power import PowerModel, Work

Indices: TypeAlias = NDArray[np.intp]

BELOW_FLOOR_COST: Final = 1e3
_BEST_FEW: Final = 4
_FRONT_POINTS: Final = 8
# A better channel means more bits to code, and a worse uplink more decoder passes.
_CQI_EXTREMES: Final = 2.5 * np.array([(1, 1, -1), (1, -1, 0)]).reshape(2, 3, 1, 1)


@dataclass(frozen=True, slots=True)
class Shortlist:
    """The joint candidates, as ``downlink x uplink`` arrays."""

    downlink: Options
    uplink: Options
    earnings: Array
    """Minus infinity where a pair is not an action."""
    cost: Array
    safe_share: float | None

    def action(self, flat: int) -> Action:
        row, column = divmod(flat, self.earnings.shape[1])
        down, up = self.downlink, self.uplink
        return Action(
            float(down.tx_power_db[row, 0]),
            int(down.mcs_cap[row, 0]),
            float(down.airtime_cap[row, 0]),
            int(up.mcs_cap[0, column]),
            float(up.airtime_cap[0, column]),
        )


@dataclass(frozen=True, slots=True)
class Search:
    """One period's search over some levels of each knob.

    :param floors: levels under which a knob is taken only if nothing else will do.
    :param anchor: the action whose other link stands in while one link's options are ranked.
    """

    links: tuple[LinkState, LinkState]
    power: PowerModel
    objective: Objective
    levels: Mapping[str, Array]
    floors: Mapping[str, float]
    anchor: Action
    shared_airtime: bool

    def shortlist(self) -> Shortlist:
        levels, anchor, objective = self.levels, self.anchor, self.objective
        down = Options.grid(self.links[0], levels["tx_power_db"], levels["dl_mcs"], levels["dl_airtime"])
        up = Options.grid(self.links[1], np.zeros(1), levels["ul_mcs"], levels["ul_airtime"])
        (down_earnings, down_work), (up_earnings, up_work) = objective.earnings(down), objective.earnings(up)
        down_earnings = down_earnings - self._below_floors(down, "dl")
        up_earnings = up_earnings - self._below_floors(up, "ul")

        down_now = down.nearest(anchor.tx_power_db, anchor.dl_mcs, anchor.dl_airtime)
        up_now = up.nearest(0.0, anchor.ul_mcs, anchor.ul_airtime)
        down_cost = self._cost(down.tx_power_db, down_work, _take(up_work, up.shape, up_now))
        up_cost = self._cost(down.take(down_now).tx_power_db, _take(down_work, down.shape, down_now), up_work)

        rows, columns = self._best(down_earnings, down_cost)[:, None], self._best(up_earnings, up_cost)[None]
        downs, ups = down.take(rows), up.take(columns)
        earnings = down_earnings.ravel()[rows] + up_earnings.ravel()[columns]
        if self.shared_airtime:
            earnings[downs.airtime_cap != ups.airtime_cap] = -np.inf
        if not isinstance(objective, CapObjective):
            works = _take(down_work, down.shape, rows), _take(up_work, up.shape, columns)
            return Shortlist(downs, ups, earnings, self._cost(downs.tx_power_db, *works), None)

        # The links' bounds add up but for their coupling, which is exact enough for counting.
        room_w = objective.goal.power_cap_w + down_cost.ravel()[down_now] - down_cost.ravel()
        safe_share = np.searchsorted(np.sort(up_cost, None), room_w, "right").mean() / up_cost.size
        return Shortlist(downs, ups, earnings, self.bound_w(downs, ups), float(safe_share))

    def bound_w(self, downlink: Options, uplink: Options) -> Array:
        """Return the bound on power whatever the next period's traffic and CQI, for 2-D options."""
        works = downlink.flat_out(_CQI_EXTREMES[0]), uplink.flat_out(_CQI_EXTREMES[1])
        return np.asarray(self._cost(downlink.tx_power_db, *works).max(0))

    def _cost(self, tx_power_db: Array, downlink: Work, uplink: Work) -> Array:
        return self.objective.cost(*self.power.predict(tx_power_db, downlink, uplink))

    def _below_floors(self, options: Options, link: str) -> Array:
        floors = self.floors
        power = np.maximum(floors["tx_power_db"] - options.tx_power_db, 0) if link == "dl" else 0
        mcs, airtime = (
            options.mcs_cap < floors[f"{link}_mcs"],
            options.airtime_cap < floors[f"{link}_airtime"],
        )
        return np.asarray(BELOW_FLOOR_COST * (power + mcs + airtime))

    def _best(self, earnings: Array, cost: Array) -> Indices:
        """Return the flat indices of one link's best options: for each airtime, if the links share it."""
        groups = earnings.shape[-1] if self.shared_airtime else 1
        earnings, cost = earnings.reshape(-1, groups), cost.reshape(-1, groups)
        if isinstance(self.objective, CapObjective):
            cap_w, points = self.objective.goal.power_cap_w, max(_FRONT_POINTS // groups, 2)
            return np.concatenate(
                [_front(earnings[:, at], cost[:, at], cap_w, points) * groups + at for at in range(groups)]
            )
        few = min(max(_BEST_FEW // groups, 1), len(cost))
        return (np.argpartition(cost - earnings, few - 1, axis=0)[:few] * groups + np.arange(groups)).ravel()


def _front(earnings: Array, cost_w: Array, cap_w: float, points: int) -> Indices:
    """Return options that no cheaper one out-earns: ``points`` evenly spread, and as many around the cap."""
    order = np.argsort(cost_w)
    best_yet = np.maximum.accumulate(earnings[order])
    front = order[np.flatnonzero(np.diff(best_yet, prepend=-np.inf) > 1e-4)]
    if len(front) <= 2 * points:
        return front
    around = np.searchsorted(cost_w[front], cap_w) + np.arange(-points, points // 2)
    spread = np.linspace(0, len(front) - 1, points).astype(np.intp)
    return front[np.union1d(spread, np.clip(around, 0, len(front) - 1))]


def _take(work: Work, shape: tuple[int, ...], flat: Indices) -> Work:
    """Return the work at some flat indices of a grid, along whose axes each array is either full or constant."""
    power, mcs, airtime = np.unravel_index(flat, shape)
    arrays = (getattr(work, field.name) for field in fields(work))
    return Work(*(a[power % a.shape[0], mcs % a.shape[1], airtime % a.shape[2]] for a in arrays))
