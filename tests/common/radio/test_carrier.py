from dataclasses import replace

import numpy as np
import pytest

from ranwatt_common.actions import Action, ActionSpace
from ranwatt_common.messages import Setup
from ranwatt_common.radio.carrier import Carrier

SETUP = Setup("cell", ActionSpace.full(), 1000)


def test_peak_rates_are_the_standards_block_sizes_at_each_links_highest_cap():
    assert Carrier.of(SETUP).peaks_bps == (36_696_000, 22_920_000)  # MCS 28 and 23.
    assert Carrier.of(replace(SETUP, prbs=25)).peaks_bps == (18_348_000, 11_460_000)
    assert Carrier.of(replace(SETUP, baseline=Action(0, 28, 1, 28, 1))).uplink.top_mcs == 28


def test_a_declared_peak_rate_scales_its_own_link_alone():
    carrier = Carrier.of(replace(SETUP, ul_peak_bps=2 * 22_920_000))
    assert carrier["ul"].rate_bps([0, 23]).tolist() == [2 * 1_256_000, 2 * 22_920_000]
    assert carrier["dl"] == Carrier.lte().downlink


def test_a_cap_beyond_a_shorter_table_limits_nothing():
    table = Carrier.lte().downlink
    short = replace(table, reference_bps=table.reference_bps[:28], top_mcs=27).limited_to(28, 1e9)
    assert short.top_mcs == 27
    assert short.rate_bps(28) == short.peak_bps == 1e9


def test_a_ue_gets_the_lower_of_its_cqis_rate_and_the_caps():
    table = Carrier.lte().downlink
    assert table.achievable_bps([5, 15], 16).tolist() == [8_760_000, 15_264_000]


def test_the_modulation_changes_where_the_block_size_repeats():
    table = Carrier.lte().downlink
    assert np.flatnonzero(np.diff(table.modulation_orders)).tolist() == [9, 16]
    assert np.flatnonzero(np.diff(table.reference_bps) == 0).tolist() == [9, 16]


@pytest.mark.parametrize(("snr_db", "cqi"), [(-5, 0), (1.94, 0), (1.95, 1), (16, 8), (28.9, 14), (120, 15)])
def test_a_reported_cqi_begins_at_its_threshold(snr_db, cqi):
    assert Carrier.lte().reported_cqi(snr_db) == cqi


def test_the_true_snr_at_a_threshold_is_the_estimate_without_its_noise_and_bias():
    carrier, cqis = Carrier.lte(), np.linspace(0, 15, 31)
    assert carrier.snr_for_cqi(4.5) == pytest.approx(8.53, abs=0.01)  # 10·log(10^((10 − 0.9) / 10) − 1)
    assert carrier.cqi_for_snr(carrier.snr_for_cqi(cqis)) == pytest.approx(cqis)
