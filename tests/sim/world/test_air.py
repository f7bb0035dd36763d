from dataclasses import replace

import numpy as np
import pytest

from ranwatt_common.actions import ActionSpace
from ranwatt_common.radio.carrier import Carrier
from ranwatt_sim import scenarios
from ranwatt_sim.world import phy
from ranwatt_sim.world.air import NR_20MHZ, NR_100MHZ, SHANNON_GAP_DB
from ranwatt_sim.world.conditions import Conditions
from ranwatt_sim.world.model import ModelledWorld
from ranwatt_sim.world.platform import NUC
from ranwatt_sim.world.radio import Radio


@pytest.mark.parametrize(("cap", "real_mbps"), [(1.0, (58.4, 25.5)), (0.5, (30.0, 14.7)), (0.2, (11.8, 5.8))])
def test_a_cap_on_the_prbs_leaves_what_it_leaves_of_the_real_gnbs_rates(cap, real_mbps):
    setup = NR_20MHZ.setup("real", ActionSpace.full())
    conditions = Conditions.of(np.zeros((1, 2)), np.full((1, 2), 40.0), np.random.default_rng(0))
    world = ModelledWorld(setup, conditions, NUC, Radio(air=NR_20MHZ))
    outcome = world.play(0, replace(setup.uncontrolled, dl_airtime=cap, ul_airtime=cap), (1e9, 1e9), 1)
    assert np.array(outcome.served_bps) / 1e6 == pytest.approx(real_mbps, rel=0.035)
    assert outcome.links[1].airtime_used == pytest.approx(min(cap, 0.85), abs=0.01)


@pytest.mark.parametrize(("name", "air"), [("nr-20mhz", NR_20MHZ), ("nr-100mhz", NR_100MHZ)])
def test_the_learners_carrier_gives_the_simulated_rates_at_every_mcs_and_ltes_tables_do_not(name, air):
    carrier, mcs = Carrier.of(scenarios.named(name, 0, 5).setup), np.arange(28)
    for link, simulated in (("dl", air.downlink), ("ul", air.uplink)):
        assert carrier[link].rate_bps(mcs) == pytest.approx(simulated.rate_bps, rel=0.06)
    as_lte = Carrier.lte().downlink.limited_to(28, air.downlink.rate_bps[-1])
    assert as_lte.rate_bps(mcs) != pytest.approx(air.downlink.rate_bps, rel=0.15)


def test_nrs_gap_to_shannons_bound_is_that_of_the_measured_turbo_code():
    efficiency = np.array(phy.DOWNLINK.rate_bps) / (1000 * 50 * 138)  # 138 data elements in a PRB.
    gaps_db = phy.DOWNLINK.half_lost_db - 10 * np.log10(2**efficiency - 1)
    assert np.median(gaps_db) == pytest.approx(SHANNON_GAP_DB, abs=0.05)


def test_an_nr_ue_reports_the_highest_cqi_that_loses_at_most_a_tenth_of_its_blocks():
    link, snr_db = NR_20MHZ.downlink, np.arange(0, 24.5, 0.37)
    mcs = np.take(link.mcs_by_cqi, [link.cqi(snr_db), link.cqi(snr_db) + 1])
    reported, one_higher = np.take_along_axis(link.bler(snr_db), mcs.T, axis=1).T
    assert reported.max() <= 0.1
    assert one_higher.min() > 0.08
