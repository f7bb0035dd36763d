"""E2AP, versions 2 and 3: the messages of subscriptions, indications and controls."""

from collections.abc import Iterable
from dataclasses import dataclass
from enum import IntEnum
from typing import Final, NamedTuple, Self, TypeAlias

from ranwatt_xapp.e2.codec import WireError
from ranwatt_xapp.e2.codec.aper import Reader, Writer

REQUEST, SUCCESS, FAILURE = 0x00, 0x20, 0x40
REJECT, IGNORE = 0x00, 0x40
_CAUSE_GROUPS: Final = (
    ("ricRequest", 4),
    ("ricService", 2),
    ("e2Node", 0),
    ("transport", 1),
    ("protocol", 3),
    ("misc", 2),
)
"""The groups of E2AP's failure causes, each with the width in bits of a cause's index in that group."""


class Procedure(IntEnum):
    SETUP = 1
    CONTROL = 4
    INDICATION = 5
    SUBSCRIPTION = 8
    DELETION = 9


class Ie(IntEnum):
    """The ids of E2AP's information elements."""

    CAUSE = 1
    NODE = 3
    RIC = 4
    FUNCTION = 5
    ACCEPTED_FUNCTION = 6
    OFFERED_FUNCTION = 8
    ACCEPTED_FUNCTIONS = 9
    OFFERED_FUNCTIONS = 10
    ADMITTED_ACTION = 14
    ACTION = 15
    ADMITTED_ACTIONS = 17
    WANTED_ACTION = 19
    ACK_REQUEST = 21
    CONTROL_HEADER = 22
    CONTROL_MESSAGE = 23
    INDICATION_HEADER = 25
    INDICATION_MESSAGE = 26
    INDICATION_TYPE = 28
    REQUEST = 29
    SUBSCRIPTION_DETAILS = 30
    TRANSACTION = 49
    COMPONENTS = 50
    COMPONENT = 51
    ACKNOWLEDGED_COMPONENTS = 52
    ACKNOWLEDGED_COMPONENT = 53


class Element(NamedTuple):
    """An information element of an E2AP message, with its value still encoded."""

    id: int
    value: bytes | Writer
    criticality: int = REJECT


def write_elements(writer: Writer, elements: Iterable[Element]) -> Writer:
    for element in elements:
        writer.u16(element.id).bits(element.criticality, 8).octets(bytes(element.value))
    return writer


def read_elements(reader: Reader, count: int) -> list[Element]:
    elements = []
    for _ in range(count):
        number, criticality = reader.u16(), reader.bits(8)
        elements.append(Element(number, reader.octets(), criticality))
    return elements


def open_element(elements: Iterable[Element], ie: int) -> Reader:
    """Return a reader for the information element with the id ``ie``, or raise ``WireError`` if absent."""
    for element in elements:
        if element.id == ie:
            return Reader(bytes(element.value), f"E2AP element {ie:d}")
    raise WireError(f"E2AP: element {ie:d} is missing")


class Envelope(NamedTuple):
    """Any E2AP message: whether it is a request, a success or a failure, its procedure, and its elements."""

    kind: int
    procedure: int
    elements: list[Element]

    @classmethod
    def unpack(cls, data: bytes) -> Self:
        outer = Reader(data, "E2AP")
        kind, procedure, _criticality = outer.raw(3)
        body = Reader(outer.octets(), "E2AP body")
        body.expect("0")
        return cls(kind, procedure, read_elements(body, body.u16()))

    def pack(self) -> bytes:
        body = write_elements(Writer().flags("0").u16(len(self.elements)), self.elements)
        criticality = IGNORE if self.procedure == Procedure.INDICATION else REJECT
        return bytes(Writer().raw(bytes([self.kind, self.procedure, criticality])).octets(bytes(body)))


class RanFunction(NamedTuple):
    """A service model that an E2 node offers, with the node's encoded description of it."""

    id: int
    oid: str
    definition: bytes
    revision: int = 0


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
class SubscriptionRequest(_Pdu):
    trigger: bytes
    actions: tuple[tuple[int, bytes], ...]
    """The id and the service model's definition of each report that is asked for."""


@dataclass(frozen=True, slots=True)
class DeletionRequest(_Pdu):
    """A request to end the subscription that was made with the same ids."""


@dataclass(frozen=True, slots=True)
class _Reply(_Pdu):
    cause: tuple[str, int] | None = None
    """The group and index of a failure's cause, such as ``("misc", 3)``, or ``None`` for a success."""


@dataclass(frozen=True, slots=True)
class ControlReply(_Reply):
    pass


@dataclass(frozen=True, slots=True)
class SubscriptionReply(_Reply):
    admitted: tuple[int, ...] = ()
    """The ids of the actions that the node will carry out."""


@dataclass(frozen=True, slots=True)
class DeletionReply(_Reply):
    pass


Request: TypeAlias = ControlRequest | SubscriptionRequest | DeletionRequest
Reply: TypeAlias = ControlReply | SubscriptionReply | DeletionReply
Pdu: TypeAlias = Indication | Request | Reply

PROCEDURES: Final = {
    Indication: Procedure.INDICATION,
    **dict.fromkeys((ControlRequest, ControlReply), Procedure.CONTROL),
    **dict.fromkeys((SubscriptionRequest, SubscriptionReply), Procedure.SUBSCRIPTION),
    **dict.fromkeys((DeletionRequest, DeletionReply), Procedure.DELETION),
}
"""The E2AP procedure to which each class of message belongs."""


