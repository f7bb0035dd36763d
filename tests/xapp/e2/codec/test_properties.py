import contextlib
import io
import json
import math

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ranwatt_sim.ric import wire as gnb
from ranwatt_xapp.e2.codec import WireError, ccc, kpm, kpm_header
from ranwatt_xapp.e2.codec.aper import Reader, Writer
from ranwatt_xapp.e2.codec.identities import Slice, pack_plmn
from ranwatt_xapp.e2.osc import rmr
from tests.xapp.e2.codec.parsers import PARSERS, vector

u32 = st.integers(0, 2**32 - 1)
names = st.text("ABCXYZabc.019", min_size=1, max_size=150)
values = st.none() | u32 | st.floats(2**-20, 2**40, width=32) | st.floats(-(2**40), -(2**-20), width=32)
measurements = st.builds(
    kpm.MeasurementTable,
    st.lists(st.lists(values, min_size=1, max_size=5).map(tuple), min_size=1, max_size=3).map(tuple),
    st.none() | st.lists(names, min_size=1, max_size=3).map(tuple),
    st.none() | st.integers(1, 2**32 - 1),
)


@pytest.mark.parametrize("name", PARSERS)
@given(data=st.data())
def test_damage_raises_nothing_but_a_wire_error(name, data):
    parse, seeds = PARSERS[name]
    damaged = bytearray(data.draw(st.sampled_from(seeds)))
    for at, size, patch in data.draw(
        st.lists(
            st.tuples(st.integers(0, len(damaged)), st.integers(0, 3), st.binary(max_size=3)), max_size=4
        )
    ):
        damaged[at : at + size] = patch
    with contextlib.suppress(WireError):
        parse(bytes(damaged))


@pytest.mark.parametrize("name", PARSERS)
def test_a_message_that_is_cut_anywhere_is_refused(name):
    parse, seeds = PARSERS[name]
    for seed in seeds:
        parse(seed)
        # The emulator does not read the granularity, which is an action's last three bytes.
        for size in range(1, len(seed) - 3 * (name == "emulator")):
            with pytest.raises(WireError):
                parse(seed[:size])


@given(measurements | st.dictionaries(u32, measurements, min_size=1, max_size=3))
def test_measurements_survive_the_wire(measured):
    assert kpm.decode_message(gnb.encode_message(measured)) == measured


@given(st.integers(-(2**63), 2**63))
def test_integers_survive_the_wire(value):
    assert Reader(bytes(Writer().integer(value)), "test").integer() == value


@pytest.mark.parametrize(
    ("content", "value"),
    [("80ff01", 0.5), ("c00203", -12.0), ("81fffe0005", 1.25), ("840103", 12.0), ("40", math.inf), ("", 0.0)],
)
def test_reals_worked_by_hand(content, value):
    assert Reader(bytes(Writer().octets(bytes.fromhex(content))), "test").real() == value


@pytest.mark.parametrize("content", ["827fffff01", "03312e45", "8001"])
def test_a_real_that_is_huge_decimal_or_short_is_refused(content):
    with pytest.raises(WireError):
        Reader(bytes(Writer().octets(bytes.fromhex(content))), "test").real()


def test_both_sizes_of_timestamp_and_the_era_after_2036():
    assert kpm_header.decode_time(bytes.fromhex("00ec68c61c"), 1757300637) == 1757300636
    assert kpm_header.decode_time(bytes.fromhex("08ec68c61c8000000000000178"), 1.8e9) == 1757300636.5
    assert kpm_header.decode_time(bytes.fromhex("000000000100000000"), 2.1e9) == 2085978497


def test_a_row_with_a_value_left_out_is_dropped():
    assert kpm.MeasurementTable(((1, 2), (3,)), ("a", "b")).latest([]) == {"a": 1, "b": 2}
    assert kpm.MeasurementTable(((3,),)).latest(["a", "b"]) is None


def test_a_row_that_the_node_calls_incomplete_is_unknown():
    message = Writer().flags("000000").u16(0).flags("01").length(1).flags("000").u32(7).flags("0")
    assert kpm.decode_message(bytes(message)).rows == ((None,),)


def test_a_three_digit_mnc():
    assert pack_plmn("310410").hex() == "130014"


def test_ccc_is_the_json_that_srsran_reads():
    header, message = ccc.encode_quota(0x66C000, Slice("00101", 1, 0xABC), 100, 50)
    assert json.loads(header) == {"controlHeaderFormat": {"ricStyleType": 2}}
    (cell,) = json.loads(message)["controlMessageFormat"]["listOfCellsControlled"]
    plmn = {"mcc": "001", "mnc": "01"}
    assert cell["cellGlobalId"] == {"plmnIdentity": plmn, "nRCellIdentity": "00066C000"}
    (structure,) = cell["listOfConfigurationStructures"]
    assert structure["ranConfigurationStructureName"] == "O-RRMPolicyRatio"
    assert structure["oldValuesOfAttributes"]["ranConfigurationStructure"]["rRMPolicyMaxRatio"] == 100
    assert structure["newValuesOfAttributes"]["ranConfigurationStructure"] == {
        "resourceType": "PRB_DL",
        "rRMPolicyMemberList": [{"plmnId": plmn, "snssai": {"sst": 1, "sd": "000ABC"}}],
        "rRMPolicyMaxRatio": 50,
        "rRMPolicyMinRatio": 0,
        "rRMPolicyDedicatedRatio": 100,
    }


def test_frames_are_read_one_after_another():
    stream = io.BytesIO(2 * vector("indication_sent_by_librmr"))
    assert [rmr.read(stream).payload for _ in range(2)] == 2 * [vector("indication")]
    assert rmr.read(stream) is None


def test_a_huge_frame_is_refused_before_it_is_read():
    with pytest.raises(WireError, match="cannot have 4294967295 bytes"):
        rmr.read(io.BytesIO(b"\xff" * 4))


def test_a_route_table_is_confirmed_once_it_ends():
    receipts = rmr.TableReceipts()
    assert receipts.feed(b"newrt|start|table-7\nmse|12040|-1|e2term:38000\n") is None
    assert receipts.feed(b"newrt|end|1\n") == b"OK table-7 \n\0"
