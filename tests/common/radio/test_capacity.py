from dataclasses import replace

import numpy as np
import pytest

from ranwatt_common.actions import ActionSpace
from ranwatt_common.messages import Link, Report, Setup
from ranwatt_common.radio.capacity import capacities, columns_of
from ranwatt_common.radio.lte import DL_RATE_BPS

SETUP = Setup("cell", ActionSpace.full(), 1000, prbs=50)
pytestmark = pytest.mark.filterwarnings("error")


def downlink(*periods, setup=SETUP, ues=1):
    """Return the capacities of periods that are each the levels off the baseline, and a Link."""
    reports = [
        Report(1, setup.uncontrolled.with_levels(levels), link, ue_count=ues) for levels, link in periods
    ]
    return capacities(setup, "dl", *columns_of(reports))


def idle(cqi):
    """Pings, for which a real scheduler grants MCS 15 at any CQI."""
    return Link(cqi, 0.0, 7e3, 7e3, cqi_worst=cqi, mcs_used=15.0)


def test_an_idle_link_has_the_table_s_capacity_under_its_caps():
    as_set, usual = downlink(({"dl_mcs": 10, "dl_airtime": 0.5}, idle(15)), ({"tx_power_db": -12}, idle(9)))
    assert as_set.link_bps == pytest.approx([DL_RATE_BPS[10] / 2, DL_RATE_BPS[20]])
    assert usual.link_bps == pytest.approx([DL_RATE_BPS[28]] * 2)


def test_power_given_up_behind_a_cqi_of_15_costs_nothing():
    as_set, usual = downlink(({}, idle(15)), ({"tx_power_db": -10}, idle(15)))
    assert as_set.link_bps[1] == usual.link_bps[1] == DL_RATE_BPS[28]


def test_nor_does_power_that_the_cqi_does_not_follow():
    as_set, usual = downlink(*[({}, idle(7)), ({"tx_power_db": -10}, idle(7))] * 5)
    assert usual.link_bps == pytest.approx(as_set.link_bps, rel=0.01)


@pytest.mark.parametrize(
    "shown",
    [
        Link(5, 0, 4e6, 4e6, airtime_used=4e6 / DL_RATE_BPS[15]),
        Link(5, 0, 4e6, 4e6, mcs_used=15),
        Link(5, 0, DL_RATE_BPS[15], DL_RATE_BPS[15], backlog_bits=3_000_000),
        Link(5, 0, 30e6, DL_RATE_BPS[15]),
    ],
    ids=["airtime", "MCS", "standing queue", "overload"],
)
def test_what_the_stack_showed_overrules_the_table_also_for_idle_periods(shown):
    as_set, _ = downlink(*[({}, shown)] * 10, ({}, idle(5)))
    assert as_set.link_bps[-1] == pytest.approx(DL_RATE_BPS[15], rel=0.01)  # The table has MCS 11.


def test_ues_with_equal_traffic_combine_harmonically():
    cqis, rates_bps = np.array([3, 9, 13]), np.take(DL_RATE_BPS, [5, 20, 28])
    as_set, _ = downlink(({}, Link(cqis.mean(), cqis.var(), 0, 0, cqi_worst=3)), ues=3)
    assert (*as_set.link_bps, *as_set.weakest_bps) == pytest.approx((3 / sum(1 / rates_bps), rates_bps[0]))


def test_an_extra_knob_s_effect_is_learned():
    setup = replace(SETUP, actions=replace(SETUP.actions, more={"layers": (1.0, 2.0)}))
    periods = [({"layers": n}, Link(15, 0, 9e6, 9e6, airtime_used=0.5 / n)) for n in (1, 2)]
    as_set, usual = downlink(*periods * 50, setup=setup)
    assert as_set.link_bps[0] / usual.link_bps[0] == pytest.approx(0.5, rel=0.1)


def test_without_a_cqi_the_capacity_is_unknown():
    as_set, usual = downlink(({}, Link()), ({}, Link(None, None, 1e6, 1e6)))
    assert np.isnan([as_set.link_bps, usual.link_bps, as_set.weakest_bps]).all()


@pytest.mark.parametrize("prbs", [None, 273])
def test_without_a_peak_rate_only_a_full_link_or_its_airtime_gives_a_capacity(prbs):
    setup, light = (
        replace(SETUP, prbs=prbs),
        [({}, Link(15, 0, 30e6, 30e6, mcs_used=28, backlog_bits=0))] * 20,
    )
    assert np.isnan([each.link_bps for each in downlink(*light, setup=setup)]).all()
    full = Link(15, 0, 600e6, 600e6, mcs_used=28, backlog_bits=80_000_000)
    for shown in (full, Link(15, 0, 60e6, 60e6, mcs_used=28, airtime_used=0.1)):
        as_set, _ = downlink(*light, *[({}, shown)] * 6, setup=setup)
        assert as_set.link_bps[0] == pytest.approx(600e6, rel=0.01)
    as_set, _ = downlink(*light, setup=replace(setup, dl_peak_bps=600e6))
    assert as_set.link_bps[0] == pytest.approx(600e6, rel=0.01)
