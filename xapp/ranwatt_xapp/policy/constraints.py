"""The constraints of a goal. A new subclass of :class:`Constraint` becomes a setting by its key."""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass
from enum import IntEnum, auto
from functools import reduce
from operator import or_
from typing import ClassVar, Final

import numpy as np

from ranwatt_common.errors import InputError
from ranwatt_xapp.policy.forecast import BURST_ALLOWANCE, Forecast
from ranwatt_xapp.policy.numerics import Array


class Priority(IntEnum):
    """The order in which constraints are kept when no action meets them all. The first is kept longest."""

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
    """The constraint's name in command-line options and config files."""
    words: ClassVar[str]
    """The constraint as ``status`` shows it, with ``{limit}`` or ``{percent}`` for its limit."""
    bounds: ClassVar[tuple[float, float]] = (0.0, math.inf)
    """A valid limit is above the first of these two values, and at most the second."""
    priority: ClassVar[Priority] = Priority.SERVICE
    tolerance: ClassVar[float] = 0.0
    """The share by which the action in force may break the limit, so that the action does not flicker."""
    margin: ClassVar[float] = 0.0
    """The share by which a new action must clear the limit. It stops flicker where nothing is tolerated."""

    limit: float

    def __init_subclass__(cls) -> None:
        if "key" in vars(cls):
            CONSTRAINTS[cls.key] = cls

    def __post_init__(self) -> None:
        low, high = self.bounds
        if not (low < self.limit <= high and math.isfinite(self.limit)):
            most = f" and at most {high:g}" if math.isfinite(high) else ""
            raise InputError(f"{self.key} must be above {low:g}{most}, and is {self.limit}")

    def __str__(self) -> str:
        return self.words.format(limit=f"{self.limit:g}", percent=f"{100 * self.limit:g}")

    @abstractmethod
    def excess(self, forecast: Forecast) -> Array:
        """Return the share by which each candidate action breaks the limit. Zero or less is within it."""

    def burst_penalty(self, forecast: Forecast) -> Array | float:
        """Return a penalty for each candidate that would break the limit under a load never seen before.

        The penalty only decides between candidates of nearly equal value. It is subtracted from the headroom.
        """
        return 0.0


class PowerCap(Constraint):
    """The site's power stays within a cap in watts. This is the safe set of SBP-vRAN.

    ::

        μ_P + β·σ_P ≤ P_max           for the most traffic that recent periods make likely
        μ_P + β·σ_P ≤ 1.03·P_max      if the links whose airtime can be capped fill up
    """

    key, words, priority, margin = "power_cap_w", "cap {limit} W", Priority.SUPPLY, 0.001

    def excess(self, forecast: Forecast) -> Array:
        bounds = forecast.power_bounds
        return np.asarray(
            np.maximum(bounds.likely_w, bounds.limited_w - BURST_ALLOWANCE * self.limit) / self.limit - 1
        )

    def burst_penalty(self, forecast: Forecast) -> Array:
        """Penalise actions that would draw over 97 % of the cap with both links full.

        In breaking a tie between actions, each 1 % of excess power counts as a loss of 15 % of capacity.
        """
        return np.asarray(15 * np.maximum(forecast.power_bounds.full_w / self.limit - 1 + BURST_ALLOWANCE, 0))


class Deadline(Constraint):
    """The host's clocks stay high enough for the stack to finish its slots in time.

    At the heaviest load ever seen, a period's slowest slot usually takes at most ``limit`` of the deadline.
    At the heaviest recent load, it is late in at most 0.1 % of periods. Every goal has this constraint.
    """

    key, words, bounds = "slot_share", "slots within {percent} % of their deadline", (0.0, 1.0)
    priority, tolerance = Priority.DEADLINE, 0.05

    def excess(self, forecast: Forecast) -> Array:
        if not forecast.sets_clocks:
            return np.array(-1.0)
        candidates, bounds = forecast.candidates, forecast.slot_bounds
        lowered = reduce(or_, (candidates[clock] < candidates[clock][0] for clock in forecast.site.clocks))
        excess = np.expm1(np.maximum(bounds.usual - math.log(self.limit), bounds.rare)) if bounds else 1.0
        return np.where(lowered, excess, -1)

    def burst_penalty(self, forecast: Forecast) -> Array | float:
        """Penalise clocks at which a fully loaded slot would miss its deadline.

        In breaking a tie between actions, each 1 % past the deadline counts as a loss of 5 % of capacity.
        """
        bounds = forecast.sets_clocks and forecast.slot_bounds
        return 5 * np.maximum(bounds.full, 0) if bounds else 0.0


DEFAULT_DEADLINE: Final = Deadline(0.85)


@dataclass(frozen=True)
class ServedShare(Constraint):
    """Each link carries a share of the traffic that it would carry uncontrolled."""

    key, words, bounds = "serve_share", "serving {percent} %", (0.0, 1.0)

    downloads_wait: bool = False
    """Whether bursty traffic may queue for a moment, because the goal limits the loss of speed instead."""

    def excess(self, forecast: Forecast) -> Array:
        excess = np.zeros(())
        for model in forecast.cell.links:
            waits = self.downloads_wait and not (model.queue.lost_bps or model.congested_periods > 1)
            if not model.knobs or (waits and not model.demand.is_steady):
                continue
            # A queue that overflows is not counted, since it would only fill again.
            demand_bps = model.planned_bps + (not model.queue.lost_bps) * model.queue.backlog_bps
            if model.demand_censored:  # A full link whose drops go uncounted may hide any demand.
                demand_bps = max(demand_bps, model.rate.peak_bps)
            share = forecast.link(model).served_share(demand_bps, 0.0 if waits else -1.0)
            excess = excess + np.maximum(self.limit - share / share[0], 0)
        return excess


class SpeedShare(Constraint):
    """On each link, downloads keep a share of the speed that they would have uncontrolled.

    The weakest UE may lose twice as much as the mean. Speed is the user-perceived throughput by which
    3GPP TR 38.864 judges an energy saving. In a site, the knobs may lose only what sleeping cells have not.
    """

    key, words, bounds, tolerance = "speed_share", "keeping {percent} % of users' speed", (0.0, 1.0), 0.01

    def excess(self, forecast: Forecast) -> Array:
        excess = np.zeros(())
        limit = self.limit / max(forecast.rest.speed_kept, self.limit)
        for link in (forecast.link(model) for model in forecast.cell.links if model.knobs):
            mean_bps, weakest_bps = link.speed_bps, link.weakest_speed_bps
            mean, weakest = limit - mean_bps / mean_bps[0], 2 * limit - 1 - weakest_bps / weakest_bps[0]
            excess = excess + np.maximum(np.maximum(mean, weakest), 0)
        return excess
