"""The best that could have been done, knowing the true cell. Every action here keeps the UEs attached."""

from dataclasses import dataclass
from functools import lru_cache

import numpy as np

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
        if isinstance(goal, Balance):
            best = int((choices.reward - goal.penalty(choices.power_w)).argmax())
        elif isinstance(goal, Cap):
            best = _best_under(choices, choices.power_w, goal.power_cap_w)
        else:
            usual = world.play(period, world.setup.uncontrolled, (dl_bps, ul_bps), world.ues).served_bps
            best = _cheapest(choices, (goal.serve_share * usual[0], goal.serve_share * usual[1]))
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

    if isinstance(goal, Balance):
        return means.action(int((means.reward - goal.penalty(means.power_w)).argmax()))
    if isinstance(goal, Cap):
        # Each period in which the favourite peaks rules out every action that breaks the cap then.
        peaks_w, seen = means.power_w, set()
        while True:
            action = means.action(_best_under(means, peaks_w, goal.power_cap_w))
            if (worst := int(play(action)[:, 2].argmax())) in seen:
                return action
            seen.add(worst)
            peaks_w = np.maximum(peaks_w, powers_w(worst))
    dl_bps, ul_bps, _ = goal.serve_share * play(world.setup.uncontrolled).mean(axis=0)
    return means.action(_cheapest(means, (dl_bps, ul_bps)))


def _best_under(choices: Choices, power_w: Floats, cap_w: float) -> int:
    """Return the highest reward within the cap and, of equals, the cheapest; or else the lowest power."""
    return int(np.where(power_w <= cap_w, choices.reward - _ROUNDING * power_w, -1 - power_w).argmax())


def _cheapest(choices: Choices, served_bps: Pair) -> int:
    """Return the cheapest of the choices that fall the least short of ``served_bps``."""
    short_bps = np.maximum(served_bps[0] - choices.dl_bps, 0) + np.maximum(served_bps[1] - choices.ul_bps, 0)
    enough = short_bps <= short_bps.min() + _ROUNDING * sum(served_bps)
    return int(np.where(enough, choices.power_w, np.inf).argmin())
