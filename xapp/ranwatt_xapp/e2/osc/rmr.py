"""The frames that the RIC's message router, RMR, sends over TCP."""

import io
import re
import struct
from dataclasses import dataclass
from enum import IntEnum
from typing import Final

from ranwatt_xapp.e2.codec import WireError, e2ap

MAX_FRAME_BYTES: Final = 1 << 18
MAX_MEID_BYTES: Final = 31

_TRANSPORT_BYTES: Final = 50
"""The size of a frame's prefix: its length, little-endian and then big-endian, a ``$``, and padding."""
_HEADER: Final = struct.Struct(">iII32s32x64s32s20xIIIIIi64s")
"""RMR's header: type, payload size, version, transaction, source, meid, flags, 4 sizes, subscription, IP."""
_VERSION: Final = 3
_DATA1_BYTES: Final = 4
_TABLE_START: Final = re.compile(rb"^(?:newrt|updatert|meid_map)\|(?:start|begin)\|([!-{]{1,128})", re.M)
_TABLE_END: Final = re.compile(rb"^(?:newrt|updatert|meid_map)\|end", re.M)


class Type(IntEnum):
    TABLE_DATA = 20
    TABLE_STATE = 22
    HEALTH_REQUEST = 100
    HEALTH_REPLY = 101
    CONTROL_REQUEST = 12040
    CONTROL_ACK = 12041
    CONTROL_FAILURE = 12042
    INDICATION = 12050


@dataclass(frozen=True, slots=True)
class Frame:
    type: int
    payload: bytes
    meid: str = ""
    """The name of the E2 node that the message is from or for."""
    subscription: int = -1
    source: str = ""
    """Where the sender listens, as ``HOST:PORT``."""
    transaction: bytes = b""
    call: int = 0
    """The id of the sender's waiting thread. A reply must repeat it, along with ``transaction``."""


def control_frame(node: str, source: str, requestor: int, control: e2ap.ControlAction) -> Frame:
    """Return the frame that carries a RIC Control Request to ``node``. The reply goes to ``source``."""
    pdu = e2ap.encode(e2ap.ControlRequest(requestor, 0, *control))
    return Frame(Type.CONTROL_REQUEST, pdu, node, source=source)


def encode(frame: Frame) -> bytes:
    meid, source = frame.meid.encode(), frame.source.encode()[:63]
    if len(meid) > MAX_MEID_BYTES:
        raise WireError(
            f"RMR cannot address {frame.meid!r}: a node's name has at most {MAX_MEID_BYTES} bytes"
        )
    header = _HEADER.pack(
        *(frame.type, len(frame.payload), _VERSION, frame.transaction, source, meid),
        *(0, _HEADER.size, 0, _DATA1_BYTES, 0, frame.subscription, source),
    )
    body = header + frame.call.to_bytes(_DATA1_BYTES, "little") + frame.payload
    size = _TRANSPORT_BYTES + len(body)
    return (size.to_bytes(4, "little") + size.to_bytes(4) + b"$").ljust(_TRANSPORT_BYTES, b"\0") + body


def read(stream: io.BufferedIOBase) -> Frame | None:
    """Read the next RMR frame, or ``None`` at the end. After a :class:`WireError` the stream is unusable."""
    if not (prefix := stream.read(4)):
        return None
    size = int.from_bytes(prefix, "little")
    if not _TRANSPORT_BYTES + _HEADER.size <= size <= MAX_FRAME_BYTES:
        raise WireError(f"RMR: a frame cannot have {size} bytes")
    data = prefix + stream.read(size - len(prefix))
    if len(data) < size:
        raise WireError("RMR: a frame is cut short")
    kind, payload_bytes, version, transaction, source, meid, _, *lengths, subscription, _ = (
        _HEADER.unpack_from(data, _TRANSPORT_BYTES)
    )
    header_bytes, trace_bytes, data1_bytes, _ = lengths
    start = _TRANSPORT_BYTES + sum(lengths)
    if version != _VERSION:
        raise WireError(f"RMR: version {version} is not supported")
    if header_bytes < _HEADER.size or start + payload_bytes > size:
        raise WireError("RMR: the lengths in a frame do not add up")
    call = data[_TRANSPORT_BYTES + header_bytes + trace_bytes] if data1_bytes else 0
    payload = data[start : start + payload_bytes]
    return Frame(kind, payload, _text(meid), subscription, _text(source), transaction.rstrip(b"\0"), call)


class TableReceipts:
    """Makes the receipt that the RIC's route manager expects for each route table. The routes are ignored."""

    def __init__(self) -> None:
        self._table = b"<id-missing>"

    def feed(self, payload: bytes) -> bytes | None:
        """Take the next part of a route table, and return the receipt to send if it was the last part."""
        if start := _TABLE_START.search(payload):
            self._table = start[1]
        return b"OK %s \n\0" % self._table if _TABLE_END.search(payload) else None


def _text(field: bytes) -> str:
    return field.partition(b"\0")[0].decode(errors="replace")
