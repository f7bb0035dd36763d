"""E2AP: the messages that carry indications and controls between an E2 node and an xApp."""

from dataclasses import dataclass
from enum import IntEnum
from typing import Final, NamedTuple

from ranwatt_xapp.e2.codec.aper import Reader, Writer

_REQUEST, _SUCCESS, _FAILURE = 0x00, 0x20, 0x40
_CONTROL, _INDICATION = 4, 5
_REJECT, _IGNORE = 0x00, 0x40
_CAUSE_GROUPS: Final = (
    ("ricRequest", 4),
    ("ricService", 2),
    ("e2Node", 0),
    ("transport", 1),
    ("protocol", 3),
    ("misc", 2),
)
"""The groups of E2AP's failure causes, each with the width in bits of a cause's index in that group."""


class _Ie(IntEnum):
    CAUSE = 1
    FUNCTION = 5
    ACTION = 15
    ACK_REQUEST = 21
    CONTROL_HEADER = 22
    CONTROL_MESSAGE = 23
    INDICATION_HEADER = 25
    INDICATION_MESSAGE = 26
    INDICATION_TYPE = 28
    REQUEST = 29


class RanFunction(NamedTuple):
    """A service model that an E2 node offers, with the node's encoded description of it."""

    id: int
    oid: str
    definition: bytes


class ControlAction(NamedTuple):
    """The content of a control: its RAN function's id, and the service model's header and message."""

    function: int
    header: bytes
    message: bytes


@dataclass(frozen=True, slots=True)
class _Pdu:
    requestor: int
    instance: int
    function: int


@dataclass(frozen=True, slots=True)
class Indication(_Pdu):
    action: int
    header: bytes
    message: bytes


@dataclass(frozen=True, slots=True)
class ControlRequest(_Pdu):
    """A RIC Control Request that asks for an acknowledgement."""

    header: bytes
    message: bytes


@dataclass(frozen=True, slots=True)
class ControlReply(_Pdu):
    cause: tuple[str, int] | None = None
    """The group and index of a failure's cause, such as ``("misc", 3)``. An acknowledgement has none."""


def encode(pdu: Indication | ControlRequest | ControlReply) -> bytes:
    ies = {
        _Ie.REQUEST: Writer().flags("0").u16(pdu.requestor).u16(pdu.instance),
        _Ie.FUNCTION: Writer().u16(pdu.function),
    }
    if isinstance(pdu, Indication):
        start = _REQUEST, _INDICATION, _IGNORE
        ies[_Ie.ACTION] = Writer().bits(pdu.action, 8)
        ies[_Ie.INDICATION_TYPE] = Writer().flags("00")
        ies[_Ie.INDICATION_HEADER] = Writer().octets(pdu.header)
        ies[_Ie.INDICATION_MESSAGE] = Writer().octets(pdu.message)
    elif isinstance(pdu, ControlRequest):
        start = _REQUEST, _CONTROL, _REJECT
        ies[_Ie.CONTROL_HEADER] = Writer().octets(pdu.header)
        ies[_Ie.CONTROL_MESSAGE] = Writer().octets(pdu.message)
        ies[_Ie.ACK_REQUEST] = Writer().flags("01")
    elif pdu.cause is None:
        start = _SUCCESS, _CONTROL, _REJECT
    else:
        start = _FAILURE, _CONTROL, _REJECT
        group = [name for name, _ in _CAUSE_GROUPS].index(pdu.cause[0])
        ies[_Ie.CAUSE] = Writer().bits(group, 4).flags("0").bits(pdu.cause[1], _CAUSE_GROUPS[group][1])
    body = Writer().flags("0").u16(len(ies))
    for ie, value in ies.items():
        body.u16(ie).bits(_IGNORE if ie is _Ie.CAUSE else _REJECT, 8).octets(bytes(value))
    return bytes(Writer().raw(bytes(start)).octets(bytes(body)))


def decode(data: bytes) -> Indication | ControlRequest | ControlReply:
    """Decode a PDU, skipping the elements that are not needed, such as a control's outcome."""
    outer = Reader(data, "E2AP")
    kind, procedure, _criticality = outer.raw(3)
    body = Reader(outer.octets(), "E2AP body")
    body.expect("0")
    ies = {}
    for _ in range(body.u16()):
        ie, _criticality = body.u16(), body.bits(8)
        ies[ie] = body.octets()

    def element(ie: _Ie) -> Reader:
        if ie not in ies:
            raise body.error(f"element {ie.value} is missing")
        return Reader(ies[ie], f"E2AP element {ie.value}")

    request = element(_Ie.REQUEST)
    request.expect("0")
    ids = request.u16(), request.u16(), element(_Ie.FUNCTION).u16()
    if (kind, procedure) == (_REQUEST, _INDICATION):
        header, message = element(_Ie.INDICATION_HEADER), element(_Ie.INDICATION_MESSAGE)
        return Indication(*ids, element(_Ie.ACTION).bits(8), header.octets(), message.octets())
    if (kind, procedure) == (_REQUEST, _CONTROL):
        return ControlRequest(
            *ids, element(_Ie.CONTROL_HEADER).octets(), element(_Ie.CONTROL_MESSAGE).octets()
        )
    if (kind, procedure) == (_SUCCESS, _CONTROL):
        return ControlReply(*ids)
    if (kind, procedure) == (_FAILURE, _CONTROL):
        return ControlReply(*ids, _cause(element(_Ie.CAUSE)))
    raise outer.error(f"procedure {procedure} is not supported")


def _cause(reader: Reader) -> tuple[str, int]:
    """Read a failure's cause as its group and index. A cause from a later E2AP version is read too."""
    group = reader.bits(4)
    if group >= len(_CAUSE_GROUPS):
        return "unknown", group
    name, width = _CAUSE_GROUPS[group]
    return (f"{name} extension", reader.bits(7)) if reader.bits(1) else (name, reader.bits(width))
