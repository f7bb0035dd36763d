"""Constraints and the hysteresis, in closed loop."""

import itertools
import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest

from ranwatt_common.errors import InputError
from ranwatt_common.messages import Processing
from ranwatt_sim import scenarios
from ranwatt_sim.episode import run_episode
from ranwatt_sim.evaluation.clock_score import judge_clocks
from ranwatt_sim.ric.prb_day import prb_day
from ranwatt_sim.suite import suite_cell
from ranwatt_xapp.policy import Cap, Save, make_policy
from ranwatt_xapp.policy.constraints import CONSTRAINTS, Constraint
from tests.xapp import toys
from tests.xapp.policy.unfamiliar import Cell


def run(scenario, goal):
    return run_episode(scenario, make_policy(scenario.setup, goal))


def changes(episode, start):
    actions = [decision.action for decision in episode.decisions[start:]]
    return np.mean([a != b for a, b in itertools.pairwise(actions)])


@pytest.fixture
def least_capacity():
    class LeastCapacity(Constraint):
        key, words = "least_dl_bps", "a downlink of {limit} bit/s"

        def excess(self, forecast):
            return 1 - forecast.links[0].capacity_bps(sigmas=-1) / self.limit

    yield LeastCapacity.key
    del CONSTRAINTS[LeastCapacity.key]


def test_a_new_constraint_is_one_class(least_capacity):
    def burst_bps(**limits):
        _, shares = Cell().run(Save(speed_share=0, **limits), [0.05] * 75 + [1.0])
        return shares[-1, 0] * 33e6

    assert burst_bps() < 25e6 < burst_bps(**{least_capacity: 28e6})


def test_a_constraint_can_compare_each_candidate_with_the_uncontrolled_cell():
    class CapacityShare(Constraint):
        key, words = "capacity_share", "{percent} % of the downlink's capacity"

        def excess(self, forecast):
            baseline_bps = forecast.uncontrolled.links[0].capacity_bps()
            assert baseline_bps == pytest.approx(forecast.links[0].capacity_bps()[:1])
            return self.limit - forecast.links[0].capacity_bps() / baseline_bps

    try:
        _, shares = Cell().run(Save(speed_share=0, capacity_share=0.85), [0.05] * 75 + [1.0])
    finally:
        del CONSTRAINTS[CapacityShare.key]
    assert shares[-1, 0] > 0.76  # Without the constraint, a burst gets less.


def test_an_unknown_constraint_is_refused_with_the_known_ones():
    with pytest.raises(InputError, match=r"no constraint 'cap'.*power_cap_w"):
        Save(cap=12)


def test_save_holds_a_cap_that_its_traffic_would_break():
    loads = [0.1] * 60 + [0.9] * 90
    free_w, _ = Cell().run(Save(), loads)
    capped_w, shares = Cell().run(Save(power_cap_w=11.2), loads)
    assert free_w[-50:].min() > 11.2 >= capped_w.max()
    assert shares[-50:].mean() > 0.3


def test_speed_is_kept_for_a_burst_that_the_traffic_so_far_did_not_need():
    def burst(goal):
        return Cell().run(goal, [0.05] * 75 + [1.0])[1][-1, 0]

    most = burst(Cap(100))
    assert most > 0.9  # A cap that never binds holds nothing back.
    # The link was never full, so only the tables say what its rate is.
    assert burst(Save()) > 0.75 * most > burst(Save(speed_share=0))


def test_a_settled_cell_seldom_changes():
    episode = run(scenarios.day(3, 700), Save())
    assert 0 < changes(episode, 100) < 0.1


def test_a_cap_that_never_binds_leaves_the_cell_alone():
    scenario = scenarios.inelastic_day(3, 200)
    assert changes(run(scenario, Cap(1000)), 100) < 0.05


@pytest.mark.parametrize("make", [scenarios.host_day, scenarios.first_burst])
def test_the_clocks_fall_and_make_no_slot_late(make):
    scenario = make(3, 400)
    score = judge_clocks(scenario, run(scenario, Save()))
    assert score.saved_percent > 15
    assert score.made_late_percent == 0


