"""What a goal maximises, as the upper confidence bound of GP-UCB (Srinivas et al., ICML 2010)."""

import itertools
import math
from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import TYPE_CHECKING, ClassVar, Final

import numpy as np
from numpy.typing import ArrayLike

from ranwatt_common.errors import InputError
from ranwatt_xapp.policy.numerics import Array

if TYPE_CHECKING:
    from ranwatt_xapp.policy.forecast import Forecast
    from ranwatt_xapp.policy.gp.posterior import Prediction

POWER_OPTIMISM: Final = 4.0
"""Over the number of knobs, a factor on √β: the more there are, the more actions look good by chance."""
INFORMATION_VALUE: Final = 0.7
"""In reward for each nat that a reading would teach, by which a safe set grows (Sui et al., ICML 2015)."""
MOST_INFORMATION_VALUE: Final = 0.02
"""No reading is worth more than 4 % of a link's traffic. A poor action teaches little about the good ones."""


class Objective(ABC):
    """The value of each candidate."""

    policy: ClassVar[str]
    """Its name in flags and files."""
    aim: ClassVar[str]
    switching_cost: ClassVar[float]
    """The value that staying put must have lost before the action changes."""
    headroom_value: ClassVar[float] = 0.001
    """For each e-fold of capacity. A cap that is not reached saves nothing, so the roomier action wins."""

    def __str__(self) -> str:
        return self.policy

    @abstractmethod
    def value(self, forecast: "Forecast", sigmas: float) -> Array:
        """Return each candidate's value, with √β = ``sigmas`` of optimism."""


@dataclass(frozen=True, slots=True)
class LeastPower(Objective):
    """−P, in units of the mean power."""

    policy = "save"
    aim = "the least power expected to serve the traffic"
    switching_cost = 0.05
    headroom_value = 0.01  # So a tenth of the speed is not given for less than 0.1 % of the power.

    def value(self, forecast: "Forecast", sigmas: float) -> Array:
        return -_lower_bound_w(forecast, forecast.expected_power_w, sigmas) / forecast.cell.power.gp.unit


@dataclass(frozen=True, slots=True)
class BestTrade(Objective):
    """BP-vRAN: u = r − δ·B(P), for reward r and power P."""

    policy = "bp"
    aim = "the best expected balance of traffic and power"
    switching_cost = 0.004

    delta: float
    cost_curve: tuple[tuple[float, float], ...] = ()
    """B as rising (watts, cost) points, joined and extended by straight lines. Empty: B(P) = P."""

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
        """Return δ·B(P), element by element."""
        power_w = np.asarray(power_w, dtype=np.float64)
        if not self.cost_curve:
            return np.asarray(self.delta * power_w)
        knots_w, costs = np.array(self.cost_curve, dtype=np.float64).T
        piece = np.clip(np.searchsorted(knots_w, power_w) - 1, 0, len(knots_w) - 2)
        slopes = np.diff(costs) / np.diff(knots_w)
        return np.asarray(self.delta * (costs[piece] + slopes[piece] * (power_w - knots_w[piece])))

    def value(self, forecast: "Forecast", sigmas: float) -> Array:
        works = [
            link.work(link.model.expected_bps * link.served_share(link.model.planned_bps, sigmas), sigmas)
            for link in forecast.links
        ]
        return forecast.reward(sigmas) - self.penalty(
            _lower_bound_w(forecast, forecast.power_w(works), sigmas)
        )


@dataclass(frozen=True, slots=True)
class MostTraffic(Objective):
    """SBP-vRAN: r, and ½·log(1 + σ_P²/noise²) for what a reading would teach while the cap may bind."""

    policy = "sbp"
    aim = "the most traffic expected within the cap"
    headroom_value = 0.004
    switching_cost = BestTrade.switching_cost

    def value(self, forecast: "Forecast", sigmas: float) -> Array:
        reward = forecast.reward(sigmas)
        if not any(link.knobs for link in forecast.cell.links):  # All serve alike, so the least power wins.
            return reward + self.switching_cost / LeastPower.switching_cost * LeastPower().value(
                forecast, sigmas
            )
        if not sigmas or forecast.baseline_is_safe:
            return reward
        nats = np.log1p((forecast.expected_power_w.std / forecast.cell.power.gp.noise) ** 2) / 2
        return np.asarray(reward + sigmas * np.minimum(INFORMATION_VALUE * nats, MOST_INFORMATION_VALUE))


def _lower_bound_w(forecast: "Forecast", power_w: "Prediction", sigmas: float) -> Array:
    """Return μ − √β·σ̃, where σ̃ = σ²/√(σ² + noise²) is how far one more reading would move the mean.

    So doubt that the meter is too noisy to settle does not keep the policy exploring.
    """
    if not sigmas:
        return power_w.mean
    gp, variance = forecast.cell.power.gp, power_w.relative_std**2
    knobs = sum(len(levels) > 1 for levels in forecast.cell.setup.actions.levels())
    movable_w = variance / np.sqrt(variance + gp.noise**2)
    return np.asarray(power_w.mean - sigmas * POWER_OPTIMISM / max(knobs, 2) * movable_w)
