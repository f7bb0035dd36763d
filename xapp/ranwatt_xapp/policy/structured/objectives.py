"""The three goals as GP-UCB acquisition functions.

Each splits into what a link earns by itself, and what the two links' power then costs.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Final, NamedTuple, TypeAlias

import numpy as np

from ranwatt_xapp.policy.goals import Balance, Cap, Save
from ranwatt_xapp.policy.numerics import Array
from ranwatt_xapp.policy.structured.allowance import Allowance
from ranwatt_xapp.policy.structured.link import LinkState
from ranwatt_xapp.policy.structured.online import OnlineGP
from ranwatt_xapp.policy.structured.options import Options
from ranwatt_xapp.policy.structured.posterior import Spread
from ranwatt_xapp.policy.structured.power import Work

# An airtime cap that is not reached saves nothing, so of two equal actions the one with headroom is better.
_HEADROOM_VALUE: Final = 0.003
_TIE_BREAK: Final = 1e-9  # MCS caps far above the channel are all alike. Rounding must not pick among them.
_SHORTFALL_COST: Final = 30.0
_RESERVE_LOG_STD: Final = 0.08  # However steady a link has been, save plans for this much scatter.
_MOST_HOPE: Final = 0.05  # Of the mean power.
_WARY_EXCESS: Final = 0.02
_INFORMATION_VALUE: Final = 0.7


class Optimism(NamedTuple):
    """√β for the rates and for the power."""

    rate: float
    power: float

    def hoped_w(self, gp: OnlineGP, features: Array) -> Array:
        """Return μ_P − √β·σ̃_P.

        Here σ̃ = σ²/√(σ² + noise²) is how far one more reading would move the mean, so doubt that the meter
        is too coarse to settle does not keep the policy exploring. It is bounded, because a very wide prior
        would otherwise hope that more work draws less.
        """
        mean_w, std_w = gp.posterior.predict(features, Spread.RELATIVE)
        variance = std_w * std_w
        movable_w = variance / np.sqrt(variance + gp.noise**2)
        return mean_w - self.power * np.minimum(movable_w, _MOST_HOPE * gp.unit)


@dataclass(frozen=True, slots=True)
class BalanceObjective:
    """u = r(μ_ρ + √β·σ_ρ) − δ·B(μ_P − √β·σ̃_P)."""

    goal: Balance
    optimism: Optimism

    def earnings(self, options: Options) -> tuple[Array, Work]:
        """Return what each option earns, and the work by which its power is judged."""
        link = options.link
        share = options.share(self.optimism.rate, link.planned_bps)
        earnings = link.demand.chance * np.log1p(share) + _HEADROOM_VALUE * options.airtime_cap
        earnings += _TIE_BREAK * options.mcs_cap
        return earnings, options.work(self.optimism.rate, link.expected_bps * share)

    def cost(self, gp: OnlineGP, features: Array) -> Array:
        """Return what the power of some work costs, in the unit of the earnings."""
        return self.goal.penalty(self.optimism.hoped_w(gp, features))


@dataclass(frozen=True, slots=True)
class CapObjective:
    """r(μ_ρ + √β·σ_ρ), subject to two bounds on the power of a burst that fills both airtime caps.

    ::

        μ_P + β·σ_P ≤ P_max        μ_P + β·σ_wary ≤ 1.02·P_max

    The second limits the harm on a cell that is far from the prior. The cost is the higher of the two in
    watts, and is compared with the cap rather than subtracted.
    """

    goal: Cap
    optimism: Optimism
    safety_sigmas: float

    def earnings(self, options: Options) -> tuple[Array, Work]:
        share = options.share(self.optimism.rate, options.link.planned_bps)
        headroom = options.log_share + np.log(np.maximum(options.airtime_cap, 1e-3))
        return options.link.demand.chance * np.log1p(share) + _HEADROOM_VALUE * headroom, options.flat_out()

    def cost(self, gp: OnlineGP, features: Array) -> Array:
        mean_w, std_w = gp.posterior.predict(features)
        wary_w = self.safety_sigmas * gp.posterior.predict(features, Spread.WARY)[1]
        return mean_w + np.maximum(self.safety_sigmas * std_w, wary_w - _WARY_EXCESS * self.goal.power_cap_w)

    def expansion(self, gp: OnlineGP, std_w: Array) -> Array:
        """Return a bonus for the information, ½·log(1 + σ²/noise²), by which the safe set grows."""
        return _INFORMATION_VALUE * self.optimism.rate / 2 * np.log1p((std_w / gp.noise) ** 2)


@dataclass(frozen=True, slots=True)
class SaveObjective:
    """−(μ_P − √β·σ̃_P) in units of the mean power, subject to each link's share served at μ_ρ − σ_ρ.

    A link that is probing is instead held to its optimistic rate, with no headroom.
    """

    goal: Save
    optimism: Optimism
    allowances: Mapping[LinkState, Allowance]

    def earnings(self, options: Options) -> tuple[Array, Work]:
        link = options.link
        allowance = self.allowances[link]
        demand_bps = allowance.surge * link.planned_bps
        if not link.overflowed:  # A queue that is allowed to overflow would only fill again.
            demand_bps += link.backlog_bps
        if link.hidden:  # Behind a full link whose drops go uncounted, there may be any demand at all.
            demand_bps = link.rate.peak_bps
        if self.probes(link):
            share, headroom = options.share(self.optimism.rate, demand_bps), -options.airtime_cap
        else:
            share, headroom = options.share(-1.0, demand_bps, _RESERVE_LOG_STD), options.airtime_cap
        shortfall = np.maximum(self.goal.serve_share - share / max(share.max(), 1e-12), 0)
        earnings = _HEADROOM_VALUE * headroom - _SHORTFALL_COST * shortfall + _TIE_BREAK * options.mcs_cap
        return earnings, options.work(0.0, link.expected_bps + link.backlog_bps)

    def cost(self, gp: OnlineGP, features: Array) -> Array:
        return self.optimism.hoped_w(gp, features) / gp.unit

    @property
    def wants_headroom(self) -> bool:
        """Whether nearly all traffic is to be served, so that a tight airtime cap is seldom of use."""
        return self.goal.serve_share > 0.95 and not any(map(self.probes, self.allowances))

    def probes(self, link: LinkState) -> bool:
        return self.optimism.rate > 0 and self.allowances[link].may_probe


Objective: TypeAlias = BalanceObjective | CapObjective | SaveObjective
