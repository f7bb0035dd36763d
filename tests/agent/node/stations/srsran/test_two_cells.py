"""Two cells of one srsenb, which share its report and its console."""

import contextlib
import json
import os
from concurrent.futures import ThreadPoolExecutor
from unittest.mock import Mock

import pytest

from ranwatt_agent.node.errors import Refused
from ranwatt_agent.node.stations import console
from ranwatt_agent.node.stations.console import Console
from ranwatt_agent.node.stations.saved import read_reports
from ranwatt_agent.node.stations.srsenb.decoder import SrsenbDecoder
from ranwatt_agent.node.stations.srsenb.feed import SrsenbFeed, send_setting
from ranwatt_common.messages import Link
from tests.agent.node.rigs import DATA, PosedSrsenb
from tests.agent.node.stations.srsran.records import decoded, enb_record, enb_ue

COVER, OTHER = 1, 6


def records(name):
    text = (DATA / f"srsenb-two_cells_{name}.json").read_text().replace("\n}\n{", "\n},{")
    return json.loads(f"[{text}]")


def two_cells(at_s, cover, other):
    record = enb_record(at_s, *cover, pci=COVER)
    record["cell_list"] += enb_record(at_s, *other, pci=OTHER)["cell_list"]
    return record


@pytest.mark.parametrize(("name", "lost"), [("mute", 1), ("handover", 0)])
def test_a_real_ue_s_traffic_moves_to_the_cover(name, lost):
    """The UE was sent 0.5 Mbit/s. Muting broke its link, and a slow fade led to a handover."""
    path = DATA / f"srsenb-two_cells_{name}.json"
    cover, other = (list(read_reports(path, pci=pci)) for pci in (COVER, OTHER))
    assert [(cell[0].ue_count, cell[-1].ue_count) for cell in (cover, other)] == [(0, 1), (1, 0)]
    assert [sum(report.ues_lost for report in cell[1:]) for cell in (cover, other)] == [0, lost]
    for served, empty in ((other[1], cover[1]), (cover[-1], other[-1])):
        assert served.downlink.throughput_bps == pytest.approx(5e5, rel=0.1)
        assert empty.downlink.throughput_bps == 0


def test_a_ue_that_was_handed_over_can_still_be_lost_by_its_new_cell():
    *_, last = real = records("handover")
    at_s = last["timestamp"]
    silent, gone = two_cells(at_s + 1, [enb_ue(70, dl_cqi=0.1)], []), two_cells(at_s + 2, [], [])
    assert [report.ues_lost for report in decoded(*real, silent, gone, pci=COVER)[-2:]] == [0, 1]


def test_a_cell_whose_ue_srsenb_leaves_out_is_unknown_and_not_empty():
    """A second UE attached to PCI 6 and got 0.3 Mbit/s, yet srsenb listed only the UE of PCI 1."""
    cover, other = (decoded(*records("both_busy"), pci=pci) for pci in (COVER, OTHER))
    assert (other[1].ue_count, other[1].downlink.throughput_bps) == (0, 0)
    assert (other[-1].ue_count, other[-1].links, other[-1].ues_lost) == (1, (Link(), Link()), None)
    assert (cover[-1].ue_count, cover[-1].downlink.throughput_bps) == (1, pytest.approx(9e6, rel=0.05))
    assert (cover[1].downlink.mcs_used > 20, cover[-1].downlink.mcs_used) == (True, None)


@pytest.mark.parametrize("announced", [True, False])
def test_an_unlisted_ue_is_counted_only_until_it_leaves(announced):
    """srsenb announces its release. If that event is damaged, the listing of a later UE shows it."""
    *_, last = real = records("both_busy")
    release = {"type": "event", "event_name": "s1_context_delete", "event_data": {"rnti": 72}}
    after = two_cells(last["timestamp"] + 1, [enb_ue(71), *[enb_ue(73)] * (not announced)], [])
    reports = decoded(*real, *[release] * announced, after, pci=OTHER)
    assert [report.ue_count for report in reports[-2:]] == [1, 0]


def test_a_node_that_starts_later_still_knows_of_an_unlisted_ue(tmp_path, caplog):
    earlier, start, last = (DATA / "srsenb-two_cells_both_busy.json").read_text().rpartition("\n{")
    report = tmp_path / "report.json"
    report.write_text("\0" * 100 + earlier[50:])  # As it is after its old blocks were freed.
    feed = SrsenbFeed(report, Mock(fifo=report), OTHER, 1.0, lambda: None)
    with report.open("a") as file:
        file.write(start + last)
    assert [snapshot.unlisted_ues for snapshot in feed.poll(0)] == [1]
    assert "leaves out UEs of PCI 6" in caplog.text


def test_counters_are_not_used_while_the_other_cell_s_ues_change():
    """srsenb joins its layers' lists of UEs by position, over all its cells."""
    decoder = SrsenbDecoder(COVER)
    metrics = [two_cells(at_s, [enb_ue(71, total=1000 * at_s)], []) for at_s in (1, 2, 3)]
    metrics.append(two_cells(4, [enb_ue(71, total=10**9)], [enb_ue(70)]))
    assert [decoder.decode(record)[0].dl_counted_bps for record in metrics][2:] == [8000, None]


def test_each_cell_reads_only_the_answer_to_its_own_command(tmp_path, closing, monkeypatch):
    monkeypatch.setattr(console, "_ANSWER_TIMEOUT_S", 60)
    monkeypatch.setattr(console, "_TURN_TIMEOUT_S", 60)
    enb = closing(PosedSrsenb(tmp_path))

    def accepted(rr_cell_id):
        own, count = closing(Console(enb.fifo, tmp_path / "enb.out")), 0
        for _ in range(10):
            with contextlib.suppress(Refused):
                send_setting(own, f"cell_gain {rr_cell_id} -3")
                count += 1
        return count

    with ThreadPoolExecutor() as pool:
        assert list(pool.map(accepted, (1, 9))) == [10, 0]


def test_a_suspended_writer_does_not_hold_the_console_for_ever(tmp_path, closing, monkeypatch):
    monkeypatch.setattr(console, "_ANSWER_TIMEOUT_S", 60)
    monkeypatch.setattr(console, "_TURN_TIMEOUT_S", 0.01)
    enb = closing(PosedSrsenb(tmp_path))
    with os.fdopen(os.open(enb.fifo, os.O_WRONLY), "wb") as suspended, console._turn(suspended.fileno()):
        send_setting(closing(Console(enb.fifo, tmp_path / "enb.out")), "cell_gain 1 -3")
    assert enb.stage.action.tx_power_db == -3
