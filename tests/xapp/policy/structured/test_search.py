import numpy as np
import pytest

from ranwatt_common.actions import KNOBS
from ranwatt_xapp.policy import Balance, Cap, Save, make_policy
from tests.xapp import toys


@pytest.mark.parametrize("goal", [Balance(0.2), Balance(1.0), Cap(12.5), Save()], ids=str)
def test_searching_the_links_apart_loses_next_to_nothing_to_scoring_every_action(goal):
    actions = list(toys.SPACE)
    policy = make_policy(toys.setup(), goal)
    policy.recall([toys.report(sequence, action) for sequence, action in enumerate(actions[::2], 1)])
    levels = dict(zip(KNOBS, map(np.array, toys.SPACE.levels()), strict=True))

    def best(shortlist):
        if isinstance(goal, Cap):
            return shortlist.earnings[shortlist.cost <= goal.power_cap_w].max()
        return (shortlist.earnings - shortlist.cost).max()

    for sequence in range(200, 210):
        action = policy.decide().action
        policy.observe(toys.report(sequence, action))
        search = policy.search()
        apart = search.shortlist(levels, action, shared_airtime=False)
        assert best(apart) == pytest.approx(best(search.only(actions)), abs=0.003)
