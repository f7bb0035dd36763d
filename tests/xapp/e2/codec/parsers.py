"""Every parser that is written by hand, as a function of bytes, with valid inputs to start from.

The property tests and ``benchmarks/fuzz_ric.py`` share them.
"""

import contextlib
import io
import json
from pathlib import Path

from ranwatt_sim.ric import wire as gnb
from ranwatt_xapp.e2.capabilities import NodeCapabilities, UnsuitableNode
from ranwatt_xapp.e2.codec import ccc, e2ap, e42, kpm, kpm_header, rc, setup
from ranwatt_xapp.e2.codec.identities import Slice
from ranwatt_xapp.e2.kpm_report import NODE_NAMES, UE_NAMES, KpmReporter, total_throughput
from ranwatt_xapp.e2.osc import rmr

VECTORS = [json.loads(line) for line in Path(__file__).with_name("vectors.jsonl").read_text().splitlines()]
PEERS = {
    entry["name"]: entry
    for entry in map(json.loads, Path(__file__).with_name("peers.jsonl").read_text().splitlines())
}


def peer(name):
    return bytes.fromhex(PEERS[name]["hex"])


def _peers(*words):
    return [peer(name) for name in PEERS if any(word in name for word in words)]


def vector(name):
    return next(bytes.fromhex(entry["hex"]) for entry in VECTORS if entry["name"] == name)


def _of_type(kind):
    return [bytes.fromhex(entry["hex"]) for entry in VECTORS if entry["type"] == kind]


def _pair(first, second):
    return bytes([len(first)]) + first + second


def _split(data):
    size = data[0] if data else 0
    return data[1 : 1 + size], data[1 + size :]


def _rmr(data):
    stream, receipts = io.BytesIO(data), rmr.TableReceipts()
    while frame := rmr.read(stream):
        receipts.feed(frame.payload)


def _kpm_indication(data):
    header, message = _split(data)
    kpm_header.decode_time(header, 1.8e9)
    decoded = kpm.decode_message(message)
    reporter = KpmReporter("cell", 1000)
    if isinstance(decoded, dict):
        reporter.list_ues(ues := {ue: own.latest(UE_NAMES) or {} for ue, own in decoded.items()})
        reporter.report(total_throughput(ues), None)
    for measured in decoded.values() if isinstance(decoded, dict) else [decoded]:
        reporter.report(measured.latest(NODE_NAMES) or {}, None)


def _setup(data):
    request = e2ap.Envelope.unpack(data)
    setup.encode_response(request)
    with contextlib.suppress(UnsuitableNode):
        NodeCapabilities.of(setup.read_node(request.elements)[1])


def _e42(data):
    codec = e42.BY_E2AP_VERSION[2]
    xapp_id, nodes = codec.decode_setup(data)
    for elements in nodes:
        setup.read_node(elements)
        codec.encode(e2ap.ControlRequest(1, 1, 3, b"", b""), xapp_id, elements)


def _emulator(data):
    if data[:1] == b"{":
        gnb.decode_ccc(data)
    else:
        (gnb.decode_rc if data[:1] == b"\0" else gnb.decode_subscription)(*_split(data[1:]))


PARSERS = {
    "kpm-indication": (
        _kpm_indication,
        [
            *(_pair(vector("header"), message) for message in _of_type("E2SM-KPM-IndicationMessage")),
            *(_pair(vector("header"), message) for message in _peers("every", "labels")),
            *(_pair(each.header, each.message) for each in map(e2ap.decode, _peers("kpm2", "style1_"))),
        ],
    ),
    "e2ap": (e2ap.decode, [*_of_type("E2AP-PDU"), *_peers("subscription_", "by_slice", "ocudu_delete")]),
    "setup": (_setup, _peers("flexric_du_setup_request", "flexric_gnb_setup_request")),
    "e42": (_e42, _peers("e42_v2_setup_response")),
    "rmr": (_rmr, [*_of_type("RMR frame"), rmr.encode(rmr.Frame(20, b"newrt|start|7\nnewrt|end\n"))]),
    "kpm-function": (kpm.decode_function, [gnb.encode_function({1: ["CQI", "RSRP"], 4: ["DRB.UEThpDl"]})]),
    "emulator": (
        _emulator,
        [
            b"\0" + _pair(*rc.encode_quota(300, Slice("00101", 1, 1), 50)),
            ccc.encode_quota(0x66C000, Slice("00101", 1, 1), 100, 50)[1],
            *(b"\1" + _pair(vector("trigger_1000ms"), a) for a in _of_type("E2SM-KPM-ActionDefinition")),
        ],
    ),
}
