"""Our E2AP against pycrate's, which is compiled from the specification's own ASN.1."""

import pytest
from hypothesis import given
from hypothesis import strategies as st
from pycrate_asn1dir import E2AP

from ranwatt_xapp.e2.codec import e2ap, setup

PDU = E2AP.E2AP_PDU_Descriptions.E2AP_PDU
CAUSES = E2AP.E2AP_IEs.Cause._cont

ids = st.tuples(st.integers(0, 65535), st.integers(0, 65535), st.integers(0, 4095))
# Lengths lie on both sides of 128 and of the multiples of 16,384, where their encoding changes.
sizes = st.sampled_from([0, 1, 90, 126, 127, 128, 129, 300, 7000, 16_383, 16_384, 16_385, 65_536, 82_000])
payloads = sizes.map(lambda n: (b"\x80\x01\xc4" * n)[:n])


def pack(kind, code, name, ids, *more):
    requestor, instance, function = ids
    request = {"ricRequestorID": requestor, "ricInstanceID": instance}
    elements = [
        {"id": ie, "criticality": "ignore" if ie == 1 else "reject", "value": (type_name, value)}
        for ie, type_name, value in [(29, "RICrequestID", request), (5, "RANfunctionID", function), *more]
    ]
    criticality = "ignore" if code == 5 else "reject"
    body = {"procedureCode": code, "criticality": criticality, "value": (name, {"protocolIEs": elements})}
    return PDU.to_aper((kind, body))


@given(ids, payloads, payloads)
def test_control_requests(ids, header, message):
    elements = [
        (22, "RICcontrolHeader", header),
        (23, "RICcontrolMessage", message),
        (21, "RICcontrolAckRequest", "ack"),
    ]
    theirs = pack("initiatingMessage", 4, "RICcontrolRequest", ids, *elements)
    assert e2ap.encode(e2ap.ControlRequest(*ids, header, message)) == theirs


@given(ids, st.integers(0, 255), payloads, payloads, st.booleans())
def test_indications(ids, action, header, message, numbered):
    elements = [
        (15, "RICactionID", action),
        *[(27, "RICindicationSN", 513)] * numbered,
        (28, "RICindicationType", "report"),
        (25, "RICindicationHeader", header),
        (26, "RICindicationMessage", message),
    ]
    theirs = pack("initiatingMessage", 5, "RICindication", ids, *elements)
    ours = e2ap.Indication(*ids, action, header, message)
    assert e2ap.decode(theirs) == ours
    assert numbered or e2ap.encode(ours) == theirs


@given(ids, payloads)
def test_acknowledgements_with_an_outcome(ids, outcome):
    theirs = pack("successfulOutcome", 4, "RICcontrolAcknowledge", ids, (32, "RICcontrolOutcome", outcome))
    assert e2ap.decode(theirs) == e2ap.ControlReply(*ids)


def test_every_cause_of_failure():
    def failure(*cause):
        return pack("unsuccessfulOutcome", 4, "RICcontrolFailure", (1, 0, 3), (1, "Cause", cause))

    for group, values in CAUSES.items():
        for index, name in enumerate(values._root):
            ours = e2ap.ControlReply(1, 0, 3, (group, index))
            assert e2ap.decode(failure(group, name)) == ours
            assert e2ap.encode(ours) == failure(group, name)
        for index, name in enumerate(values._ext):
            assert e2ap.decode(failure(group, name)).cause == (f"{group} extension", index)


@pytest.mark.parametrize(
    "ours",
    [
        e2ap.SubscriptionRequest(1, 2, 3, b"trigger", ((0, b"first"), (255, b"second"))),
        e2ap.SubscriptionReply(1, 2, 3, None, (0, 255)),
        e2ap.SubscriptionReply(1, 2, 3, ("ricRequest", 1)),
        e2ap.DeletionReply(1, 2, 3, ("ricRequest", 6)),
    ],
    ids=["two actions", "both admitted", "refusal", "failed deletion"],
)
def test_subscriptions(ours):
    PDU.from_aper(e2ap.encode(ours))
    assert "_unk" not in str(PDU.get_val())
    assert PDU.to_aper(PDU.get_val()) == e2ap.encode(ours)
    assert e2ap.decode(e2ap.encode(ours)) == ours


