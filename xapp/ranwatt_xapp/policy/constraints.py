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
from ranwatt_common.lte import MAX_CQI
from ranwatt_xapp.policy.candidates import Candidates
from ranwatt_xapp.policy.numerics import Array

if TYPE_CHECKING:
    from ranwatt_xapp.policy.forecast import Forecast

WARY_EXCESS: Final = 0.03
"""Of the cap: the harm allowed on a cell that is far from the prior."""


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


class PowerCap(Constraint):
    """The safe set of SBP-vRAN, for a burst that fills both airtime caps.

    ::

        μ_P + β·σ_P ≤ P_max        μ_P + β·σ_wary ≤ 1.03·P_max

    An initial safe action needs only μ_P ≤ P_max, for the traffic expected. A lower clock draws no more, so
    the lowest that was measured bounds those below it. There the safe action is trusted too, but for a burst.
    """

    key, words, priority, spare = "power_cap_w", "cap {limit} W", Priority.SUPPLY, 0.003

    def excess(self, forecast: "Forecast") -> Array:
        cell, candidates, sigmas = forecast.cell, forecast.candidates, forecast.confidence.safety
        clocks = cell.slot_time.clocks if cell.slot_time else []
        floors = {clock: cell.measured[clock][0] for clock in clocks if clock in cell.measured}
        if any((candidates[clock] < floor).any() for clock, floor in floors.items()):
            candidates = Candidates(candidates | {k: np.maximum(candidates[k], f) for k, f in floors.items()})
            forecast = forecast.of(candidates)
        power_w = forecast.burst_power_w
        margin_w = np.maximum(sigmas * power_w.std, sigmas * power_w.wary_std - WARY_EXCESS * self.limit)
        margin_w += cell.meter.rounding_w + cell.power.gp.suspected_rise
        bound_w = (power_w.mean + margin_w).max(0)
        if (
            trusted := candidates.among([each.with_levels(floors) for each in cell.setup.safe_actions])
        ).any():
            bound_w = np.where(
                trusted, power_w.mean.max(0) if clocks else forecast.expected_power_w.mean, bound_w
            )
        return np.asarray(bound_w / self.limit - 1)


class Deadline(Constraint):
    """The costliest slots that the radio's caps allow take at most a share of their deadline.

    What that leaves is for their tail, which must fit. It holds under every goal, once a clock is lowered.
    """

    key, words, bounds = "slot_share", "slots within {percent} % of their deadline", (0.0, 1.0)
    priority, tolerance = Priority.DEADLINE, 0.05

    def excess(self, forecast: "Forecast") -> Array:
        model, candidates = forecast.cell.slot_time, forecast.candidates
        if model is None:
            return np.array(-1.0)
        usual = forecast.cell.setup.uncontrolled
        lowered = reduce(or_, (candidates[clock] < usual[clock] for clock in model.clocks))
        if not model.timed:
            return np.where(lowered, 1.0, -1.0)
        # A channel may be at its best, and then only the cap limits the MCS.
        best = [
            link.rate.coding(candidates, np.array(float(MAX_CQI))).log_share for link in forecast.cell.links
        ]
        bounds = model.bounds(candidates, best, forecast.confidence.safety)
        return np.where(lowered, np.maximum(bounds.full / self.limit, bounds.rare) - 1, -1)


DEFAULT_DEADLINE: Final = Deadline(0.85)


class ServedShare(Constraint):
    """Each link serves a share of what it would uncontrolled, with its rate one σ below the mean."""

    key, words, bounds = "serve_share", "serving {percent} %", (0.0, 1.0)

    def excess(self, forecast: "Forecast") -> Array:
        excess = np.zeros(())
        for link, usual in zip(forecast.links, forecast.uncontrolled.links, strict=True):
            model = link.model
            if forecast.goal.speed_share and not model.queue.lost_bps:
                continue  # Downloads wait, and are not lost. It is their speed that counts.
            # A queue that is allowed to overflow would only fill again.
            demand_bps = model.planned_bps + (not model.queue.lost_bps) * model.queue.backlog_bps
            if model.hidden:  # Behind a full link whose drops go uncounted, there may be any demand at all.
                demand_bps = model.rate.peak_bps
            share, most = (each.served_share(demand_bps, -1.0) for each in (link, usual))
            excess = excess + np.maximum(self.limit - share / most.item(), 0)
        return excess


class SpeedShare(Constraint):
    """Downloads keep a share of their uncontrolled speed on each link. The weakest UE may lose twice as much.

    This is the user-perceived throughput by which 3GPP TR 38.864 judges an energy saving.
    """

    key, words, bounds, tolerance = "speed_share", "keeping {percent} % of users' speed", (0.0, 1.0), 0.03

    def excess(self, forecast: "Forecast") -> Array:
        excess = np.zeros(())
        for link, usual in zip(forecast.links, forecast.uncontrolled.links, strict=True):
            mean = self.limit - link.speed_bps / usual.speed_bps.item()
            weakest = 2 * self.limit - 1 - link.weakest_speed_bps / usual.weakest_speed_bps.item()
            excess = excess + np.maximum(np.maximum(mean, weakest), 0)
        return excess
