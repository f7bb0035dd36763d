from dataclasses import replace

import pytest

from ranwatt_agent.node.meters.amplifier import Amplifier
from ranwatt_common.actions import ActionSpace
from ranwatt_common.messages import Link, Report, Setup

SETUP = Setup("cell", ActionSpace.full(), 1000, prbs=25)
AMPLIFIER = Amplifier(output_w=1.0, efficiency=0.25, overhead=0.2)
REPORT = Report(1, SETUP.uncontrolled, Link(throughput_bps=1.998e6, mcs_used=10.2), power_w=10.0)


def test_airtime_is_estimated_from_the_rate_at_the_mcs_used():
    # MCS 10 carries 3.996 Mbit/s on 25 PRBs, so a = 0.5 and P = 4 · (0.2 + 0.8 · 0.5).
    report = AMPLIFIER.add_to(REPORT, SETUP)
    assert (report.power_w, report.modelled_power_w) == pytest.approx((12.4, 2.4))
    assert AMPLIFIER.add_to(replace(REPORT, downlink=Link(throughput_bps=0.0)), SETUP).modelled_power_w == 0.8


@pytest.mark.parametrize("unknown", [{"power_w": None}, {"applied": None}, {"downlink": Link()}])
def test_half_a_sum_is_no_reading(unknown):
    report = AMPLIFIER.add_to(replace(REPORT, **unknown), SETUP)
    assert (report.power_w, report.modelled_power_w) == (None, None)
