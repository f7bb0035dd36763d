"""A cell that has settled still answers a change at once."""

import numpy as np

from ranwatt_sim import scenarios
from ranwatt_sim.episode import run_episode
from ranwatt_xapp.policy import Save, make_policy, reward
from ranwatt_xapp.policy.constraints import CONSTRAINTS, Constraint, Priority
from tests.xapp.policy.unfamiliar import Cell

SETTLED = 600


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
