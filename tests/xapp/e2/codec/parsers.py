"""Every parser that is written by hand, as a function of bytes, with valid inputs to start from.

The property tests and ``benchmarks/fuzz_ric.py`` share them.
"""

import io
import json
from pathlib import Path

from ranwatt_sim.ric import wire as gnb
from ranwatt_xapp.e2.codec import ccc, e2ap, kpm, rc
from ranwatt_xapp.e2.codec.identities import Slice
from ranwatt_xapp.e2.kpm_report import NODE_NAMES, UE_NAMES, KpmReporter
from ranwatt_xapp.e2.osc import rmr

VECTORS = [json.loads(line) for line in Path(__file__).with_name("vectors.jsonl").read_text().splitlines()]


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
    kpm.decode_header(header)
    decoded = kpm.decode_message(message)
    reporter = KpmReporter("cell", 1000)
    if isinstance(decoded, dict):
        reporter.list_ues({ue: own.latest(UE_NAMES) or {} for ue, own in decoded.items()})
    for measured in decoded.values() if isinstance(decoded, dict) else [decoded]:
        reporter.report(measured.latest(NODE_NAMES) or {}, None)


def _emulator(data):
    if data[:1] == b"{":
        gnb.decode_ccc(data)
    else:
        (gnb.decode_rc if data[:1] == b"\0" else gnb.decode_subscription)(*_split(data[1:]))


PARSERS = {
    "kpm-indication": (
        _kpm_indication,
        [_pair(vector("header"), message) for message in _of_type("E2SM-KPM-IndicationMessage")],
    ),
    "e2ap": (e2ap.decode, _of_type("E2AP-PDU")),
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
