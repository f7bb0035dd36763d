"""The three goals as GP-UCB acquisition functions.

Each splits into what a link earns by itself, and what the two links' power then costs.
"""

from dataclasses import dataclass
from typing import Final, Protocol

import numpy as np

from ranwatt_xapp.policy.goals import Balance, Cap, Save
from ranwatt_xapp.policy.numerics import Array
from ranwatt_xapp.policy.structured.link import LinkState
from ranwatt_xapp.policy.structured.options import Options
from ranwatt_xapp.policy.structured.power import Work

_HEADROOM_VALUE: Final = 0.01
_SHORTFALL_COST: Final = 30.0


class Objective(Protocol):
    def earnings(self, options: Options) -> tuple[Array, Work]:
        """Return what each option earns, and the work by which its power is judged."""

    def cost(self, mean_w: Array, std_w: Array) -> Array:
        """Return what a power costs, in the unit of the earnings."""


def _reward(options: Options, share: Array) -> Array:
    return options.link.demand.chance * np.log1p(share)


@dataclass(frozen=True, slots=True)
class BalanceObjective:
    """u = r(μ_ρ + √β·σ_ρ) − δ·B(μ_P − √β·σ_P)."""

    goal: Balance
    explore_sigmas: float

    def earnings(self, options: Options) -> tuple[Array, Work]:
        share = options.share(self.explore_sigmas)
        return _reward(options, share), options.work(self.explore_sigmas, share)

    def cost(self, mean_w: Array, std_w: Array) -> Array:
        return self.goal.penalty(mean_w - self.explore_sigmas * std_w)


@dataclass(frozen=True, slots=True)
class CapObjective:
    """r(μ_ρ + √β·σ_ρ), subject to μ_P + β·σ_P ≤ P_max in a burst that fills both airtime caps.

    Its cost is that bound in watts, which is compared with the cap rather than subtracted.
    """

    goal: Cap
    explore_sigmas: float
    safety_sigmas: float

    def earnings(self, options: Options) -> tuple[Array, Work]:
        return _reward(options, options.share(self.explore_sigmas)), options.flat_out(0.0)

    def cost(self, mean_w: Array, std_w: Array) -> Array:
        return mean_w + self.safety_sigmas * std_w


@dataclass(frozen=True, slots=True)
class SaveObjective:
    """−(μ_P − √β·σ_P), subject to each link's share served at μ_ρ − σ_ρ, in units of the mean power.

    An airtime cap that is not reached saves nothing, so headroom is preferred: it absorbs bursts. A link that
    is ``probing`` is instead held to its optimistic rate, which is how it learns a rate that no report shows.
    """

    goal: Save
    explore_sigmas: float
    unit_w: float
    probing: tuple[LinkState, ...]

    def earnings(self, options: Options) -> tuple[Array, Work]:
        probing = options.link in self.probing
        share = options.share(self.explore_sigmas if probing else -1.0, clearing=1.0)
        shortfall = np.maximum(self.goal.serve_share - share / share.max(), 0)
        headroom = (-1 if probing else 1) * _HEADROOM_VALUE * options.airtime_cap
        return headroom - _SHORTFALL_COST * shortfall, options.work(0.0, share)

    def cost(self, mean_w: Array, std_w: Array) -> Array:
        return (mean_w - self.explore_sigmas * std_w) / self.unit_w
