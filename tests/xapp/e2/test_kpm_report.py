import math

import numpy as np
import pytest

from ranwatt_common.messages import Link, Report
from ranwatt_common.nr_setup import NrSetup, TddPattern
from ranwatt_xapp.e2.codec import kpm
from ranwatt_xapp.e2.host_agent import HostSample
from ranwatt_xapp.e2.kpm_report import KpmReporter, airtime_used
from tests.xapp.e2.codec.parsers import vector


def values(name):
    return kpm.decode_message(vector(name)).latest([])


def test_srsrans_own_bytes_become_a_report():
    report = KpmReporter("cell", 250).report(values("style1_loaded"), None)
    assert report.downlink == Link(15, None, 4 * 1772e3, 7100e3, None, True, airtime_used=0.215)
    assert report.uplink == Link(None, None, 99e3, 99e3, None, True)
    assert (report.power_w, report.ue_count) == (None, None)


def test_an_idle_cell_has_no_traffic_and_no_cqi():
    downlink = KpmReporter("cell", 1000).report(values("style1_idle"), None).downlink
    assert (downlink.throughput_bps, downlink.arrivals_bps, downlink.cqi_mean) == (0, 0, None)


def test_kpm_adds_only_the_prbs_to_what_an_agent_has_seen():
    seen = Link(9.5, 2.0, 9e6, 7.5e6, 1_500_000, False, 7.0)
    report = KpmReporter("cell", 1000).report(
        values("style1_loaded"), Report(1, None, seen, Link(), 12.5, None, 2)
    )
    assert report.downlink == Link(9.5, 2.0, 9e6, 7.5e6, 1_500_000, False, 7.0, 0.215)
    assert (report.power_w, report.ue_count) == (12.5, 2)


def test_a_declared_carrier_makes_its_own_rates_plausible():
    # At MCS 0, one uplink slot in ten carries 6 kbit/s on each PRB.
    slow = {"DRB.UEThpDl": 0, "DRB.UEThpUl": 250.0, "RRU.PrbTotDl": 0, "RRU.PrbTotUl": 80}
    carriers = None, NrSetup(30, (TddPattern(10, 8, 1, 8),))
    uplinks = [KpmReporter("cell", 1000, 51, nr).report(slow, None).uplink for nr in carriers]
    assert [uplink.throughput_bps for uplink in uplinks] == [None, 250e3]


def test_impossible_values_are_unknown():
    absurd = {"DRB.UEThpDl": math.nan, "DRB.UEThpUl": -1.0, "RRU.PrbTotDl": 101, "CQI": math.inf}
    assert KpmReporter("cell", 1000).report(absurd, None).links == (Link(), Link())


def test_a_list_that_stops_means_no_ues_only_if_the_cell_is_idle():
    reporter = KpmReporter("cell", 1000)
    reporter.list_ues({7: {}})
    periods = ["style1_idle"] * 3 + ["style1_loaded"]
    assert [reporter.report(values(name), None).ue_count for name in periods] == [1, 1, 0, None]


def downlink(kbps, percent, **more):
    return {"DRB.UEThpDl": kbps, "RRU.PrbTotDl": percent, **more}


@pytest.mark.parametrize(
    ("kbps", "percent", "believed"),
    [(0, 70, False), (40, 70, False), (1200, 70, True), (0, 3, True), (40_000, 0, False), (900, 0, True)],
    ids=["idle bearer", "voice bearer", "MCS 0", "signalling", "UE that has left", "under one PRB"],
)
def test_traffic_is_believed_only_if_the_prbs_can_have_carried_it(kbps, percent, believed):
    reporter = KpmReporter("cell", 1000, 51)
    reporter.list_ues({1: downlink(kbps, percent)})
    link = reporter.report(downlink(kbps, percent), None).downlink
    assert link.throughput_bps == link.arrivals_bps == (1000 * kbps if believed else None)


def test_traffic_that_was_hidden_is_not_believed_again_until_busy_prbs_bear_it_out():
    reporter = KpmReporter("cell", 1000, 51)
    periods = [(0, 70)] * 3 + [(0, 0), (9000, 20), (0, 0)]
    rates = [reporter.report(downlink(*period), None).downlink.throughput_bps for period in periods]
    assert rates == [None, None, None, None, 9e6, 0]


def test_when_the_last_ue_has_left_its_traffic_is_gone():
    reporter, stale = KpmReporter("cell", 1000, 51), downlink(5000, 0, **{"RRU.PrbTotUl": 0, "CQI": 0})
    reporter.list_ues({1: downlink(5000, 10)})
    reporter.report(downlink(5000, 10), None)
    reports = [reporter.report(stale, None) for _ in range(2)]
    assert [report.downlink.throughput_bps for report in reports] == [0, 0]
    assert reports[-1].ue_count == 0


def test_prbs_that_are_listed_under_the_wrong_ue_or_under_none_still_count():
    """srsRAN looks a UE up by its index in a list that has closed the gaps."""
    reporter = KpmReporter("cell", 1000, 51)
    reporter.list_ues({1: downlink(0, 30), 2: downlink(9000, 0), 3: downlink(9000, None)})
    assert reporter.report(downlink(18_000, 60), None).downlink.throughput_bps == 18e6
    assert sorted(used for used, _ in reporter.ues.values()) == [0, 30, 30]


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
    assert HostSample(Report(1, ue_count=1, end_unix_ms=50_000), False).aligned(sent_unix_s, 1000) == aligned
