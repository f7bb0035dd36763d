"""Cells with a light uplink, a steady channel, few knobs or idle UEs, as the population benchmark has."""

import itertools
from dataclasses import replace

import numpy as np
import pytest

from benchmarks.population.cell import Cell, download_speed
from benchmarks.population.judge import ALL, judge_cap, judge_clocks, judge_save, run
from benchmarks.population.traits import Host, Traits, draw
from ranwatt_common.messages import ActionSource, Link, Report
from ranwatt_xapp.policy import Cap, Save, Settings, make_policy
from ranwatt_xapp.policy.constraints import CONSTRAINTS, Constraint, Priority
from ranwatt_xapp.policy.models.queue import QueueCounters

STOCK_SRSENB = {"absent": frozenset({"airtime_used", "backlog_bits", "delay_ms"}), "admitted_only": True}
"""On its stock bearer, nothing in a Report shows that srsenb's downlink is full."""
LARGE_AMPLIFIER = {"knobs": "tx", "idle_w": 12.0, "amplifier_w": 18.0, "load": 0.3}
NOTHING = Link(arrivals_bps=0.0, throughput_bps=0.0)


def settled(traits, periods, goal=None, **settings):
    cell = Cell(traits)
    policy = make_policy(cell.setup, goal or Save(), Settings(**settings))
    return cell, policy, run(cell, policy, periods)


def uncontrolled_w(cell):
    return float(cell.carry(ALL, cell.baseline)[3].mean())


@pytest.mark.parametrize("uplink_share", [0.33, 0.05])
@pytest.mark.parametrize("knobs", ["tx+airtime", "tx+shared", "shared"])
def test_a_cap_just_above_the_draw_serves_all_the_traffic(knobs, uplink_share):
    cell = Cell(Traits(periods=130, knobs=knobs, load=0.33, uplink_share=uplink_share, jitter=0.02))
    cap_w = 1.02 * uncontrolled_w(cell)
    truth = run(cell, make_policy(cell.setup, Cap(cap_w)), 130)
    assert truth["served_bps"][30:].sum() > 0.97 * cell.offered_bps[30:].sum()
    assert np.sum(truth["power_w"] > cap_w) <= 3  # While the queue of the first periods drains.
    assert truth["power_w"].max() <= 1.03 * cap_w


def test_a_ue_that_may_only_have_gone_idle_does_not_hold_tx_power_over_the_cap():
    cell, policy, before = settled(draw(8007, "cap"), 30)  # Its node does not say why a UE left.
    assert before["tx_power_db"][14:17].tolist() == [0, -1, 0]  # Its UE goes idle at the first step down.
    policy.goal = Cap(104.7)
    truth = run(cell, policy, 150)
    assert truth["served_bps"].sum() > 0.7 * cell.offered_bps[30:180].sum() > 0
    assert truth["power_w"].max() < 1.03 * 104.7


def test_a_ue_that_vanishes_at_a_low_cqi_is_not_dropped_again_for_a_cap_that_holds(monkeypatch):
    monkeypatch.setattr("benchmarks.population.cell.LINK_FAILURE_PERIODS", 1)
    monkeypatch.setattr("benchmarks.population.cell.REACH_SNR_DB", 3.0)  # 7 dB sooner than ranwatt expects.
    cell = Cell(Traits(seed=2, snrs_db=(10.0, 30.0), absent=frozenset({"ues_lost"}), **LARGE_AMPLIFIER))
    policy = make_policy(replace(cell.setup, period_ms=30_000), Save())
    run(cell, policy, 40)
    policy.goal = Cap(16.3)
    truth = run(cell, policy, 150)
    assert truth["dropped"].sum() == 1
    assert truth["power_w"][5:].max() <= 16.3


def test_a_cap_that_is_ordered_on_an_empty_cell_holds_at_once():
    cell = Cell(Traits(seed=2, snrs_db=(16.0,), fading_db=3.0, fading_memory=0.85, **LARGE_AMPLIFIER))
    cell.awake[60:], cell.offered_bps[60:] = False, 0
    policy = make_policy(cell.setup, Save())
    assert run(cell, policy, 100)["power_w"][-1] > 13.6
    policy.goal = Cap(13.6)
    assert run(cell, policy, 30)["power_w"].max() <= 13.6


