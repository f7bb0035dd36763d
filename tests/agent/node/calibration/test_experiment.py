import random
import re
import subprocess
from dataclasses import replace

import pytest
from scipy import stats

from ranwatt_agent.node.calibration.effects import estimate
from ranwatt_agent.node.calibration.experiment import KnobCalibration
from ranwatt_agent.node.calibration.summary import describe
from ranwatt_agent.node.guarded_cell import GuardedCell
from ranwatt_agent.node.meters.amplifier import Amplifier
from ranwatt_agent.node.meters.meter import PowerReading
from ranwatt_common.actions import ActionSpace
from ranwatt_common.messages import Link, Report, Setup
from ranwatt_common.tables.report_csv import read_cell, read_rows
from tests.agent.node.rigs import AGENT, BASELINE, PosedGnb, write_config


class Bench:
    """Airtime costs ``airtime_w`` and carries 20 Mbit/s; the rest is free. The meter drifts and scatters."""

    excludes_radio = False

    def __init__(self, seed, airtime_w=2.0, cqi=15.0, lost_below_mcs=0):
        self.random, self.airtime_w, self.cqi, self.lost_below_mcs = (
            random.Random(seed),
            airtime_w,
            cqi,
            lost_below_mcs,
        )
        self.history, self.period = [BASELINE], 0

    def setup(self):
        return Setup(
            "bench",
            ActionSpace(tuple(map(float, range(-12, 1))), (28,), (0.5, 1.0), (4, 28), (1.0,)),
            1000,
            prbs=50,
        )

    def apply(self, action):
        self.history.append(action)

    def measure(self):
        self.period += 1
        action = self.history[-1]
        cqi = self.cqi + action.tx_power_db / 2
        downlink = Link(cqi, 0.0, 2e7, 2e7 * action.dl_airtime, cqi_worst=cqi, airtime_used=action.dl_airtime)
        return Report(
            0, action, downlink, Link(throughput_bps=1e6), ue_count=int(action.ul_mcs >= self.lost_below_mcs)
        )

    def read(self):
        drift_w = 0.005 * self.period
        return PowerReading(
            10 + drift_w + self.airtime_w * self.history[-1].dl_airtime + self.random.gauss(0, 0.3)
        )


def calibrated(bench, blocks=6, **options):
    calibration = KnobCalibration(
        GuardedCell(bench, bench, simulated=True, **options), dwell=3, seed=bench.random.random()
    )
    calibration.run(blocks)
    return calibration, {(one.knob, one.level): one for one in calibration.treatments}


def test_the_interval_is_student_s():
    differences = [-1.2, -0.7, -1.1, -0.9]
    low, high = stats.ttest_1samp(differences, 0).confidence_interval(1 - 0.05 / 4)
    effect = estimate(differences, treatments=4)
    assert (effect.change - effect.margin, effect.change + effect.margin) == pytest.approx((low, high))


def test_a_real_effect_is_found_and_the_rest_are_not():
    calibration, found = calibrated(bench := Bench(1))
    assert list(found) == [("tx_power_db", -6), ("tx_power_db", -12), ("dl_airtime", 0.5), ("ul_mcs", 4)]
    assert [key for key, one in found.items() if one.effects["measured_w"].measurable] == [
        ("dl_airtime", 0.5)
    ]
    assert found["dl_airtime", 0.5].effects["dl_bps"].change == -1e7
    assert "dl_airtime" not in describe(calibration).splitlines()[-1]  # It halves the throughput.
    assert bench.history[-1] == BASELINE
    assert (
        max(a.tx_power_db - b.tx_power_db for a, b in zip(bench.history, bench.history[1:], strict=False))
        <= 3
    )


def test_a_testbed_with_nothing_to_save_is_rarely_told_otherwise():
    runs = [calibrated(Bench(seed, airtime_w=0), blocks=4)[0] for seed in range(60)]
    fooled = [run for run in runs if any(one.effects["measured_w"].measurable for one in run.treatments)]
    assert len(fooled) <= 7  # 5 % is promised, and 8 of 60 would happen once in a hundred.
    assert sum("would save about" in describe(run) for run in runs) <= 7


