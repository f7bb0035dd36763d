from dataclasses import replace

import numpy as np
import pytest

from ranwatt_common.actions import Action
from ranwatt_sim.suite import suite_cell
from ranwatt_sim.world.platform import PRESETS, Platform
from ranwatt_sim.world.radio import Radio
from tests.sim import samples

TOP = Action(0.0, 28, 1.0, 23, 1.0)


def test_power_and_service_by_hand():
    platform = Platform(3, 1, 0.1, 0.5, 0.01, 5, 2, 0, amplifier_w=10, coupling_w=4)
    world = samples.world([(0, 0)], snr_db=(50, 40), platform=platform)
    outcome = world.play(0, Action(-10.0, 28, 1.0, 15, 0.25), (18.348e6, 20e6), 1)
    # Half of the downlink's 36.696 Mbit/s, and a quarter of the uplink's 12.96.
    assert outcome.served_bps == pytest.approx((18.348e6, 3.24e6))
    cpu_w = 3 + 0.39 * (0.5 + 1.8348) + (0.25 + 0.324 + 0.125)
    assert outcome.amplifier_w == pytest.approx(0.15 + 0.85 * 0.5)
    assert outcome.power_w == pytest.approx(5 + 2 * cpu_w + 4 * 0.5 * 0.25 + 0.575)


def test_cqi_follows_tx_power_as_on_srsenb_and_stops_at_15():
    world = samples.world([(1, 1)], snr_db=(30.5, 30))
    cqi = [
        world.play(0, replace(TOP, tx_power_db=gain), (1e6, 1e6), 1).links[0].cqi_mean
        for gain in (5, 0, -5, -10, -15, -20, -25)
    ]
    assert cqi == [15, 15, 13, 10, 8, 5, 3]


def test_ues_with_equal_traffic_get_the_harmonic_mean_of_their_rates():
    def rate_bps(*offsets_db):
        world = samples.world([(1, 1)], snr_db=(15, 15), radio=Radio(ue_offsets_db=offsets_db))
        return world.play(0, TOP, (1e9, 1e9), len(offsets_db)).served_bps[0]

    assert rate_bps(4.0, -8.0) == pytest.approx(2 / (1 / rate_bps(4.0) + 1 / rate_bps(-8.0)))


@pytest.mark.parametrize(("name", "low_w", "high_w"), [("i7-8559U", 3.3, 5.0), ("i7-6700", 23.0, 29.1)])
def test_a_preset_spans_its_cpus_measured_range(name, low_w, high_w):
    platform = replace(PRESETS[name], wall_offset_w=0, wall_gain=1, amplifier_w=0)
    world = samples.world([(0, 0)], platform=platform)
    powers_w = [world.play(0, TOP, (0, ul_bps), 1).power_w for ul_bps in (0, 24e6)]
    assert powers_w == pytest.approx([low_w, high_w], rel=0.01)


def test_the_coupled_kind_is_neither_additive_nor_monotonic_in_mcs():
    world = suite_cell("coupled", 100).world

    def power_w(dl_bps, ul_bps, ul_mcs=23):
        return world.play(0, replace(TOP, ul_mcs=ul_mcs), (dl_bps, ul_bps), world.ues).power_w

    assert abs(power_w(1e9, 1e9) - power_w(1e9, 0) - power_w(0, 1e9) + power_w(0, 0)) > 0.5
    steps_w = np.diff([power_w(0, 1e6, mcs) for mcs in range(24)])
    assert steps_w.min() < -0.01 < 0.01 < steps_w.max()