def test_a_weak_ue_gets_no_tx_power_beyond_the_safe_set_on_a_slow_meter():
    changes = {"amplifier_w": 40.0, "load": 0.9}  # One dB more is 7 % more power.
    traits = Traits(snrs_db=(7.0, 30.0), fading_db=0.5, meter_periods=5, **LARGE_AMPLIFIER | changes)
    _, _, truth = settled(traits, 40, Cap(18.45))
    assert 0.95 * 18.45 < truth["power_w"].max() <= 18.45


def test_a_cap_just_under_the_draw_keeps_a_far_ue():
    traits = Traits(snrs_db=(8.0, 35.0), load=0.15, **STOCK_SRSENB)
    cell, policy, before = settled(traits, 60)
    policy.goal = Cap(0.97 * before["power_w"][-20:].mean())
    truth = run(cell, policy, 50)
    assert truth["tx_power_db"].min() >= -7
    assert not truth["dropped"].any()
    assert truth["power_w"][2:].max() <= policy.goal.power_cap_w


def test_a_cell_leaves_its_lowest_airtime_while_the_meter_shows_room():
    cell = Cell(Traits(periods=80, knobs="shared", uplink_share=0.4, amplifier_w=6.0))
    lowest_w = cell.carry(0, dict(cell.setup.actions.lowest.items()))[3]
    truth = run(cell, make_policy(cell.setup, Cap(1.055 * lowest_w)), 80)
    assert truth["served_bps"][-1, 0] == pytest.approx(2 * truth["served_bps"][0, 0], rel=0.05)
    assert truth["power_w"].max() <= 1.055 * lowest_w


def test_an_mcs_that_small_grants_hold_down_does_not_make_tx_power_look_free():
    cell = Cell(Traits(snrs_db=(36.0,), load=0.18, **STOCK_SRSENB))
    policy, capacities_bps = make_policy(cell.setup, Save()), []
    for _ in range(200):
        report, truth = cell.step(policy.decide().action)
        policy.observe(
            replace(report, downlink=replace(report.downlink, mcs_used=min(report.downlink.mcs_used, 19)))
        )
        capacities_bps.append(truth["capacity_bps"][0])
    assert np.mean(capacities_bps[100:]) > 0.9 * capacities_bps[0]


def test_a_cap_above_the_draw_costs_no_speed():
    cell, policy, before = settled(Traits(load=0.5, uplink_share=0.15, jitter=0.1), 120)
    policy.goal = Save(power_cap_w=1.1 * before["power_w"][-50:].mean())
    capacity_bps, load_bps = run(cell, policy, 100)["capacity_bps"][:, 0], cell.load_bps[0, 0]
    usual_bps = cell.carry(0, cell.baseline)[0][0]
    assert np.mean(download_speed(capacity_bps, load_bps) / download_speed(usual_bps, load_bps)) > 0.88


@pytest.mark.parametrize("knobs", ["tx+airtime", "five"])
def test_a_restart_under_a_cap_costs_less_than_one_period_of_traffic(knobs):
    figures = judge_cap(Traits(periods=240, knobs=knobs, load=0.6, tightness=0.6), make_policy)
    assert figures["restart"] < 1
    assert figures["share"] > 0.85


def test_an_empty_cell_keeps_a_users_own_supply_limit():
    class MostWatts(Constraint):
        key, words, priority = "most_watts", "{limit} W", Priority.SUPPLY

        def excess(self, forecast):
            return forecast.power_bounds.likely_w / self.limit - 1

    try:
        cell, policy, _ = settled(Traits(knobs="tx+airtime"), 60, Save(most_watts=14.0))
        policy.observe(Report(61, policy.decide().action, NOTHING, NOTHING, 12.2, ue_count=0, ues_lost=0))
        decision = policy.decide()
    finally:
        del CONSTRAINTS[MostWatts.key]
    assert uncontrolled_w(cell) > 14
    assert all(cell.carry(0, dict(each.items()))[3] < 14 for each in (decision.action, decision.fallback))


@pytest.mark.parametrize("fields", [STOCK_SRSENB, {}], ids=["stock", "every field"])
def test_a_udp_step_to_near_capacity_is_served_within_three_periods(fields):
    cell = Cell(Traits(periods=300, snrs_db=(17.0,), traffic="step", efficiency=0.85, **fields))
    truth = run(cell, make_policy(cell.setup, Save()), 300)
    loaded = np.flatnonzero(cell.load_bps[:, 0] > cell.load_bps[:, 0].mean())
    assert truth["tx_power_db"][loaded[0]] < 0
    assert np.all(truth["served_bps"][loaded[2:], 0] > 0.999 * cell.offered_bps[loaded[2:], 0])