def test_power_is_not_lowered_past_the_weakest_ue_s_margin():
    _, found = calibrated(bench := Bench(1, cqi=7.0))
    assert min(action.tx_power_db for action in bench.history) == -8  # CQI 3 is left.
    assert found["tx_power_db", -12].note.startswith("skipped")
    assert found["tx_power_db", -12].effects == {}


def test_a_level_that_loses_a_ue_is_tried_once():
    _, found = calibrated(bench := Bench(1, lost_below_mcs=10))
    assert found["ul_mcs", 4].note == "given up: ue_lost"
    assert sum(action.ul_mcs == 4 for action in bench.history) == 1


def test_nothing_is_set_or_compared_until_a_ue_has_traffic():
    class Late(Bench):
        def measure(self):
            report = super().measure()
            if self.period > 200:
                return report
            assert self.history == [BASELINE]
            idle = Link(throughput_bps=0.0)
            return Report(0, BASELINE, idle, idle, ue_count=int(self.period > 100))

    _, found = calibrated(Late(1))
    assert found["dl_airtime", 0.5].effects["dl_bps"].change == -1e7


def test_under_light_load_a_cap_costs_no_throughput_and_shows_what_it_leaves():
    class Light(Bench):
        def measure(self):
            report = super().measure()
            return replace(report, downlink=Link(15.0, 0.0, 2e6, 2e6, 0, cqi_worst=15.0))

    calibration, found = calibrated(Light(1))
    half, peak_bps = found["dl_airtime", 0.5], 36.696e6  # The transport block of MCS 28 on 50 PRBs.
    assert not half.effects["dl_bps"].measurable
    assert half.links["dl"].capacity_bps == pytest.approx(peak_bps / 2, rel=0.01)
    assert half.links["dl"].speed_bps == pytest.approx(peak_bps / 2 - 2e6, rel=0.01)
    assert re.search(r"dl_airtime = 0.5 +50 % +47 % +unknown +unknown", describe(calibration))


def test_a_user_s_knob_is_tried_on_both_sides_of_its_baseline():
    class Biased(Bench):
        def setup(self):
            self.history = [BASELINE.with_levels({"bias_v": 2})]
            space = ActionSpace((0.0,), (28,), (1.0,), (28,), (1.0,), more={"bias_v": range(7)})
            return Setup("bench", space, 1000, prbs=50, baseline=self.history[0])

        def read(self):
            return PowerReading(super().read().power_w + (self.history[-1]["bias_v"] - 4) ** 2)

    calibration, found = calibrated(Biased(1))
    assert [level for _, level in found] == [6, 4, 1, 0]
    assert "with bias_v = 4," in describe(calibration)


def test_modelled_watts_stay_apart():
    _, found = calibrated(Bench(1), amplifier=Amplifier(output_w=1.0, efficiency=0.1))
    effects = found["tx_power_db", -12].effects
    assert effects["modelled_w"].change == pytest.approx(10 * (10**-1.2 - 1))
    assert not effects["measured_w"].measurable


def test_the_command_saves_rows_that_the_xapp_can_start_from(tmp_path, closing):
    gnb = closing(PosedGnb(dl_mbps=40))
    config = write_config(tmp_path, gnb.table(), '[meter]\nkind = "gnb"')
    command = [
        AGENT,
        "calibrate",
        "--config",
        config,
        "--blocks=3",
        "--dwell=1",
        "--out",
        tmp_path / "rows.csv",
    ]
    done = subprocess.run(command, capture_output=True, text=True)
    assert "airtime = 0.2" in done.stdout, done.stderr
    assert {report.applied.dl_airtime for report in read_cell(tmp_path / "rows.csv") if report.applied} >= {
        0.2,
        0.6,
        1,
    }
    assert {row["meter"] for row in read_rows(tmp_path / "rows.csv", {})} == {"gnb"}
    assert gnb.stage.action == BASELINE
    assert (tmp_path / "rows.csv").stat().st_mode & 0o777 == 0o600
    assert "exists" in subprocess.run(command, capture_output=True, text=True).stderr
