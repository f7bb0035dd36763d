"""Bytes packed by srsRAN, oran-sc-ric, pycrate and librmr, against the meaning that other decoders gave."""

import io
import json

import pytest

from ranwatt_sim.ric import wire as gnb
from ranwatt_xapp.e2.codec import e2ap, kpm, kpm_header, rc
from ranwatt_xapp.e2.codec.identities import Slice
from ranwatt_xapp.e2.osc import rmr
from tests.xapp.e2.codec.parsers import VECTORS, vector


def only(choice):
    (value,) = choice.values()
    return value


def octets(value):
    return bytes.fromhex(value["hex"])


def names_in(info):
    return tuple(item["measType"]["measName"] for item in info["measInfoList"])


def measurements(report):
    rows = tuple(tuple(map(only, row["measRecord"])) for row in report["measData"])
    return kpm.MeasurementTable(rows, names_in(report), report["granulPeriod"])


def check_header(data, expected):
    stamp = int(only(only(expected))["colletStartTime"]["hex"], 16)
    assert kpm_header.decode_time(data, 1.8e9) == stamp / 2**32 - 2_208_988_800 == 1757300636.5
    assert gnb.encode_header(1757300636.5) == data


def check_message(data, expected):
    body = only(only(expected))
    if "ueMeasReportList" in body:
        meaning = {only(only(ue["ueID"])): measurements(ue["measReport"]) for ue in body["ueMeasReportList"]}
    else:
        meaning = measurements(body)
    assert kpm.decode_message(data) == meaning
    assert gnb.encode_message(meaning) == data


def check_trigger(data, expected):
    period_ms = only(only(expected))["reportingPeriod"]
    assert kpm.encode_trigger(period_ms) == data
    assert gnb.decode_subscription(data, vector("action_style1"))[0] == period_ms


def check_action(data, expected):
    style, info = expected["ric-Style-Type"], only(expected["actionDefinition-formats"])
    info = info.get("subscriptionInfo", info)
    assert kpm.encode_action(style, names_in(info), info["granulPeriod"]) == data
    assert gnb.decode_subscription(vector("trigger_100ms"), data) == (100, style, names_in(info))


def check_function(data, expected):
    assert {style: set(names) for style, names in kpm.decode_function(data).items()} == {
        style["ric-ReportStyle-Type"]: {item["measName"] for item in style["measInfo-Action-List"]}
        for style in expected["ric-ReportStyle-List"]
    }


def check_rc_header(data, expected):
    ue = only(only(only(only(expected))["ueID"]))
    assert rc.encode_quota(ue, Slice("00101", 1), 50)[0] == data


def elements(tree):
    """Yield the id and value of each RC parameter that is an element."""
    if isinstance(tree, dict) and "ranP-Choice-ElementFalse" in tree.get("ranParameter-valueType", {}):
        value = only(only(only(tree["ranParameter-valueType"])))
        yield tree["ranParameter-ID"], value["hex"] if isinstance(value, dict) else value
    elif isinstance(tree, dict | list):
        for branch in tree.values() if isinstance(tree, dict) else tree:
            yield from elements(branch)


def check_rc_message(data, expected):
    values = dict(elements(expected))
    plmn = {"00f110": "00101", "21f354": "12345"}[values[7]]
    member = Slice(plmn, int(values[9], 16), int(values[10], 16))
    header, message = rc.encode_quota(5, member, values[12], values[11])
    assert message == data
    assert gnb.decode_rc(header, data) == (5, values[12])


def check_e2ap(data, expected):
    ((procedure, body),) = only(expected)["value"].items()
    ies = {ie["id"]: only(ie["value"]) for ie in body["protocolIEs"]}
    ids = ies[29]["ricRequestorID"], ies[29]["ricInstanceID"], ies[5]
    match procedure:
        case "RICcontrolRequest":
            meaning = e2ap.ControlRequest(*ids, octets(ies[22]), octets(ies[23]))
        case "RICindication":
            meaning = e2ap.Indication(*ids, ies[15], octets(ies[25]), octets(ies[26]))
        case "RICcontrolAcknowledge":
            meaning = e2ap.ControlReply(*ids)
        case "RICcontrolFailure":
            assert ies[1] == {"misc": "unspecified"}
            meaning = e2ap.ControlReply(*ids, ("misc", 3))
        case _:
            meaning = e2ap.decode(data)
            assert (meaning.requestor, meaning.instance, meaning.function) == ids
            assert ("Delete" in procedure) == isinstance(meaning, e2ap.DeletionRequest | e2ap.DeletionReply)
            return
    assert e2ap.decode(data) == meaning
    assert e2ap.encode(meaning) == data


def check_rmr(data, expected):
    frame = rmr.read(io.BytesIO(data))
    assert (frame.type, frame.subscription) == (expected["mtype"], expected["sub_id"])
    assert (frame.meid, frame.source) == (expected["meid"], expected["src"])
    assert frame.transaction.partition(b"\0")[0].decode() == expected["xid"]
    assert frame.payload.hex() == expected["payload_hex"]
    if frame.type == rmr.Type.CONTROL_REQUEST:
        assert rmr.encode(rmr.Frame(frame.type, frame.payload, frame.meid, source=frame.source)) == data


CHECKS = {
    "E2SM-KPM-IndicationHeader": check_header,
    "E2SM-KPM-IndicationMessage": check_message,
    "E2SM-KPM-EventTriggerDefinition": check_trigger,
    "E2SM-KPM-ActionDefinition": check_action,
    "E2SM-KPM-RANfunction-Description": check_function,
    "E2SM-RC-ControlHeader": check_rc_header,
    "E2SM-RC-ControlMessage": check_rc_message,
    "E2AP-PDU": check_e2ap,
    "RMR frame": check_rmr,
}


@pytest.mark.parametrize("entry", VECTORS, ids=lambda entry: entry["name"])
def test_our_own_vector(entry):
    CHECKS[entry["type"]](bytes.fromhex(entry["hex"]), entry["expected"])


def test_every_vector_with_the_published_ones(shared_data):
    files = [shared_data / "e2-vectors" / f"{name}.json" for name in ("e2ap", "kpm", "rc", "rmr")]
    entries = [entry for path in files for entry in json.loads(path.read_text())]
    assert len(entries) > len(VECTORS)
    for entry in entries:
        CHECKS[entry["type"]](bytes.fromhex(entry["hex"]), entry["expected"])