@pytest.mark.parametrize("goal", [Save(power_cap_w=80), Cap(80)], ids=["save", "sbp"])
def test_the_clocks_alone_hold_a_cap_once_slots_are_timed(goal):
    episode = run(scenarios.server_day(3, 200), goal)
    package_w = episode.column("power_w") - episode.column("amplifier_w")
    assert package_w[0] > 80 >= package_w[60:].max()
    assert changes(episode, 100) < 0.15
    assert not any(truth.slots.made_late for truth in episode.truths)


def test_a_smaller_share_of_the_deadline_keeps_the_clock_higher():
    scenario = scenarios.host_day(3, 200)
    usual, tight = (
        run(scenario, goal).decisions[-1].action["cpu_mhz"] for goal in (Save(), Save(slot_share=0.4))
    )
    assert usual < tight


def test_the_clocks_return_while_slot_times_are_unknown():
    scenario = scenarios.host_day(3, 200)
    policy, top_mhz = make_policy(scenario.setup, Save()), scenario.setup.uncontrolled["cpu_mhz"]
    episode = run_episode(scenario, policy)
    assert policy.decide().action["cpu_mhz"] < top_mhz
    policy.observe(replace(episode.reports[-1], sequence=201, processing=Processing()))
    decision = policy.decide()
    assert decision.action["cpu_mhz"] == top_mhz
    assert "slot times are unknown" in decision.reason


def test_the_cap_holds_where_a_weak_uplink_tips_into_16qam():
    scenario = suite_cell("coupled", 102, periods=1100)
    power_w = run(scenario, scenario.cap).column("power_w")
    assert np.mean(power_w > scenario.cap.power_cap_w) <= 0.02
    assert 0.97 < power_w.max() / scenario.cap.power_cap_w < 1.005  # The meter's noise is 2 %.


def test_a_long_spell_without_an_mcs_cap_does_not_unlearn_what_a_cap_costs():
    scenario = scenarios.inelastic_day(102)
    episode = run(scenario, Save(speed_share=0))
    assert episode.column("served_bps").sum() > 0.98 * episode.column("offered_bps").sum()


def test_an_uplink_that_never_gives_its_cqi_does_not_keep_a_capped_cell_small():
    def served_bits(**unknown):
        scenario = prb_day(0, 300)
        cell, policy, total = scenario.cell(), make_policy(scenario.setup, Cap(13.5)), 0
        for _ in range(scenario.periods):
            cell.apply(policy.decide().action)
            report = cell.measure()
            policy.observe(replace(report, uplink=replace(report.uplink, **unknown)))
            assert cell.truth.power_w <= 13.5
            total += sum(cell.truth.served_bps)
        return total

    assert served_bits(cqi_mean=None, cqi_variance=None, cqi_worst=None) > 0.95 * served_bits() > 0


def test_a_cap_that_only_late_slots_could_meet_leaves_the_clocks_at_their_lowest_safe():
    episode = run(scenarios.server_day(3, 200), Cap(50))
    package_w = episode.column("power_w") - episode.column("amplifier_w")
    assert episode.decisions[-1].cap_unreachable
    assert package_w[100:].max() < 0.9 * package_w[0]
    assert not any(truth.slots.made_late for truth in episode.truths)


def test_a_constraint_that_hangs_on_one_cell_does_not_stop_another():
    entered, released = threading.Event(), threading.Event()

    class Hangs(Constraint):
        key, words = "hangs", "hangs"

        def excess(self, forecast):
            entered.set()
            released.wait(60)
            return -1

    stuck, other = (make_policy(toys.setup(), goal) for goal in (Save(hangs=1), Save()))
    del CONSTRAINTS["hangs"]
    stuck.observe(toys.report(1)), other.observe(toys.report(1))
    with ThreadPoolExecutor() as pool:
        waiting = pool.submit(stuck.decide)
        try:
            assert entered.wait(30)
            assert pool.submit(other.decide).result(30).power_w
            assert not waiting.done()
        finally:
            released.set()
