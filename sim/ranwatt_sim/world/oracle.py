"""The best actions in hindsight, given the true cell. All of them keep every UE attached."""

from dataclasses import dataclass
from functools import lru_cache

import numpy as np
from numpy.typing import ArrayLike

from ranwatt_common.actions import Action
from ranwatt_sim.world.base import Choices, Floats, Pair, World
from ranwatt_xapp.policy import Balance, Cap, Goal

_ROUNDING = 1e-9


@dataclass(frozen=True, slots=True)
class Optimum:
    """The oracle's action in each period, with its reward and power on that period's offered traffic."""

    actions: tuple[Action, ...]
    reward: Floats
    power_w: Floats


@lru_cache(maxsize=8)
def optimum(world: World, goal: Goal) -> Optimum:
    """Return the best action for a goal in each period, as if no traffic were left queued before it."""
    actions, reward, power_w = [], [], []
    for period, (dl_bps, ul_bps) in enumerate(world.offered_bps.tolist()):
        choices = world.choices(period, (dl_bps, ul_bps))
        baseline = world.play(period, world.setup.uncontrolled, (dl_bps, ul_bps), world.ues)
        best = _best(choices, goal, choices.power_w, baseline.served_bps)
        actions.append(choices.action(best))
        reward.append(choices.reward[best])
        power_w.append(choices.power_w[best])
    return Optimum(tuple(actions), np.array(reward), np.array(power_w))


def least_power(world: World, period: int, demand_bps: Pair, served_bps: Pair) -> tuple[Action, float]:
    """Return the cheapest action that serves at least ``served_bps`` of the demand, and its power."""
    choices = world.choices(period, demand_bps)
    best = _cheapest(choices, served_bps)
    return choices.action(best), float(choices.power_w[best])


def best_constant(world: World, goal: Goal) -> Action:
    """Return the best single action for a whole run, by exhaustive search in hindsight.

    A power cap must hold in every period. Under ``save``, the share to serve is counted over the whole run.
    Under a cost curve, the cost is that of the mean power, which is exact only for a straight line.
    """
    means, powers_w = world.constants()
    periods = range(len(world.offered_bps))

    def play(action: Action) -> Floats:
        outcomes = (world.play(t, action, tuple(world.offered_bps[t]), world.ues) for t in periods)
        return np.array([(*outcome.served_bps, outcome.power_w) for outcome in outcomes])

    dl_bps, ul_bps, _ = play(world.setup.uncontrolled).mean(axis=0)
    # Each period in which the best action so far peaks rules out all actions that break the cap in it.
    peaks_w, seen = means.power_w, set()
    while True:
        action = means.action(_best(means, goal, peaks_w, (dl_bps, ul_bps)))
        if goal.power_cap_w is None or (worst := int(play(action)[:, 2].argmax())) in seen:
            return action
        seen.add(worst)
        peaks_w = np.maximum(peaks_w, powers_w(worst))


def _best(choices: Choices, goal: Goal, peaks_w: Floats, baseline_bps: Pair) -> int:
    """Return the index of the goal's best choice within any cap, or else of the one with the lowest peak."""
    allowed = peaks_w <= max(goal.power_cap_w or np.inf, peaks_w.min())
    if isinstance(goal, Balance):
        value = choices.reward - goal.penalty(choices.power_w)
    elif isinstance(goal, Cap):
        value = choices.reward - _ROUNDING * peaks_w  # Of equals, the cheapest.
    else:
        return _cheapest(
            choices, (goal.serve_share * baseline_bps[0], goal.serve_share * baseline_bps[1]), allowed
        )
    return int(np.where(allowed, value, -np.inf).argmax())


def _cheapest(choices: Choices, served_bps: Pair, allowed: ArrayLike = True) -> int:
    """Return the index of the lowest-power allowed choice among those that come closest to ``served_bps``."""
    short_bps = np.maximum(served_bps[0] - choices.dl_bps, 0) + np.maximum(served_bps[1] - choices.ul_bps, 0)
    short_bps = np.where(allowed, short_bps, np.inf)
    enough = short_bps <= short_bps.min() + _ROUNDING * sum(served_bps)
    return int(np.where(enough, choices.power_w, np.inf).argmin())
