"""Merging a gNB's scheduler, RLC and power messages, which each come on their own timer."""

import pytest
from pytest import approx

from ranwatt_agent.node.stations.saved import read_reports
from ranwatt_common.errors import InputError
from tests.agent.node.rigs import DATA
from tests.agent.node.stations.srsran.records import decoded, gnb_cells, gnb_ue


def cell(at_s, pci=None):
    """One cell's message up to 25.04: empty, or with a UE that names it."""
    ue = {"pci": pci, "rnti": 17921, "cqi": 12, "dl_brate": 1e6, "ul_brate": 0, "dl_bs": 0, "bsr": 0}
    return {"timestamp": at_s, "cell_metrics": {}, "ue_list": [{"ue_container": ue}] if pci else []}


def rlc(at_s, sdus, dropped=0):
    sent = {"num_sdu_bytes": 1000 * sdus, "num_sdus": sdus, "num_dropped_sdus": dropped}
    return {"timestamp": at_s, "rlc_metrics": {"ue_id": 0, "drb_id": 1, "tx": sent}}


def power(at_s, power_w):
    return {"timestamp": at_s, "app_resource_usage": {"power_consumption_watts": power_w}}


def in_order(*messages):
    return sorted(messages, key=lambda message: message["timestamp"])


def test_another_cell_s_message_is_no_period_of_ours():
    reports = read_reports(DATA / "gnb-two-cells.jsonl", 22)
    assert [(r.ue_count, r.downlink.throughput_bps, r.end_unix_ms % 10_000) for r in reports] == [
        (1, 8e6, end_ms) for end_ms in (500, 1500, 2500, 3500)
    ]


@pytest.mark.parametrize("pci", [None, 7])
def test_no_pci_or_one_that_matches_nothing_is_refused_with_those_seen(pci):
    with pytest.raises(InputError, match="cells have PCI 22"):
        list(read_reports(DATA / "gnb-two-cells.jsonl", pci))
    with pytest.raises(InputError, match="cells have PCI 1, 2"):
        decoded(cell(1, 1), cell(1.001, 2), cell(2, 1), pci=pci)


@pytest.mark.parametrize("other", [None, 2])
@pytest.mark.parametrize("offsets_s", [[0.002], [-0.002], [0.002, -0.002], [0.3], [0.5], [0.7]])
def test_our_cell_has_one_period_a_second_also_while_it_is_empty(offsets_s, other):
    counts = [1, 1, 1, 1, 0, 0, 0, 0, 1, 1]
    ours = [cell(10 + n, count or None) for n, count in enumerate(counts)]
    others = [cell(10 + n + offsets_s[n % len(offsets_s)], other) for n in range(len(counts))]
    reports = decoded(*in_order(*ours, *others), pci=1)
    assert [report.ue_count for report in reports] == counts
    assert [report.duration_ms for report in reports[1:]] == approx([1000] * 9, abs=5)


def test_a_lone_cell_keeps_its_empty_periods():
    counts = [0, 0, 0, 1, 0, 0, 0]
    for pci in (None, 1):
        reports = decoded(*(cell(10 + n, count or None) for n, count in enumerate(counts)), pci=pci)
        assert [report.ue_count for report in reports] == counts


def test_every_rlc_message_of_a_period_counts():
    reports = read_reports(DATA / "gnb-fast-rlc.jsonl")
    assert [report.downlink.arrivals_bps for report in reports] == approx([4e6] * 4)


def test_so_do_the_drops_of_each():
    # 100 SDUs of 1,000 bytes were admitted and 400 dropped, in 1 s.
    [report] = decoded(rlc(1.4, 0, dropped=300), rlc(1.9, 100, dropped=100), gnb_cells(2, gnb_ue()))
    assert report.downlink.arrivals_bps == approx(4e6)


def test_rlc_messages_that_are_slower_than_the_period_keep_their_rate():
    periods = [gnb_cells(at_s, gnb_ue()) for at_s in range(1, 12)]
    reports = decoded(*in_order(*periods, *(rlc(at_s, 500) for at_s in (0.5, 4.5, 8.5))))
    assert [report.downlink.arrivals_bps for report in reports[4:]] == approx([1e6] * 7)


def test_power_readings_are_weighted_by_their_overlap():
    readings = [power(at_s, power_w) for at_s, power_w in ((0.7, 10), (1.1, 10), (1.5, 20), (1.9, 20))]
    _, report = decoded(*in_order(gnb_cells(1), gnb_cells(2), *readings))
    assert report.power_w == approx((0.1 * 10 + 0.8 * 20) / 0.9)


@pytest.mark.parametrize(("every_s", "span_ms", "age_ms"), [(1.0, 1000, 750), (0.1, 950, 50)])
def test_power_says_which_time_it_covers(every_s, span_ms, age_ms):
    readings = [power(0.25 + n * every_s, 10) for n in range(round(3 / every_s))]
    *_, report = decoded(*in_order(*map(gnb_cells, (1, 2, 3)), *readings))
    assert (report.power_span_ms, report.power_age_ms) == (span_ms, age_ms)


def test_a_real_gnb_s_two_cells_are_read_apart():
    """Both cells have the slice, and a PRB cap of 30 % has reached only the first cell."""
    path = DATA / "ocudu-two-cells.jsonl"
    rates_bps = [list(read_reports(path, pci))[-1].downlink.throughput_bps for pci in (1, 2)]
    assert rates_bps == [15_152_000, 49_746_080]
    with pytest.raises(InputError, match="PCI 1, 2"):
        list(read_reports(path))


@pytest.mark.parametrize(
    ("queued_bytes", "lost", "arrivals_bps"),
    [
        (0, None, 5.5e6),
        (9000, None, 6.4e6),
        (0, "num_dropped_sdus", 6.48e6),
        (0, "num_discarded_sdus", 6.4e6),
    ],
)
def test_a_link_that_queued_and_lost_nothing_does_not_look_full(queued_bytes, lost, arrivals_bps):
    """The RLC's second, which ends before the scheduler's, admitted 6.4 Mbit/s. The scheduler sent 5.5."""
    message = rlc(1.4, 800)
    if lost:
        message["rlc_metrics"]["tx"][lost] = 10
    [report] = decoded(message, gnb_cells(2, gnb_ue(dl_brate=5.5e6, dl_bs=queued_bytes)))
    assert report.downlink.arrivals_bps == approx(arrivals_bps)
