"""NR cells with layers, common channels and whole CQIs, as the population benchmark has."""

from dataclasses import replace

import numpy as np
import pytest

from benchmarks.population.cell import Cell
from benchmarks.population.judge import cap_and_oracle, judge_save, run
from benchmarks.population.traits import Gnb, Traits, draw_nr
from ranwatt_common.knobs import Scope
from ranwatt_common.nr_setup import NrLink, NrSetup, TddPattern
from ranwatt_xapp.policy import Cap, Save, make_policy
from ranwatt_xapp.policy.models.extra_knobs import ExtraKnobs
from ranwatt_xapp.policy.models.link import LinkModel


def nr_cell(layers=1, **changes):
    declared = NrSetup(30, (TddPattern(10, 6, 3, 8),), NrLink(layers=layers))
    return Traits(prbs=51, gnb=Gnb(declared, **changes.pop("gnb", {})), **changes)


@pytest.mark.parametrize("uplink_prbs", [7.5, 12.0])
def test_an_nr_uplink_is_full_although_its_common_channels_keep_its_airtime_under_1(uplink_prbs):
    cell = Cell(nr_cell(periods=40, knobs="shared", gnb={"common_prbs": (1.5, uplink_prbs)}))
    cell.offered_bps[:, 1] = 60e6
    link = LinkModel(Scope.UPLINK, cell.setup, ExtraKnobs({}))
    for _ in range(40):
        report, _ = cell.step(cell.setup.uncontrolled)
        link.observe(replace(report.uplink, delay_ms=None), 2, cell.baseline, 1.0, levels_reported=True)
    assert report.uplink.airtime_used == pytest.approx(1 - uplink_prbs / 51)
    assert link.starved


def test_a_gnbs_mcs_shows_the_rate_that_a_whole_cqi_hides_at_a_light_load():
    assert judge_save(draw_nr(30016, "save"), make_policy)["speed"] > 0.86  # By its CQI alone, 0.77.


def test_tx_power_stays_where_users_keep_their_layers():
    figures = judge_save(nr_cell(4, periods=250, snrs_db=(52.0, 54.0), ul_snr_db=30.0), make_policy)
    assert figures["speed"] > 0.86
    assert figures["share"] > 0.6


def test_a_busy_nr_cell_finds_the_signal_that_its_top_cqi_hides():
    figures = judge_save(nr_cell(periods=200, snrs_db=(38.0,), load=0.75), make_policy)
    assert figures["speed"] > 0.86
    assert figures["share"] > 0.8


def test_an_nr_cell_learns_the_rate_that_it_loses_within_one_cqi():
    weak = nr_cell(periods=300, snrs_db=(10.0,), whole_cqi=True, load=0.4, gnb={"pessimism_db": 0.0})
    assert judge_save(weak, make_policy)["speed"] > 0.86


def capped_nr_cell(seed, periods):
    """Return what happened on a drawn NR cell under its cap, and each period's power over that cap."""
    cell = Cell(draw_nr(seed, "cap"))
    cap_w, _ = cap_and_oracle(cell)
    truth = run(cell, make_policy(cell.setup, Cap(cap_w)), periods)
    return truth, truth["power_w"] / cap_w


def test_a_cap_that_needs_a_part_of_the_only_ues_margin_holds_without_cutting_that_ue_off():
    truth, shares = capped_nr_cell(11034, 110)  # TX power is its only knob, and its load jumps about.
    assert truth["served_bps"][1:, 0].min() > 0
    assert shares.max() < 1.05
    assert np.sum(shares > 1) < 20


def test_a_burst_that_has_passed_does_not_take_tx_power_out_of_an_idle_ues_reach():
    truth, shares = capped_nr_cell(14034, 1250)  # Its far UE is often idle, and its load steps up and down.
    assert not truth["dropped"].any()
    assert np.mean(shares > 1) < 0.04
    # Once the far UE has gone idle under load, its airtime is allowed for. If not, each return gives 1.12.
    assert shares[770:].max() < 1.08


def test_a_weak_ue_gets_the_tx_power_that_the_meter_shows_room_for():
    cell = Cell(replace(draw_nr(21016, "cap"), traffic="steady", load=0.3))
    truth = run(cell, make_policy(cell.setup, Cap(139.7)), 40)  # At first, its weakest UE is barely in reach.
    assert not truth["dropped"].any()
    assert 0.96 * 139.7 < truth["power_w"].max() <= 139.7


def test_a_queue_that_no_report_shows_does_not_break_the_cap_as_it_drains():
    assert "backlog_bits" in draw_nr(15014, "cap").absent
    truth, shares = capped_nr_cell(15014, 260)
    assert truth["served_bps"].sum() > 0
    assert shares.max() <= 1


def test_a_trial_goes_one_level_from_the_action_in_force_once_the_other_levels_are_forgotten():
    truth, shares = capped_nr_cell(25004, 1060)  # It stays at one PRB cap for longer than the model recalls.
    served_bps = truth["served_bps"][1000:, 0]
    assert served_bps.max() > 1.2 * np.median(served_bps)  # The next level was tried.
    assert shares.max() < 1.03


@pytest.mark.parametrize(("load", "fills"), [(0.5, False), (1.5, True)])
def test_traffic_that_filled_the_link_until_it_paused_is_expected_to_fill_it_for_a_minute(load, fills):
    cell = Cell(nr_cell(periods=100, knobs="tx", udp=False))
    cell.offered_bps[:, 0] = load * cell.carry(0, cell.baseline)[0][0] * (np.arange(100) < 20)
    link, likely_bps = LinkModel(Scope.DOWNLINK, cell.setup, ExtraKnobs({})), []
    for _ in range(100):
        report, _ = cell.step(cell.setup.uncontrolled)
        link.observe(report.downlink, 2, cell.baseline, 1.0, levels_reported=True)
        likely_bps.append(link.likely_bps(peak=False, cappable=False))
    assert np.isinf(likely_bps[25:75]).tolist() == [fills] * 50
    assert likely_bps[-1] == 0


def test_a_full_link_with_few_common_channels_has_its_power_predicted():
    cell = Cell(nr_cell(periods=120, knobs="tx", load=1.5, gnb={"common_prbs": (0.0, 7.5)}))
    policy = make_policy(cell.setup, Cap(1.1 * float(cell.carry(0, cell.baseline)[3])))
    truth = run(cell, policy, 120)
    assert policy.decide().power_w.mean == pytest.approx(truth["power_w"][-20:].mean(), rel=0.004)


def test_an_idle_cell_keeps_a_tx_power_that_should_hold_the_cap():
    cell = Cell(draw_nr(15013, "cap"))  # A UE comes back 12 dB weaker than it left.
    (cap_w, _), policy = cap_and_oracle(cell), make_policy(cell.setup, Save())
    run(cell, policy, 200)
    policy.goal = Cap(cap_w)
    truth = run(cell, policy, 1060)
    assert not truth["dropped"].any()
    assert truth["power_w"][1000:].max() < 1.03 * cap_w


def test_no_ue_is_given_up_for_a_cap_that_only_the_model_says_is_broken():
    truth, _ = capped_nr_cell(22, 700)  # Its slow meter leaves the model too high at a low TX power.
    assert not truth["dropped"].any()
