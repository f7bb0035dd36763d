"""E42, the protocol between FlexRIC's RIC and its xApps. It is E2AP with four more procedures.

An xApp's requests are E2AP's, preceded by the ids of the xApp and the node. Replies and indications are
plain E2AP. The numbers of the added procedures and elements depend on the E2AP version of the RIC's build.
"""

from typing import Final, NamedTuple

from ranwatt_xapp.e2.codec import WireError, e2ap, setup
from ranwatt_xapp.e2.codec.aper import Reader, Writer
from ranwatt_xapp.e2.codec.e2ap import Element, Envelope, Ie, Procedure

_FOLLOWING_SETUP: Final = (Procedure.SUBSCRIPTION, Procedure.DELETION, Procedure.CONTROL)
"""The E2AP procedures whose E42 forms take the three numbers after E42 Setup's."""
_ANY_FUNCTION: Final = e2ap.RanFunction(2, "1.3.6.1.4.1.53148.1.2.2.2", b"x", 1)
"""An E42 Setup Request must list a RAN function, whose content the RIC ignores."""


class E42Codec(NamedTuple):
    """Encodes and decodes E42 for one build of FlexRIC, with that build's numbers."""

    setup_procedure: int
    xapp_element: int
    node_element: int

    def encode_setup(self) -> bytes:
        return Envelope(e2ap.REQUEST, self.setup_procedure, [setup.offer([_ANY_FUNCTION])]).pack()

    def decode_setup(self, data: bytes) -> tuple[int, list[list[Element]]]:
        """Return the id that the RIC gave the xApp, and the elements that describe each connected node."""
        response = Envelope.unpack(data)
        if (response.kind, response.procedure) != (e2ap.SUCCESS, self.setup_procedure):
            raise WireError("E42: the answer is no E42 Setup Response")
        nodes = [Reader(bytes(e.value), "E42 node") for e in response.elements if e.id == self.node_element]
        xapp_id = e2ap.open_element(response.elements, self.xapp_element).u16()
        return xapp_id, [e2ap.read_elements(node, node.u16()) for node in nodes]

    def encode(self, request: e2ap.Request, xapp_id: int, node: list[Element]) -> bytes:
        """Encode a request for the node that :meth:`decode_setup` gave as the elements ``node``."""
        plain = e2ap.to_envelope(request)
        ids = [Element(self.xapp_element, Writer().u16(xapp_id))]
        if plain.procedure != Procedure.DELETION:
            ids += [element for element in node if element.id == Ie.NODE]
        procedure = self.setup_procedure + 1 + _FOLLOWING_SETUP.index(plain.procedure)
        return Envelope(e2ap.REQUEST, procedure, ids + plain.elements).pack()


BY_E2AP_VERSION: Final = {2: E42Codec(14, 62, 63), 3: E42Codec(17, 98, 99)}
