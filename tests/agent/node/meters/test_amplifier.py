from dataclasses import replace

import pytest

from ranwatt_agent.node.meters.amplifier import Amplifier, airtime_used
from ranwatt_common.actions import ActionSpace
from ranwatt_common.messages import Link, Report, Setup
from ranwatt_common.nr_setup import NrSetup, TddPattern
from ranwatt_common.radio.carrier import Carrier

SETUP = Setup("cell", ActionSpace.full(), 1000, prbs=25)
AMPLIFIER = Amplifier(output_w=1.0, efficiency=0.25, overhead=0.2)
REPORT = Report(1, SETUP.uncontrolled, Link(throughput_bps=1.998e6, mcs_used=10), power_w=10.0)


def test_airtime_is_estimated_from_the_rate_at_the_mcs_used():
    # MCS 10 carries 3.996 Mbit/s on 25 PRBs, so a = 0.5 and P = 4 · (0.2 + 0.8 · 0.5).
    report = AMPLIFIER.add_to(REPORT, SETUP)
    assert (report.power_w, report.modelled_power_w) == pytest.approx((12.4, 2.4))
    assert AMPLIFIER.add_to(replace(REPORT, downlink=Link(throughput_bps=0.0)), SETUP).modelled_power_w == 0.8


@pytest.mark.parametrize("unknown", [{"power_w": None}, {"applied": None}, {"downlink": Link()}])
def test_half_a_sum_is_no_reading(unknown):
    report = AMPLIFIER.add_to(replace(REPORT, **unknown), SETUP)
    assert (report.power_w, report.modelled_power_w) == (None, None)


def nr_setup(**changes):
    return replace(SETUP, **{"prbs": 51, "nr": NrSetup(30, (TddPattern(10, 6, 3, 8),))} | changes)


def test_a_tdd_amplifier_radiates_in_the_downlinks_symbols_alone():
    def modelled_w(airtime):
        report = replace(REPORT, downlink=Link(airtime_used=airtime))
        return Amplifier(output_w=1.0, efficiency=0.25).add_to(report, nr_setup()).modelled_power_w

    assert modelled_w(1.0) == pytest.approx(4 * (6 * 14 + 8) / 140)
    assert modelled_w(0.0) == pytest.approx(0.01 * modelled_w(1.0))


@pytest.mark.parametrize(("mcs", "bits_per_element"), [(10, 2.5703), (20, 5.3320), (27, 7.4063)])
def test_a_gnb_declared_by_its_peak_rate_alone_has_the_256qam_table(mcs, bits_per_element):
    table = Carrier.of(nr_setup(nr=None, dl_peak_bps=58e6)).downlink
    half_full = Link(throughput_bps=29e6 * bits_per_element / 7.4063, mcs_used=mcs)
    assert airtime_used(half_full, table) == pytest.approx(0.5, abs=0.02)


def test_blocks_that_failed_took_airtime_too():
    table = Carrier.of(SETUP).downlink
    assert airtime_used(replace(REPORT.downlink, bler=0.2), table) == pytest.approx(0.5 / 0.8)
    assert airtime_used(replace(REPORT.downlink, bler=1.0), table) == 1
