"""A power cap holds although a knob is stuck, a report misleads, or a far UE wants more TX power."""

from dataclasses import replace

import numpy as np
import pytest

from benchmarks.population.cell import Cell
from benchmarks.population.judge import ALL, run
from benchmarks.population.traits import Traits, draw, draw_nr
from ranwatt_xapp.policy import Cap, Save, make_policy


def capped(cell, cap_w, periods):
    """Return the truth of some periods under a cap, which is ordered after 30 periods without one."""
    policy = make_policy(cell.setup, Save())
    run(cell, policy, 30)
    policy.goal = Cap(cap_w)
    return run(cell, policy, periods)


@pytest.mark.parametrize("meter_periods", [1, 5])
def test_an_airtime_knob_that_the_node_ignores_is_not_relied_on_until_it_works(meter_periods):
    traits = Traits(periods=60, knobs="tx+airtime", snrs_db=(10.0, 25.0), amplifier_w=30.0, load=0.7)
    cell = Cell(replace(traits, meter_periods=meter_periods))
    policy, powers_w = make_policy(cell.setup, Cap(17.8)), []
    for period in range(60):
        action = policy.decide().action
        report, truth = cell.step(action.with_levels({"dl_airtime": 1} if period < 50 else {}))
        policy.observe(report)
        powers_w.append(truth["power_w"])
    assert 15 < max(powers_w[20:50]) <= 17.8
    assert "not at the level asked for" not in policy.decide().reason


def test_a_knob_that_is_stuck_at_a_middle_level_is_not_relied_on_after_it_was_asked_to_rise():
    cell = Cell(Traits(periods=200, knobs="tx+airtime", snrs_db=(10.0, 25.0), amplifier_w=30.0))
    policy, powers_w = make_policy(cell.setup, Save()), []
    run(cell, policy, 40)
    policy.goal = Cap(17.8)
    for _ in range(80):
        report, truth = cell.step(policy.decide().action.with_levels({"dl_airtime": 0.8}))
        policy.observe(report)
        powers_w.append(truth["power_w"])
    assert 15 < max(powers_w[10:]) <= 17.8


def test_a_far_ue_that_has_gone_idle_does_not_hold_an_empty_cell_over_the_cap():
    cell = Cell(Traits(seed=2, snrs_db=(5.0,), load=0.02, amplifier_w=18.0, absent=frozenset({"ues_lost"})))
    cell.awake[70:], cell.offered_bps[70:] = False, 0
    assert 13 < capped(cell, 13.9, 70)["power_w"][40:].max() <= 13.9


@pytest.mark.parametrize(("cap_w", "least_db"), [(13.9, -5), (12.7, -6)])
def test_an_empty_cell_gives_up_only_as_much_of_an_idle_ues_margin_as_the_cap_needs(cap_w, least_db):
    """The UE keeps its margin down to −5 dB. The empty cell draws 12.85 W there, and 12.68 W at −6 dB."""
    cell = Cell(Traits(seed=2, snrs_db=(5.0,), amplifier_w=18.0, absent=frozenset({"ues_lost"})))
    cell.awake[25:], cell.offered_bps[25:] = False, 0
    truth = capped(cell, cap_w, 20)
    assert truth["tx_power_db"].min() >= least_db
    assert truth["power_w"][3:].max() <= cap_w


def test_the_reason_says_when_the_cap_comes_before_a_ue():
    cell = Cell(Traits(seed=2, snrs_db=(5.0,), load=0.02, amplifier_w=18.0))
    policy = make_policy(cell.setup, Save())
    run(cell, policy, 30)
    policy.goal = Cap(12.9)
    assert "the cap comes before the weakest UE" in policy.decide().reason


