"""Our E2AP against pycrate's, which is compiled from the specification's own ASN.1."""

from hypothesis import given
from hypothesis import strategies as st
from pycrate_asn1dir import E2AP

from ranwatt_xapp.e2.codec import e2ap

PDU = E2AP.E2AP_PDU_Descriptions.E2AP_PDU
CAUSES = E2AP.E2AP_IEs.Cause._cont

ids = st.tuples(st.integers(0, 65535), st.integers(0, 65535), st.integers(0, 4095))
# Lengths lie on both sides of 128, where their encoding changes.
payloads = st.sampled_from([0, 1, 90, 126, 127, 128, 129, 300, 7000]).map(lambda n: (b"\x80\x01" * n)[:n])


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
