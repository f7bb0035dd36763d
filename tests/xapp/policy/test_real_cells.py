"""Each way in which a real cell parts from the paper's, provoked in the simulator."""

from dataclasses import replace

import numpy as np
import pytest

from ranwatt_common.actions import Action
from ranwatt_common.messages import Link
from ranwatt_sim import scenarios
from ranwatt_sim.compare.baselines import ScriptedPolicy
from ranwatt_sim.compare.measures import periods_to_settle
from ranwatt_sim.episode import run_episode
from ranwatt_sim.station.faults import FaultModel
from ranwatt_sim.suite import suite_cell
from ranwatt_xapp.policy import Balance, Cap, Mode, Save, make_policy
from tests.xapp import toys

SEED = 200


def play(scenario, goal):
    return run_episode(scenario, make_policy(scenario.setup, goal))


def uncontrolled(scenario, goal):
    return run_episode(scenario, ScriptedPolicy(goal, [scenario.setup.uncontrolled] * scenario.periods))


def served_share(scenario, episode):
    return episode.column("served_bps").sum() / uncontrolled(scenario, Save()).column("served_bps").sum()


def test_the_cap_holds_through_unannounced_bursts():
    scenario = scenarios.bursts(SEED)
    episode = play(scenario, scenario.cap)
    excess = episode.column("power_w") / scenario.cap.power_cap_w - 1
    assert np.mean(excess > 0) <= 0.02
    assert excess.max() < 0.01
    assert episode.column("reward")[-100:].mean() > 1.0
    assert episode.decisions[-1].safe_share > episode.decisions[3].safe_share


def test_tx_power_falls_gradually_through_a_cqi_that_is_stuck_at_15():
    scenario = suite_cell("saturated", SEED, 100)
    episode = play(scenario, Save())
    powers_db = [decision.action.tx_power_db for decision in episode.decisions]
    assert np.diff(np.minimum.accumulate(powers_db)).min() >= -3
    assert np.median(powers_db) <= -10
    assert served_share(scenario, episode) > 0.99


def test_idle_links_and_draining_queues_are_served_and_are_no_bad_readings():
    scenario = scenarios.idle(SEED)
    episode = play(scenario, Save())
    assert any(link.throughput_bps > link.arrivals_bps == 0 for r in episode.reports for link in r.links)
    assert served_share(scenario, episode) > 0.97
    again = make_policy(scenario.setup, Save())
    assert not any(again.observe(report) for report in episode.reports)


@pytest.mark.parametrize("faults", [FaultModel(), FaultModel(admitted_only=True)], ids=["all", "admitted"])
def test_a_tenfold_step_is_served_within_three_periods(faults):
    episode = play(replace(scenarios.step(SEED, 160), faults=faults), Save())
    served = (episode.column("served_bps") >= 0.99 * episode.column("offered_bps")).all(axis=1)
    assert periods_to_settle(served[80:]) <= 3


@pytest.mark.parametrize("goal", [Save(), Balance(0.05)], ids=str)
def test_a_node_that_shows_neither_drops_nor_backlog_is_not_starved_for_good(goal):
    episode = play(
        replace(scenarios.step(SEED, 200), faults=FaultModel(minimal_reports=True, admitted_only=True)), goal
    )
    assert episode.column("served_bps")[110:].sum() > 0.97 * episode.column("offered_bps")[110:].sum()


@pytest.mark.parametrize("goal", [Save(), Balance(1.0)], ids=str)
def test_the_weakest_ue_stays_attached(goal):
    episode = play(scenarios.fragile(SEED), goal)
    lost = episode.column("ues_lost") > 0
    assert lost.sum() <= (0 if isinstance(goal, Save) else 6)


def settled(goal):
    policy = make_policy(toys.setup(), goal)
    for sequence in range(1, 30):
        action = policy.decide().action
        policy.observe(toys.report(sequence, action))
    return policy, action


