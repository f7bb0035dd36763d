"""What a goal must keep to. Defining a subclass of :class:`Constraint` makes its key a setting."""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass
from enum import IntEnum, auto
from functools import reduce
from operator import or_
from typing import TYPE_CHECKING, ClassVar, Final

import numpy as np

from ranwatt_common.errors import InputError
from ranwatt_xapp.policy.numerics import Array

if TYPE_CHECKING:
    from ranwatt_xapp.policy.forecast import Forecast

BURST_EXCESS: Final = 0.03
"""A burst that recent periods give no reason to expect may exceed the power cap by this share."""


class Priority(IntEnum):
    """Where not everything can be met, the first of these is."""

    DEADLINE = auto()
    SUPPLY = auto()
    COVERAGE = auto()
    SERVICE = auto()

    @property
    def is_safety(self) -> bool:
        return self < Priority.COVERAGE


CONSTRAINTS: Final[dict[str, type["Constraint"]]] = {}


@dataclass(frozen=True)
class Constraint(ABC):
    """A limit on one outcome of the next period."""

    key: ClassVar[str]
    """Its name in flags and files."""
    words: ClassVar[str]
    """What it says, with ``{limit}`` or ``{percent}``."""
    bounds: ClassVar[tuple[float, float]] = (0.0, math.inf)
    """The limit lies above the first, and at most at the second."""
    priority: ClassVar[Priority] = Priority.SERVICE
    tolerance: ClassVar[float] = 0.0
    """The excess that the action in force may have. It keeps an action at the limit from flickering."""
    spare: ClassVar[float] = 0.0
    """How far within the limit a new action must be: the same, for a limit that tolerates nothing."""

    limit: float

    def __init_subclass__(cls) -> None:
        CONSTRAINTS[cls.key] = cls

    def __post_init__(self) -> None:
        low, high = self.bounds
        if not (low < self.limit <= high and math.isfinite(self.limit)):
            most = f" and at most {high:g}" if math.isfinite(high) else ""
            raise InputError(f"{self.key} must be above {low:g}{most}, and is {self.limit}")

    def __str__(self) -> str:
        return self.words.format(limit=f"{self.limit:g}", percent=f"{100 * self.limit:g}")

    @abstractmethod
    def excess(self, forecast: "Forecast") -> Array:
        """Return by what share each candidate breaks the limit. Zero or less is within it."""

    def exposure(self, forecast: "Forecast") -> Array | float:
        """Return how far a load that has never been seen would break the limit, in e-folds of capacity.

        Exposure is no reason to give up service. It is avoided where that costs next to nothing.
        """
        return 0.0


class PowerCap(Constraint):
    """The safe set of SBP-vRAN.

    ::

        μ_P + β·σ_P ≤ P_max           for the most traffic that recent periods make likely
        μ_P + β·σ_P ≤ 1.03·P_max      if the links whose airtime can be capped fill up
    """

    key, words, priority, spare = "power_cap_w", "cap {limit} W", Priority.SUPPLY, 0.001

    def excess(self, forecast: "Forecast") -> Array:
        bounds = forecast.power_bounds
        return np.asarray(
            np.maximum(bounds.likely_w, bounds.limited_w - BURST_EXCESS * self.limit) / self.limit - 1
        )

    def exposure(self, forecast: "Forecast") -> Array:
        """A burst on both links should stay 3 % under the cap. Each 1 % more weighs as 15 % of capacity."""
        return np.asarray(15 * np.maximum(forecast.power_bounds.full_w / self.limit - 1 + BURST_EXCESS, 0))


class Deadline(Constraint):
    """At the heaviest load seen, the slowest slot usually takes at most a share of its deadline.

    What that leaves is for its tail, which must fit. It holds under every goal, once a clock is lowered.
    """

    key, words, bounds = "slot_share", "slots within {percent} % of their deadline", (0.0, 1.0)
    priority, tolerance = Priority.DEADLINE, 0.05

    def excess(self, forecast: "Forecast") -> Array:
        model, candidates, bounds = forecast.cell.slot_time, forecast.candidates, forecast.slot_bounds
        if model is None:
            return np.array(-1.0)
        lowered = reduce(or_, (candidates[clock] < candidates[clock][0] for clock in model.clocks))
        excess = np.expm1(np.maximum(bounds.usual - math.log(self.limit), bounds.rare)) if bounds else 1.0
        return np.where(lowered, excess, -1)

    def exposure(self, forecast: "Forecast") -> Array | float:
        """Full slots should be in time. Each 1 % by which they would be late weighs as 5 % of capacity."""
        return 5 * np.maximum(forecast.slot_bounds.full, 0) if forecast.slot_bounds else 0.0


DEFAULT_DEADLINE: Final = Deadline(0.85)


class ServedShare(Constraint):
    """Each link serves a share of what it would uncontrolled, with its rate one σ below the mean."""

    key, words, bounds = "serve_share", "serving {percent} %", (0.0, 1.0)

    def excess(self, forecast: "Forecast") -> Array:
        excess = np.zeros(())
        for model in forecast.cell.links:
            # A download that is held back waits, and its speed is judged. Traffic behind a full link is lost.
            losing = model.queue.lost_bps or model.congested_periods > 1 or model.demand.log_std < 0.1
            if not model.knobs or (forecast.goal.speed_share and not losing):
                continue
            # A queue that is allowed to overflow would only fill again.
            demand_bps = model.planned_bps + (not model.queue.lost_bps) * model.queue.backlog_bps
            if model.hidden:  # Behind a full link whose drops go uncounted, there may be any demand at all.
                demand_bps = max(demand_bps, model.rate.peak_bps)
            share = forecast.link(model).served_share(demand_bps, -1.0)
            excess = excess + np.maximum(self.limit - share / share[0], 0)
        return excess


class SpeedShare(Constraint):
    """Downloads keep a share of their uncontrolled speed on each link. The weakest UE may lose twice as much.

    This is the user-perceived throughput by which 3GPP TR 38.864 judges an energy saving.
    """

    key, words, bounds, tolerance = "speed_share", "keeping {percent} % of users' speed", (0.0, 1.0), 0.01

    def excess(self, forecast: "Forecast") -> Array:
        excess, period_s = np.zeros(()), forecast.cell.setup.period_ms / 1000
        for link in (forecast.link(model) for model in forecast.cell.links if model.knobs):
            mean_bps, weakest_bps = link.speed_bps, link.weakest_speed_bps(period_s)
            mean, weakest = (
                self.limit - mean_bps / mean_bps[0],
                2 * self.limit - 1 - weakest_bps / weakest_bps[0],
            )
            excess = excess + np.maximum(np.maximum(mean, weakest), 0)
        return excess
