"""Messages captured to and from OCUDU's and FlexRIC's agents and FlexRIC's RIC, and some from asn1tools."""

from dataclasses import replace

import pytest

from ranwatt_sim.ric import wire as gnb
from ranwatt_xapp.e2.capabilities import NodeCapabilities, UnsuitableNode
from ranwatt_xapp.e2.codec import e2ap, e42, kpm, kpm_header, setup
from ranwatt_xapp.e2.codec.identities import Slice
from ranwatt_xapp.e2.kpm_report import THROUGHPUTS, UE_NAMES, KpmReporter
from tests.xapp.e2.codec.parsers import PEERS, peer

INDICATIONS = [
    name for name, entry in PEERS.items() if "rows_by_asn1tools" in entry and "received_unix_s" in entry
]


def node(name):
    return setup.read_node(e2ap.Envelope.unpack(peer(name)).elements)


@pytest.mark.parametrize(
    ("vector", "name"),
    [
        ("ocudu_du_setup_request", "gnbd_001_001_00019b_0"),
        ("flexric_du_setup_request", "gnbd_505_001_000002_22"),
        ("flexric_gnb_setup_request", "gnb_505_001_000001"),
    ],
)
def test_a_setup_gets_the_response_that_its_agent_accepted(vector, name):
    assert node(vector)[0] == name
    ours = setup.encode_response(e2ap.Envelope.unpack(peer(vector)))
    # The RIC in the capture always gave the test network as its own. We give the node's.
    assert ours == peer(vector.replace("request", "response")).replace(b"\x00\xf1\x10", node(vector)[1].plmn)


@pytest.mark.parametrize("vector", ["du_setup_request", "du_setup_request_v3", "gnb_setup_request"])
def test_flexrics_agents_are_asked_only_for_their_ues_throughput_and_get_no_control(vector):
    found = NodeCapabilities.of(node(f"flexric_{vector}")[1])
    assert (found.kpm, found.node_names, found.ue_names, found.ids) == (2, (), THROUGHPUTS, {})


def test_the_o_ran_sc_simulator_is_unsuitable():
    with pytest.raises(UnsuitableNode, match="OID123"):
        NodeCapabilities.of(node("e2sim_setup_request")[1])


@pytest.mark.parametrize(
    "name",
    [
        *(f"ocudu_{name}" for name in ("subscribe_ues", "subscription_response", "subscription_failure")),
        *(f"ocudu_delete_{name}" for name in ("request", "response", "failure")),
    ],
)
def test_subscriptions_and_their_replies_are_encoded_as_captured(name):
    assert e2ap.encode(e2ap.decode(peer(name))) == peer(name)


def test_what_the_replies_to_subscriptions_mean():
    assert e2ap.decode(peer("flexric_subscription_response")) == e2ap.SubscriptionReply(123, 1, 2, None, (1,))
    assert e2ap.decode(peer("ocudu_subscription_failure")) == e2ap.SubscriptionReply(123, 3, 2, ("misc", 0))


def test_the_condition_on_the_slice_is_the_one_that_flexric_accepted():
    action = kpm.encode_action(kpm.UE_STYLE, UE_NAMES, 200, kpm.in_slice(Slice("00101", 1)))
    assert e2ap.decode(peer("flexric_subscribe_by_slice")).actions == ((1, action),)
    assert gnb.decode_subscription(kpm.encode_trigger(200), action) == (200, kpm.UE_STYLE, UE_NAMES)
    assert kpm.in_slice(Slice("00101", 2, 0xABCDEF)).hex() == "3840010004" + "0402abcdef"


@pytest.mark.parametrize("name", INDICATIONS)
def test_an_indication_has_the_values_that_asn1tools_read_and_the_time_of_its_capture(name):
    indication, received_unix_s = e2ap.decode(peer(name)), PEERS[name]["received_unix_s"]
    decoded = kpm.decode_message(indication.message)
    tables = decoded.values() if isinstance(decoded, dict) else [decoded]
    assert [list(map(list, table.rows)) for table in tables] == PEERS[name]["rows_by_asn1tools"]
    sent_unix_s = kpm_header.decode_time(indication.header, received_unix_s + 100)
    assert sent_unix_s == pytest.approx(received_unix_s, abs=0.25, rel=0)


def test_oais_time_in_unix_seconds():
    header = b"\0" + (1798837345).to_bytes(4, "little")
    assert kpm_header.decode_time(header, 1798837345.5) == 1798837345


def test_every_form_of_ue_id_is_read_and_only_a_dus_can_be_capped():
    ues = kpm.decode_message(peer("every_form_of_ue_id"))
    assert [table.latest([]) for table in ues.values()] == [{"DRB.UEThpDl": 100 + n} for n in range(7)]
    assert [ue for ue in ues if ue >= 0] == [41]
    reporter = KpmReporter("cell", 1000)
    reporter.list_ues({ue: table.latest([]) for ue, table in ues.items()})
    assert (reporter.report({}, None).ue_count, reporter.ues) == (7, None)


def test_a_labelled_value_is_not_taken_for_the_total_and_a_number_stands_for_its_name():
    table = kpm.decode_message(peer("labels_and_numbers"))
    assert table.latest([], {300: "DRB.UEThpUl"}) == {"DRB.UEThpDl": 2, "DRB.UEThpUl": 3}
    assert table.latest([]) == {"DRB.UEThpDl": 2}


def test_format_2():
    table = kpm.decode_message(peer("format_2_with_every_test"))
    assert (table.latest([]), table.granularity_ms) == ({"DRB.UEThpDl": 11, "DRB.UEThpUl": 12}, 500)


def test_a_report_on_a_thousand_ues():
    ues = {ue: kpm.MeasurementTable(((1.5 * ue, 2.0, 3, 4),), UE_NAMES) for ue in range(1000)}
    pdu = e2ap.encode(e2ap.Indication(1, 1, 2, 0, b"", gnb.encode_message(ues)))
    assert len(pdu) > 5 * 16_384
    assert kpm.decode_message(e2ap.decode(pdu).message) == ues


@pytest.mark.parametrize("version", [2, 3])
def test_e42_is_encoded_as_flexrics_ric_accepted_it(version):
    codec = e42.BY_E2AP_VERSION[version]
    assert codec.encode_setup() == peer(f"e42_v{version}_setup_request")
    xapp_id, (elements,) = codec.decode_setup(peer(f"e42_v{version}_setup_response"))
    assert (xapp_id, setup.read_node(elements)[0]) == (7, "gnbd_505_001_000002_22")
    plain = e2ap.decode(peer("ocudu_rc_request"))
    action = kpm.encode_action(kpm.UE_STYLE, UE_NAMES, 500, kpm.in_slice(Slice("00101", 1)))
    requests = {
        "subscribe": e2ap.SubscriptionRequest(123, 1, 2, kpm.encode_trigger(500), ((0, action),)),
        "delete": e2ap.DeletionRequest(123, 1, 2),
        "control": replace(plain, message=plain.message.replace(b"\x80\x01\x14", b"\x80\x01\x32")),
    }
    for name, request in requests.items():
        assert codec.encode(request, xapp_id, elements) == peer(f"e42_v{version}_{name}")
