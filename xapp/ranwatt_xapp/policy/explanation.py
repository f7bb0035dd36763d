"""Builds a decision: the chosen action, its predicted power and throughput, and the reason in words."""

import bisect
import math
from collections.abc import Sequence

import numpy as np

from ranwatt_common.actions import Action
from ranwatt_xapp.policy.base import Decision, Estimate, Mode
from ranwatt_xapp.policy.evaluation import Evaluation
from ranwatt_xapp.policy.link_forecast import LinkForecast
from ranwatt_xapp.policy.rules.knob_range import KnobRange


def explain(
    evaluation: Evaluation, index: int, fallback: Action, ranges: Sequence[KnobRange], *, new: bool
) -> Decision:
    """Return the decision to apply the candidate at ``index``.

    :param new: whether that candidate replaces the action in force.
    """
    forecast = evaluation.forecast
    action, space = forecast.candidates.action(index), forecast.cell.setup.actions
    mode, reason = _mode_and_reason(evaluation, index, new)
    for each in ranges:
        at = bisect.bisect_left(levels := space[each.knob], action[each.knob])
        binds = levels[max(at - 1, 0)] < each.low or levels[min(at + 1, len(levels) - 1)] > each.high
        if binds and each.urgent:
            mode, reason = Mode.FALLBACK, each.reason
            break
        overruled = each.soft and not each.low <= action[each.knob] <= each.high
        if binds and not overruled and each.reason not in reason:
            reason += f"; {each.reason}"
    power = forecast.expected_power_w
    power_w = Estimate(float(power.mean[index]), float(power.std[index]))
    down, up = (_throughput_bps(link, index) for link in forecast.links)
    return Decision(
        action, fallback, mode, reason, power_w, down, up, cap_unreachable=evaluation.breaks_cap(index)
    )


def _mode_and_reason(evaluation: Evaluation, index: int, new: bool) -> tuple[Mode, str]:
    objective, violations = evaluation.goal.objective, evaluation.violations
    if broken := ", ".join(str(each) for each in violations if violations[each][index] > each.tolerance):
        return Mode.FALLBACK, f"no action is known to meet the goal ({broken}): this is the nearest"
    if evaluation.forecast.site.meter.waiting and not new:
        return Mode.FALLBACK, "waiting for the meter's next reading"
    if new:
        means = objective.value(evaluation.forecast, 0.0)
        feasible = np.all([violation <= 0 for violation in violations.values()], axis=0)
        if np.any((feasible & (means > means[index] + objective.switching_cost / 4))[1:]):
            return Mode.EXPLORE, "uncertain, and may beat the action with the best mean"
    return Mode.EXPLOIT, objective.aim


def _throughput_bps(link: LinkForecast, index: int) -> Estimate:
    """Return a link's predicted throughput: the lesser of its traffic and its capacity."""
    model = link.model
    traffic_bps, capacity_bps = (
        model.expected_bps + model.queue.backlog_bps,
        float(link.capacity_bps()[index]),
    )
    if traffic_bps < capacity_bps:
        return Estimate(traffic_bps, traffic_bps * model.demand.log_std)
    return Estimate(capacity_bps, capacity_bps * math.hypot(link.log_rate_std[index], model.rate.gp.noise))
