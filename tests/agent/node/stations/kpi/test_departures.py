"""Which departing UEs count as lost, judged from srsenb's and the gNB's metrics."""

import itertools

import pytest

from ranwatt_agent.node.stations.saved import read_reports
from tests.agent.node.rigs import DATA
from tests.agent.node.stations.srsran.records import decoded, enb_record, enb_ue, gnb_cells, gnb_ue

HEARD, SILENT, OTHER = enb_ue(70), enb_ue(70, dl_cqi=0.1), enb_ue(71)


def event(name, **data):
    return {"type": "event", "timestamp": 1, "event_name": name, "event_data": {"rnti": 70} | data}


def release(cause):
    return event("rrc_log", asn1_type=10, additional=cause)


def departures(name):
    """Return ``ues_lost`` of each period in which a real srsenb lists fewer UEs."""
    reports = list(read_reports(DATA / f"srsenb-{name}.json"))
    return [now.ues_lost for before, now in itertools.pairwise(reports) if now.ue_count < before.ue_count]


@pytest.mark.parametrize(
    ("name", "lost"), [("attach_load_detach", 0), ("inactivity", 0), ("out_of_coverage", 1)]
)
def test_a_real_srsenb_s_releases(name, lost):
    """The UE that went out of coverage was released for inactivity too."""
    assert departures(name) == [lost]


def test_a_ue_that_reestablishes_its_connection_had_lost_it():
    """In this fade of 24 dB the CQI fell to 0.2, and the UE was back under a new RNTI a period later."""
    reports = list(read_reports(DATA / "srsenb-reestablishment.json"))
    assert ({report.ue_count for report in reports}, sum(r.ues_lost for r in reports[1:])) == ({1}, 1)


@pytest.mark.parametrize(
    ("last", "events", "lost"),
    [
        (HEARD, [event("s1_context_delete"), release(1)], 0),
        (HEARD, [event("ho_command")], 0),
        (HEARD, [event("rlf_detected"), event("s1_context_delete"), release(0)], 1),
        (HEARD, [event("s1_context_delete"), release(6)], 1),
        (SILENT, [release(1)], 1),  # An idle UE out of coverage.
        (enb_ue(70, dl_cqi=0.6), [release(1)], 1),
        (SILENT, [], 1),
        (HEARD, [], None),
    ],
)
def test_srsenb_s_events_and_the_last_link_state_decide(last, events, lost):
    reports = decoded(enb_record(1, HEARD), enb_record(2, last), *events, enb_record(3), enb_record(4))
    assert [report.ues_lost for report in reports] == [None, 0, lost, 0]


def test_a_released_ue_that_is_still_listed_has_not_fallen_silent():
    _, leaving, after = decoded(
        enb_record(1, HEARD, OTHER), release(1), enb_record(2, SILENT, OTHER), enb_record(3, OTHER)
    )
    assert (leaving.downlink.cqi_worst, leaving.ue_count, leaving.ues_lost, after.ues_lost) == (10, 1, 0, 0)


def test_nor_has_one_that_attaches_as_the_last_leaves():
    _, swapped = decoded(enb_record(1, HEARD), release(1), enb_record(2, enb_ue(71, dl_cqi=0.1)))
    assert (swapped.ue_count, swapped.ues_lost) == (0, 0)


def test_a_random_access_that_comes_to_nothing_is_no_loss():
    *_, report = decoded(enb_record(1, OTHER), enb_record(2, OTHER, SILENT), enb_record(3, OTHER))
    assert report.ues_lost == 0


@pytest.mark.parametrize(
    ("last", "period_s", "lost"),
    [
        ({}, 1, 0),
        ({"cqi": -1}, 1, 1),
        ({"cqi": 1}, 1, None),
        ({"dl_nof_ok": 10, "dl_nof_nok": 90}, 1, None),
        ({}, 10, None),  # A link can fail and be released between two such reports.
    ],
)
def test_the_gnb_gives_no_cause_so_the_link_decides(last, period_s, lost):
    gone = gnb_cells(3 * period_s)
    gone["cells"][0]["event_list"] = [{"rnti": 17921, "event_type": "ue_rem", "slot": "1.1"}]
    *_, report = decoded(gnb_cells(period_s, gnb_ue()), gnb_cells(2 * period_s, gnb_ue(**last)), gone)
    assert report.ues_lost == lost