def test_a_cqi_that_vanishes_after_a_change_restores_the_cell_and_bars_that_power():
    policy = make_policy(toys.setup(), Save(speed_share=0))
    for sequence, power_db in enumerate((0.0, -3.0, -6.0), 1):
        policy.observe(toys.report(sequence, replace(toys.SPACE.highest, tx_power_db=power_db)))
    nothing = Link(arrivals_bps=0.0, throughput_bps=0.0)
    policy.observe(toys.report(4, Action(-6.0, 28, 1.0, 23, 1.0), downlink=nothing, uplink=nothing))
    decision = policy.decide()
    assert (decision.action, decision.mode) == (toys.SPACE.highest, Mode.FALLBACK)
    for sequence in range(5, 60):
        policy.observe(toys.report(sequence, decision.action))
        decision = policy.decide()
        assert decision.action.tx_power_db > -6
    assert decision.action.tx_power_db == -3


def test_an_empty_cell_keeps_its_tx_power_and_reaches_for_new_ues_every_minute():
    policy, action = settled(Save(speed_share=0))
    kept_db, powers_db = action.tx_power_db, []
    nothing = Link(arrivals_bps=0.0, throughput_bps=0.0)
    for sequence in range(30, 230):
        policy.observe(toys.report(sequence, action, downlink=nothing, uplink=nothing, ue_count=0))
        action = policy.decide().action
        powers_db.append(action.tx_power_db)
    assert set(powers_db) == {kept_db, 0}
    assert sorted(set(np.diff(np.flatnonzero(np.array(powers_db) == 0)))) == [1, 56]
    assert powers_db.count(0) == 9


def test_tx_power_stays_where_an_idle_weak_ue_finds_the_cell_again():
    faults = FaultModel(idle_every_periods=40, idle_periods=25)
    episode = play(replace(scenarios.fragile(SEED, 130), faults=faults), Save())
    assert not episode.column("ues_lost").any()
    assert min(report.ue_count for report in episode.reports) == 2


def test_with_tx_power_as_the_only_knob_no_cap_is_given_as_the_reason():
    scenario = replace(
        scenarios.inelastic_day(SEED, 200, scenarios.STOCK_SRSENB), faults=FaultModel(minimal_reports=True)
    )
    decisions = play(scenario, Save()).decisions
    assert not any("cap," in decision.reason for decision in decisions)
    assert np.mean([decision.mode is Mode.EXPLOIT for decision in decisions]) > 0.5


def test_bad_and_late_readings_cost_little():
    losses = []
    for scenario in map(scenarios.bad_readings, range(SEED, SEED + 10)):  # One seed's scatter is 0.01.
        clean, spoiled = (
            play(s, scenario.balance) for s in (replace(scenario, faults=FaultModel()), scenario)
        )
        losses.append(np.mean(clean.utility - spoiled.utility))
    assert np.mean(losses) < 0.01  # Of a reward of up to 1.39.


def test_ignored_knobs_are_searched_around_and_named():
    scenario = scenarios.ignored_knobs(SEED)
    episode = play(scenario, Balance(0.3))
    assert episode.regret.sum() < 0.2 * uncontrolled(scenario, episode.goal).regret.sum()
    assert "not at the level asked for" in episode.decisions[-1].reason


def test_the_cap_holds_again_within_ten_periods_of_a_shift_in_power():
    scenario = scenarios.drift(SEED)
    within = play(scenario, scenario.cap).column("power_w") <= scenario.cap.power_cap_w
    assert not within[150]
    assert periods_to_settle(within[150:]) <= 10


def test_under_a_cap_that_nothing_meets_it_holds_the_lowest_power_and_says_so():
    policy, action = settled(Cap(9.0))
    assert policy.decide().cap_unreachable
    assert toys.report(0, action).power_w <= toys.report(0, toys.SPACE.lowest).power_w
    policy.goal = Cap(14.0)
    assert not policy.decide().cap_unreachable


def test_a_node_that_leaves_out_its_airtime_for_a_while_is_not_taken_as_blind_for_good():
    policy = make_policy(toys.setup(), Save())
    for sequence in range(1, 40):
        report = toys.report(sequence, policy.decide().action)
        downlink = replace(report.downlink, arrivals_admitted_only=True)
        policy.observe(
            replace(report, downlink=replace(downlink, airtime_used=None) if sequence < 25 else downlink)
        )
    assert policy.decide().mode is not Mode.FALLBACK
    assert policy.site_policy.site.cells[0].links[0].planned_bps == pytest.approx(5.5e6, rel=0.15)
