"""Takes one action from a shortlist, and says why and what to expect of it."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Final

import numpy as np
from numpy.typing import NDArray

from ranwatt_common.actions import Action
from ranwatt_xapp.policy.base import Decision, Estimate, Mode
from ranwatt_xapp.policy.goals import Cap
from ranwatt_xapp.policy.numerics import Array
from ranwatt_xapp.policy.structured.objectives import CapObjective, Optimism, SaveObjective
from ranwatt_xapp.policy.structured.search import BELOW_FLOOR_COST, Search, Shortlist

_WORTH_EXPLAINING: Final = 0.002  # In reward, or as a share of the mean power.
_FALLBACK_SHARE_OF_CAP: Final = 0.98
_BURST_WEIGHT: Final = 0.1
_AIMS: Final = {
    "save": "the least power expected to serve the traffic",
    "bp": "the best expected balance of traffic and power",
    "sbp": "the most traffic expected within the cap",
}


def best(search: Search, shortlist: Shortlist, fallback: Action) -> Decision:
    """Choose the highest upper bound, for a goal without a cap."""
    flat = int((shortlist.earnings - shortlist.cost).argmax())
    power_w = _expected_power_w(search, shortlist)
    return _explained(search, shortlist, flat, fallback, power_w, np.isfinite(shortlist.earnings))


def best_within(
    objective: CapObjective, search: Search, shortlist: Shortlist, initial: Sequence[Action]
) -> Decision:
    """Choose the highest upper bound in the safe set or, if that is empty, the lowest power known.

    An initial safe action is in the set until the model expects it to break the cap.
    """
    cap = objective.goal
    safe = shortlist.cost <= cap.power_cap_w
    earnings = np.where(safe, shortlist.earnings, -np.inf)
    roomy = np.where(shortlist.cost <= _FALLBACK_SHARE_OF_CAP * cap.power_cap_w, earnings, -np.inf)
    power_w = _expected_power_w(search, shortlist)
    flat = int((earnings + objective.expansion(search.power.gp, power_w[1])).argmax())
    if earnings.max() < -BELOW_FLOOR_COST / 2 or len(initial) > 1 or roomy.max() == -np.inf:
        trusted = search.only(initial)
        trusted_w = _expected_power_w(search, trusted)[0]
        offers = np.where(trusted_w <= cap.power_cap_w, trusted.earnings, -np.inf)
        if offers.max() > earnings.max():
            action = trusted.action(int(offers.argmax()))
            return imposed(search, action, action, "nothing better is known to be within the cap")
        if earnings.max() == -np.inf:
            return _lowest(cap, search, shortlist, trusted)
    fallback = shortlist.action(int(roomy.argmax() if roomy.max() > -BELOW_FLOOR_COST / 2 else flat))
    return _explained(search, shortlist, flat, fallback, power_w, earnings > -np.inf)


def imposed(search: Search, action: Action, fallback: Action, reason: str) -> Decision:
    """Explain an action that a rule has chosen."""
    if not search.power.gp.believed:
        return Decision(action, fallback, Mode.FALLBACK, reason)
    shortlist = search.only([action])
    power_w = _expected_power_w(search, shortlist)
    return Decision(action, fallback, Mode.FALLBACK, reason, *_estimates(shortlist, 0, power_w))


def _lowest(cap: Cap, search: Search, *shortlists: Shortlist) -> Decision:
    """Hold the lowest power expected. Losing the UEs would not meet the cap either, so the floors stand."""
    offers = []
    for shortlist in shortlists:
        below_floors = np.round(np.maximum(-shortlist.earnings, 0) / BELOW_FLOOR_COST, 1)
        rank = (_expected_power_w(search, shortlist)[0] + _BURST_WEIGHT * shortlist.cost) * (1 + below_floors)
        offers.append((float(rank.min()), shortlist.action(int(rank.argmin()))))
    action = min(offers, key=lambda offer: offer[0])[1]
    decision = imposed(search, action, action, "no action is known to meet the cap: this draws the least")
    unreachable = decision.power_w is not None and decision.power_w.mean > cap.power_cap_w
    return replace(decision, cap_unreachable=unreachable)


def _explained(
    search: Search,
    shortlist: Shortlist,
    flat: int,
    fallback: Action,
    power_w: tuple[Array, Array],
    allowed: NDArray[np.bool_],
) -> Decision:
    objective = search.objective
    if isinstance(objective, SaveObjective):
        means = shortlist.earnings - power_w[0] / search.power.gp.unit
    else:
        sober = replace(objective, optimism=Optimism(0, 0))
        means = sober.earnings(shortlist.downlink)[0] + sober.earnings(shortlist.uplink)[0]
        means = means if isinstance(sober, CapObjective) else means - sober.goal.penalty(power_w[0])
    rivals = means[allowed & (shortlist.earnings >= shortlist.earnings.take(flat) - BELOW_FLOOR_COST / 2)]
    mode, reason = Mode.EXPLOIT, _AIMS[objective.goal.name]
    if isinstance(objective, SaveObjective) and _is_probe(objective, shortlist, flat):
        mode, reason = Mode.EXPLORE, "little headroom, to learn a rate that the reports do not show"
    elif rivals.max() > means.take(flat) + _WORTH_EXPLAINING:
        mode, reason = Mode.EXPLORE, "uncertain, and may beat the action with the best mean"
    return Decision(shortlist.action(flat), fallback, mode, reason, *_estimates(shortlist, flat, power_w))


def _is_probe(objective: SaveObjective, shortlist: Shortlist, flat: int) -> bool:
    """Return whether a link gets less room than it would if it were not probing."""
    sober = replace(objective, optimism=Optimism(0, 0))
    links = (sober.earnings(o)[0] for o in (shortlist.downlink, shortlist.uplink) if objective.probes(o.link))
    return any(shortlist.pick(earnings, flat) < earnings.max() - _WORTH_EXPLAINING for earnings in links)


def _expected_power_w(search: Search, shortlist: Shortlist) -> tuple[Array, Array]:
    if isinstance(search.objective, SaveObjective) and shortlist.features is not None:
        return search.power.gp.posterior.predict(shortlist.features)  # Its cost is for the work expected.
    down, up = (
        options.work(0.0, options.link.expected_bps + options.link.backlog_bps)
        for options in (shortlist.downlink, shortlist.uplink)
    )
    return search.power.predict(shortlist.downlink.tx_power_db, down, up)


def _estimates(
    shortlist: Shortlist, flat: int, power_w: tuple[Array, Array]
) -> tuple[Estimate, Estimate, Estimate]:
    """Return the power and each link's throughput, min(traffic, capacity), with the lesser one's spread."""
    mean_w, std_w = (float(values.take(flat)) for values in power_w)
    throughputs = []
    for options in (shortlist.downlink, shortlist.uplink):
        link = options.link
        traffic_bps = link.expected_bps + link.backlog_bps
        rate_bps = math.exp(shortlist.pick(options.log_rate, flat))
        capacity_bps = shortlist.pick(options.airtime_cap, flat) * rate_bps
        if traffic_bps < capacity_bps:
            throughputs.append(Estimate(traffic_bps, traffic_bps * link.demand.log_std))
        else:
            log_std = math.hypot(shortlist.pick(options.log_rate_std, flat), link.rate.gp.noise)
            throughputs.append(Estimate(capacity_bps, capacity_bps * log_std))
    return Estimate(mean_w, std_w), throughputs[0], throughputs[1]
