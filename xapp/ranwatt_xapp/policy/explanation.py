"""Says what to expect of a candidate, and why it was chosen."""

import bisect
import math
from collections.abc import Sequence

import numpy as np

from ranwatt_common.actions import Action
from ranwatt_xapp.policy.base import Decision, Estimate, Mode
from ranwatt_xapp.policy.forecast import Forecast, LinkForecast
from ranwatt_xapp.policy.rules import Limit


def explain(
    forecast: Forecast, index: int, fallback: Action, limits: Sequence[Limit], *, new: bool
) -> Decision:
    """Return the decision for a candidate.

    :param new: whether it replaces the action in force.
    """
    action, space = forecast.candidates.action(index), forecast.cell.setup.actions
    mode, reason = _why(forecast, index, new)
    for limit in limits:
        at = bisect.bisect_left(levels := space[limit.knob], action[limit.knob])
        binds = levels[max(at - 1, 0)] < limit.low or levels[min(at + 1, len(levels) - 1)] > limit.high
        if binds and limit.urgent:
            mode, reason = Mode.FALLBACK, limit.reason
            break
        if binds and limit.reason not in reason:
            reason += f"; {limit.reason}"
    power = forecast.expected_power_w
    power_w = Estimate(float(power.mean[index]), float(power.std[index]))
    down, up = (_throughput_bps(link, index) for link in forecast.links)
    unreachable = power_w.mean > (forecast.goal.power_cap_w or math.inf) and forecast.unsafe[index] > 0
    return Decision(action, fallback, mode, reason, power_w, down, up, cap_unreachable=bool(unreachable))


def _why(forecast: Forecast, index: int, new: bool) -> tuple[Mode, str]:
    objective = forecast.goal.objective
    if broken := [str(each) for each, excess in forecast.excess.items() if excess[index] > each.tolerance]:
        return (
            Mode.FALLBACK,
            f"no action is known to meet the goal ({', '.join(broken)}): this is the nearest",
        )
    if forecast.cell.meter.waiting and not new:
        return Mode.FALLBACK, "waiting for the meter's next reading"
    if new:
        means = objective.value(forecast, 0.0)
        feasible = np.all([excess <= 0 for excess in forecast.excess.values()], axis=0)
        if np.any((feasible & (means > means[index] + objective.switching_cost / 4))[1:]):
            return Mode.EXPLORE, "uncertain, and may beat the action with the best mean"
    return Mode.EXPLOIT, objective.aim


def _throughput_bps(link: LinkForecast, index: int) -> Estimate:
    """Return min(traffic, capacity), with the lesser one's spread."""
    model = link.model
    traffic_bps, capacity_bps = (
        model.expected_bps + model.queue.backlog_bps,
        float(link.capacity_bps()[index]),
    )
    if traffic_bps < capacity_bps:
        return Estimate(traffic_bps, traffic_bps * model.demand.log_std)
    return Estimate(capacity_bps, capacity_bps * math.hypot(link.log_rate_std[index], model.rate.gp.noise))
