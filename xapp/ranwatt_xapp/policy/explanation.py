"""Says what to expect of a candidate, and which rules it stands against."""

import math
from collections.abc import Sequence

import numpy as np

from ranwatt_common.actions import Action
from ranwatt_xapp.policy.base import Decision, Estimate, Mode
from ranwatt_xapp.policy.forecast import Forecast, LinkForecast
from ranwatt_xapp.policy.numerics import Array
from ranwatt_xapp.policy.rules import Limit


def explain(
    forecast: Forecast, index: int, fallback: Action, mode: Mode, reason: str, limits: Sequence[Limit] = ()
) -> Decision:
    """Return the decision for one of flat candidates."""
    action, space = forecast.candidates.action(index), forecast.cell.setup.actions
    for limit in limits:
        levels = np.array(space[limit.knob], float)
        at = int(levels.searchsorted(action[limit.knob]))
        if limit.distance(levels[max(at - 1, 0) : at + 2]).any() and limit.reason not in reason:
            reason += f"; {limit.reason}"
    power_w = Estimate(_at(forecast.expected_power_w.mean, index), _at(forecast.expected_power_w.std, index))
    down, up = (_throughput_bps(link, index) for link in forecast.links)
    unreachable = power_w.mean > (forecast.goal.power_cap_w or math.inf) and mode is Mode.FALLBACK
    return Decision(action, fallback, mode, reason, power_w, down, up, cap_unreachable=unreachable)


def _throughput_bps(link: LinkForecast, index: int) -> Estimate:
    """Return min(traffic, capacity), with the lesser one's spread."""
    model = link.model
    traffic_bps, capacity_bps = model.expected_bps + model.queue.backlog_bps, _at(link.capacity_bps(), index)
    if traffic_bps < capacity_bps:
        return Estimate(traffic_bps, traffic_bps * model.demand.log_std)
    return Estimate(
        capacity_bps, capacity_bps * math.hypot(_at(link.log_rate_std, index), model.rate.gp.noise)
    )


def _at(values: Array, index: int) -> float:
    return float(values[index])
