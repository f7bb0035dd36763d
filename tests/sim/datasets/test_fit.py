import json
from dataclasses import astuple, replace
from pathlib import Path

import numpy as np
import pytest

from ranwatt_common.actions import Action
from ranwatt_common.errors import InputError
from ranwatt_sim.datasets.fit import fit_platform
from ranwatt_sim.datasets.fit_file import read_fit, to_json
from ranwatt_sim.datasets.rows import read_rows
from ranwatt_sim.world.phy import true_snr_db
from ranwatt_sim.world.platform import NUC
from tests.sim import samples

FROZEN = Path(__file__).parents[1] / "data/fit-v1.json"


def test_known_terms_come_back_and_survive_their_file(tmp_path):
    fit = fit_platform(read_rows(samples.write(tmp_path / "rows.csv", samples.uplink_rows())))
    found = fit.platform
    assert (found.idle_w, found.airtime_w, found.coded_w_per_mbps) == pytest.approx((4, 0.5, 0.04), abs=1e-4)
    assert (found.wall_offset_w, found.wall_gain) == pytest.approx((2, 1.5), abs=1e-4)
    (tmp_path / "fit.json").write_text(to_json(fit))
    assert read_fit(tmp_path / "fit.json") == fit


def test_too_few_rows_are_refused(tmp_path):
    with pytest.raises(InputError, match="needs 50 rows"):
        fit_platform(read_rows(samples.write(tmp_path / "rows.csv", samples.uplink_rows()[:20])))


def test_the_real_rows_left_out_are_predicted_and_give_the_preset(shared_data):
    rows = read_rows(shared_data / "srslte-power/uplink-nuc1.csv")
    fit = fit_platform(rows)
    assert fit.rapl_rms_w < 0.05
    assert fit.goodput_rms_percent < 2
    assert astuple(fit.platform) == pytest.approx(astuple(NUC), rel=1e-3)

    # The cell that policies meet gives the same on the rows whose MCS was a cap.
    capped = rows[rows.forced == 0]
    world = samples.world(
        np.zeros((len(capped), 2)),
        np.column_stack([np.full(len(capped), 30), true_snr_db(capped.ul_snr_db)]),
        platform=replace(NUC, wall_offset_w=0, wall_gain=1, amplifier_w=0),
        radio=replace(samples.ONE_STEADY_UE, adaptation_db=fit.uplink.adaptation_db),
    )
    outcomes = [
        world.play(period, Action(0.0, 28, 1.0, 23, airtime), (0, 24e6), 1)
        for period, airtime in enumerate(capped.ul_airtime)
    ]
    assert np.sqrt(np.mean(([each.power_w for each in outcomes] - capped.rapl_w) ** 2)) < 0.05
    assert (
        np.sqrt(np.mean(([each.served_bps[1] / 1e6 for each in outcomes] - capped.ul_mbps) ** 2)) < 0.02 * 23
    )


def test_a_version_1_file_opens():
    fit = read_fit(FROZEN)
    assert (round(fit.platform.idle_w, 2), fit.uplink.adaptation_db) == (3.3, -2)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('"version": 1', '"version": 2', "version 2"),
        ('"idle_w": ', '"idle_w": -', "idle_w must"),
        ("{", "", "not JSON"),
    ],
)
def test_a_newer_or_damaged_file_is_refused(tmp_path, old, new, message):
    (tmp_path / "fit.json").write_text(json.dumps(json.loads(FROZEN.read_text())).replace(old, new))
    with pytest.raises(InputError, match=message):
        read_fit(tmp_path / "fit.json")


def fitted(tmp_path, rows):
    return fit_platform(read_rows(samples.write(tmp_path / "rows.csv", rows)))


def with_noise(rows, seed):
    rng = np.random.default_rng(seed)
    return [row | {name: row[name] + rng.normal(0, 0.02) for name in ("rapl_power", "gput")} for row in rows]


@pytest.mark.parametrize(
    ("column", "values", "message"),
    [
        ("BW", [25], "row 2, column BW: '25' is not 50 PRBs"),
        ("BW", [50, 100], "row 3, column BW: '100' is not 50 PRBs"),
        ("UL/DL", ["UL", "DL"], "row 3, column UL/DL: 'DL' is not UL"),
    ],
)
def test_rows_that_say_they_were_measured_otherwise_are_refused(tmp_path, column, values, message):
    rows = [row | {column: values[index % len(values)]} for index, row in enumerate(samples.uplink_rows())]
    with pytest.raises(InputError, match=message):
        fitted(tmp_path, rows)


def test_a_width_of_50_may_be_spelled_as_a_fraction(tmp_path):
    rows = [row | {"BW": ("50", "50.0")[index % 2]} for index, row in enumerate(samples.uplink_rows())]
    assert len(read_rows(samples.write(tmp_path / "rows.csv", rows))) == len(rows)


@pytest.mark.parametrize("seed", range(3))
def test_what_rows_at_a_good_snr_do_not_show_is_not_fitted_to_their_noise(tmp_path, caplog, seed):
    fit = fitted(tmp_path, with_noise(samples.uplink_rows(), seed))
    assert (fit.platform.idle_w, fit.platform.pass_w_per_mbps) == (pytest.approx(4, abs=0.03), 0)
    assert astuple(fit.uplink) == (0, 0, 0)
    assert "pass_w_per_mbps is left at 0" in caplog.text


@pytest.mark.parametrize(
    ("column", "value", "remedy"),
    [("selected_mcs", 9, "several MCSs"), ("selected_airtime", 1, "several airtimes")],
)
def test_rows_at_one_mcs_or_one_airtime_are_refused(tmp_path, column, value, remedy):
    rows = [row for row in samples.uplink_rows() if row[column] == value]
    with pytest.raises(InputError, match=f"add rows at {remedy}"):
        fitted(tmp_path, with_noise(4 * rows, 0))


def test_the_real_rows_at_the_highest_gain_give_no_cost_for_extra_passes(shared_data):
    rows = read_rows(shared_data / "srslte-power/uplink-nuc1.csv")
    platform = fit_platform(rows[rows.ul_gain == 74]).platform
    assert (platform.idle_w, platform.pass_w_per_mbps) == (pytest.approx(NUC.idle_w, abs=0.1), 0)