def encode(pdu: Pdu) -> bytes:
    return to_envelope(pdu).pack()


def decode(data: bytes) -> Pdu:
    """Decode an E2AP message, skipping the elements that are not needed, such as a control's outcome."""
    return from_envelope(Envelope.unpack(data))


def to_envelope(pdu: Pdu) -> Envelope:
    kind = (FAILURE if pdu.cause else SUCCESS) if isinstance(pdu, _Reply) else REQUEST
    ids = [
        Element(Ie.REQUEST, Writer().flags("0").u16(pdu.requestor).u16(pdu.instance)),
        Element(Ie.FUNCTION, Writer().u16(pdu.function)),
    ]
    return Envelope(kind, PROCEDURES[type(pdu)], ids + _own_elements(pdu))


def from_envelope(envelope: Envelope) -> Pdu:
    def element(ie: Ie) -> Reader:
        return open_element(envelope.elements, ie)

    if envelope.procedure not in PROCEDURES.values() or envelope.kind not in (REQUEST, SUCCESS, FAILURE):
        raise WireError(f"E2AP: procedure {envelope.procedure} is not supported")
    request = element(Ie.REQUEST)
    request.expect("0")
    ids = request.u16(), request.u16(), element(Ie.FUNCTION).u16()
    cause = _read_cause(element(Ie.CAUSE)) if envelope.kind == FAILURE else None
    match envelope.procedure, envelope.kind == REQUEST:
        case Procedure.INDICATION, _:
            header, message = element(Ie.INDICATION_HEADER), element(Ie.INDICATION_MESSAGE)
            return Indication(*ids, element(Ie.ACTION).bits(8), header.octets(), message.octets())
        case Procedure.CONTROL, True:
            header, message = element(Ie.CONTROL_HEADER), element(Ie.CONTROL_MESSAGE)
            return ControlRequest(*ids, header.octets(), message.octets())
        case Procedure.CONTROL, False:
            return ControlReply(*ids, cause)
        case Procedure.SUBSCRIPTION, True:
            return SubscriptionRequest(*ids, *_read_details(element(Ie.SUBSCRIPTION_DETAILS)))
        case Procedure.SUBSCRIPTION, False:
            admitted = () if cause else _read_actions(element(Ie.ADMITTED_ACTIONS))
            return SubscriptionReply(*ids, cause, tuple(action.raw(2)[1] for action in admitted))
    return DeletionRequest(*ids) if envelope.kind == REQUEST else DeletionReply(*ids, cause)


def _own_elements(pdu: Pdu) -> list[Element]:
    """Return a message's elements other than its request id and its RAN function."""
    match pdu:
        case Indication():
            return [
                Element(Ie.ACTION, bytes([pdu.action])),
                Element(Ie.INDICATION_TYPE, b"\0"),  # A report.
                Element(Ie.INDICATION_HEADER, Writer().octets(pdu.header)),
                Element(Ie.INDICATION_MESSAGE, Writer().octets(pdu.message)),
            ]
        case ControlRequest():
            return [
                Element(Ie.CONTROL_HEADER, Writer().octets(pdu.header)),
                Element(Ie.CONTROL_MESSAGE, Writer().octets(pdu.message)),
                Element(Ie.ACK_REQUEST, Writer().flags("01")),
            ]
        case SubscriptionRequest():
            # Each action is: flags that announce a definition, its id, the type "report", the definition.
            wanted = [Writer().raw(bytes([0x40, number, 0])).octets(data) for number, data in pdu.actions]
            details = _write_actions(Writer().flags("0").octets(pdu.trigger), Ie.WANTED_ACTION, wanted)
            return [Element(Ie.SUBSCRIPTION_DETAILS, details)]
        case _Reply(cause=(name, index)):
            group = [known for known, _ in _CAUSE_GROUPS].index(name)
            cause = Writer().bits(group, 4).flags("0").bits(index, _CAUSE_GROUPS[group][1])
            return [Element(Ie.CAUSE, cause, REJECT if isinstance(pdu, SubscriptionReply) else IGNORE)]
        case SubscriptionReply():
            admitted = [Writer().raw(bytes([0, number])) for number in pdu.admitted]
            return [Element(Ie.ADMITTED_ACTIONS, _write_actions(Writer(), Ie.ADMITTED_ACTION, admitted))]
    return []


def _write_actions(writer: Writer, ie: Ie, actions: list[Writer]) -> Writer:
    return write_elements(writer.bits(len(actions) - 1, 4), (Element(ie, each, IGNORE) for each in actions))


def _read_actions(reader: Reader) -> list[Reader]:
    return [Reader(bytes(each.value), "E2AP action") for each in read_elements(reader, reader.bits(4) + 1)]


def _read_details(reader: Reader) -> tuple[bytes, tuple[tuple[int, bytes], ...]]:
    """Read a subscription's event trigger, and the id and the definition of each of its actions."""
    reader.expect("0")
    trigger, actions = reader.octets(), []
    for action in _read_actions(reader):
        flags, number, _type = action.raw(3)
        actions.append((number, action.octets() if flags & 0x40 else b""))
    return trigger, tuple(actions)


def _read_cause(reader: Reader) -> tuple[str, int]:
    """Read a failure's cause as its group and index. A cause from a later E2AP version is read too."""
    group = reader.bits(4)
    if group >= len(_CAUSE_GROUPS):
        return "unknown", group
    name, width = _CAUSE_GROUPS[group]
    return (f"{name} extension", reader.bits(7)) if reader.bits(1) else (name, reader.bits(width))