@pytest.mark.parametrize("probes", [True, False])
def test_speed_does_not_sink_on_a_steady_channel(probes):
    def policy(setup, goal):
        return make_policy(setup, goal, Settings(newcomer_probes=probes))

    figures = judge_save(Traits(periods=900, load=0.14, absent=frozenset({"airtime_used"})), policy)
    assert figures["speed"] >= 0.88
    assert figures["share"] >= 0.9


def test_nominal_power_returns_within_every_two_minutes_unless_that_is_turned_off():
    powers_db = {
        on: settled(Traits(snrs_db=(48.0,)), 300, newcomer_probes=on)[2]["tx_power_db"]
        for on in (True, False)
    }
    assert np.median(powers_db[True]) == np.median(powers_db[False]) == -19
    assert powers_db[False][10:].max() < 0
    nominal = "".join("x" if level == 0 else "-" for level in powers_db[True])
    assert all("xxx" in nominal[start : start + 120] for start in range(180))
    assert nominal.count("x") < 10


def test_a_newcomer_that_attaches_at_nominal_power_is_kept():
    cell, policy, _ = settled(Traits(snrs_db=(12.0, 48.0)), 1)
    cell.awake[:, 0] = False
    while policy.decide().action.tx_power_db < 0 or cell.period < 50:
        run(cell, policy, 1)
    cell.awake[:, 0] = True
    assert run(cell, policy, 50)["tx_power_db"].min() > -3


def test_a_cap_that_forbids_nominal_power_holds_through_a_probe():
    *_, truth = settled(Traits(snrs_db=(48.0,)), 250, Cap(13.5))
    assert truth["power_w"].max() <= 13.5


@pytest.mark.parametrize("sign", ["ue lost", "traffic gone", "guard"])
def test_a_users_switch_that_cost_the_traffic_is_not_tried_again_soon(sign):
    cell = Cell(Traits(knobs="none"))
    setup = replace(cell.setup, actions=replace(cell.setup.actions, more={"radio": (0.0, 1.0)}))
    policy, levels = make_policy(setup, Save()), []
    for _ in range(300):
        action = policy.decide().action
        overruled = sign == "guard" and levels[-1:] == [0]
        action = setup.uncontrolled if overruled else action
        report = replace(
            cell.step(action)[0], ruled_by=ActionSource.GUARD if overruled else ActionSource.XAPP
        )
        if not action["radio"]:
            report = replace(report, power_w=report.power_w - 3)
            if sign == "ue lost":
                report = replace(report, ue_count=1, ues_lost=1)
            if sign == "traffic gone":
                report = replace(
                    report, downlink=replace(report.downlink, arrivals_bps=0.0, throughput_bps=0.0)
                )
        policy.observe(report)
        levels.append(action["radio"])
    assert levels.count(0) == 1


@pytest.mark.parametrize(
    "field", [{"delay_ms": 350.0}, {"airtime_used": 1.0, "backlog_bits": 3_000_000}], ids=str
)
def test_a_queue_moves_the_action_within_two_periods_whatever_the_model_says(field):
    cell, policy, _ = settled(Traits(snrs_db=(48.0,)), 60)
    powers_db = []
    for _ in range(40):
        report, _ = cell.step(action := policy.decide().action)
        queued = replace(report, downlink=replace(report.downlink, **field))
        policy.observe(queued if action.tx_power_db < -10 else report)
        powers_db.append(action.tx_power_db)
    assert powers_db[0] < -15
    assert powers_db[2] > -10
    assert np.mean(np.array(powers_db) < -10) <= 0.25


@pytest.mark.parametrize("fills_slots", [False, True])
@pytest.mark.parametrize("changes", [{}, {"uplink_share": 0.6}, {"idle_ues": 2}], ids=str)
def test_the_clocks_fall_on_a_cell_whose_links_were_never_full(changes, fills_slots):
    host = Host(full=(0.1, 0.15), fills_slots=fills_slots)
    figures = judge_clocks(
        Traits(periods=300, knobs="none", amplifier_w=0, host=host, **changes), make_policy
    )
    assert figures["share"] > 0.75
    assert figures["late"] == 0


def test_a_first_upload_makes_one_period_late_and_a_second_none():
    cell = Cell(Traits(periods=700, knobs="none", amplifier_w=0, host=Host(full=(0.1, 0.6), upload_at=100)))
    cell.offered_bps[650:670] = cell.offered_bps[100:120]
    assert np.flatnonzero(run(cell, make_policy(cell.setup, Save()), 700)["made_late"]).tolist() == [100]


