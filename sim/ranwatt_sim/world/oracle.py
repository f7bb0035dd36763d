"""The best that could have been done, knowing the true cell. Every action here keeps the UEs attached."""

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
    """The best action in each period, for that period's own offered traffic and channel."""

    actions: tuple[Action, ...]
    reward: Floats
    power_w: Floats


@lru_cache(maxsize=8)
def optimum(world: World, goal: Goal) -> Optimum:
    """Return the oracle's play. It does not depend on any policy, so all are judged against the same one."""
    actions, reward, power_w = [], [], []
    for period, (dl_bps, ul_bps) in enumerate(world.offered_bps.tolist()):
        choices = world.choices(period, (dl_bps, ul_bps))
        usual = world.play(period, world.setup.uncontrolled, (dl_bps, ul_bps), world.ues)
        best = _best(choices, goal, choices.power_w, usual.served_bps)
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
    """Return the best single action in hindsight, by exhaustive search.

    Under a cap it must hold in every period. For ``save`` it serves the share over the whole run. Under a
    cost curve, the cost is that of the mean power, which is exact for a straight line.
    """
    means, powers_w = world.constants()
    periods = range(len(world.offered_bps))

    def play(action: Action) -> Floats:
        outcomes = (world.play(t, action, tuple(world.offered_bps[t]), world.ues) for t in periods)
        return np.array([(*outcome.served_bps, outcome.power_w) for outcome in outcomes])

    dl_bps, ul_bps, _ = play(world.setup.uncontrolled).mean(axis=0)
    # Each period in which the favourite peaks rules out every action that breaks the cap then.
    peaks_w, seen = means.power_w, set()
    while True:
        action = means.action(_best(means, goal, peaks_w, (dl_bps, ul_bps)))
        if goal.power_cap_w is None or (worst := int(play(action)[:, 2].argmax())) in seen:
            return action
        seen.add(worst)
        peaks_w = np.maximum(peaks_w, powers_w(worst))


def _best(choices: Choices, goal: Goal, peaks_w: Floats, usual_bps: Pair) -> int:
    """Return the goal's best choice among those whose peak is within any cap, or else is the lowest."""
    allowed = peaks_w <= max(goal.power_cap_w or np.inf, peaks_w.min())
    if isinstance(goal, Balance):
        value = choices.reward - goal.penalty(choices.power_w)
    elif isinstance(goal, Cap):
        value = choices.reward - _ROUNDING * peaks_w  # Of equals, the cheapest.
    else:
        return _cheapest(choices, (goal.serve_share * usual_bps[0], goal.serve_share * usual_bps[1]), allowed)
    return int(np.where(allowed, value, -np.inf).argmax())


def _cheapest(choices: Choices, served_bps: Pair, allowed: ArrayLike = True) -> int:
    """Return the cheapest of the allowed choices that fall the least short of ``served_bps``."""
    short_bps = np.maximum(served_bps[0] - choices.dl_bps, 0) + np.maximum(served_bps[1] - choices.ul_bps, 0)
    short_bps = np.where(allowed, short_bps, np.inf)
    enough = short_bps <= short_bps.min() + _ROUNDING * sum(served_bps)
    return int(np.where(enough, choices.power_w, np.inf).argmin())
