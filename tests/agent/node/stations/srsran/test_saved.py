"""Reports from real captures. The expected values are worked by hand from the records."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st
from pytest import approx

from ranwatt_agent.node.stations import records
from ranwatt_agent.node.stations.saved import decode_reports, read_reports
from ranwatt_common.errors import InputError
from ranwatt_common.messages import Link
from ranwatt_common.wire import encode_report
from tests.agent.node.rigs import DATA
from tests.agent.node.stations.srsran.records import decoded, enb_record, enb_ue, gnb_cells, gnb_ue

CAPTURES = {"idle": 8, "attach_load_detach": 90, "cell_gain_sweep": 95, "ul_high_snr": 17}


def capture(name):
    """Return the Reports by their sequence."""
    return {report.sequence: report for report in read_reports(DATA / f"srsenb-{name}.json")}


def in_pieces(data, size):
    return list(decode_reports(data[start : start + size] for start in range(0, len(data), size)))


@pytest.mark.parametrize(("name", "periods"), CAPTURES.items())
def test_each_capture_gives_the_same_reports_a_few_bytes_at_a_time(name, periods):
    whole = list(capture(name).values())
    assert len(whole) == periods
    assert in_pieces((DATA / f"srsenb-{name}.json").read_bytes(), 7) == whole
    assert all(report.power_w is None and report.applied is None for report in whole)


def test_an_empty_cell_has_no_traffic_and_no_cqi():
    report = capture("idle")[2]
    assert (report.ue_count, report.end_unix_ms, report.duration_ms) == (0, 1798701485328, 999)
    assert report.downlink == report.uplink == Link(None, None, 0.0, 0.0, 0, True)


def test_placeholders_are_missing_values():
    reports = capture("attach_load_detach")
    attaching, idle = reports[28], reports[31]
    assert (attaching.ue_count, attaching.downlink.cqi_mean) == (1, None)  # dl_cqi 0.1
    assert (idle.downlink.cqi_mean, idle.downlink.mcs_used, idle.downlink.backlog_bits) == (15, None, None)
    assert (idle.uplink.cqi_mean, idle.uplink.mcs_used, idle.uplink.throughput_bps) == (None, None, 0)
    assert reports[82].ue_count == 0
    assert reports[82].downlink.arrivals_bps == 0  # The counters left with the UE.


def test_a_radio_slower_than_real_time_does_not_understate_arrivals():
    # The counter rose by 890,270 bytes in a second of wall time, which is 7.1 Mbit/s.
    downlink = capture("attach_load_detach")[46].downlink
    assert (downlink.throughput_bps, downlink.arrivals_bps, downlink.mcs_used) == (36600988, 36600988, 28)
    assert downlink.arrivals_admitted_only


def test_uplink_arrivals_follow_the_buffer():
    reports = capture("attach_load_detach")
    filling, draining = reports[67].uplink, reports[76].uplink
    assert filling.arrivals_bps == approx(1661138.25 + 8 * 142893)
    assert (filling.backlog_bits, filling.cqi_mean) == (8 * 142893, 6)  # 12.4 dB
    assert draining.arrivals_bps == approx(5846903 - 8 * 139669)
    assert capture("ul_high_snr")[8].uplink.cqi_mean == 15  # 32 dB


def test_cqi_follows_the_gain_sweep():
    reports = capture("cell_gain_sweep")
    assert [reports[n].downlink.cqi_mean for n in (36, 42, 48, 54, 60, 66)] == [15, 13, 10, 8, 5, 3]


def test_a_report_copied_mid_record_gives_the_whole_records(shared_data, caplog):
    path = shared_data / "srsenb-captures/truncated/report_read_mid_run.json"
    reports = list(read_reports(path))
    assert (len(reports), reports[-1].downlink.cqi_mean, caplog.text) == (93, 12.8, "")
    assert in_pieces(path.read_bytes(), 11) == reports


def test_the_csv_is_refused_with_the_setting_to_use():
    with pytest.raises(InputError, match=r"report_json_enable = true under \[expert\]"):
        list(read_reports(DATA / "srsenb-metrics.csv"))


def test_a_counter_in_real_time_gives_the_arrivals():
    *_, report = decoded(*(enb_record(n, enb_ue(total=n * 500_000, dl_bitrate=4.1e6)) for n in (1, 2, 3)))
    assert (report.downlink.arrivals_bps, report.downlink.throughput_bps) == (4e6, 4.1e6)


def test_a_frozen_counter_on_an_am_bearer_is_rejected():
    ues = [enb_ue(total=9, buffered=n * 100_000, latency=0.1, dl_bitrate=8e6) for n in (1, 2, 3)]
    *_, report = decoded(*(enb_record(n, ue) for n, ue in enumerate(ues, 1)))
    assert (report.downlink.arrivals_bps, report.downlink.backlog_bits) == (8.8e6, 2_400_000)


def test_counters_that_are_swapped_while_a_ue_joins_make_no_arrivals():
    alone, swapped = [enb_ue(70, total=10**9)], [enb_ue(70, total=0), enb_ue(71, total=10**9)]
    settled = [enb_ue(70, total=10**9), enb_ue(71, total=0)]
    reports = decoded(
        *(enb_record(n, *ues) for n, ues in enumerate([alone, alone, swapped, settled, settled], 1))
    )
    assert [report.downlink.arrivals_bps for report in reports] == [0] * 5


def test_several_ues_and_one_that_falls_silent():
    busy, weak = (
        enb_ue(70, dl_cqi=14, dl_mcs=26, dl_bitrate=3e6),
        enb_ue(71, dl_cqi=8, dl_mcs=10, dl_bitrate=1e6),
    )
    both, one = decoded(enb_record(1, busy, weak), enb_record(2, busy, enb_ue(71, dl_cqi=0.1)))
    assert both.downlink == Link(11, 9, 4e6, 4e6, None, True, cqi_worst=8, mcs_used=22, bler=0)
    assert (one.ue_count, one.downlink.cqi_mean, one.downlink.cqi_worst) == (2, 14, None)


def test_several_cells_need_a_pci():
    record = enb_record(1, enb_ue())
    record["cell_list"] += enb_record(1, pci=4)["cell_list"]
    with pytest.raises(InputError, match="PCI 1, 4"):
        decoded(record)
    assert [decoded(record, pci=pci)[0].ue_count for pci in (1, 4)] == [1, 0]


def test_the_gnb_s_placeholders_are_missing_values():
    path = DATA / "gnb-constructed.jsonl"
    reports = list(read_reports(path))
    assert [report.ue_count for report in reports] == [0, 1, 1]
    # One reading is months older than the traffic, and the other is 0 W.
    assert {(r.power_w, r.downlink.cqi_mean, r.uplink.cqi_mean, r.downlink.mcs_used) for r in reports} == {
        (None,) * 4
    }
    assert in_pieces(path.read_bytes(), 1) == reports


def test_ocudu_s_websocket_frames(shared_data):
    path = shared_data / "gnb-json/ws-ocudu-2026-05.jsonl"
    [report] = read_reports(path)
    assert report.downlink == Link(14, 0, 8 * 1337391, 11312392, 8 * 3008, False, 14, None, 27, bler=0)
    assert report.uplink == Link(13, 0, 169600, 169600, 0, True, 13, None, 27, bler=0)  # 27.1 dB
    assert (report.power_w, report.end_unix_ms) == (approx(23.9646, abs=1e-4), 1778855008476)
    assert in_pieces(path.read_bytes(), 3) == [report]


def test_the_older_udp_shapes(shared_data):
    early, run = (shared_data / f"gnb-json/udp-2024-{name}.jsonl" for name in ("10-early-shape", "11-run"))
    [report] = read_reports(early)
    assert (report.downlink.cqi_mean, report.downlink.throughput_bps, report.uplink.backlog_bits) == (
        15,
        10120,
        424,
    )
    reports = list(read_reports(run))
    assert (len(reports), reports[0].downlink.mcs_used, reports[1].duration_ms) == (12, None, 1000)
    assert reports[5].downlink.arrivals_bps == approx(56735616 + 8 * (968836 - 641674))
    assert reports[11].downlink.arrivals_bps == approx(56374952 - 8 * (2554236 - 2389938))
    assert (in_pieces(early.read_bytes(), 5), in_pieces(run.read_bytes(), 5)) == ([report], reports)


def test_a_cqi_of_1835_is_rejected():
    [report] = decoded(gnb_cells(1, gnb_ue(0), gnb_ue(1, cqi=1835)))
    assert (report.downlink.cqi_mean, report.downlink.cqi_variance) == (12, 0)


def test_what_the_rlc_dropped_counts_as_arrivals():
    sent = {"num_sdu_bytes": 100_000, "num_sdus": 100, "num_dropped_sdus": 300}
    rlc = [{"timestamp": 1, "rlc_metrics": {"ue_id": ue, "drb_id": 1, "tx": sent}} for ue in (0, 9)]
    first, _, stale = decoded(*rlc, *(gnb_cells(at_s, gnb_ue(dl_brate=8e5)) for at_s in (1.2, 2.2, 3.2)))
    assert (first.downlink.arrivals_bps, first.downlink.arrivals_admitted_only) == (3.2e6, False)
    assert (stale.downlink.arrivals_bps, stale.downlink.arrivals_admitted_only) == (8e5, True)


@pytest.mark.parametrize("key", ["power_consumption_watts", "power_consumption_Watts"])
@pytest.mark.parametrize(("value", "power_w"), [(21.5, 21.5), (0.0, None), (1.8e13, None), (None, None)])
def test_the_gnb_s_own_power(key, value, power_w):
    assert decoded({"timestamp": 1, "app_resource_usage": {key: value}}, gnb_cells(1.5))[0].power_w == power_w


def test_damaged_and_foreign_records_are_counted_and_never_quoted(caplog):
    good = json.dumps(gnb_cells(1, gnb_ue())).encode()
    bad = [
        good[:40],
        b'{"cells": [7], "imsi": "001010123456780"}',
        b"\xff\x00 001010123456780",
        b'{"a":' + b"[" * 9999,
    ]
    assert len(list(decode_reports([b"\n".join(line for one in bad for line in (one, good))]))) == 4
    assert "skipped 4 damaged" in caplog.text
    assert "0010101" not in caplog.text


def test_a_file_of_only_foreign_timestamps_says_so():
    with pytest.raises(InputError, match=r"1 record\(s\) have bad syntax, fields or timestamps"):
        decoded(gnb_cells("15/05/2026 14:23", gnb_ue()))


def test_a_record_that_never_ends_does_not_grow_without_bound(monkeypatch):
    monkeypatch.setattr(records, "MAX_RECORD_BYTES", 1000)
    decoder = records.Decoder()
    for _ in range(100):
        decoder.feed(b"x" * 100)
        assert len(decoder._text) <= 1000


VALUES = st.none() | st.floats() | st.integers() | st.text(max_size=3) | st.lists(st.integers(), max_size=1)


@given(st.dictionaries(st.sampled_from([*enb_ue(), *gnb_ue(), "pusch_snr_db"]), VALUES, max_size=4), VALUES)
def test_no_value_breaks_the_reader_or_makes_an_impossible_report(fields, at_s):
    enb, gnb = enb_ue() | fields, gnb_ue() | fields
    for report in decoded(
        gnb_cells(1), gnb_cells(2, gnb), gnb_cells(at_s), enb_record(3, enb), enb_record(at_s)
    ):
        encode_report(report)
        assert all(0 <= (link.cqi_mean or 0) <= 15 and (link.arrivals_bps or 0) >= 0 for link in report.links)


def test_a_zeromq_uplink_without_noise_has_the_top_cqi():
    enb, gnb = enb_ue(ul_snr=131.4, ul_bitrate=1e6), gnb_ue(pusch_snr_db=99.9, ul_brate=1e6)
    assert [report.uplink.cqi_mean for report in decoded(enb_record(1, enb), gnb_cells(1, gnb))] == [15, 15]


def test_a_step_of_the_clock_is_a_gap():
    durations_ms = [report.duration_ms for report in capture("clock-step").values()]
    assert durations_ms.count(None) == 2  # The first period, and the one with the step.
    assert all(990 < duration_ms < 1010 for duration_ms in filter(None, durations_ms))


@pytest.mark.parametrize("step_s", [5, 3600, -300])
@pytest.mark.parametrize("record", [enb_record, gnb_cells])
def test_a_step_of_any_size_is_a_gap_on_both_stacks(record, step_s):
    reports = decoded(*(record(1000 + n + step_s * (n > 2)) for n in range(5)))
    assert [report.duration_ms for report in reports] == [None, 1000, 1000, None, 1000]


def test_a_period_that_stays_longer_is_no_gap():
    reports = decoded(*(gnb_cells(at_s) for at_s in (1, 2, 3, *range(13, 70, 10))))
    assert reports[-1].duration_ms == 10_000


def test_a_foreign_layout_is_named_with_the_oldest_release_that_works():
    with pytest.raises(InputError, match=r"21\.04 and before, with `sector_list`.* from release 21\.10"):
        capture("21.04")
    with pytest.raises(
        InputError, match=r'a fork, whose records. type is "enb_metrics".* from release 21\.10'
    ):
        decoded(enb_record(1) | {"type": "enb_metrics"})
    with pytest.raises(InputError, match="type is an unknown one"):
        decoded(enb_record(1) | {"type": "\x1b[2J"})
    assert len(decoded(enb_record(1), {"type": "more"}, enb_record(2))) == 2


def test_an_endless_line_is_refused_without_being_read_to_its_end():
    chunks = iter([b"x" * (1 << 20)] * 1000)
    with pytest.raises(InputError, match="no metrics found"):
        list(decode_reports(chunks))
    assert len(list(chunks)) > 900
