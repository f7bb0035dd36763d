"""Two cells of one srsenb, which share its report and its console."""

import contextlib
import json
import os
from concurrent.futures import ThreadPoolExecutor

import pytest

from ranwatt_agent.node.errors import Refused
from ranwatt_agent.node.stations import console
from ranwatt_agent.node.stations.console import Console
from ranwatt_agent.node.stations.saved import read_reports
from ranwatt_agent.node.stations.srsenb.decoder import SrsenbDecoder
from ranwatt_agent.node.stations.srsenb.feed import send_setting
from tests.agent.node.rigs import DATA, PosedSrsenb
from tests.agent.node.stations.srsran.records import decoded, enb_record, enb_ue

COVER, OTHER = 1, 6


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
    records = (DATA / "srsenb-two_cells_handover.json").read_text().replace("\n}\n{", "\n},{")
    *_, last = real = json.loads(f"[{records}]")
    at_s = last["timestamp"]
    silent, gone = two_cells(at_s + 1, [enb_ue(70, dl_cqi=0.1)], []), two_cells(at_s + 2, [], [])
    assert [report.ues_lost for report in decoded(*real, silent, gone, pci=COVER)[-2:]] == [0, 1]


def test_counters_are_not_used_while_the_other_cell_s_ues_change():
    """srsenb joins its layers' lists of UEs by position, over all its cells."""
    decoder = SrsenbDecoder(COVER)
    records = [two_cells(at_s, [enb_ue(71, total=1000 * at_s)], []) for at_s in (1, 2, 3)]
    records.append(two_cells(4, [enb_ue(71, total=10**9)], [enb_ue(70)]))
    assert [decoder.decode(record)[0].dl_counted_bps for record in records][2:] == [8000, None]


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
