"""A settled cell seldom searches, and still answers whatever a young one would."""

from unittest import mock

import numpy as np
import pytest

from ranwatt_sim import scenarios
from ranwatt_sim.episode import run_episode
from ranwatt_xapp.policy import Cap, Save, make_policy, reward, search
from tests.xapp.policy.unfamiliar import Cell

SETTLED = 600


@pytest.mark.parametrize("goal", [Save(), Cap(11.2)], ids=["save", "cap"])
def test_a_slow_swing_of_the_load_takes_few_searches(goal):
    loads = 0.3 + 0.1 * np.sin(np.arange(SETTLED + 300) / 50)
    periods, finalists = [], search.Search.finalists

    def counted(self, anchor):
        periods.append(self._uncontrolled.cell.periods)
        return finalists(self, anchor)

    with mock.patch.object(search.Search, "finalists", counted):
        for seed in range(3):
            Cell(seed=seed).run(goal, loads)
    assert 900 // 65 <= sum(period > SETTLED for period in periods) < 0.15 * 900


def test_a_tenfold_step_in_the_load_is_served_from_the_next_period():
    scenario = scenarios.step(3, 2 * SETTLED)
    episode = run_episode(scenario, make_policy(scenario.setup, Save(speed_share=0)))
    at_step, *later = map(reward, episode.reports[SETTLED:])
    assert at_step < 0.95 * 2 * np.log(2) < min(later)


def test_the_cap_holds_again_soon_after_the_power_has_shifted():
    scenario = scenarios.drift(3, 2 * SETTLED)
    power_w = run_episode(scenario, make_policy(scenario.setup, scenario.cap)).column("power_w")
    over = power_w > scenario.cap.power_cap_w
    assert over[SETTLED]
    assert not over[SETTLED + 4 :].any()
