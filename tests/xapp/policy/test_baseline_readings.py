"""The returns to the baseline that a noisy meter needs, for its saving to be reported right."""

import itertools
from dataclasses import replace

import numpy as np
import pytest

from benchmarks.population.cell import Cell
from benchmarks.population.judge import run
from benchmarks.population.traits import Host, Traits
from ranwatt_xapp.policy import Save, make_policy


@pytest.mark.parametrize(
    ("noise", "meter_periods", "least", "most"), [(0.003, 1, 0, 0), (0.015, 1, 4, 10), (0.03, 5, 2, 4)]
)
def test_the_baseline_is_read_again_as_often_as_the_meters_noise_needs(noise, meter_periods, least, most):
    traits = Traits(periods=450, knobs="none", amplifier_w=0, host=Host())
    cell, reports = Cell(replace(traits, meter_noise=noise, meter_periods=meter_periods)), []
    run(cell, make_policy(cell.setup, Save()), 450, reports)
    at_top = (report.applied["cpu_mhz"] == 3000 for report in reports[30:])
    returns = [len(list(periods)) for top, periods in itertools.groupby(at_top) if top]
    assert least <= len(returns) <= most
    assert set(returns) <= {meter_periods}


def test_the_baseline_is_read_again_through_a_meter_that_averages_a_sliding_window():
    cell = Cell(Traits(periods=200, knobs="none", amplifier_w=0, host=Host(), meter_noise=0.05))
    policy, powers_w, clocks = make_policy(cell.setup, Save()), [], ""
    for _ in range(200):
        report, _ = cell.step(action := policy.decide().action)
        powers_w.append(report.power_w)
        policy.observe(replace(report, power_w=float(np.mean(powers_w[-4:])), power_span_ms=4000))
        clocks += "x" if action["cpu_mhz"] == 3000 else "-"
    assert "-xxxx-" in clocks


def test_reading_the_baseline_again_leaves_far_ues_their_time_to_attach():
    cell = Cell(Traits(snrs_db=(48.0,), meter_noise=0.03))
    truth = run(cell, make_policy(cell.setup, Save()), 300)
    nominal = "".join("x" if level == 0 else "-" for level in truth["tx_power_db"])
    assert all("xxx" in nominal[start : start + 120] for start in range(180))
