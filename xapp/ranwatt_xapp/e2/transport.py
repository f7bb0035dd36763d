"""The interface between the xApp and whatever carries its E2AP messages to and from the E2 nodes."""

from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Protocol, TypeAlias

from ranwatt_common.errors import RanwattError
from ranwatt_xapp.e2.codec import e2ap


class NotDelivered(RanwattError):
    """A request did not reach its peer, so nothing has changed there."""


class NoReply(RanwattError):
    """A request was sent and not answered in time, so the E2 node may or may not have carried it out."""


class RequestRefused(RanwattError):
    """The E2 node answered a subscription or a control with a failure, and has changed nothing."""


@dataclass(frozen=True, slots=True)
class NodeDescription:
    """What an E2 node said about itself in its E2 Setup Request."""

    functions: tuple[e2ap.RanFunction, ...]
    plmn: bytes = b""
    """The node's PLMN identity, in 3GPP's three packed bytes."""
    gnb_id: str = ""
    """The gNB's id as 22 to 32 binary digits."""


OnIndication: TypeAlias = Callable[[str, int, bytes], None]
"""Receives each RIC Indication as its node's name, its subscription's number and its undecoded E2AP PDU."""


class E2Transport(Protocol):
    """A way to reach E2 nodes, such as a RIC. Any thread may call it, and failures raise ``RanwattError``."""

    strays: int
    """How many messages were dropped because they were damaged, late or for no known node."""
    silence_hint: str
    """What the user should check if a subscription brings no indications."""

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

    def rescues(self) -> int:
        """Count the times that another process has lifted our PRB caps because this one was suspended."""

    def why_not_ready(self) -> str | None:
        """Return what keeps the transport from subscribing, or ``None`` if nothing does."""

    def close(self) -> None: ...