def test_a_slack_reading_that_repeats_its_digits_sends_the_clock_up():
    cell, policy, _ = settled(Traits(knobs="none", amplifier_w=0, host=Host()), 50)
    frozen, clocks = None, []
    for _ in range(30):
        report, _ = cell.step(action := policy.decide().action)
        frozen = frozen or report.processing
        policy.observe(replace(report, processing=frozen))
        clocks.append(action["cpu_mhz"])
    assert min(clocks) == clocks[0] < 2000
    assert set(clocks[3:]) == {3000}
    assert "slot times are unknown" in policy.decide().reason


class CoarseAirtime(Traits):
    @property
    def space(self):
        return replace(super().space, dl_airtime=(0.1, 0.5, 1.0))


def test_airtime_levels_that_are_far_apart_do_not_starve_a_capped_cell():
    cell = Cell(CoarseAirtime(periods=150, knobs="tx+airtime", load=0.17, jitter=0.02, **STOCK_SRSENB))
    half = cell.baseline | {"tx_power_db": -12.0, "dl_airtime": 0.5}
    cap_w = 1.01 * float(cell.carry(0, half, [np.inf, cell.load_bps[0, 1]])[3])
    truth = run(cell, make_policy(cell.setup, Cap(cap_w)), 150)
    assert truth["served_bps"][60:].sum() > 0.95 * cell.offered_bps[60:].sum()
    assert truth["power_w"].max() <= 1.03 * cap_w


def test_a_full_link_that_only_its_delay_reveals_does_not_mislead_the_power_model():
    absent = frozenset({"airtime_used", "backlog_bits"})
    traits = Traits(
        periods=400, knobs="shared", snrs_db=(16.0, 28.0), fading_db=0.9, load=0.95, absent=absent
    )
    cell = Cell(replace(traits, admitted_only=True, amplifier_w=18.0, meter_noise=0.002))
    cap_w = 0.97 * float(cell.carry(ALL, cell.baseline | {"dl_airtime": 0.5, "ul_airtime": 0.5})[3].mean())
    truth = run(cell, make_policy(cell.setup, Cap(cap_w)), 400)
    assert 0.93 * cap_w < np.median(truth["power_w"]) <= truth["power_w"][30:].max() <= cap_w


def test_the_mcs_of_a_light_load_counts_where_the_stack_does_not_lower_it():
    absent = frozenset({"airtime_used", "backlog_bits"})
    traits = Traits(periods=300, snrs_db=(27.0,), whole_cqi=True, adaptation_cqi=2.8, load=0.1, absent=absent)
    figures = judge_save(replace(traits, admitted_only=True), make_policy)
    assert figures["speed"] >= 0.88
    assert figures["share"] > 0.8


def test_the_clock_covers_the_tail_of_a_new_load_from_its_second_period():
    host = Host(full=(0.1, 0.25), tail=0.08, upload_at=100)
    cell = Cell(Traits(periods=110, knobs="none", amplifier_w=0, host=host))
    policy, reports = make_policy(cell.setup, Save()), []
    run(cell, policy, 101, reports)
    slowdown = reports[-1].applied["cpu_mhz"] / policy.decide().action["cpu_mhz"]
    assert reports[-1].processing.peak_share * slowdown < np.exp(-4 * host.tail)


def test_a_server_whose_traffic_draws_little_of_its_power_is_not_starved_by_a_loose_cap():
    traits = Traits(periods=200, knobs="shared", idle_w=150, amplifier_w=2, meter_noise=0.002)
    cell = Cell(traits)
    cap_w = 1.01 * float(cell.carry(0, cell.baseline, [np.inf, np.inf])[3])
    truth = run(cell, make_policy(cell.setup, Cap(cap_w)), 200)
    assert truth["served_bps"][80:].sum() > 0.97 * cell.offered_bps[80:].sum()


def test_a_cap_that_only_an_unseen_burst_would_break_does_not_throttle_steady_traffic():
    cell, policy, _ = settled(CoarseAirtime(periods=200, knobs="tx+airtime", snrs_db=(14.0,), load=0.2), 60)
    policy.goal = Cap(cap_w := 1.03 * uncontrolled_w(cell))
    truth = run(cell, policy, 100)
    assert truth["served_bps"].sum() > 0.98 * cell.offered_bps[60:160].sum()
    assert truth["power_w"].max() <= cap_w