def test_the_reason_blames_no_margin_of_a_ue_that_has_signal_to_spare():
    cell = Cell(Traits(seed=2, periods=100, snrs_db=(44.0, 46.0), amplifier_w=18.0))
    policy, reasons = make_policy(cell.setup, Save()), []
    run(cell, policy, 30)
    policy.goal = Cap(12.571)  # The cell draws slightly more at its lowest TX power.
    for _ in range(30):
        decision = policy.decide()
        policy.observe(cell.step(decision.action)[0])
        reasons.append(decision.reason)
    assert any("the cap needs a lower TX power" in each for each in reasons)
    assert not any("weakest UE" in each for each in reasons)


def test_tx_power_falls_for_a_cap_although_the_first_step_alone_would_cost_power():
    traits = replace(draw_nr(91000, "cap", 230), knobs="tx", traffic="steady", meter_periods=1)
    far = {"snrs_db": (4.135,), "fading_db": 0.0, "idle_ues": 1, "absent": traits.absent | {"ues_lost"}}
    cell = Cell(replace(traits, **far))  # A lower TX power takes much more airtime.
    burst_w = capped(cell, 29.6619, 105)["power_w"][90:]
    assert burst_w.min() > 28
    assert np.sum(burst_w <= 29.6619) >= 4


def far_nr_cell(seed, periods, snr_db, **changes):
    steady = {"knobs": "tx", "traffic": "steady", "fading_db": 0.0, "idle_ues": 0}
    return Cell(replace(draw_nr(seed, "cap", periods), snrs_db=(snr_db,), **steady | changes))


def test_tx_power_falls_for_a_cap_although_a_far_ue_hides_the_saving_by_using_fewer_layers():
    truth = capped(far_nr_cell(91000, 130, 3.0), 29.66, 20)
    assert 29 < truth["power_w"][3:].max() <= 29.66
    assert not truth["dropped"].any()


def test_tx_power_does_not_rest_over_the_cap_because_a_higher_level_might_hold_it():
    truth = capped(far_nr_cell(50037, 150, 6.5019, load=0.32826), 37.709, 30)
    assert 37 < truth["power_w"][10:].max() <= 37.709
    assert not truth["dropped"].any()


def test_tx_power_does_not_leap_from_a_link_that_holds_traffic_back_unseen():
    cell = far_nr_cell(50614, 150, 7.2, load=0.34, fading_db=1.2)
    assert {"airtime_used", "backlog_bits", "delay_ms"} <= cell.traits.absent
    truth = capped(cell, 93.92, 120)
    assert truth["tx_power_db"].min() <= -8
    assert truth["power_w"][5:].max() < 1.1 * 93.92  # A leap to nominal gives over 1.25.
    assert not truth["dropped"].any()


def test_tx_power_leaps_for_a_ue_that_fades_fast_although_a_burst_has_emptied_the_safe_set():
    traits = replace(draw(22, "cap", 70), knobs="tx", traffic="steady", fading_db=0.0, idle_ues=0)
    cell = Cell(replace(traits, snrs_db=(1.8, 24.6), load=0.072))
    cell.snr_db[:, 0] = np.maximum(1.8, 24.6 - 4 * np.maximum(np.arange(70) - 39, 0))
    cell.offered_bps[10:13, 0] *= 12
    truth = run(cell, make_policy(cell.setup, Cap(104.51)), 70)
    assert np.diff(truth["tx_power_db"][40:]).max() > 3
    assert truth["power_w"][40:].max() <= 104.51
    assert not truth["dropped"].any()


def test_a_rise_in_delay_without_a_queue_does_not_make_a_busy_link_count_as_full():
    absent = frozenset({"airtime_used", "backlog_bits"})
    cell = Cell(Traits(seed=3, periods=260, load=0.7, jitter=0.15, udp=False, absent=absent))
    cap_w = float(cell.carry(ALL, cell.baseline)[3].mean())
    policy, powers_w = make_policy(cell.setup, Cap(cap_w)), []
    for period in range(260):
        report, truth = cell.step(policy.decide().action)
        downlink = replace(report.downlink, delay_ms=report.downlink.delay_ms + 50 * (period > 80))
        policy.observe(replace(report, downlink=downlink))
        powers_w.append(truth["power_w"])
    assert 0.9 * cap_w < max(powers_w[80:]) <= cap_w
