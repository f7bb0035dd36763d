from dataclasses import replace

import numpy as np
import pytest

from ranwatt_common import wire
from ranwatt_common.actions import ActionSpace
from ranwatt_common.errors import InputError
from ranwatt_common.messages import Link, Report, Setup
from ranwatt_common.nr_setup import NrLink, NrSetup, TddPattern
from ranwatt_common.radio.capacity import capacities, columns_of
from ranwatt_common.radio.carrier import Carrier, is_nr
from ranwatt_common.radio.nr import MCS_TABLES, Scheme, block_bits
from ranwatt_proto import e2_pb2

USUAL = NrSetup(30, (TddPattern(10, 6, 3, 8),))
PRB_CAP = ActionSpace((0.0,), (28,), (0.5, 0.9, 1.0), (28,), (0.5, 0.9, 1.0), shared_airtime=True)
SETUP = Setup("cell", PRB_CAP, 1000, prbs=51, nr=USUAL)


@pytest.mark.parametrize(
    ("elements", "prbs", "scheme", "layers", "bits"),
    [
        (132, 1, Scheme(2, 120), 1, 24),  # 30.9 bits round down to 24, the table's first size.
        (132, 10, Scheme(4, 490), 1, 2536),  # 2,527 round down to 2,496, and then up to the table's next.
        (168, 10, Scheme(4, 490), 1, 2976),  # Only 156 elements count: 2,986 round down to 2,976.
        (132, 10, Scheme(6, 666), 1, 5120),  # 5,151 − 24 round to 40 · 128, in one code block.
        (132, 273, Scheme(2, 120), 1, 8448),  # 8,446 − 24 round to 33 · 256. A low rate makes three blocks.
        (132, 25, Scheme(8, 948), 1, 24_576),  # OCUDU sent 600 of these a second, as 14,745,600 bit/s.
        (156, 273, Scheme(8, 948), 4, 1_277_992),  # NR's largest block, of 152 code blocks.
    ],
)
def test_block_sizes_match_hand_worked_cases(elements, prbs, scheme, layers, bits):
    assert block_bits(elements, prbs, scheme, layers) == bits


def test_the_mcs_tables_have_the_standards_efficiencies():
    some = {
        name: [round(table[mcs].efficiency, 3) for mcs in (0, 10, 20, -1)]
        for name, table in MCS_TABLES.items()
    }
    assert some == {
        "qam64": [0.234, 1.328, 3.322, 5.555],
        "qam256": [0.234, 2.570, 5.332, 7.406],
        "qam64lowse": [0.059, 0.602, 2.406, 4.523],
    }


def test_each_link_has_its_own_table():
    carrier = Carrier.of(replace(SETUP, nr=replace(USUAL, uplink=NrLink("qam64"))))
    assert (carrier.downlink.top_mcs, carrier.uplink.top_mcs, carrier.slots_per_s) == (27, 28, 2000)
    assert [carrier[link].modulation_orders.index(4) for link in ("dl", "ul")] == [5, 10]
    assert carrier.downlink.mcs_by_cqi == (0, 0, 1, 3, 5, 7, 9, 11, 13, 15, 17, 19, 21, 23, 25, 27)
    assert carrier.reported_cqi(23.0) == 15
    assert round(float(carrier.cqi_for_snr(23.0))) == 12


@pytest.mark.parametrize("table", ["qam64", "qam256"])
@pytest.mark.parametrize("rank", [1, 2, 3])
def test_a_ue_at_the_lowest_mcs_gets_the_rate_of_its_own_rank(table, rank):
    downlink = Carrier.nr(51, replace(USUAL, downlink=NrLink(table, layers=4))).downlink
    own_cqi = {"qam64": 2, "qam256": 1 + (120 - 78) / (193 - 78)}[table]  # MCS 0's code rate is 120/1024.
    cqi, mcs = downlink.cqi_on_all_layers(own_cqi, rank), downlink.mcs_on_all_layers(0, rank)
    own_bps = Carrier.nr(51, replace(USUAL, downlink=NrLink(table, layers=rank))).downlink.rate_bps(0)
    within = pytest.approx(own_bps, rel=0.06)  # Each table's block sizes are rounded by up to 3 %.
    assert (downlink.rate_bps(mcs), downlink.achievable_bps(cqi, 28)) == (within, within)


def test_a_cqi_that_is_a_fade_from_failure_depends_on_the_table():
    tables = ("qam256", "qam64", "qam64lowse")
    assert [Carrier.nr(51, NrSetup(downlink=NrLink(table))).failing_cqi for table in tables] == [2, 3, 2]