def test_a_capped_cell_that_serves_all_its_traffic_keeps_its_action():
    cell, reports = Cell(Traits(periods=200, knobs="tx+airtime", jitter=0.02)), []
    policy = make_policy(cell.setup, Cap(0.99 * uncontrolled_w(cell)), Settings(newcomer_probes=False))
    truth = run(cell, policy, 200, reports)
    assert truth["served_bps"][50:].sum() > 0.99 * cell.offered_bps[50:].sum()
    assert sum(a.applied != b.applied for a, b in itertools.pairwise(reports[50:])) <= 5


def test_a_cap_on_a_cell_without_history_keeps_an_attached_ue_in_reach():
    cell = Cell(Traits(periods=20, snrs_db=(8.0, 25.0)))
    policy = make_policy(cell.setup, Cap(100))
    policy.observe(replace(cell.step(cell.setup.uncontrolled)[0], power_w=None))
    assert 8 + policy.decide().action.tx_power_db >= 0


class TwoClocks(Traits):
    @property
    def space(self):
        return replace(super().space, more={"cpu_mhz": (1200.0, 3000.0)})


def test_a_clock_with_two_levels_falls():
    cell = Cell(TwoClocks(periods=150, knobs="none", amplifier_w=0, host=Host()))
    policy = make_policy(cell.setup, Save())
    assert not run(cell, policy, 150)["made_late"].any()
    assert policy.decide().action["cpu_mhz"] == 1200


def test_a_knob_that_will_not_go_below_some_level_can_still_rise():
    cell = Cell(Traits(periods=200, knobs="shared", load=0.1, jitter=0.02))
    cell.offered_bps[100:] *= 7
    policy, served_bps = make_policy(cell.setup, Save(speed_share=0)), []
    for _ in range(200):
        airtime = max(policy.decide().action.dl_airtime, 0.5)
        report, truth = cell.step(replace(cell.setup.uncontrolled, dl_airtime=airtime, ul_airtime=airtime))
        policy.observe(report)
        served_bps.append(truth["served_bps"][0])
    assert sum(served_bps[105:]) > 0.99 * cell.offered_bps[105:, 0].sum()


class McsAlone(Traits):
    @property
    def space(self):
        return replace(super().space, dl_mcs=(4, 10, 16, 22, 28))


def test_a_cap_that_the_baseline_meets_is_not_broken_by_starting_at_a_low_mcs():
    cell = Cell(McsAlone(periods=60, knobs="none", jitter=0.02))
    cap_w = 1.04 * uncontrolled_w(cell)
    truth = run(cell, make_policy(cell.setup, Cap(cap_w)), 60)
    assert truth["power_w"].max() <= cap_w
    assert truth["served_bps"].sum() > 0.99 * cell.offered_bps.sum()


@pytest.mark.parametrize(("delay_ms", "queued_bps"), [(None, 9e6), (500.0, 2e6)])
def test_an_unreported_queue_follows_from_the_delay_or_else_from_the_counters(delay_ms, queued_bps):
    queue, link = QueueCounters(50), Link(arrivals_bps=7e6, throughput_bps=4e6, delay_ms=delay_ms)
    for _ in range(3):
        queue.observe(link, 1.0, None, 30e6)
        queue.estimate_backlog(link, 1.0, 30e6, congested=True)
    assert (queue.backlog_bps, queue.estimated_backlog_bps) == (0, queued_bps)
    queue.estimate_backlog(link, 1.0, 30e6, congested=False)
    assert queue.estimated_backlog_bps == 0


def test_a_cell_that_a_tight_cap_held_low_reaches_for_new_ues_once_it_is_empty():
    cell, policy, _ = settled(Traits(periods=250, snrs_db=(30.0,), load=0.6), 40)
    policy.goal = Cap(0.98 * float(cell.carry(ALL, cell.baseline | {"tx_power_db": -19})[3].mean()))
    cell.awake[100:], cell.offered_bps[100:] = False, 0
    assert run(cell, policy, 60)["tx_power_db"][-1] == -19
    assert run(cell, policy, 120)["tx_power_db"].max() > -6


class CoarseTx(Traits):
    @property
    def space(self):
        return replace(super().space, tx_power_db=(-12.0, -8.0, -4.0, 0.0))


def test_a_cap_that_needs_a_ues_margin_holds_with_tx_levels_that_are_far_apart():
    cell, policy, _ = settled(CoarseTx(snrs_db=(8.5,), load=0.5, amplifier_w=40.0, meter_noise=0.003), 38)
    policy.goal = Cap(1.04 * float(cell.carry(ALL, cell.baseline | {"tx_power_db": -12})[3].mean()))
    assert run(cell, policy, 30)["power_w"][5:].max() <= policy.goal.power_cap_w
