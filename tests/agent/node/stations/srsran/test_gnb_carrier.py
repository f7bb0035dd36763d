import json
from dataclasses import replace
from pathlib import Path

import pytest

from ranwatt_agent.node.meters.amplifier import airtime_used
from ranwatt_agent.node.stations.gnb.cells import PRBS_USED
from ranwatt_agent.node.stations.gnb.decoder import GnbDecoder
from ranwatt_agent.node.stations.kpi.aggregation import Aggregator
from ranwatt_common.actions import ActionSpace
from ranwatt_common.guard.departures import Departures
from ranwatt_common.messages import Setup
from ranwatt_common.nr_setup import NrLink, NrSetup, TddPattern
from ranwatt_common.radio.carrier import LINKS, Carrier
from ranwatt_common.wire import nr_from_text

DATA = Path(__file__).parents[2] / "data"
USUAL = NrSetup(30, (TddPattern(10, 6, 3, 8),))


def reports(carrier, text=None):
    decoder = GnbDecoder(carrier=carrier)
    snapshots = decoder.feed(text or (DATA / "ocudu-26.04-latencies.jsonl").read_bytes())
    return [
        Aggregator().report([snapshot], 1.0) for snapshot in snapshots
    ], decoder.carrier_watch.problem.text


def test_a_links_airtime_is_its_prbs_over_those_of_its_own_slots():
    found, problem = reports(Carrier.nr(51, USUAL))
    assert problem is None
    assert [link.airtime_used for link in found[0].links] == pytest.approx([310 / (7 * 51), 126 / (3 * 51)])


def test_a_few_rounded_prbs_are_no_measurement():
    counts = {
        "pdsch_prbs_used_per_tdd_slot_idx": [9, 2, 0, 0, 1, 0, 0, 0, 0, 0],
        "pusch_prbs_used_per_tdd_slot_idx": [0] * 7 + [10, 10, 10],
    }
    message = {"timestamp": 1.0, "cells": [{"cell_metrics": {"pci": 1, **counts}, "ue_list": [{"rnti": 1}]}]}
    (report,), _ = reports(Carrier.nr(51, USUAL), json.dumps(message).encode() + b"\n")
    assert [link.airtime_used for link in report.links] == [None, pytest.approx(10 / 51)]


@pytest.mark.parametrize(
    ("prbs", "nr", "message"),
    [
        (None, NrSetup(), None),
        (24, NrSetup(), "PRBs in a slot, and prbs is 24"),
        (51, NrSetup(30, ()), "the gNB's TDD period has 10 slots, and nr.tdd has 0"),
        (51, NrSetup(30, (TddPattern(10, 7, 2, 8),)), "slot 7, which nr.tdd does not give to that link"),
        (24, USUAL, "PRBs in a slot, and prbs is 24"),
    ],
)
def test_a_carrier_that_is_unknown_or_wrong_gives_no_airtime(prbs, nr, message):
    found, problem = reports(Carrier.nr(prbs, nr))
    assert {link.airtime_used for report in found for link in report.links} == {None}
    assert message in problem if message else problem is None


@pytest.mark.parametrize(
    ("nr", "fields", "message"),
    [
        (NrSetup(), {"ul_mcs": 28}, 'nr.uplink.mcs_table must be "qam64"'),
        (NrSetup(), {"dl_mcs": 27, "dl_ri": 2.0}, None),  # Its peak rate, if given, has the layers in it.
        (USUAL, {"dl_ri": 1.5}, "a UE has a rank of 1.5, and nr.downlink.layers is 1"),
    ],
)
def test_an_mcs_or_a_rank_that_the_carrier_lacks_is_named(nr, fields, message):
    record = {"timestamp": 1.0, "cells": [{"cell_metrics": {"pci": 1}, "ue_list": [{"rnti": 1, **fields}]}]}
    _, problem = reports(Carrier.nr(51, nr), json.dumps(record).encode() + b"\n")
    assert message in problem if message else problem is None


@pytest.mark.parametrize(
    ("fields", "cqi", "mcs"),
    [
        ({"cqi": 15, "dl_ri": 4.0}, 15, 27),
        # Up to two layers have 816 elements for data in a PRB's TDD period, and four have 696 each. So 7.41
        # bits on two are 4.34 on four: between CQI 9 and 10 (3.90, 4.52), and MCS 16 and 17 (4.21, 4.52).
        ({"cqi": 15, "dl_ri": 2.0}, 9.71, 16.4),
        ({"cqi": 15, "ri": 2}, 9.71, 16.4),
        ({"cqi": 1, "dl_ri": 1.0, "dl_mcs": 0}, 0.29, -0.71),
        ({"cqi": -1, "dl_ri": 1.0}, None, 27),
    ],
)
def test_a_ue_on_fewer_layers_counts_with_the_cqi_and_mcs_of_its_rate(fields, cqi, mcs):
    ue = {"rnti": 1, "dl_mcs": 27, "dl_brate": 1e6, **fields}
    record = {"timestamp": 1.0, "cells": [{"cell_metrics": {"pci": 1}, "ue_list": [ue]}]}
    carrier = Carrier.nr(51, replace(USUAL, downlink=NrLink(layers=4)))
    (report,), _ = reports(carrier, json.dumps(record).encode() + b"\n")
    assert report.downlink.cqi_mean == pytest.approx(cqi, abs=0.03)
    assert report.downlink.mcs_used == pytest.approx(mcs, abs=0.3)


