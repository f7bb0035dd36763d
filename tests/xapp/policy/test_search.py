import numpy as np
import pytest

from ranwatt_xapp.policy import Balance, Cap, Save, make_policy
from ranwatt_xapp.policy.candidates import Candidates
from ranwatt_xapp.policy.rules import Limit
from ranwatt_xapp.policy.search import Search, allowed_levels
from tests.xapp import toys

ACTIONS = list(toys.SPACE)


def taught(goal):
    policy = make_policy(toys.setup(), goal)
    policy.recall([toys.report(sequence, action) for sequence, action in enumerate(ACTIONS[::2], 1)])
    return policy


@pytest.mark.parametrize("goal", [Balance(0.2), Balance(1.0), Cap(12.5), Save(), Save(0.995, 0)], ids=str)
def test_searching_the_blocks_apart_loses_next_to_nothing_to_scoring_every_action(goal):
    policy = taught(goal)

    def best(forecast):
        return forecast.value[
            sum(np.maximum(each, 0) for each in forecast.excess.values()) + 0 * forecast.value == 0
        ].max()

    for sequence in range(200, 210):
        action = policy.decide().action
        policy.observe(toys.report(sequence, action))
        uncontrolled = policy.forecast()
        apart = uncontrolled.of(Search(uncontrolled, []).finalists(action))
        assert best(apart) == pytest.approx(best(uncontrolled.of(Candidates.of(ACTIONS))), abs=0.003)


def test_of_two_limits_that_clash_the_earlier_holds():
    limits = [Limit("tx_power_db", "", high=-3), Limit("tx_power_db", "", low=0), Limit("dl_mcs", "", low=9)]
    levels = allowed_levels(toys.SPACE, limits)
    assert (levels["tx_power_db"].tolist(), levels["dl_mcs"].tolist()) == ([-3], [16, 28])


def test_the_share_served_is_the_integral():
    link = taught(Save()).forecast().links[0]
    link.log_spread = 0.4
    capacity_bps, draws = link.capacity_bps().item(), np.random.default_rng(0).lognormal(0, 0.4, 10**6)
    for demand_bps in (0.7 * capacity_bps, 5 * capacity_bps):
        exact = np.minimum(draws * capacity_bps / demand_bps, 1).mean()
        assert link.served_share(demand_bps) == pytest.approx(exact, rel=2e-3)
