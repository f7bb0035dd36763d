"""Decides which of a site's cells sleep by load. It is a slower loop than that of the knobs.

Let x be the speed that the site's users lose with some cells asleep, over the loss that the goal allows.
Two CUSUM tests (Page, 1954) find the moments at which the mean of x crosses 1::

    sleep when  max over t₀ of ∫ (1 − x) dt   exceeds 15 s × 2^(the cell's sleeps in 24 h), plus its wake time
    wake  when  max over t₀ of ∫ (x − 1) dt   exceeds 5 minutes, or at once when x exceeds 1.5

Bursts come too fast for any forecast. So the allowed loss shrinks while x has exceeded 1.5 more often than
it may, which is adaptive conformal inference (Gibbs and Candès, NeurIPS 2021).
"""

import math
from collections import deque
from collections.abc import Mapping, Sequence
from typing import Final, NamedTuple

import numpy as np

from ranwatt_common.guard.departures import FLOWING_BPS
from ranwatt_common.messages import Report, Setup
from ranwatt_common.radio.speed import (
    LOAD_PERIODS,
    download_speed_bps,
    served_load_bps,
    serving_cells,
    site_speed_share,
)
from ranwatt_xapp.policy.goals import Goal
from ranwatt_xapp.policy.models.own_load import OwnLoads
from ranwatt_xapp.policy.models.site import SiteModel
from ranwatt_xapp.policy.numerics import Array, Mask
from ranwatt_xapp.policy.objectives import LeastPower

DAY_S: Final = 86_400
MAX_SLEEPS_A_DAY: Final = 6
"""Each sleep interrupts the cell's users, and heats and cools its radio."""
SEVERE: Final = 1.5
"""A loss of speed is severe if it exceeds this many times the allowed loss. A full link counts as much."""
SEVERE_SHARE: Final = 0.009
"""The share of the time in which sleep may cause a severe loss. The promise to users is 1 %."""
DEBT_S: Final = 3 * SEVERE_SHARE * DAY_S
"""Severe time beyond that share shrinks the allowed loss by e for each three days' worth, and by e² at most.

A quicker response would follow single bursts, which say little about the next day.
"""
PATIENCE_S: Final = 15.0
"""A cell's first sleep in a day waits until users have left this many seconds' allowance of speed unused."""
EXCESS_LOSS_S: Final = 300.0
"""A cell wakes once users have lost this many seconds' allowance of speed more than they may."""
SILENT_S: Final = 3.0
"""A cell whose load has been unknown for this long may have gone."""
MOVE_S: Final = 60.0
"""A UE that can hear the cover has attached to it within this time, even after a failed re-establishment."""


class SleepPlan(NamedTuple):
    """For each cell of a site, whether it is to be awake in the next period, and why."""

    awake: list[bool]
    reasons: list[str | None]
    """``None`` for a cell that is not meant to sleep by load, or whose state was ordered."""
    speed_kept: float = 1.0
    """The share of their speed that the site's users keep if every awake cell is at its baseline."""


