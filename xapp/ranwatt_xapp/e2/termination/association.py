"""One SCTP association of the termination, with the requests and subscriptions of the E2 nodes behind it."""

import asyncio
import itertools
import logging
import random
import socket
import time
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Final, Protocol

from ranwatt_common.problem_log import ProblemLog
from ranwatt_xapp.e2.codec import WireError, e2ap
from ranwatt_xapp.e2.codec.setup import NodeDescription
from ranwatt_xapp.e2.termination import sctp
from ranwatt_xapp.e2.transport import NoReply, NotDelivered

log = logging.getLogger(__name__)

DELETION_TIMEOUT_S: Final = 2.0
_MAX_UNCONFIRMED: Final = 1024


@dataclass(eq=False, slots=True)
class RemoteNode:
    """An E2 node that is connected to the termination, directly or through FlexRIC's RIC."""

    name: str
    description: NodeDescription
    association: "Association"
    encode: Callable[[e2ap.Request], bytes] = e2ap.encode
    since_ns: int = field(default_factory=time.monotonic_ns)
    """When the node set itself up. A change tells the xApp that its subscriptions are gone."""
    heard_s: float = field(default_factory=time.monotonic)
    """When the node was last known to be connected, on the monotonic clock."""


class Southbound(Protocol):
    """The termination's way of reaching E2 nodes: directly, or through FlexRIC's RIC."""

    survives_refusals: bool
    """Whether a request that an E2 node may refuse is safe to send. A refusal can crash FlexRIC's RIC."""

    async def nodes(self) -> dict[str, RemoteNode]:
        """Return the connected E2 nodes by name."""

    async def find(self, name: str) -> RemoteNode | None:
        """Return the E2 node of this name, if it is safe to send it a request now."""

    def close(self) -> None: ...


Forward = Callable[[tuple[str, int, bytes] | None], None]
"""Passes the xApp an indication as (E2 node's name, subscription, PDU), or ``None`` for a dropped message."""


