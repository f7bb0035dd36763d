"""The three goals as GP-UCB acquisition functions.

Each splits into what a link earns by itself, and what the two links' power then costs.
"""

from dataclasses import dataclass
from typing import ClassVar, Final, TypeAlias

import numpy as np

from ranwatt_xapp.policy.goals import Balance, Cap, Save
from ranwatt_xapp.policy.numerics import Array
from ranwatt_xapp.policy.structured.link import LinkState
from ranwatt_xapp.policy.structured.options import Options
from ranwatt_xapp.policy.structured.posterior import Spread
from ranwatt_xapp.policy.structured.power import Work

# An airtime cap that is not reached saves nothing, so of two equal actions the one with headroom is better.
_HEADROOM_VALUE: Final = 0.003
_SHORTFALL_COST: Final = 30.0


@dataclass(frozen=True, slots=True)
class BalanceObjective:
    """u = r(μ_ρ + √β·σ_ρ) − δ·B(μ_P − √β·σ_P)."""

    spread: ClassVar = Spread.RELATIVE
    goal: Balance
    explore_sigmas: float

    def earnings(self, options: Options) -> tuple[Array, Work]:
        """Return what each option earns, and the work by which its power is judged."""
        link = options.link
        share = options.share(self.explore_sigmas, link.planned_bps)
        earnings = link.demand.chance * np.log1p(share) + _HEADROOM_VALUE * options.airtime_cap
        return earnings, options.work(self.explore_sigmas, link.expected_bps * share)

    def cost(self, mean_w: Array, std_w: Array) -> Array:
        """Return what a power costs, in the unit of the earnings."""
        return self.goal.penalty(mean_w - self.explore_sigmas * std_w)


@dataclass(frozen=True, slots=True)
class CapObjective:
    """r(μ_ρ + √β·σ_ρ), subject to μ_P + β·σ_P ≤ P_max in a burst that fills both airtime caps.

    Its cost is that bound in watts, which is compared with the cap rather than subtracted.
    """

    spread: ClassVar = Spread.WARY
    goal: Cap
    explore_sigmas: float
    safety_sigmas: float

    def earnings(self, options: Options) -> tuple[Array, Work]:
        share = options.share(self.explore_sigmas, options.link.planned_bps)
        return options.link.demand.chance * np.log1p(share), options.flat_out()

    def cost(self, mean_w: Array, std_w: Array) -> Array:
        return mean_w + self.safety_sigmas * std_w


@dataclass(frozen=True, slots=True)
class SaveObjective:
    """−(μ_P − √β·σ_P) in units of the mean power, subject to each link's share served at μ_ρ − σ_ρ.

    A link that is ``probing`` is instead held to its optimistic rate, with no headroom, which is how it learns
    a rate that no report shows.
    """

    spread: ClassVar = Spread.RELATIVE
    goal: Save
    explore_sigmas: float
    unit_w: float
    probing: tuple[LinkState, ...]

    def earnings(self, options: Options) -> tuple[Array, Work]:
        link = options.link
        probing = link in self.probing
        # Behind a full link whose drops go uncounted, there may be any demand at all.
        demand_bps = link.rate.peak_bps if link.hidden else link.planned_bps + link.backlog_bps
        share = options.share(self.explore_sigmas if probing else -1.0, demand_bps)
        shortfall = np.maximum(self.goal.serve_share - share / share.max(), 0)
        headroom = (-1 if probing else 1) * _HEADROOM_VALUE * options.airtime_cap
        return headroom - _SHORTFALL_COST * shortfall, options.work(0.0, link.expected_bps + link.backlog_bps)

    def cost(self, mean_w: Array, std_w: Array) -> Array:
        return (mean_w - self.explore_sigmas * std_w) / self.unit_w


Objective: TypeAlias = BalanceObjective | CapObjective | SaveObjective
