"""The objectives that a goal can maximise, each as an upper confidence bound (Srinivas et al., ICML 2010)."""

import itertools
import math
from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import ClassVar, Final

import numpy as np
from numpy.typing import ArrayLike

from ranwatt_common.errors import InputError
from ranwatt_xapp.policy.forecast import Forecast
from ranwatt_xapp.policy.gp.posterior import GPPrediction
from ranwatt_xapp.policy.numerics import Array

POWER_OPTIMISM: Final = 4.0
"""Optimism about power is scaled by this over the number of knobs, to limit exploration with many knobs."""
INFORMATION_VALUE: Final = 0.7
"""The reward given up for each nat learned about power, to expand the safe set (Sui et al., ICML 2015)."""
MOST_INFORMATION_VALUE: Final = 0.02
"""The most reward, about 4 % of a link's traffic, that is given up for one power reading."""


class Objective(ABC):
    """Gives each candidate action a value, which the search maximises."""

    policy: ClassVar[str]
    """The objective's name in command-line options and config files."""
    aim: ClassVar[str]
    switching_cost: ClassVar[float]
    """The value that the action in force must have lost against the best one before the action changes."""
    headroom_value: ClassVar[float] = 0.001
    """The weight of :attr:`Evaluation.headroom` in the value. It lifts airtime caps that save no power."""

    def __str__(self) -> str:
        return self.policy

    @abstractmethod
    def value(self, forecast: Forecast, sigmas: float) -> Array:
        """Return each candidate's value, made optimistic by ``sigmas`` standard deviations."""

    def information_value(self, forecast: Forecast) -> Array | float:
        """Return the value of what trying each candidate would teach, while the safe set may still grow."""
        return 0.0


@dataclass(frozen=True, slots=True)
class LeastPower(Objective):
    """Minimise the power P. The value is −P as a share of the mean power reading for each cell."""

    policy = "save"
    aim = "the least power expected to serve the traffic"
    switching_cost = 0.05
    headroom_value = 0.01  # So a tenth of the speed is not given for less than 0.1 % of the power.

    def value(self, forecast: Forecast, sigmas: float) -> Array:
        return -_lower_bound_w(forecast, forecast.expected_power_w, sigmas) / forecast.site.power.cell_unit_w


@dataclass(frozen=True, slots=True)
class BestTrade(Objective):
    """BP-vRAN: maximise u = r − δ·B(P), for reward r, power P and its cost B."""

    policy = "bp"
    aim = "the best expected balance of traffic and power"
    switching_cost = 0.004

    delta: float
    cost_curve: tuple[tuple[float, float], ...] = ()
    """The cost B as rising (watts, cost) points, joined and extended by lines. Empty means B(P) = P."""

    def __post_init__(self) -> None:
        if not 0 <= self.delta < math.inf:
            raise InputError(f"delta must be 0 or more, and is {self.delta}")
        points = self.cost_curve
        rising = all(a[0] < b[0] and a[1] <= b[1] for a, b in itertools.pairwise(points))
        if len(points) == 1 or not rising or not np.isfinite(points).all():
            raise InputError("cost_curve needs two or more (watts, cost) points, rising in both")

    def __str__(self) -> str:
        return f"bp, delta {self.delta:g}{' on a cost curve' if self.cost_curve else ''}"

    def penalty(self, power_w: ArrayLike) -> Array:
        """Return the reward δ·B(P) that is subtracted for each power P."""
        power_w = np.asarray(power_w, dtype=np.float64)
        if not self.cost_curve:
            return np.asarray(self.delta * power_w)
        knots_w, costs = np.array(self.cost_curve, dtype=np.float64).T
        piece = np.clip(np.searchsorted(knots_w, power_w) - 1, 0, len(knots_w) - 2)
        slopes = np.diff(costs) / np.diff(knots_w)
        return np.asarray(self.delta * (costs[piece] + slopes[piece] * (power_w - knots_w[piece])))

    def value(self, forecast: Forecast, sigmas: float) -> Array:
        works = [
            link.work(link.model.expected_bps * link.served_share(link.model.planned_bps, sigmas), sigmas)
            for link in forecast.links
        ]
        return forecast.reward(sigmas) - self.penalty(
            _lower_bound_w(forecast, forecast.power_w(works), sigmas)
        )


@dataclass(frozen=True, slots=True)
class MostTraffic(Objective):
    """SBP-vRAN: maximise the reward r, which rises with the share of each link's traffic that is served."""

    policy = "sbp"
    aim = "the most traffic expected within the cap"
    headroom_value = 0.004
    switching_cost = BestTrade.switching_cost

    def value(self, forecast: Forecast, sigmas: float) -> Array:
        reward = forecast.reward(sigmas)
        if any(link.knobs for link in forecast.cell.links):
            return reward
        # No knob changes what is served, so the least power wins.
        return reward + self.switching_cost / LeastPower.switching_cost * LeastPower().value(forecast, sigmas)

    def information_value(self, forecast: Forecast) -> Array | float:
        """Value the ½·log(1 + σ_P²/noise²) nats that a power reading at each candidate would give."""
        if not any(link.knobs and link.congested_periods for link in forecast.cell.links):
            return 0.0  # No traffic is held back, so a larger safe set would gain nothing.
        nats = np.log1p((forecast.expected_power_w.std / forecast.site.power.gp.noise) ** 2) / 2
        return np.asarray(np.minimum(INFORMATION_VALUE * nats, MOST_INFORMATION_VALUE))


def _lower_bound_w(forecast: Forecast, power_w: GPPrediction, sigmas: float) -> Array:
    """Return the lower confidence bound μ − √β·σ̃ on power, with σ̃ = σ²/√(σ² + noise²).

    σ̃ is how far one more reading would move the mean, so a noisy meter does not keep the policy exploring.
    """
    if not sigmas:
        return power_w.mean
    gp, variance = forecast.site.power.gp, power_w.relative_std**2
    knobs = sum(len(levels) > 1 for levels in forecast.cell.setup.actions.levels())
    movable_w = variance / np.sqrt(variance + gp.noise**2)
    return np.asarray(power_w.mean - sigmas * POWER_OPTIMISM / max(knobs, 2) * movable_w)
