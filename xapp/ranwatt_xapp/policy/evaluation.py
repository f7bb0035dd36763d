"""Scores a forecast against a goal: each candidate action's value, and its constraint violations."""

from functools import reduce

import numpy as np

from ranwatt_xapp.policy.caching import cached_property
from ranwatt_xapp.policy.constraints import DEFAULT_DEADLINE, Constraint, Deadline
from ranwatt_xapp.policy.forecast import Forecast
from ranwatt_xapp.policy.goals import Goal
from ranwatt_xapp.policy.numerics import Array


class Evaluation:
    """Each array has a value for each of the forecast's candidate actions, computed on first use."""

    def __init__(self, goal: Goal, forecast: Forecast) -> None:
        self.goal, self.forecast, self.candidates = goal, forecast, forecast.candidates
        default = [DEFAULT_DEADLINE] if forecast.sets_clocks and Deadline.key not in goal.limits else []
        self._constraints = (*goal.constraints, *default)

    @cached_property
    def value(self) -> Array:
        """The objective's upper confidence bound, with bonuses for growing the safe set and for headroom."""
        objective, sigmas = self.goal.objective, self.forecast.confidence.explore_sigmas
        value = objective.value(self.forecast, sigmas)
        if sigmas and not self.baseline_is_safe:
            value = value + sigmas * objective.information_value(self.forecast)
        return value + objective.headroom_value * self.headroom

    @cached_property
    def violations(self) -> dict[Constraint, Array]:
        """For each constraint, the share by which it is broken. Zero or less is within its limit."""
        zeros = np.zeros(self.candidates.shape)
        return {constraint: constraint.excess(self.forecast) + zeros for constraint in self._constraints}

    @cached_property
    def safety_violation(self) -> Array:
        """The greatest violation of a slot deadline or a supply limit, and −∞ if the goal has neither."""
        violations = (violation for each, violation in self.violations.items() if each.priority.is_safety)
        return reduce(np.maximum, violations, np.full(self.candidates.shape, -np.inf))

    @property
    def baseline_is_safe(self) -> bool:
        """Whether the baseline is in the safe set.

        Amplifiers differ too much for the prior to tell, so power must have been read at its TX power.
        """
        _, most_db = self.forecast.cell.measured.get("tx_power_db", (0, -np.inf))
        return bool(self.candidates["tx_power_db"][0] <= most_db and self.safety_violation[0] <= 0)

    def holds_cap_in_use(self, index: int) -> bool:
        """Return whether candidate ``index`` is in the safe set, or should hold any cap while in use."""
        cap_w = self.goal.power_cap_w
        return bool(
            not cap_w
            or self.safety_violation[index] <= 0
            or self.forecast.in_use_power_w.mean[index] <= cap_w
        )

    def breaks_cap(self, index: int) -> bool:
        """Return whether candidate ``index`` is outside the safe set and expected to exceed the cap."""
        cap_w = self.goal.power_cap_w
        return bool(
            cap_w and self.safety_violation[index] > 0 and self.forecast.expected_power_w.mean[index] > cap_w
        )

    @cached_property
    def headroom(self) -> Array:
        """A tie-breaker between actions: the summed log of the links' capacity, less the burst penalties."""
        # Only unused capacity counts against a cap's burst penalty, which would otherwise fill the link.
        down, up = (link.log_capacity(unused=self.goal.supply_limited) for link in self.forecast.links)
        return np.asarray(down + up - sum(each.burst_penalty(self.forecast) for each in self._constraints))
