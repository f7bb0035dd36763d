"""A new cell under a power cap starts at its lowest TX power, which an attached far UE cannot hear."""

from dataclasses import replace

import pytest

from benchmarks.population.cell import Cell
from benchmarks.population.judge import run
from benchmarks.population.traits import REACH_SNR_DB, Traits
from ranwatt_xapp.policy import Cap, make_policy


def start(room, **traits):
    """Return a cell's first periods under a cap that is the share `room` above its first period's power."""
    cell = Cell(Traits(periods=20, meter_noise=0.002, **traits))
    first = cell.setup.safe_actions[0]
    assert cell.snr_db[0, 0] + first.tx_power_db < REACH_SNR_DB
    cap_w = (1 + room) * float(Cell(cell.traits).step(first)[1]["power_w"])
    truth = run(cell, make_policy(cell.setup, Cap(cap_w)), 20)
    return truth["dropped"].sum(), truth["power_w"].max() / cap_w


@pytest.mark.parametrize("knobs", ["tx+airtime", "tx+shared", "five"])
def test_a_far_ue_is_reached_in_time_under_a_cap_with_little_room(knobs):
    dropped, share = start(0.035, knobs=knobs, snrs_db=(10.0, 25.0), amplifier_w=5.0)
    assert dropped == 0
    assert 0.97 < share <= 1


@pytest.mark.parametrize("knobs", ["tx+airtime", "tx+shared", "five"])
def test_room_under_the_cap_lets_tx_power_reach_the_cell_edge_before_a_slow_meter_reads_again(knobs):
    dropped, share = start(0.3, knobs=knobs, snrs_db=(3.0, 25.0), meter_periods=15)
    assert dropped == 0
    assert 0.8 < share <= 1


@pytest.mark.parametrize(("amplifier_w", "meter_periods"), [(18.0, 1), (30.0, 15)])
@pytest.mark.parametrize("room", [0.05, 0.1, 0.15, 0.3])
def test_the_first_steps_under_an_airtime_cap_allow_for_a_large_amplifier(room, amplifier_w, meter_periods):
    traits = {"idle_w": 12.0, "amplifier_w": amplifier_w, "meter_periods": meter_periods}
    _, share = start(room, knobs="tx+shared", snrs_db=(12.0, 25.0), **traits)
    assert 0.9 < share < 1.03


def test_a_slow_meters_first_reading_counts_although_tx_power_rose_within_it():
    cell = Cell(Traits(periods=20, knobs="tx+shared", load=0.7, meter_periods=15))
    truth = run(cell, make_policy(cell.setup, Cap(25.0)), 20)
    assert truth["tx_power_db"][2] > truth["tx_power_db"][1]
    assert truth["served_bps"][17, 0] > 1.5 * truth["served_bps"][14, 0] > 0


def test_a_meter_that_reads_every_period_needs_no_larger_step():
    cell = Cell(Traits(periods=3, knobs="tx+shared"))
    assert run(cell, make_policy(cell.setup, Cap(25.0)), 3)["tx_power_db"].tolist() == [-19, -9, -4]


@pytest.mark.parametrize("knobs", ["tx", "tx+shared"])
def test_a_coarse_meter_that_freezes_after_its_first_change_does_not_make_tx_power_seem_free(knobs):
    traits = Traits(periods=45, knobs=knobs, idle_w=40.0, amplifier_w=40.0, load=0.7, snrs_db=(15.0, 25.0))
    cell, readings_w, powers_w = Cell(replace(traits, meter_step_w=1.0, meter_periods=3)), [], []
    policy = make_policy(cell.setup, Cap(56.0))
    for _ in range(45):
        report, truth = cell.step(policy.decide().action)
        if len(readings_w) < 2 and report.power_w not in readings_w:
            readings_w.append(report.power_w)
        policy.observe(replace(report, power_w=readings_w[-1]))
        powers_w.append(truth["power_w"])
    assert 44 < max(powers_w) <= 56
