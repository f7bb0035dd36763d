import random
from dataclasses import replace

import numpy as np
import pytest
from scipy import stats

from ranwatt_common.messages import Link, Report
from ranwatt_xapp.accounting.analysis import Analysis
from ranwatt_xapp.accounting.headline import headline_of
from ranwatt_xapp.accounting.intervals import ratio
from ranwatt_xapp.accounting.page import plot, render_page
from ranwatt_xapp.accounting.site import SiteHistory
from ranwatt_xapp.accounting.summary import summarise
from ranwatt_xapp.accounting.total import add_up
from ranwatt_xapp.accounting.wording import describe
from ranwatt_xapp.config import CellConfig
from ranwatt_xapp.policy import Cap
from ranwatt_xapp.policy.screening import screen
from tests.xapp.toys import CHOICE, SPACE, report, setup, stored

TRIAL = CellConfig(uncontrolled_share=0.25, block_periods=2)


@pytest.fixture
def record(open_fleet):
    """Run a cell whose Reports come from ``make(sequence, action asked for)``, and return its history."""

    def record(make, periods, config=None):
        fleet = open_fleet(config)
        cell = fleet.attach(setup())
        control = cell.first_control
        for sequence in range(1, periods + 1):
            control = cell.answer(make(sequence, control.action))
        stored(fleet)
        return SiteHistory.load(fleet.store.database, "cell")

    return record


def steady(sequence, action):
    """10 W metered and 2 W modelled under control, and 12 W and 6 W without, at 4 of 5 Mbit/s."""
    metered_w, modelled_w = (10, 2) if action == CHOICE else (12, 6)
    links = Link(12.0, 0.0, 4e6, 3e6), Link(12.0, 0.0, 1e6, 1e6)
    return Report(sequence, action, *links, metered_w + modelled_w, modelled_w, duration_ms=2000)


def test_a_mean_s_interval_is_student_s():
    values = np.array([3.0, 5.0, 4.5, 9.0])
    interval = ratio(values, np.ones(4))
    assert (interval.low, interval.high) == pytest.approx(stats.ttest_1samp(values, 0).confidence_interval())


def test_a_hand_worked_trial_keeps_metered_and_modelled_watts_apart(record):
    summary = summarise(Analysis.of(record(steady, 80, TRIAL)))
    assert (summary.periods, summary.periods_controlled, summary.duration_s) == (80, 60, 160)
    assert summary.metered.used_j == 2 * (60 * 10 + 20 * 12)
    assert summary.metered.joules_per_bit.value == pytest.approx(10.5 / 4e6)
    assert summary.traffic_served_percent.value == pytest.approx(80)
    assert summary.traffic_against_uncontrolled_percent.value == pytest.approx(100)
    [metered], [modelled] = summary.metered.savings, summary.modelled.savings
    assert (metered.basis, metered.energy_j.value, metered.percent.value) == (
        "measured",
        pytest.approx(240),
        pytest.approx(100 / 6),
    )
    assert (modelled.basis, modelled.energy_j.value) == ("modelled", pytest.approx(480))
    assert dict(describe(summary))["Saving, measured"] == (
        "0.0667 Wh [0.0667 to 0.0667], or 16.7 % [16.7 to 16.7], in 60 of the 80 periods,"
        " against random uncontrolled blocks"
    )


def test_missing_and_rejected_readings_are_not_zero_watts(record, policies):
    def gappy(sequence, action):
        policies[0].observe = lambda sent: ("power_w",) if sent.power_w == 900 else screen(sent)[1]
        faults = {1: {"power_w": None}, 3: {"modelled_power_w": -1.0}, 5: {"power_w": 900}}
        return replace(steady(sequence, action), **faults.get(sequence % 8, {}))

    summary = summarise(Analysis.of(record(gappy, 80, TRIAL)))
    assert summary.periods_without_power == 30
    assert summary.metered.savings[0].energy_j.value == pytest.approx(240)


def test_a_node_that_ignores_its_settings_is_credited_nothing(record):
    history = record(lambda sequence, _: report(sequence, SPACE.highest, ruled_by="xapp"), 80)
    assert summarise(Analysis.of(history)).metered.savings[0].energy_j.value == pytest.approx(0, abs=1e-6)


def test_without_blocks_the_saving_is_an_estimate_near_the_truth(record):
    actions = random.Random(0).choices([action for action in SPACE if action.tx_power_db < 0], k=200)
    history = record(lambda sequence, _: report(sequence, actions[sequence - 1], ruled_by="xapp"), 200)
    truth_j = sum(
        report(index, SPACE.highest).power_w - report(index, action).power_w
        for index, action in enumerate(actions, 1)
    )
    [saving] = summarise(Analysis.of(history)).metered.savings
    assert (saving.basis, saving.periods) == ("estimate", 200)
    assert (saving.energy_j.low, saving.energy_j.high) == pytest.approx((truth_j, truth_j), rel=0.1)


def test_a_knob_that_never_moved_leaves_the_estimate_wide(record):
    [saving] = summarise(Analysis.of(record(report, 80))).metered.savings
    assert saving.energy_j.low < 0 < saving.energy_j.high


def test_too_few_groups_are_not_called_measured(record):
    assert [
        saving.basis
        for saving in summarise(
            Analysis.of(record(report, 60, replace(TRIAL, block_periods=5)))
        ).metered.savings
    ] == ["estimate"]


@pytest.mark.filterwarnings("error")
def test_one_empty_report_gives_no_figures(record):
    history = record(lambda sequence, _: Report(sequence), 1, CellConfig(goal=Cap(12)))
    summary = summarise(Analysis.of(history))
    assert summary.metered is summary.modelled is summary.traffic_served_percent is None
    assert summary.periods_capped == 0
    assert dict(describe(summary))["Traffic served"].startswith("unknown")
    headline = headline_of([summary], add_up([summary], None, None))
    assert str(headline) == "The saving is unknown; users' speed is unknown."
    page = render_page(headline, [(summary, plot(Analysis.of(history)))])
    assert "data:image/png;base64,iVBOR" in page
