"""Decides which of a site's cells sleep by load. It is a slower loop than that of the knobs.

Let x be the speed that the site's users lose with some cells asleep, over the loss that the goal allows.
Two CUSUM tests (Page, 1954) find the moments at which the mean of x crosses 1::

    sleep when  max over t₀ of ∫ (1 − x) dt   exceeds 15 s × 2^(the cell's sleeps in 24 h), plus its wake time
    wake  when  max over t₀ of ∫ (x − 1) dt   exceeds 5 minutes, or at once when x exceeds 1.5

Bursts come too fast for any forecast. So the allowed loss shrinks while x has exceeded 1.5 more often than
it may, which is adaptive conformal inference (Gibbs and Candès, NeurIPS 2021).
"""

import math
from collections.abc import Mapping, Sequence
from typing import Final, NamedTuple

import numpy as np

from ranwatt_common.messages import Report, Setup
from ranwatt_common.radio.speed import (
    LOAD_PERIODS,
    download_speed_bps,
    served_load_bps,
    serving_cells,
    site_speed_share,
)
from ranwatt_xapp.policy.covered_cell import DAY_S, MAX_SLEEPS_A_DAY, CoveredCell
from ranwatt_xapp.policy.goals import Goal
from ranwatt_xapp.policy.models.own_load import LOAD_S, OwnLoads
from ranwatt_xapp.policy.models.site import SiteModel
from ranwatt_xapp.policy.numerics import Array, Mask
from ranwatt_xapp.policy.objectives import LeastPower

SEVERE: Final = 1.5
"""A loss of speed is severe if it exceeds this many times the allowed loss."""
FULL: Final = 0.9
"""A cover that stays this full counts as a severe loss, whatever the speed. TCP keeps a link under 100 %."""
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
FIRST_AWAKE_S: Final = 1200.0
"""A new site stays awake for 25 periods, or this long if that is less. Its saving is judged against them."""
SILENT_S: Final = 3.0
"""A cell whose load has been unknown for this long may have gone."""


