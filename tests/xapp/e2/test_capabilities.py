import json
import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ranwatt_sim.ric.wire import encode_function
from ranwatt_xapp.e2.capabilities import NodeCapabilities, UnsuitableNode
from ranwatt_xapp.e2.codec.e2ap import RanFunction
from ranwatt_xapp.e2.codec.setup import NodeDescription
from ranwatt_xapp.e2.kpm_report import NODE_NAMES, THROUGHPUTS


def node(*functions, **ids):
    listed = [RanFunction(number, f"1.3.6.1.4.1.53148.1.{oid}", data) for number, oid, data in functions]
    return NodeCapabilities.of(NodeDescription(tuple(listed), **ids))


KPM = (147, "2.2.2", encode_function({1: THROUGHPUTS, 4: THROUGHPUTS}))
RC = (9, "1.2.3", b"Slice-level PRB quota")


def test_functions_are_found_by_oid_and_the_cell_by_the_gnbs_id():
    found = node(KPM, RC, plmn=bytes.fromhex("130014"), gnb_id="0000000000000110011011")
    assert (found.kpm, found.ids, found.offers_prb_quota) == (147, {"rc": 9}, True)
    assert (found.plmn, found.nci, found.node_names) == ("310410", 0x66C000, THROUGHPUTS)


@given(st.binary(max_size=4), st.text("01", min_size=20, max_size=40) | st.text(max_size=3))
def test_any_id_gives_a_network_and_cell_that_can_be_sent(plmn, gnb):
    found = node(KPM, plmn=plmn, gnb_id=gnb)
    assert re.fullmatch("[0-9]{5,6}", found.plmn)
    assert found.nci is None or 0 <= found.nci < 1 << 36


def test_rc_needs_the_action_and_a_list_of_ues():
    assert not node(KPM, (9, "1.2.3", b"Handover")).offers_prb_quota
    assert node((2, "2.2.2", encode_function({1: THROUGHPUTS})), RC).ids == {}


@pytest.mark.parametrize(
    ("function", "problem"),
    [((2, "1.2.2", KPM[2]), "version 2 or later"), ((2, "2.2.2", b""), "not understood")],
)
def test_a_kpm_that_cannot_be_used(function, problem):
    with pytest.raises(UnsuitableNode, match=problem):
        node(function)


def test_srsrans_du_is_suitable_and_its_cu_is_not(shared_data):
    vectors = {
        v["name"]: bytes.fromhex(v["hex"])
        for v in json.loads((shared_data / "e2-vectors/kpm.json").read_text())
    }
    assert node((2, "2.2.2", vectors["ran_function_du"])).node_names == NODE_NAMES
    with pytest.raises(UnsuitableNode, match="as a DU does"):
        node((2, "2.2.2", vectors["ran_function_cu_up"]))
