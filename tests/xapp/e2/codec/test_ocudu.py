"""E2AP PDUs captured to and from a running OCUDU 26.04 gNB, with 51 PRBs and saturated test UEs at CQI 12.

Its test UEs have no data bearer, so KPM lists none. For ``three_ues`` the gNB was linked so that their idle
signalling bearer reports RLC metrics, and for ``ccc_*`` so that it has two worker threads.
"""

import json
from pathlib import Path

import pytest
from pycrate_asn1dir import E2AP

from ranwatt_common.messages import Link, Report
from ranwatt_xapp.e2.capabilities import NodeCapabilities
from ranwatt_xapp.e2.codec import ccc, e2ap, kpm, kpm_header, rc
from ranwatt_xapp.e2.codec.identities import Slice
from ranwatt_xapp.e2.codec.setup import NodeDescription
from ranwatt_xapp.e2.kpm_report import CQI, NODE_NAMES, UE_NAMES, KpmReporter

CAPTURED = json.loads(Path(__file__).with_name("ocudu-26.04.json").read_text())
NCI = 0x66C000


def decoded(name):
    return e2ap.decode(bytes.fromhex(CAPTURED[name]))


def elements(name):
    """Those of a procedure that ends at the RIC, and which only pycrate reads."""
    pdu = E2AP.E2AP_PDU_Descriptions.E2AP_PDU
    pdu.from_aper(bytes.fromhex(CAPTURED[name]))
    return {ie["id"]: ie["value"][1] for ie in pdu.get_val()[1]["value"][1]["protocolIEs"]}


def values(name):
    return kpm.decode_message(decoded(name).message).latest([])


def test_the_functions_in_its_setup_are_understood():
    listed = [
        e2ap.RanFunction(
            function["ranFunctionID"], function["ranFunctionOID"], function["ranFunctionDefinition"]
        )
        for _, function in (item["value"] for item in elements("setup")[10])
    ]
    found = NodeCapabilities.of(NodeDescription(tuple(listed)))
    assert (found.kpm, found.ids, found.offers_prb_quota) == (2, {"rc": 3, "ccc": 4}, True)
    assert (found.node_names, found.ue_names) == (NODE_NAMES, UE_NAMES)


@pytest.mark.parametrize(
    ("name", "style", "names"),
    [("subscribe_ues", kpm.UE_STYLE, UE_NAMES), ("subscribe_node", kpm.NODE_STYLE, (*NODE_NAMES, CQI))],
)
def test_our_subscriptions_are_those_that_it_took(name, style, names):
    details = elements(name)[30]
    (action,) = details["ricAction-ToBeSetup-List"]
    assert details["ricEventTriggerDefinition"] == kpm.encode_trigger(1000)
    assert action["value"][1]["ricActionDefinition"] == kpm.encode_action(style, names, 1000)


@pytest.mark.parametrize(
    ("name", "function", "parts", "cause"),
    [
        ("rc_20", 3, rc.encode_quota(0, Slice("00101", 0), 20), None),
        ("rc_unknown_ue", 3, rc.encode_quota(7, Slice("00101", 0), 20), ("misc", 3)),
        ("ccc_30", 4, ccc.encode_quota(NCI, Slice("00101", 0, None, 30, 60), 100, 30), None),
        ("ccc_restore", 4, ccc.encode_quota(NCI, Slice("00101", 0, None, 30, 60), 30, 100), None),
    ],
    ids=["rc", "rc for no UE", "ccc", "ccc restores"],
)
def test_our_controls_are_those_that_it_answered(name, function, parts, cause):
    requestor = decoded(name).requestor
    assert e2ap.encode(e2ap.ControlRequest(requestor, 0, function, *parts)).hex() == CAPTURED[name]
    assert decoded(f"{name}_reply") == e2ap.ControlReply(requestor, 0, function, cause)


def test_its_refusal_of_a_dedicated_ratio_of_0():
    assert decoded("ccc_refused_reply").cause == ("misc", 3)


def test_its_indications_show_the_cap_and_when_they_were_sent():
    capped, lifted = (
        KpmReporter("du", 1000, 51).report(values(n), None) for n in ("node_at_20", "node_lifted")
    )
    assert [link.airtime_used for link in capped.links] == pytest.approx([0.2, 0.2], abs=0.01)
    assert min(link.airtime_used for link in lifted.links) > 0.8
    assert capped.downlink.cqi_mean == 12
    received_unix_s = 1798774330.1636
    assert kpm_header.decode_time(decoded("node_at_20").header, 1.8e9) == pytest.approx(
        received_unix_s, abs=0.002
    )


@pytest.mark.parametrize("agent_bps", [None, 37.5e6])
def test_the_zero_of_an_idle_bearer_on_a_full_cell_is_rejected(agent_bps):
    reporter = KpmReporter("du", 1000, 51)
    listed = kpm.decode_message(decoded("three_ues").message)
    reporter.list_ues({ue: own.latest([]) for ue, own in listed.items()})
    assert values("three_ues_node")["DRB.UEThpDl"] == 0
    report = reporter.report(values("three_ues_node"), Report(1, downlink=Link(throughput_bps=agent_bps)))
    assert (report.ue_count, report.downlink.throughput_bps) == (3, agent_bps)
    assert [downlink for downlink, _ in reporter.ues.values()] == [32, 32, 32]
