"""A settled cell seldom searches, and still answers whatever a young one would."""

from dataclasses import replace
from unittest import mock

import numpy as np
import pytest

from ranwatt_sim import scenarios
from ranwatt_sim.episode import run_episode
from ranwatt_xapp.policy import Cap, Save, make_policy, reward, search
from ranwatt_xapp.policy.constraints import CONSTRAINTS, Constraint, Priority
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


def test_a_rate_that_collapses_behind_an_unchanged_cqi_is_made_up_for():
    _, shares = Cell(jammed_from=SETTLED).run(Save(speed_share=0), [0.25] * (SETTLED + 40))
    assert shares[SETTLED, 0] < 0.9 * 0.25
    assert shares[-20:, 0].mean() > 0.95 * 0.25


def test_a_constraint_may_give_one_number_for_all_candidates():
    class Idle(Constraint):
        key, words, priority = "idle", "", Priority.SUPPLY

        def excess(self, forecast):
            return -1.0

    try:
        power_w, _ = Cell().run(Save(idle=1), [0.1] * SETTLED + [0.5] * 5)
    finally:
        del CONSTRAINTS[Idle.key]
    assert power_w[-1] > power_w[SETTLED - 1]


def test_a_similar_cell_s_readings_do_not_make_a_cell_mature():
    scenario = scenarios.steady(3, SETTLED)
    reports = run_episode(scenario, make_policy(scenario.setup, Save())).reports
    own, borrowing = (make_policy(scenario.setup, Save()) for _ in range(2))
    own.recall(reports)
    borrowing.recall(reports[:-100], similar=True)
    borrowing.recall(reports[-100:])
    assert borrowing.cell.maturity < 0.01 < own.cell.maturity


def test_cells_that_resume_together_do_not_all_search_again_together():
    scenario = scenarios.steady(3, SETTLED)
    reports = run_episode(scenario, make_policy(scenario.setup, Save())).reports
    rests = set()
    for index in range(6):
        policy = make_policy(replace(scenario.setup, cell_id=f"cell-{index}"), Save())
        policy.recall(reports)
        first = policy.decide()
        policy.decide()  # The glance that follows a change.
        resting = policy.decide()
        rests.add(next(period for period in range(70) if policy.decide() is not resting))
        assert resting.action == first.action
    assert len(rests) > 3
