import numpy as np
import pytest

from ranwatt_common.actions import ActionSpace
from ranwatt_xapp.policy import Balance, Cap, Save, Settings, make_policy
from ranwatt_xapp.policy.rules.knob_range import KnobRange
from ranwatt_xapp.policy.search import MAX_EXHAUSTIVE, LocalSearch
from tests.xapp import toys

AIRTIMES = (0.1, 0.2, 0.4, 0.6, 1.0)
SPACE = ActionSpace((-9.0, -6.0, -3.0, 0.0), (4, 8, 16, 22, 28), AIRTIMES, (4, 8, 16, 23), AIRTIMES)
ACTIONS = list(SPACE)


def taught(goal):
    policy = make_policy(toys.setup(actions=SPACE), goal, Settings(explore_sigmas=0, newcomer_probes=False))
    actions = np.random.default_rng(0).permutation(ACTIONS)[:200]
    policy.recall([toys.report(sequence, action) for sequence, action in enumerate(actions, 1)])
    return policy


@pytest.mark.parametrize("goal", [Balance(0.2), Balance(1.0), Cap(12.5), Save(), Save(0.995, 0)], ids=str)
def test_the_local_search_loses_next_to_nothing_to_scoring_every_action(goal):
    assert SPACE.size > 5 * MAX_EXHAUSTIVE
    policy, losses = taught(goal), []
    for sequence in range(201, 240):
        action = policy.decide().action
        every = policy.site_policy.controllers[0].planner.evaluate(goal, [action, *ACTIONS])
        feasible = sum((np.maximum(each, 0) for each in every.violations.values()), 0 * every.value) == 0
        losses.append(every.value[feasible].max() - every.value[1])
        policy.observe(toys.report(sequence, action))
    assert np.median(losses[-20:]) < 0.005


def levels_tried(limits, knob, *, yielding=False):
    search, baseline = LocalSearch(SPACE, limits, soft_ranges_yield=yielding), SPACE.highest
    return sorted(set(search.candidates(baseline, [baseline], baseline, 0)[knob][1:]))


def test_of_two_ranges_that_clash_the_earlier_holds():
    limits = [
        KnobRange("tx_power_db", "", high=-3),
        KnobRange("tx_power_db", "", low=0),
        KnobRange("dl_mcs", "", low=9),
    ]
    assert (levels_tried(limits, "tx_power_db"), levels_tried(limits, "dl_mcs")) == ([-3], [16, 22, 28])


def test_a_soft_range_yields_only_under_a_supply_limit():
    limits = [KnobRange("tx_power_db", "", low=-3, soft=True)]
    assert levels_tried(limits, "tx_power_db") == [-3, 0]
    assert levels_tried(limits, "tx_power_db", yielding=True) == [-9, -6, -3, 0]


def test_the_share_served_is_the_integral():
    link = taught(Save()).site_policy.controllers[0].planner.evaluate(Save(), []).forecast.links[0]
    link.log_spread = 0.4
    capacity_bps, draws = link.capacity_bps().item(), np.random.default_rng(0).lognormal(0, 0.4, 10**6)
    for demand_bps in (0.7 * capacity_bps, 5 * capacity_bps):
        exact = np.minimum(draws * capacity_bps / demand_bps, 1).mean()
        assert link.served_share(demand_bps) == pytest.approx(exact, rel=2e-3)