class SleepPlanner:
    """Puts cells to sleep in the order of the speed lost for each watt saved, and wakes them in reverse.

    :param setups: the cells, as their nodes declare them.
    """

    def __init__(self, site: SiteModel, setups: Sequence[Setup]) -> None:
        self._site, self._setups, self._period_s = site, setups, setups[0].period_ms / 1000
        index = {setup.cell_id: at for at, setup in enumerate(setups)}
        self.covers = [index.get(setup.covered_by or "") for setup in setups]
        """The index of each cell's cover, or ``None`` if it has none in the site."""
        self._sleepers = [at for at, setup in enumerate(setups) if setup.can_sleep and setup.covered_by]
        self._loads = OwnLoads(setups)
        self._awake, self._served = [True] * len(setups), [True] * len(setups)
        self._slept_at_s = [deque[float](maxlen=MAX_SLEEPS_A_DAY) for _ in setups]
        self._cusums_s = np.zeros(len(setups) + 1)
        """For each number of sleeping cells, the evidence that it is too many, or that it is not enough."""
        self._now_s = self._decided_s = self._debt_s = 0.0
        self._busy, self._moving = [False] * len(setups), set[int]()
        self._stranded_until_s = [-math.inf] * len(setups)
        self._has_ues = [True] * len(setups)
        self._capacities_bps: Array = np.ones((2, len(setups)))
        self._loss_per_w = dict.fromkeys(self._sleepers, 0.0)
        self._estimates_due = 0

    def observe(self, reports: Sequence[Report | None]) -> None:
        """Take in a period, after the site's models have."""
        if not self._sleepers:
            return
        self._now_s += self._period_s
        served = [cell.awake for cell in self._site.cells]
        if self._site.periods >= self._estimates_due:
            self._estimate()
        self._loads.observe(reports, served, self._capacities_bps)
        for at in self._sleepers:
            if self._served[at] and not served[at]:
                self._slept_at_s[at].append(self._now_s)
                self._moving |= {at} if self._busy[at] else set()
            if served[at] and (report := reports[at]):
                self._busy[at] = any((link.throughput_bps or 0) > FLOWING_BPS for link in report.links)
                self._has_ues[at] = report.ue_count != 0
        self._served = served
        self._follow_moves(reports)

    def decide(self, goal: Goal, orders: Mapping[int, bool]) -> SleepPlan:
        """Return the next period's plan. ``orders`` says, by index, which cells must be awake or asleep."""
        awake = [orders.get(at, True) or not setup.can_sleep for at, setup in enumerate(self._setups)]
        reasons: list[str | None] = [None] * len(awake)
        if self._sleepers:
            for at in (each for each in self._sleepers if each not in orders):
                reasons[at] = self._hindrance(at, goal, awake)
            free = [at for at in self._sleepers if at not in orders and not reasons[at]]
            kept = self._choose(goal, free, awake, reasons, ordered=not all(awake))
        self._awake, self._decided_s = awake, self._now_s
        return SleepPlan(awake, reasons, kept if self._sleepers else 1.0)

    def _estimate(self) -> None:
        """Update each link's baseline capacity, and the speed that each cell's sleep loses for a watt."""
        site = self._site
        site.learn()
        self._capacities_bps = np.array([[k.baseline_capacity_bps() for k in c.links] for c in site.cells]).T
        kept, _ = self._forecast(np.arange(len(site.cells)) != np.array(self._sleepers)[:, None])
        for at, share in zip(self._sleepers, kept.tolist(), strict=True):
            self._loss_per_w[at] = max(1 - share, 1e-6) / site.power.fixed_w(site.cells[at])
        self._estimates_due = site.periods + min(site.periods // 4 + 1, LOAD_PERIODS)

    def _follow_moves(self, reports: Sequence[Report | None]) -> None:
        """Notice a cell that had traffic when it fell asleep, and whose cover has had no UE since."""
        for at in list(self._moving):
            cover = self.covers[at]
            report = None if cover is None else reports[cover]
            if self._served[at] or not report or report.ue_count != 0:
                self._moving.remove(at)
            elif self._now_s - self._slept_at_s[at][-1] >= MOVE_S:
                self._moving.remove(at)
                self._stranded_until_s[at] = self._now_s + DAY_S

    def _hindrance(self, at: int, goal: Goal, awake: Sequence[bool]) -> str | None:
        """Return why a cell must be awake whatever the load is, if it must."""
        cover, name = self.covers[at], self._setups[at].covered_by
        unknown = self._loads.unknown_periods * self._period_s >= min(SILENT_S, self._now_s)
        if at in self.covers:
            return "it covers another cell"
        if not (goal.speed_share or isinstance(goal.objective, LeastPower)):
            return "the goal has no speed_share"
        if cover is None:
            return f"its cover {name!r} is not in the site"
        if unknown[cover] or (unknown[at] and self._served[at]):
            return f"the load of {name if unknown[cover] else self._setups[at].cell_id!r} is unknown"
        if not (awake[cover] and self._served[cover]):
            return f"its cover {name!r} is not awake"
        if self._now_s < self._stranded_until_s[at] and self._has_ues[at]:
            return f"its UEs did not reach {name!r} when it last slept"
        if self._awake[at] and not self._served[at]:
            return "it is waking"
        if self._awake[at] and self._sleeps(at) >= MAX_SLEEPS_A_DAY:
            return f"it has slept {MAX_SLEEPS_A_DAY} times in 24 hours"
        return None

    def _choose(
        self, goal: Goal, free: list[int], awake: list[bool], reasons: list[str | None], *, ordered: bool
    ) -> float:
        """Put some of the ``free`` cells to sleep in ``awake``. Return the share of speed that is kept."""
        order = sorted(free, key=self._rank)
        # Row k has the first k cells asleep, and the last row has the cells that serve now.
        sets = np.tile(awake, (len(order) + 2, 1))
        for count, at in enumerate(order, 1):
            sets[count:, at] = False
        sets[-1] = self._served
        kept, utilisation = self._forecast(sets)
        losses = np.maximum((1 - kept) / max(1 - goal.speed_share, 1e-9), SEVERE * utilisation)
        elapsed_s = self._now_s - self._decided_s
        losses = losses[:-1] / self._allowed_share(elapsed_s, severe=losses[-1] > SEVERE and not ordered)

        count = before = sum(not self._awake[at] for at in order)
        cusums_s = self._cusums_s[: len(losses)]
        cusums_s += elapsed_s * np.where(np.arange(len(losses)) <= count, losses - 1, 1 - losses)
        np.maximum(cusums_s, 0, out=cusums_s)
        while count and (losses[count] > SEVERE or cusums_s[count] > EXCESS_LOSS_S):
            count -= 1
        while before <= count < len(order) and losses[count + 1] < 1:
            if cusums_s[count + 1] <= self._patience_s(order[count]):
                break
            count += 1
        cusums_s[min(count, before) + 1 : max(count, before) + 1] = 0

        for position, at in enumerate(order):
            awake[at] = position >= count
            shown = max(position + 1, count)
            if not awake[at]:
                reasons[at] = f"the site's users keep {kept[count]:.0%} of their speed without it"
            elif SEVERE * utilisation[shown] >= 1:
                reasons[at] = f"without it, its cover would be {min(utilisation[shown], 1):.0%} full"
            else:
                soon = ", but the load has not been low for long" if kept[shown] >= goal.speed_share else ""
                reasons[at] = (
                    f"without it, the site's users would keep {kept[shown]:.0%} of their speed{soon}"
                )
        return float(kept[count])

    def _rank(self, at: int) -> tuple[bool, float]:
        """Return a cell's place in the order in which cells sleep. Those that are asleep come first.

        Among cells that are about alike, the one with the most sleeps left is the next to sleep or to wake.
        """
        wear = 1 + self._sleeps(at) / MAX_SLEEPS_A_DAY
        return self._awake[at], self._loss_per_w[at] * (wear if self._awake[at] else 1 / wear)

    def _forecast(self, sets: Mask) -> tuple[Array, Array]:
        """Return, for each set of awake cells, the share of speed kept and the load of the fullest cover.

        Each is for the link on which it is worse, with the awake cells at their baselines.
        """
        own_bps, capacities_bps = self._loads.bps, self._capacities_bps
        serving = serving_cells(self._setups, sets)[:, None]
        load_bps = served_load_bps(own_bps, serving)
        speeds_bps = download_speed_bps(capacities_bps, np.concatenate([[own_bps], load_bps]))
        kept = site_speed_share(own_bps, speeds_bps[1:], speeds_bps[0], serving)
        covering = served_load_bps(1.0 * ~sets[:, None], serving) > 0
        return kept.min(axis=1), (covering * load_bps / capacities_bps).max(axis=(1, 2))

    def _allowed_share(self, elapsed_s: float, *, severe: bool) -> float:
        """Return the share of the goal's allowed loss that sleep may use, given the severe losses so far."""
        self._debt_s += elapsed_s * (severe - SEVERE_SHARE)
        self._debt_s = min(max(self._debt_s, -SEVERE_SHARE * DAY_S), 2 * DEBT_S)  # Savings last for a day.
        return math.exp(-max(self._debt_s, 0) / DEBT_S)

    def _sleeps(self, at: int) -> int:
        return sum(self._now_s - slept_s < DAY_S for slept_s in self._slept_at_s[at])

    def _patience_s(self, at: int) -> float:
        """Return the evidence that a cell needs to sleep. A short sleep would not repay the time to wake."""
        site = self._setups[at].site
        return float(PATIENCE_S * 2 ** self._sleeps(at) + ((site and site.wake_ms) or 0) / 1000)
