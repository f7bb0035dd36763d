import math

import numpy as np
import pytest

from ranwatt_common.messages import Link, Report
from ranwatt_xapp.ric.reports import Reporter, airtime_used
from ranwatt_xapp.ric.telemetry import Sample
from ranwatt_xapp.ric.wire import kpm
from tests.xapp.ric.wire.parsers import vector


def values(name):
    return kpm.decode_message(vector(name)).latest([])


def test_srsrans_own_bytes_become_a_report():
    report = Reporter("cell", 250).report(values("style1_loaded"), None)
    assert report.downlink == Link(15, None, 4 * 1772e3, 7100e3, None, True, airtime_used=0.215)
    assert report.uplink == Link(None, None, 99e3, 99e3, None, True)
    assert (report.power_w, report.ue_count) == (None, None)


def test_an_idle_cell_has_no_traffic_and_no_cqi():
    downlink = Reporter("cell", 1000).report(values("style1_idle"), None).downlink
    assert (downlink.throughput_bps, downlink.arrivals_bps, downlink.cqi_mean) == (0, 0, None)


def test_the_agent_adds_power_the_channel_and_what_the_queue_kept():
    seen = Link(9.5, 2.0, 9e6, 7.5e6, 1_500_000, False, 7.0)
    report = Reporter("cell", 1000).report(
        values("style1_loaded"), Report(1, None, seen, Link(), 12.5, None, 2)
    )
    assert report.downlink == Link(9.5, 2.0, 8.6e6, 7.1e6, 1_500_000, False, 7.0, 0.215)
    assert (report.power_w, report.ue_count) == (12.5, 2)


def test_impossible_values_are_unknown():
    absurd = {"DRB.UEThpDl": math.nan, "DRB.UEThpUl": -1.0, "RRU.PrbTotDl": 101, "CQI": math.inf}
    assert Reporter("cell", 1000).report(absurd, None).links == (Link(), Link())


def test_a_list_that_stops_means_no_ues_only_if_the_cell_is_idle():
    reporter = Reporter("cell", 1000)
    reporter.list_ues({7: {}})
    periods = ["style1_idle"] * 3 + ["style1_loaded"]
    assert [reporter.report(values(name), None).ue_count for name in periods] == [1, 1, 0, None]


@pytest.mark.parametrize("prbs", [24, 51, 106, 273])
def test_airtime_is_not_biased_by_srsrans_two_roundings(prbs):
    used = np.linspace(0.1, 1, 5000)
    errors = [airtime_used(int(share * prbs) * 100 // prbs, prbs) - share for share in used]
    assert abs(np.mean(errors)) < 0.001
    assert np.abs(errors).max() <= max(0.5 / prbs, 0.01)


@pytest.mark.parametrize(
    ("sent_unix_s", "aligned"), [(50.02, True), (49.98, False), (50.5, False), (49, False)]
)
def test_only_an_indication_sent_just_after_the_gnbs_report_is_in_step(sent_unix_s, aligned):
    """One that is sent just before repeats the report that is a whole period old."""
    assert Sample(Report(1, ue_count=1, end_unix_ms=50_000), False).aligned(sent_unix_s, 1000) == aligned