class SleepPlan(NamedTuple):
    """For each cell of a site, whether it is to be awake in the next period, and why."""

    awake: list[bool]
    reasons: Mapping[int, str]
    """By index, for the cells that have a cover and a way to sleep, and whose state was not ordered."""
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
        self._sleepers = [
            CoveredCell(setup, at, self.covers[at])
            for at, setup in enumerate(setups)
            if setup.can_sleep and setup.covered_by
        ]
        self._loads, self._capacities_bps = OwnLoads(setups), np.ones((2, len(setups)))
        self._cusums_s = np.zeros(len(setups) + 1)
        """For each number of sleeping cells, the evidence for changing to it or for leaving it."""
        self._elapsed_s = self._debt_s = 0.0
        self._estimates_due = 0
        self._peaks_are_known = all(k.carrier[k.name].peak_is_known for c in site.cells for k in c.links)

    def observe(self, reports: Sequence[Report | None]) -> None:
        """Take in a period, after the site's models have."""
        if not self._sleepers:
            return
        cells = self._site.cells
        # A link that has just filled shows its real capacity, which may be far under the prior's.
        filled = any(link.congested_periods == 2 for cell in cells if cell.awake for link in cell.links)
        if filled or self._site.periods >= self._estimates_due:
            self._estimate()
        self._loads.observe(reports, [cell.awake for cell in cells], self._capacities_bps)
        for each in self._sleepers:
            cover = None if each.cover is None else reports[each.cover]
            each.observe(reports[each.index], cover, served=cells[each.index].awake)
        # After a backlog of reports, the smoothed load speaks for its own span alone.
        self._elapsed_s = min(self._elapsed_s + self._period_s, max(LOAD_S, self._period_s))

    def decide(self, goal: Goal, orders: Mapping[int, bool]) -> SleepPlan:
        """Return the next period's plan. ``orders`` says, by index, which cells must be awake or asleep."""
        awake = [orders.get(at, True) or not setup.can_sleep for at, setup in enumerate(self._setups)]
        if not self._sleepers:
            return SleepPlan(awake, {})
        unordered = [each for each in self._sleepers if each.index not in orders]
        reasons = {k.index: reason for k in unordered if (reason := self._hindrance(k, goal, awake))}
        ladder = sorted((each for each in unordered if each.index not in reasons), key=self._rank)

        # Row k has the ladder's first k cells asleep, and the last row has the cells that serve now.
        sets = np.tile(awake, (len(ladder) + 2, 1))
        for row, each in enumerate(ladder, 1):
            sets[row:, each.index] = False
        sets[-1] = [cell.awake for cell in self._site.cells]
        kept, fullness = self._forecast(sets)
        losses = np.maximum((1 - kept) / max(1 - goal.speed_share, 1e-9), SEVERE * fullness / FULL)
        allowed = self._allowed_share(severe=losses[-1] > SEVERE and all(awake))
        count, self._elapsed_s = self._count_asleep(ladder, losses[:-1] / allowed), 0.0

        for row, each in enumerate(ladder, 1):
            shown = max(row, count)
            reasons[each.index] = _reason(kept[shown], fullness[shown], goal, asleep=row <= count)
            if row > count and not self._peaks_are_known:
                reasons[each.index] += "; that is a cautious estimate, as a cell declares no peak rate"
        return SleepPlan(sets[count].tolist(), reasons, float(kept[count]))

    def _estimate(self) -> None:
        """Update each link's baseline capacity, and the speed that each cell's sleep loses for a watt."""
        site = self._site
        site.learn()
        self._capacities_bps = np.array([[k.baseline_capacity_bps() for k in c.links] for c in site.cells]).T
        kept, _ = self._forecast(np.array([np.arange(len(site.cells)) != k.index for k in self._sleepers]))
        for each, share in zip(self._sleepers, kept.tolist(), strict=True):
            each.loss_per_w = max(1 - share, 1e-6) / site.power.fixed_w(site.cells[each.index])
        self._estimates_due = site.periods + min(site.periods // 4 + 1, LOAD_PERIODS)

    def _hindrance(self, sleeper: CoveredCell, goal: Goal, awake: Sequence[bool]) -> str | None:
        """Return why a cell must be awake whatever the load is, if it must."""
        cells, at, cover, name = self._site.cells, sleeper.index, sleeper.cover, sleeper.setup.covered_by
        if at in self.covers:
            return "it covers another cell"
        if not (goal.speed_share or isinstance(goal.objective, LeastPower)):
            return "the goal has no speed_share"
        if cover is None:
            return f"its cover {name!r} is not in the site"
        for each in (cover, at) if cells[at].awake else (cover,):
            if self._loads.unknown_s[each] >= SILENT_S:
                return f"the load of {self._setups[each].cell_id!r} is unknown"
        if not (awake[cover] and cells[cover].awake):
            return f"its cover {name!r} is not awake"
        if sleeper.strands_ues:
            return f"its UEs did not reach {name!r} when it last slept"
        if cells[at].to_be_awake and not cells[at].awake:
            return "it is waking"
        if cells[at].to_be_awake and sleeper.sleeps >= MAX_SLEEPS_A_DAY:
            return f"it has slept {MAX_SLEEPS_A_DAY} times in 24 hours"
        return None

    def _rank(self, sleeper: CoveredCell) -> tuple[bool, float]:
        """Return a cell's place in the order in which cells sleep. Those that are asleep come first.

        Among cells that are about alike, the one with the most sleeps left is the next to sleep or to wake.
        """
        awake, wear = self._site.cells[sleeper.index].to_be_awake, 1 + sleeper.sleeps / MAX_SLEEPS_A_DAY
        return awake, sleeper.loss_per_w * (wear if awake else 1 / wear)

    def _forecast(self, sets: Mask) -> tuple[Array, Array]:
        """Return, for each set of awake cells, the share of speed kept and the utilisation of the covers.

        Each is for the link and cover where it is worst, with the awake cells at their baselines.
        """
        own_bps, capacities_bps = self._loads.bps, self._capacities_bps
        serving = serving_cells(self._setups, sets)[:, None]
        load_bps = served_load_bps(own_bps, serving)
        speeds_bps = download_speed_bps(capacities_bps, np.concatenate([[own_bps], load_bps]))
        kept = site_speed_share(own_bps, speeds_bps[1:], speeds_bps[0], serving)
        covering = served_load_bps(1.0 * ~sets[:, None], serving) > 0
        utilisation = covering * served_load_bps(self._loads.lasting_bps, serving) / capacities_bps
        return kept.min(axis=1), utilisation.max(axis=(1, 2))

    def _allowed_share(self, *, severe: bool) -> float:
        """Return the share of the goal's allowed loss that sleep may use, given the severe losses so far."""
        self._debt_s += self._elapsed_s * (severe - SEVERE_SHARE)
        self._debt_s = min(max(self._debt_s, -SEVERE_SHARE * DAY_S), 2 * DEBT_S)  # Savings last for a day.
        return math.exp(-max(self._debt_s, 0) / DEBT_S)

    def _count_asleep(self, ladder: Sequence[CoveredCell], losses: Array) -> int:
        """Return how many of the ``ladder``'s first cells sleep, given the loss x for each such number."""
        count = before = sum(not self._site.cells[each.index].to_be_awake for each in ladder)
        cusums_s = self._cusums_s[: len(losses)]
        cusums_s += self._elapsed_s * np.where(np.arange(len(losses)) <= count, losses - 1, 1 - losses)
        np.maximum(cusums_s, 0, out=cusums_s)
        while count and (losses[count] > SEVERE or cusums_s[count] > EXCESS_LOSS_S):
            count -= 1
        measured = self._site.periods >= min(LOAD_PERIODS, FIRST_AWAKE_S / self._period_s)
        for each in ladder[count:] if measured and count == before else ():
            if losses[count + 1] >= 1 or cusums_s[count + 1] <= PATIENCE_S * 2**each.sleeps + each.wake_s:
                break
            count += 1
        cusums_s[min(count, before) + 1 : max(count, before) + 1] = 0
        return count


def _reason(kept: float, utilisation: float, goal: Goal, *, asleep: bool) -> str:
    """Return why a cell is asleep or awake, given the speed kept and its cover's utilisation without it."""
    if asleep:
        return f"the site's users keep {kept:.0%} of their speed without it"
    if SEVERE * utilisation >= FULL:
        return f"without it, its cover would be {min(utilisation, 1):.0%} full"
    too_soon = ", but the load has not been low for long" if kept >= goal.speed_share else ""
    return f"without it, the site's users would keep {kept:.0%} of their speed{too_soon}"