PLMN = bytes.fromhex("130014")
GNB = {"plmn-id": PLMN, "gnb-id": ("gnb-ID", (0xABCDEF12, 32))}
EN_GNB = {"pLMN-Identity": PLMN, "gNB-ID": ("gNB-ID", (5, 22))}
ENB = {"pLMN-Identity": PLMN, "eNB-ID": ("macro-eNB-ID", (0xE01, 20))}
NG_ENB = {"plmn-id": PLMN, "enb-id": ("enb-ID-longmacro", (7, 21))}
COMPONENTS = {
    "NG": {"amf-name": "amf"},
    "Xn": {"global-NG-RAN-Node-ID": ("ng-eNB", NG_ENB)},
    "E1": {"gNB-CU-UP-ID": 2**36 - 1},
    "F1": {"gNB-DU-ID": 300},
    "W1": {"ng-eNB-DU-ID": 1},
    "S1": {"mme-name": "mme"},
    "X2": {"global-eNB-ID": ENB, "global-en-gNB-ID": EN_GNB},
}


@pytest.mark.parametrize(
    ("node", "name"),
    [
        (("gNB", {"global-gNB-ID": GNB, "global-en-gNB-ID": EN_GNB}), "gnb_310_410_abcdef12"),
        (("gNB", {"global-gNB-ID": GNB, "gNB-CU-UP-ID": 9}), "gnbu_310_410_abcdef12_9"),
        (("en-gNB", {"global-en-gNB-ID": EN_GNB, "en-gNB-DU-ID": 70_000}), "engnbd_310_410_000005_70000"),
        (("ng-eNB", {"global-ng-eNB-ID": NG_ENB, "global-eNB-ID": ENB}), "ngenb_310_410_000007"),
        (("eNB", {"global-eNB-ID": ENB}), "enb_310_410_000e01"),
    ],
)
def test_every_kind_of_node_is_named_and_every_kind_of_component_acknowledged(node, name):
    def element(ie, type_name, value):
        return {"id": ie, "criticality": "reject", "value": (type_name, value)}

    named = [
        {
            "e2nodeComponentInterfaceType": kind.lower(),
            "e2nodeComponentID": (f"e2nodeComponentInterfaceType{kind}", id),
        }
        for kind, id in COMPONENTS.items()
    ]
    parts = {"e2nodeComponentRequestPart": b"a", "e2nodeComponentResponsePart": b"b"}
    components = [
        element(51, "E2nodeComponentConfigAddition-Item", each | {"e2nodeComponentConfiguration": parts})
        for each in named
    ]
    function = {
        "ranFunctionID": 2,
        "ranFunctionDefinition": b"x",
        "ranFunctionRevision": 1,
        "ranFunctionOID": "1",
    }
    elements = [
        element(49, "TransactionID", 200),
        element(3, "GlobalE2node-ID", node),
        element(10, "RANfunctions-List", [element(8, "RANfunction-Item", function)]),
        element(50, "E2nodeComponentConfigAddition-List", components),
    ]
    body = {
        "procedureCode": 1,
        "criticality": "reject",
        "value": ("E2setupRequest", {"protocolIEs": elements}),
    }
    request = e2ap.Envelope.unpack(PDU.to_aper(("initiatingMessage", body)))
    assert setup.read_node(request.elements)[0] == name

    PDU.from_aper(setup.encode_response(request))
    answered = {ie["id"]: ie["value"][1] for ie in PDU.get_val()[1]["value"][1]["protocolIEs"]}
    success = {"e2nodeComponentConfigurationAck": {"updateOutcome": "success"}}
    assert (answered[49], [item["value"][1] for item in answered[52]]) == (
        200,
        [each | success for each in named],
    )
