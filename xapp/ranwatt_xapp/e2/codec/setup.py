"""E2AP's E2 Setup procedure, in which a node that has just connected names itself and its RAN functions."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Final

from ranwatt_xapp.e2.codec import WireError
from ranwatt_xapp.e2.codec.aper import Reader, Writer
from ranwatt_xapp.e2.codec.e2ap import (
    IGNORE,
    REQUEST,
    SUCCESS,
    Element,
    Envelope,
    Ie,
    Procedure,
    RanFunction,
    open_element,
    read_elements,
    write_elements,
)
from ranwatt_xapp.e2.codec.identities import GLOBAL_ENB_ID, GLOBAL_GNB_ID, GLOBAL_NG_ENB_ID, unpack_plmn
from ranwatt_xapp.e2.codec.schema import Optional, choice, enumerated, integer, sequence

_UNIT_ID: Final = integer(0, 2**36 - 1)
"""The id of a DU or a CU-UP within its base station."""
_NODE_KINDS: Final = ("gnb", "engnb", "ngenb", "enb")
_NODE_ID: Final = choice(
    sequence(GLOBAL_GNB_ID, Optional(GLOBAL_GNB_ID), Optional(_UNIT_ID), Optional(_UNIT_ID)),
    sequence(GLOBAL_GNB_ID, Optional(_UNIT_ID), Optional(_UNIT_ID)),
    sequence(GLOBAL_NG_ENB_ID, Optional(GLOBAL_ENB_ID), Optional(_UNIT_ID)),
    sequence(GLOBAL_ENB_ID),
)
_INTERFACE: Final = enumerated(7)
_COMPONENT_ID: Final = choice(
    sequence(Reader.name),  # NG
    sequence(choice(GLOBAL_GNB_ID, GLOBAL_NG_ENB_ID)),  # Xn
    *3 * [sequence(_UNIT_ID)],  # E1, F1 and W1
    sequence(Reader.name),  # S1
    sequence(Optional(GLOBAL_ENB_ID), Optional(GLOBAL_GNB_ID)),  # X2
)
_RIC_ID: Final = 1


@dataclass(frozen=True, slots=True)
class NodeDescription:
    """What an E2 node said about itself in its E2 Setup Request."""

    functions: tuple[RanFunction, ...]
    plmn: bytes = b""
    """The node's PLMN identity, in 3GPP's three packed bytes."""
    gnb_id: str = ""
    """The base station's id, as binary digits."""


def read_node(elements: Sequence[Element]) -> tuple[str, NodeDescription]:
    """Return the name and the description of the E2 node that a setup message's elements describe.

    The name joins the node's kind, MCC, MNC, id and DU id, as the RIC of srsRAN's tutorials does:
    ``gnbd_001_001_00019b_0`` is a DU (``gnbd``), where a CU-UP is ``gnbu`` and a whole gNB or a CU ``gnb``.
    """
    kind, members = _NODE_ID(open_element(elements, Ie.NODE))
    if kind >= len(_NODE_KINDS):
        raise WireError("E2 Setup: the kind of node is unknown")
    (plmn_bits, (_, station)), *others = members
    plmn = int(plmn_bits, 2).to_bytes(3)
    if isinstance(station, bytes):  # The id has one of the widths that were added to an eNB's later.
        station = f"{int.from_bytes(station[:4]):b}"
    unit, suffix = "", ""
    for letter, number in zip(
        "du", reversed(others), strict=False
    ):  # The DU's id is last, after the CU-UP's.
        if isinstance(number, int):
            unit, suffix = letter, f"_{number}"
    digits = unpack_plmn(plmn)
    name = f"{_NODE_KINDS[kind]}{unit}_{digits[:3]}_{digits[3:]:0>3}_{int(station, 2):06x}{suffix}"
    return name, NodeDescription(_read_functions(open_element(elements, Ie.OFFERED_FUNCTIONS)), plmn, station)


def encode_request(node: NodeDescription, du_id: int = 0) -> bytes:
    """Return the E2 Setup Request of a gNB's DU, whose id is below 256."""
    node_id = Writer().flags("00000010").raw(node.plmn).bits(len(node.gnb_id) - 22, 5).align()
    node_id.flags(node.gnb_id).flags("000").raw(bytes([du_id]))
    # The one component is the F1 interface. A byte stands in for each of its two F1 Setup messages.
    f1 = (
        Writer()
        .flags("0" + "0011" + "0011" + "0000")
        .raw(bytes([du_id]))
        .flags("0")
        .octets(b"\0")
        .octets(b"\0")
    )
    elements = [
        Element(Ie.TRANSACTION, b"\0\0"),
        Element(Ie.NODE, node_id),
        offer(node.functions),
        Element(Ie.COMPONENTS, write_elements(Writer().u16(0), [Element(Ie.COMPONENT, f1)])),
    ]
    return Envelope(REQUEST, Procedure.SETUP, elements).pack()


def encode_response(request: Envelope) -> bytes:
    """Return the E2 Setup Response that accepts every RAN function and component of ``request``."""
    node = read_node(request.elements)[1]
    accepted = [
        Element(Ie.ACCEPTED_FUNCTION, Writer().flags("0").u16(each.id).u16(each.revision), IGNORE)
        for each in node.functions
    ]
    listed = open_element(request.elements, Ie.COMPONENTS)
    components = [_acknowledge(each) for each in read_elements(listed, listed.bounded(1, 1024))]
    elements = [
        Element(Ie.TRANSACTION, open_element(request.elements, Ie.TRANSACTION).raw(2)),
        Element(Ie.RIC, Writer().flags("0").raw(node.plmn).bits(_RIC_ID, 20)),
        Element(Ie.ACCEPTED_FUNCTIONS, write_elements(Writer().bits(len(accepted) - 1, 8), accepted)),
        Element(Ie.ACKNOWLEDGED_COMPONENTS, write_elements(Writer().u16(len(components) - 1), components)),
    ]
    return Envelope(SUCCESS, Procedure.SETUP, elements).pack()


def offer(functions: Sequence[RanFunction]) -> Element:
    """Return the element of a setup request that lists these RAN functions."""
    items = [
        Writer().flags("0").u16(each.id).octets(each.definition).u16(each.revision).oid(each.oid)
        for each in functions
    ]
    listed = (Element(Ie.OFFERED_FUNCTION, item, IGNORE) for item in items)
    return Element(Ie.OFFERED_FUNCTIONS, write_elements(Writer().bits(len(items) - 1, 8), listed))


def _read_functions(reader: Reader) -> tuple[RanFunction, ...]:
    functions = []
    for element in read_elements(reader, reader.bits(8) + 1):
        item = Reader(bytes(element.value), "E2AP RAN function")
        item.bits(1)  # Any extension follows the members that are read here.
        number, definition, revision = item.u16(), item.octets(), item.u16()
        functions.append(RanFunction(number, item.oid(), definition, revision))
    return tuple(functions)


def _acknowledge(component: Element) -> Element:
    """Return the acknowledgement of a node's component: the same interface and id, followed by success."""
    reader = Reader(bytes(component.value), "E2AP component")
    reader.expect("0")
    _INTERFACE(reader)
    _COMPONENT_ID(reader)
    return Element(Ie.ACKNOWLEDGED_COMPONENT, reader.copy().flags("0000"))