def test_a_ue_on_one_layer_of_four_is_not_taken_for_lost():
    def period(at_s, *cqis):
        ues = [{"rnti": 1, "cqi": cqi, "dl_ri": 1.0} for cqi in cqis]
        return json.dumps({"timestamp": at_s, "cells": [{"cell_metrics": {"pci": 1}, "ue_list": ues}]}) + "\n"

    nr = replace(USUAL, downlink=NrLink(layers=4))
    watch = Departures(Setup("cell", ActionSpace.full(), 1000, prbs=51, nr=nr))
    decoder, aggregator = GnbDecoder(carrier=Carrier.nr(51, nr)), Aggregator()
    for at_s, cqi in enumerate((9, 9, 2, 2, 1, 1), 1):
        report = aggregator.report(decoder.feed(period(at_s, cqi).encode()), 1.0)
        assert not report.ues_lost
        assert watch.review(report, ActionSpace.full().highest) is None
    assert report.downlink.cqi_worst == pytest.approx(816 / 696 / 4, abs=0.01)


def saturated_periods(name="ocudu-26.04-carriers.jsonl"):
    """Yield the carrier, the PRB cap and the Report of a real gNB whose UE fills both links."""
    for line in (DATA / name).read_bytes().splitlines(keepends=True):
        record = json.loads(line)
        carrier = Carrier.nr(record["prbs"], nr_from_text(record["nr"]))
        (report,), problem = reports(carrier, line)
        assert problem is None
        yield carrier, record["cap"] / 100, report


def test_peak_rates_are_those_of_a_real_gnb_on_eight_carriers():
    uncapped = [(carrier, report) for carrier, cap, report in saturated_periods() if cap == 1]
    assert len(uncapped) == 8
    for carrier, report in uncapped:
        assert carrier.peaks_bps == pytest.approx([link.throughput_bps for link in report.links], rel=0.05)


def test_the_downlinks_airtime_needs_only_the_width():
    lines = (DATA / "ocudu-26.04-carriers.jsonl").read_bytes().splitlines(keepends=True)
    for line, (carrier, _, declared) in zip(lines, saturated_periods(), strict=True):
        (report,), _ = reports(Carrier.nr(carrier.prbs), line)
        assert [link.airtime_used for link in report.links] == [declared.downlink.airtime_used, None]


def test_an_undeclared_patterns_idle_slots_count_once_they_have_been_used():
    def period(at_s, *downlink):
        counts = dict(zip(PRBS_USED, (downlink, [0] * len(downlink)), strict=True))
        cell = {"cell_metrics": {"pci": 1, **counts}, "ue_list": [{"rnti": 1}]}
        return json.dumps({"timestamp": at_s, "cells": [cell]}) + "\n"

    text = period(1, 0, 0, 0, 0, 0) + period(2, 50, 50, 50, 50, 0) + period(3, 40, 0, 0, 0, 0)
    found, _ = reports(Carrier.nr(51), (text + period(4, 30, 30, 0)).encode())
    assert [each.downlink.airtime_used for each in found] == [None, 50 / 51, 10 / 51, 30 / 51]


def test_the_airtime_inferred_from_the_mcs_is_what_a_real_gnb_counts():
    errors = [
        airtime_used(replace(link, airtime_used=None), carrier[name]) - link.airtime_used
        for carrier, _, report in saturated_periods()
        if carrier.tdd
        for name, link in zip(LINKS, report.links, strict=True)
    ]
    assert len(errors) == 6 * 3 * 2
    assert max(map(abs, errors)) < 0.05


def test_a_ue_on_fewer_layers_takes_the_airtime_that_a_real_gnb_counts():
    periods = list(saturated_periods("ocudu-26.04-ranks.jsonl"))
    assert min(report.downlink.mcs_used for _, _, report in periods) < 0
    for carrier, cap, report in periods:
        link, table = report.downlink, carrier.downlink
        assert table.rate_bps(link.mcs_used) * table.rate_share(cap) == pytest.approx(
            link.throughput_bps, rel=0.1
        )
        assert airtime_used(replace(link, airtime_used=None), table) == pytest.approx(
            link.airtime_used, abs=0.05
        )
