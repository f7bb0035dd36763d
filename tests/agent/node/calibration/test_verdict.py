"""The last sentence of ``calibrate``, on cells whose true saving is known."""

import random
import re
from collections import deque
from statistics import fmean

import pytest

from ranwatt_agent.node.calibration.experiment import KnobCalibration
from ranwatt_agent.node.calibration.summary import describe
from ranwatt_agent.node.guarded_cell import GuardedCell
from ranwatt_agent.node.meters.meter import PowerReading
from ranwatt_agent.node.stations.base_station import Stopped
from ranwatt_common.actions import ActionSpace
from ranwatt_common.messages import Link, Report, Setup
from ranwatt_xapp.policy import Save, make_policy

POWERS_DB = tuple(map(float, range(-19, 1)))


class Cell:
    """One UE takes 2 Mbit/s. The host draws 90 W, the amplifier 10 W at 0 dB, and a fast fan 30 W.

    The CQI is ``cqi`` at 0 dB before it is clipped at 15, and falls by one for each 2 dB.
    """

    excludes_radio = False
    prbs = 50

    def __init__(self, cqi=15.0, powers_db=(0.0,), fan=(80,), noise_w=0.1):
        self.space = ActionSpace(powers_db, (28,), (1.0,), (28,), (1.0,), more={"fan_percent": fan})
        self.action, self.cqi, self.noise_w = self.space.highest, cqi, noise_w
        self.random, self.watts = random.Random(1), deque(maxlen=60)

    def setup(self):
        return Setup("cell", self.space, 1000, prbs=self.prbs)

    def apply(self, action):
        self.action = action

    def measure(self):
        self.watts.append(
            90 + 10 ** (1 + self.action.tx_power_db / 10) + 30 * (self.action["fan_percent"] == 80)
        )
        cqi = min(self.cqi + self.action.tx_power_db / 2, 15.0)
        downlink = Link(cqi, 0.0, 2e6, 2e6, 0, cqi_worst=cqi)
        return Report(0, self.action, downlink, Link(None, None, 0.0, 0.0, 0), ue_count=1, ues_lost=0)

    def read(self):
        return PowerReading(self.watts[-1] + self.random.gauss(0, self.noise_w))


def last_line(cell, meter=None):
    calibration = KnobCalibration(GuardedCell(cell, meter or cell, simulated=True), dwell=3, seed=1)
    calibration.run(6)
    assert cell.action == cell.space.highest
    return describe(calibration).splitlines()[-1]


def saving_w(line):
    found = re.search(r"would save about ([\d.]+) W", line)
    assert found, line
    return float(found[1])


@pytest.mark.parametrize("cqi", [16.0, 21.0])
def test_it_gives_what_the_default_goal_then_saves(cqi):
    """The goal's level is not among the two that the blocks try, and the lower of those is far too slow."""
    line, cell = last_line(Cell(cqi, POWERS_DB)), Cell(cqi, POWERS_DB)
    guarded = GuardedCell(cell, cell, simulated=True)
    policy = make_policy(guarded.setup, Save())
    for _ in range(100):
        cell.apply(policy.decide().action)
        policy.observe(guarded.measure())
    assert saving_w(line) == pytest.approx(130 - fmean(cell.watts), rel=0.15)
    assert f"{saving_w(line) / 1.3:.1f} % of the measured" in line


def test_the_savings_of_several_knobs_add_up():
    line = last_line(Cell(40.0, POWERS_DB, fan=(35, 80)))
    assert saving_w(line) == pytest.approx(39.9, rel=0.04)
    assert "tx_power_db = -19 and fan_percent = 35" in line


def test_a_lightly_loaded_link_s_capacity_is_not_given_as_its_limit():
    """A real srsenb with CQI 9 carries 82 % of its top rate, for the 56 % that its light load shows."""
    cell = Cell(21.0, POWERS_DB)
    calibration = KnobCalibration(GuardedCell(cell, cell, simulated=True), dwell=1, seed=1)
    calibration.run(3)
    assert re.search(r"= -10 +100 % +100 % .*\n.*= -19 +\d+ % or more +\d+ % or more", describe(calibration))


def test_a_cell_with_no_signal_to_spare_has_nothing_to_save():
    assert "would save nothing (0 W, 0 %" in last_line(Cell(9.0, (-6.0, -3.0, 0.0)))


def test_scatter_that_hides_the_saving_asks_for_a_longer_run():
    line = last_line(Cell(16.0, POWERS_DB, noise_w=40))
    assert re.fullmatch(r"calibrate cannot tell .* too noisy .* --blocks 24\.", line)


def test_a_run_that_is_stopped_early_says_so():
    class Interrupted(Cell):
        def measure(self):
            if len(self.watts) == 30:
                raise Stopped
            return super().measure()

    assert "because it was stopped early" in last_line(Interrupted(fan=(35, 80)))


class SlowMeter:
    """A meter that is refreshed every ``every`` periods, with the mean of the last ``span`` periods."""

    excludes_radio = False
    prbs = 50

    def __init__(self, cell, every, span=1, *, tells=False, digits=1):
        self.cell, self.every, self.span, self.tells, self.digits = cell, every, span, tells, digits
        self.period, self.power_w = 6, 130.0

    def read(self):
        self.period += 1
        age = self.period % self.every
        if not age:
            mean_w = fmean(list(self.cell.watts)[-self.span :])
            self.power_w = round(mean_w + self.cell.random.gauss(0, 0.1), self.digits)
        return PowerReading(self.power_w, None, *((1000 * self.span, 1000 * age) if self.tells else ()))


@pytest.mark.parametrize(
    "kind",
    [
        {"every": 15, "tells": True},
        {"every": 15},
        {"every": 15, "span": 15},
        {"every": 15, "digits": 0},
        {"every": 4},
        {"every": 60, "span": 60, "digits": 3},
        {"every": 1, "span": 30, "tells": True},
    ],
    ids=["scrape", "sum", "bmc", "whole watts", "as long as a trial", "a minute", "rate"],
)
def test_a_slow_meter_s_reading_counts_only_for_the_setting_that_it_measured(kind):
    cell = Cell(fan=(35, 80))
    assert saving_w(last_line(cell, SlowMeter(cell, **kind))) == pytest.approx(30, abs=0.4)


@pytest.mark.parametrize("every", [170, 10**6])
def test_a_meter_that_is_far_too_slow_is_named_and_gives_no_bound(every):
    cell = Cell(fan=(35, 80))
    line = last_line(cell, SlowMeter(cell, every, digits=3))
    assert "too slow for a period of 1000 ms" in line
    assert " W" not in line


@pytest.mark.parametrize("seed", range(4))
def test_a_slow_meter_is_left_showing_the_baseline_s_power(seed):
    cell = Cell(fan=(35, 80))
    meter = SlowMeter(cell, every=15)
    KnobCalibration(GuardedCell(cell, meter, simulated=True), dwell=3, seed=seed).run(3)
    assert meter.read().power_w == pytest.approx(130, abs=1)


@pytest.mark.parametrize("prbs", [None, 51])
def test_a_lightly_loaded_cell_without_peak_rates_is_asked_for_them(prbs):
    cell = Cell(21.0, POWERS_DB)
    cell.prbs = prbs
    line = last_line(cell)
    assert "cannot tell" in line and "give station.dl_peak_bps, which `ranwatt-agent init` prints" in line
