"""The interface between the xApp and whatever carries its E2AP messages to and from the E2 nodes."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from typing import Protocol, TypeAlias

from ranwatt_common.errors import RanwattError
from ranwatt_xapp.e2.codec import e2ap
from ranwatt_xapp.e2.codec.setup import NodeDescription


class NotDelivered(RanwattError):
    """A request did not reach its peer, so nothing has changed there."""


class NoReply(RanwattError):
    """A request was sent and not answered in time, so the E2 node may or may not have carried it out."""


class RequestRefused(RanwattError):
    """The E2 node answered a subscription or a control with a failure, and has changed nothing."""


class NodeSilent(RanwattError):
    """An E2 node that should report in every period has sent no usable report within the time allowed."""


OnIndication: TypeAlias = Callable[[str, int, bytes], None]
"""Receives each RIC Indication as its node's name, its subscription's number and its undecoded E2AP PDU."""


class E2Transport(Protocol):
    """A way to reach E2 nodes, such as a RIC. Any thread may call it, and failures raise ``RanwattError``."""

    strays: int
    """How many messages were dropped because they were damaged, late or for no known node."""
    silence_hint: str
    """What the user should check if a subscription brings no indications."""
    survives_refusals: bool
    """Whether a subscription that the node may refuse can be tried. A refusal crashes FlexRIC's RIC."""

    def nodes(self) -> Mapping[str, bool]:
        """Return the name of each known E2 node, with whether it is connected now."""

    def describe(self, node: str) -> NodeDescription: ...

    def subscribe(
        self, node: str, function: int, trigger: bytes, action: bytes
    ) -> AbstractContextManager[int]:
        """Keep a subscription to one report action for a ``with`` block, which gets its number.

        :raises RequestRefused: if the node itself refuses the subscription.
        """

    def control(self, node: str, request: e2ap.ControlAction) -> e2ap.ControlReply:
        """Send a RIC Control Request and wait for the node's reply.

        :raises RanwattError: :class:`NotDelivered` or :class:`NoReply`.
        """

    def leave_lifts(self, node: str, lifts: Sequence[e2ap.ControlAction]) -> None:
        """Have these controls, which lift a PRB cap, sent to ``node`` if the xApp dies or is suspended."""

    def rescues(self) -> int:
        """Count the times that another process has lifted our PRB caps because this one was suspended."""

    def why_not_ready(self) -> str | None:
        """Return what keeps the transport from subscribing, or ``None`` if nothing does."""

    def close(self) -> None: ...