class Association:
    """An SCTP connection to an E2 node or to FlexRIC's RIC, with the subscriptions that were made over it.

    Requests are sent one at a time, since FlexRIC reads only one message whenever it wakes.

    :param on_setup: handles an E2 Setup Request.
    :param on_close: is called once, when the association has ended.
    """

    def __init__(
        self,
        connection: socket.socket,
        label: str,
        forward: Forward,
        on_setup: Callable[["Association", e2ap.Envelope], None] | None = None,
        on_close: Callable[["Association"], None] | None = None,
    ) -> None:
        self._connection, self._forward, self._on_setup, self._on_close = (
            connection,
            forward,
            on_setup,
            on_close,
        )
        self._reader, self._problem = sctp.MessageReader(connection), ProblemLog(log)
        # The ids start at random, since FlexRIC's agents keep the subscriptions of a killed termination.
        self._numbers = (count % 0xFFFF + 1 for count in itertools.count(random.randrange(1 << 16)))
        self._turn = asyncio.Lock()
        self._awaited: tuple[e2ap.Request, asyncio.Future[tuple[e2ap.Reply, bytes] | None]] | None = None
        self._unconfirmed: dict[int, tuple[RemoteNode, int]] = {}
        self._deletions: set[asyncio.Task[None]] = set()
        self.subscriptions: dict[int, tuple[RemoteNode, int]] = {}
        """The node and the RAN function of each subscription, by its request number."""
        self.label, self.closed, self.quiet_until_s = label, False, 0.0
        connection.setblocking(False)
        asyncio.get_running_loop().add_reader(connection, self._read)

    def send(self, data: bytes) -> None:
        try:
            self._connection.send(data)
        except OSError as error:
            raise NotDelivered(f"cannot send to {self.label}: {error.strerror}") from None

    async def request(self, node: RemoteNode, request: e2ap.Request, timeout_s: float) -> bytes:
        """Send a control or a subscription under a new request number, and return the node's reply.

        :raises RanwattError: :class:`NotDelivered` or :class:`NoReply`.
        """
        # Repeating a live subscription's ids crashes OCUDU. Peers differ in which of the two they go by.
        number = next(n for n in self._numbers if n not in self.subscriptions and n not in self._unconfirmed)
        request = replace(request, requestor=number, instance=number)
        async with self._turn:
            if isinstance(request, e2ap.SubscriptionRequest):
                self.subscriptions[number] = node, request.function  # An indication can overtake the reply.
            try:
                reply, data = await self._exchange(node, request, timeout_s)
            except (NotDelivered, NoReply):
                self.abandon(number)
                raise
            if reply.cause:
                self.subscriptions.pop(number, None)
            return data

    async def unsubscribe(self, number: int | None = None, name: str | None = None) -> None:
        """Delete one subscription, or all those of the node ``name``. A failure is only logged."""
        async with self._turn:
            for each, (node, function) in list(self.subscriptions.items()):
                if each == number or node.name == name:
                    try:
                        await self._exchange(
                            node, e2ap.DeletionRequest(each, each, function), DELETION_TIMEOUT_S
                        )
                    except (NotDelivered, NoReply) as error:
                        log.warning("%s may still hold a subscription: %s", node.name, error)
                    self.subscriptions.pop(each, None)

    def abandon(self, number: int) -> None:
        """Give up a subscription that the node may not have. It is deleted only if an indication comes."""
        if subscription := self.subscriptions.pop(number, None):
            self._unconfirmed[number] = subscription
        if len(self._unconfirmed) > _MAX_UNCONFIRMED:
            del self._unconfirmed[next(iter(self._unconfirmed))]

    def forget(self, name: str) -> None:
        """Drop the subscriptions of a node that has restarted or left, without sending it anything."""
        self.subscriptions = {n: each for n, each in self.subscriptions.items() if each[0].name != name}

    def close(self) -> None:
        if not self.closed:
            self.closed, self.subscriptions = True, {}
            asyncio.get_running_loop().remove_reader(self._connection)
            self._connection.close()
            if self._awaited and not self._awaited[1].done():
                self._awaited[1].set_result(None)
            if self._on_close:
                self._on_close(self)

    async def _exchange(
        self, node: RemoteNode, request: e2ap.Request, timeout_s: float
    ) -> tuple[e2ap.Reply, bytes]:
        await asyncio.sleep(self.quiet_until_s - time.monotonic())
        self.send(node.encode(request))
        self._awaited = request, asyncio.get_running_loop().create_future()
        try:
            answer = await asyncio.wait_for(self._awaited[1], timeout_s)
        except TimeoutError:
            raise NoReply(f"the node did not reply within {timeout_s:g} s") from None
        finally:
            self._awaited = None
        if answer is None:
            raise NoReply("the association ended before the node replied")
        node.heard_s = time.monotonic()
        return answer

    def _read(self) -> None:
        try:
            if data := self._reader.read():
                self._dispatch(data)
        except WireError as error:
            self._forward(None)
            text = f"{self.label}: a message is ignored, and further ones are only counted: {error}"
            self._problem.note(text, key="damaged")
        except BlockingIOError:
            pass
        except (OSError, NotDelivered):
            self.close()

    def _dispatch(self, data: bytes) -> None:
        envelope = e2ap.Envelope.unpack(data)
        if (envelope.kind, envelope.procedure) == (e2ap.REQUEST, e2ap.Procedure.SETUP) and self._on_setup:
            return self._on_setup(self, envelope)
        pdu = e2ap.from_envelope(envelope)
        if isinstance(pdu, e2ap.Indication):
            if subscription := self.subscriptions.get(pdu.requestor):
                subscription[0].heard_s = time.monotonic()
                return self._forward((subscription[0].name, pdu.requestor, data))
            self._delete_if_unconfirmed(pdu.requestor)
        elif isinstance(pdu, e2ap.Reply) and self._awaited and not self._awaited[1].done():
            request, future = self._awaited
            # OCUDU answers a failed deletion with ids of 0.
            if envelope.procedure == e2ap.PROCEDURES[type(request)] and pdu.requestor in (
                request.requestor,
                0,
            ):
                return future.set_result((pdu, data))
        self._forward(None)

    def _delete_if_unconfirmed(self, number: int) -> None:
        """Delete an abandoned subscription, now that an indication shows that it exists."""
        if subscription := self._unconfirmed.pop(number, None):
            self.subscriptions[number] = subscription
            self._deletions.add(task := asyncio.create_task(self.unsubscribe(number)))
            task.add_done_callback(self._deletions.discard)
