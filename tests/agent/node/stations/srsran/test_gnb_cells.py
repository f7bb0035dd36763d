"""Messages that do not name their cells, or do not list their UEs."""

import pytest

from ranwatt_common.errors import InputError
from tests.agent.node.stations.srsran.records import decoded, enb_record, enb_ue, gnb_cells, gnb_ue

EMPTY = {"cell_metrics": {}}


def busy(pci):
    return {"cell_metrics": {}, "ue_list": [gnb_ue(pci, pci=pci, dl_brate=pci * 12e6)]}


def periods(*lists, mac=()):
    for at_s, cells in enumerate(lists, 1):
        if mac:
            yield {"timestamp": at_s, "du": {"du_high": {"mac": {"dl": [{"pci": pci} for pci in mac]}}}}
        yield {"timestamp": at_s, "cells": cells}


def rates_mbps(messages, **options):
    return [report.downlink.throughput_bps / 1e6 for report in decoded(*messages, **options)]


@pytest.mark.parametrize("mac", [(), (1, 2)])
def test_a_cell_without_a_pci_is_known_by_its_ues(mac):
    lists = [busy(1), busy(2)], [busy(2), busy(1)], [busy(1), EMPTY], [EMPTY, busy(2)], [EMPTY, EMPTY]
    assert rates_mbps(periods(*lists, mac=mac), pci=1) == [12, 12, 12, 0, 0]
    assert rates_mbps(periods(*lists, mac=mac), pci=2) == [24, 24, 0, 24, 0]


@pytest.mark.parametrize("pci", [None, 1])
def test_a_lone_cell_without_a_pci_is_read(pci):
    assert rates_mbps(periods([EMPTY], [busy(1)], [EMPTY]), pci=pci) == [0, 12, 0]


@pytest.mark.parametrize(
    ("cells", "mac", "pci", "words"),
    [
        ([busy(1), EMPTY], (1, 2), None, "PCI 1, 2: choose one"),
        ([busy(1), EMPTY], (), None, "PCI 1, and one more has no UE"),
        ([EMPTY, EMPTY], (), None, "several cells: choose one"),
        ([busy(1), EMPTY], (1, 2), 3, "PCI 1, 2: choose one"),
        ([busy(1), EMPTY], (), 3, "attach a UE to PCI 3"),
        ([busy(1), busy(1)], (), 1, "several cells have PCI 1"),
    ],
)
def test_cells_are_never_merged_or_guessed(cells, mac, pci, words):
    with pytest.raises(InputError, match=words):
        decoded(*periods(cells, mac=mac), pci=pci)


def test_a_late_cell_is_not_taken_for_its_empty_neighbour():
    assert rates_mbps(periods([busy(1), EMPTY], [EMPTY], [busy(1), EMPTY]), pci=1) == [12, 12]


def test_two_carriers_of_an_srsenb_with_one_pci_are_not_merged():
    record = enb_record(1, enb_ue())
    record["cell_list"] += enb_record(1)["cell_list"]
    with pytest.raises(InputError, match="several cells have PCI 1"):
        decoded(record)


def rlc(at_s, link="tx"):
    counts = {"tx": {"num_sdu_bytes": 0}} | {link: {"num_sdu_bytes": 1_500_000}}
    return {"timestamp": at_s, "rlc_metrics": {"ue_id": 0, "drb_id": 1} | counts}


def granted(at_s, channel):
    return {
        "timestamp": at_s,
        "cells": [{"cell_metrics": {f"{channel}_prbs_used_per_tdd_slot_idx": [0, 40]}}],
    }


@pytest.mark.parametrize(
    "period",
    [
        lambda at_s: [rlc(at_s), gnb_cells(at_s)],
        lambda at_s: [rlc(at_s, "rx"), gnb_cells(at_s)],
        lambda at_s: [rlc(at_s)] * (at_s % 2) + [gnb_cells(at_s)],
        lambda at_s: [granted(at_s, "pdsch")],
        lambda at_s: [granted(at_s, "pusch")],
    ],
)
def test_traffic_without_ues_names_the_setting(period):
    with pytest.raises(InputError, match=r"metrics\.layers\.enable_sched_ue"):
        decoded(*(message for at_s in range(1, 5) for message in period(at_s)))


def test_the_last_bytes_of_a_ue_that_has_left_are_no_fault():
    messages = gnb_cells(1, gnb_ue()), rlc(1.5), gnb_cells(2), rlc(2.5), gnb_cells(3), gnb_cells(4)
    assert [report.ue_count for report in decoded(*messages)] == [1, 0, 0, 0]


def test_busy_periods_are_left_out_and_a_restarted_gnb_is_read_again():
    messages = [granted(at_s, "pdsch") for at_s in (1, 2, 3)] + [gnb_cells(4), gnb_cells(30)]
    assert [report.end_unix_ms for report in decoded(*messages)] == [30_000]
