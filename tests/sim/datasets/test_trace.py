import itertools

import numpy as np
import pytest

from ranwatt_common.actions import Action
from ranwatt_common.errors import InputError
from ranwatt_sim import scenarios
from ranwatt_sim.compare.baselines import Contender
from ranwatt_sim.compare.trials import run_trial
from ranwatt_sim.datasets.rows import read_rows
from ranwatt_sim.datasets.trace import MeasuredGrid, TraceWorld
from tests.sim import samples


def replayed(tmp_path, rows):
    return TraceWorld.of(MeasuredGrid.of(read_rows(samples.write(tmp_path / "rows.csv", rows))), 0, 20)


def uplink_bps(world, mcs, airtime):
    return world.play(0, Action(0.0, 28, 1.0, mcs, airtime), (0, 24e6), 1).served_bps[1]


def test_a_failed_setting_takes_the_highest_mcs_below_it_that_worked(tmp_path):
    rows = [
        row | {"failed_experiment": 1, "gput": 1e12}
        if (row["selected_mcs"], row["selected_airtime"]) == (15, 1)
        else row
        for row in samples.uplink_rows()
    ]
    world = replayed(tmp_path, rows)
    assert uplink_bps(world, 15, 1.0) == uplink_bps(world, 9, 1.0) == pytest.approx(6.968e6)
    assert uplink_bps(world, 15, 0.5) == pytest.approx(6.48e6)


def test_what_is_left_lies_between_its_neighbours(tmp_path):
    rows = [
        row for row in samples.uplink_rows() if (row["selected_mcs"], row["selected_airtime"]) != (0, 0.8)
    ]
    assert uplink_bps(replayed(tmp_path, rows), 0, 0.8) == pytest.approx(0.8 * 1.256e6)


def test_the_policy_sees_the_meter_and_is_judged_without_its_scatter(tmp_path):
    scatter_w = {30: 0.3, 34: -0.3, 38: -0.3, 42: 0.3}
    rows = [row | {"pm_power": row["pm_power"] + scatter_w[row["txgain"]]} for row in samples.uplink_rows()]
    outcome = replayed(tmp_path, rows).play(0, Action(0.0, 28, 1.0, 0, 1.0), (0, 24e6), 1)
    assert outcome.power_w == pytest.approx(2 + 1.5 * (4.5 + 0.04 * 1.256))
    assert abs(outcome.reading_w - outcome.power_w) == pytest.approx(0.3)


def test_both_links_columns_give_all_radio_knobs(tmp_path):
    rows = [
        {
            **dict(txgain_dl=gain, selected_mcs_dl=dl, selected_airtime_dl=dl_share, traffic_load_dl=30),  # noqa: C408
            **dict(txgain_ul=40, selected_mcs_ul=ul, selected_airtime_ul=ul_share, traffic_load_ul=24),  # noqa: C408
            **{"thr_dl": dl * dl_share, "gput_ul": ul * ul_share, "cqi_dl": gain / 10, "mean_snr_ul": 21},
            **{
                "pm_power": 10 + dl_share,
                "rapl_power": 3 + dl_share,
                "fixed_mcs_flag": 0,
                "failed_experiment": 0,
            },
        }
        for gain, dl, dl_share, ul, ul_share in itertools.product(
            (70, 80), (5, 20), (0.5, 1), (4, 16), (0.5, 1)
        )
    ]
    world = replayed(tmp_path, rows)
    assert (world.setup.actions.size, world.setup.actions.tx_power_db) == (32, (-10, 0))
    outcome = world.play(3, Action(-10.0, 20, 0.5, 4, 1.0), (30e6, 24e6), 1)
    assert (outcome.served_bps, outcome.power_w) == ((10e6, 4e6), pytest.approx(10.5))
    assert [link.cqi_mean for link in outcome.links] == [7, 10]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"pm_power": ""}, "row 2, column pm_power"),
        ({"selected_airtime": 50}, "row 2, column selected_airtime"),
        ({"selected_mcs": 2.5}, "whole number"),
        ({"failed_experiment": 7}, "0 or 1"),
    ],
)
def test_a_bad_row_is_named(tmp_path, change, message):
    first, *rest = samples.uplink_rows()
    with pytest.raises(InputError, match=message):
        replayed(tmp_path, [first | change, *rest])


def test_rows_of_several_platforms_are_refused(tmp_path):
    rows = [row | {"cpu_platform": f"cpu {row['txgain']}"} for row in samples.uplink_rows()]
    with pytest.raises(InputError, match="row 18, column cpu_platform: 'cpu 34' is not the first row's"):
        replayed(tmp_path, rows)


def test_the_real_rows_give_99_actions_and_a_regret_of_about_35_at_maximum(shared_data):
    measurements = MeasuredGrid.of(read_rows(shared_data / "srslte-power/uplink-nuc1.csv"))
    assert measurements.actions.size == 99
    assert np.isfinite(measurements.values[..., :4]).all()
    cells = [scenarios.replay(measurements, seed) for seed in range(9)]
    regrets = [run_trial(cell, cell.balance, Contender.NONE).regret.sum() for cell in cells]
    assert 30 < np.mean(regrets) < 40