@pytest.mark.parametrize(
    ("changes", "nr", "peak_is_known"),
    [
        ({}, True, True),
        ({"prbs": 25, "nr": NrSetup()}, True, False),
        ({"nr": None}, True, False),  # As a released node declares a gNB.
        ({"nr": None, "dl_peak_bps": 58e6}, True, True),
        ({"nr": None, "prbs": None}, True, False),
        ({"nr": None, "prbs": 50}, False, True),
        ({"nr": None, "prbs": None, "actions": ActionSpace.full()}, False, False),
    ],
)
def test_a_gnb_is_told_from_an_enb(changes, nr, peak_is_known):
    setup = replace(SETUP, **changes)
    table = Carrier.of(setup).downlink
    assert (is_nr(setup), table.top_mcs, table.peak_is_known) == (nr, 27 if nr else 28, peak_is_known)


def test_a_cap_costs_nothing_until_it_is_below_what_the_common_channels_leave():
    # OCUDU's uplink carried 25.5 Mbit/s on 85 % of its 51 PRBs when full, and 14.7 Mbit/s on 25 PRBs.
    uplink = Link(15.0, 0.0, 14.7e6, 14.7e6, airtime_used=25 / 51, mcs_used=27)
    actions = [replace(SETUP.uncontrolled, dl_airtime=cap, ul_airtime=cap) for cap in (0.5, 0.9, 1.0)]
    columns, more = columns_of(Report(1, action, uplink=uplink) for action in actions)
    as_set, uncontrolled = capacities(SETUP, "ul", columns, more)
    assert as_set.link_bps == pytest.approx([15e6, 25.5e6, 25.5e6], rel=0.02)
    assert uncontrolled.link_bps == pytest.approx(np.full(3, 25.5e6), rel=0.02)


@pytest.mark.parametrize(
    "nr",
    [
        None,
        NrSetup(),
        NrSetup(15, (), NrLink("qam64", 2, 0)),
        NrSetup(30, (TddPattern(6, 3, 2, 8), TddPattern(4, 4, 0)), uplink=NrLink(layers=2)),
    ],
)
def test_nr_settings_survive_the_wire_and_their_text(nr):
    setup = replace(SETUP, nr=nr)
    assert wire.decode_setup(e2_pb2.Setup.FromString(wire.encode_setup(setup).SerializeToString())) == setup
    assert wire.nr_from_text(wire.nr_to_text(nr)) == nr


@pytest.mark.parametrize(
    ("nr", "message"),
    [
        ({"scs_khz": 0}, "scs_khz must be 15"),
        ({"tdd": [{"period_slots": 5, "dl_slots": 3, "ul_slots": 1}]}, "must be given together"),
        ({"scs_khz": 30, "tdd": [{"period_slots": 5, "dl_slots": 3}]}, "one uplink slot"),
        (
            {"scs_khz": 30, "tdd": [{"period_slots": 5, "dl_slots": 3, "ul_slots": 2, "dl_symbols": 8}]},
            "ul_slots must lie from 0 to 1",
        ),
        ({"uplink": {"layers": 0}}, "layers must lie from 1 to 4"),
        ({"uplink": {"mcs_table": "qam1024"}}, "mcs_table must be one of"),
    ],
)
def test_a_mistake_in_nr_settings_is_named(nr, message):
    declared = wire.encode_setup(replace(SETUP, nr=None))
    declared.nr.CopyFrom(e2_pb2.NrSetup(**nr))
    with pytest.raises(InputError, match=f"^nr: .*{message}"):
        wire.decode_setup(declared)


def test_the_stored_text_keeps_its_form():
    assert wire.nr_from_text('[30,[[10,6,3,8]],["qam256",1,2],["qam256",1,2]]') == USUAL


@pytest.mark.parametrize("text", ["[1", "7", "[30,[],[],[1]]", "[30,[[1]],[],[]]"])
def test_damaged_text_is_named(text):
    with pytest.raises(InputError, match="nr is not an NR carrier's settings"):
        wire.nr_from_text(text)


@pytest.mark.parametrize(("prbs", "cap", "granted"), [(52, 0.05, 2), (51, 0.1, 5), (100, 0.29, 29)])
def test_a_cap_is_rounded_down_to_whole_prbs(prbs, cap, granted):
    downlink = Carrier.nr(prbs).downlink
    assert downlink.rate_share(cap) == pytest.approx(granted / prbs / downlink.data_share)
