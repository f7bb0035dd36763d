"""Searches the two links apart, since only power joins them, and then their best few together."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Final, TypeAlias

import numpy as np
from numpy.typing import NDArray

from ranwatt_common.actions import Action
from ranwatt_xapp.policy.numerics import Array
from ranwatt_xapp.policy.structured.link import LinkState
from ranwatt_xapp.policy.structured.objectives import CapObjective, Objective
from ranwatt_xapp.policy.structured.options import Options
from ranwatt_xapp.policy.structured.power import PowerModel, Work, join

Indices: TypeAlias = NDArray[np.intp]

BELOW_FLOOR_COST: Final = 1e3
_BEST_FEW: Final = 4
_FRONT_POINTS: Final = 8
# In sigmas of the next CQI: a better channel means more bits to code, and a worse uplink more decoder passes.
_CQI_EXTREMES: Final = 1.75 * np.array([(1, 1, -1), (1, -1, 0)]).reshape(2, 3, 1, 1, 1)


@dataclass(frozen=True, slots=True)
class Shortlist:
    """Whole actions, in arrays that broadcast to the shape of ``earnings``."""

    downlink: Options
    uplink: Options
    earnings: Array
    """Minus infinity where a pair of options is not an action."""
    cost: Array
    features: Array | None = None
    """Those of the work that the cost is for, where they are at hand."""
    safe_by_power: Array = field(default_factory=lambda: np.empty(0))
    """Under a cap, the share of the actions at each TX power searched whose bound is within it."""

    def pick(self, values: Array, flat: int) -> float:
        """Return one action's entry in an array that broadcasts like the options."""
        row, column = divmod(flat, self.earnings.shape[2])
        return float(values[0, row % values.shape[1], column % values.shape[2]])

    def action(self, flat: int) -> Action:
        down, up = self.downlink, self.uplink
        levels = down.tx_power_db, down.mcs_cap, down.airtime_cap, up.mcs_cap, up.airtime_cap
        power_db, dl_mcs, dl_airtime, ul_mcs, ul_airtime = (self.pick(knob, flat) for knob in levels)
        return Action(power_db, int(dl_mcs), dl_airtime, int(ul_mcs), ul_airtime)


@dataclass(frozen=True, slots=True)
class Search:
    """One period's search.

    :param floors: levels under which a knob is taken only if nothing else will do.
    """

    links: tuple[LinkState, LinkState]
    power: PowerModel
    objective: Objective
    floors: Mapping[str, float]

    def shortlist(self, levels: Mapping[str, Array], anchor: Action, *, shared_airtime: bool) -> Shortlist:
        """Return the most promising actions among some levels of each knob, and the one nearest ``anchor``.

        While one link's options are ranked, the other link is taken to be at the anchor.
        """
        objective, gp = self.objective, self.power.gp
        down = Options.grid(self.links[0], levels["tx_power_db"], levels["dl_mcs"], levels["dl_airtime"])
        up = Options.grid(self.links[1], np.zeros(1), levels["ul_mcs"], levels["ul_airtime"])
        (down_earnings, down_work), (up_earnings, up_work) = self._earnings(down), self._earnings(up)
        down_now = down.nearest(anchor.tx_power_db, anchor.dl_mcs, anchor.dl_airtime)
        up_now = up.nearest(0.0, anchor.ul_mcs, anchor.ul_airtime)
        down_features = self.power.downlink_features(down.tx_power_db, down_work).reshape(
            -1, down_earnings.size
        )
        up_features = self.power.uplink_features(up_work).reshape(-1, up_earnings.size)
        down_cost = objective.cost(gp, join(down_features, up_features[:, up_now, None])).reshape(down.shape)
        up_cost = objective.cost(gp, join(down_features[:, down_now, None], up_features)).reshape(up.shape)

        rows = np.append(self._best(down_earnings, down_cost, shared_airtime), down_now)[None, :, None]
        columns = np.append(self._best(up_earnings, up_cost, shared_airtime), up_now)[None, None, :]
        downs, ups = down.take(rows), up.take(columns)
        earnings = down_earnings.take(rows) + up_earnings.take(columns)
        if shared_airtime:
            earnings[downs.airtime_cap != ups.airtime_cap] = -np.inf
        if not isinstance(objective, CapObjective):
            features = join(down_features[:, rows], up_features[:, columns])
            return Shortlist(downs, ups, earnings, objective.cost(gp, features), features)

        # The links' bounds add up but for their coupling, which is exact enough for counting.
        room_w = objective.goal.power_cap_w + down_cost.take(down_now) - down_cost
        if shared_airtime:
            safe = (up_cost[0] <= room_w[:, :, None]).mean((1, 2, 3))
        else:
            safe = np.sort(up_cost, None).searchsorted(room_w, "right").mean((1, 2)) / up_cost.size
        return Shortlist(downs, ups, earnings, self._bound_w(downs, ups), safe_by_power=safe)

    def only(self, actions: Sequence[Action]) -> Shortlist:
        """Return a shortlist of given actions."""
        levels = np.array([action.levels() for action in actions]).T[:, None, :, None]
        down = Options.of(self.links[0], *levels[:3])
        up = Options.of(self.links[1], np.zeros_like(levels[0]), *levels[3:])
        (down_earnings, down_work), (up_earnings, up_work) = self._earnings(down), self._earnings(up)
        if isinstance(self.objective, CapObjective):
            return Shortlist(down, up, down_earnings + up_earnings, self._bound_w(down, up))
        cost = self._cost(down.tx_power_db, down_work, up_work)
        return Shortlist(down, up, down_earnings + up_earnings, cost)

    def _earnings(self, options: Options) -> tuple[Array, Work]:
        earnings, work = self.objective.earnings(options)
        # No MCS has a floor. TX power is ranked by how far below its own it lies.
        if options.link is self.links[1]:
            return earnings - BELOW_FLOOR_COST * (options.airtime_cap < self.floors["ul_airtime"]), work
        short_db = self.floors["tx_power_db"] - options.tx_power_db
        below = (options.airtime_cap < self.floors["dl_airtime"]) + (short_db > 1e-9) * (1 + short_db)
        return earnings - BELOW_FLOOR_COST * below, work

    def _cost(self, tx_power_db: Array, downlink: Work, uplink: Work) -> Array:
        return self.objective.cost(self.power.gp, self.power.features(tx_power_db, downlink, uplink))

    def _bound_w(self, downlink: Options, uplink: Options) -> Array:
        """Return the bound on power whatever the next period's traffic and CQI."""
        works = downlink.flat_out(_CQI_EXTREMES[0]), uplink.flat_out(_CQI_EXTREMES[1])
        return np.asarray(self._cost(downlink.tx_power_db, *works).max(0))

    def _best(self, earnings: Array, cost: Array, shared_airtime: bool) -> Indices:
        """Return the flat indices of one link's best options: for each airtime, if the links share it."""
        groups = earnings.shape[-1] if shared_airtime else 1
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
    order = cost_w.argsort()
    best_yet = np.maximum.accumulate(earnings[order])
    front: Indices = order[np.concatenate([[True], best_yet[1:] - best_yet[:-1] > 1e-4])]
    if len(front) <= 2 * points:
        return front
    last, at_cap = len(front) - 1, int(cost_w[front].searchsorted(cap_w))
    spread = (last * step // (points - 1) for step in range(points))
    around = range(max(at_cap - points, 0), min(at_cap + points // 2, len(front)))
    return front[sorted({*spread, *around})]
