"""The xApp's side of the channel to ranwatt's own E2 termination."""

import contextlib
import itertools
import json
import queue
import socket
import threading
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import IO, Any, Final

from ranwatt_common.errors import RanwattError
from ranwatt_xapp.e2.codec import e2ap
from ranwatt_xapp.e2.codec.setup import NodeDescription
from ranwatt_xapp.e2.termination import channel
from ranwatt_xapp.e2.termination.channel import Message
from ranwatt_xapp.e2.transport import NodeSilent, NoReply, NotDelivered, OnIndication, RequestRefused

SUBSCRIPTION_TIMEOUT_S: Final = 5.0
_PATIENCE_S: Final = 30.0
"""How much longer than an E2 node the termination may take to answer, since it queues requests."""
_ACTION_ID: Final = 0
"""The id of each subscription's one action. Any other id crashes FlexRIC's RIC."""


class TerminationClient:
    """The :class:`E2Transport` for the nodes of ranwatt's own termination, direct or behind FlexRIC's RIC.

    It attaches to the termination that serves ``state`` whenever the nodes are listed and it is not attached.

    :param reply_s: how long a node may take to answer a control.
    """

    silence_hint = "the node accepted the subscription, and may have restarted since"

    def __init__(self, state: Path, on_indication: OnIndication, reply_s: float) -> None:
        self._state, self._on_indication, self._reply_s = state, on_indication, reply_s
        self._connection: socket.socket | None = None
        self._sending, self._calls = threading.RLock(), itertools.count()
        self._awaited: dict[int, queue.SimpleQueue[Message]] = {}
        self._lifts: dict[str, Message] = {}
        self._since_ns: dict[str, int] = {}
        self.strays = self._rescues = 0
        self.survives_refusals = False

    def nodes(self) -> dict[str, bool]:
        """List the E2 nodes. A node that has repeated its E2 Setup is listed once as disconnected."""
        earlier, self._since_ns = self._since_ns, {}
        try:
            if self._connection is None:
                self._attach()
            self._since_ns = self._call({"op": "nodes"})
        except RanwattError:
            if not earlier:  # Otherwise the caller must first learn that those nodes are gone.
                raise
        return {name: earlier.get(name, since_ns) == since_ns for name, since_ns in self._since_ns.items()}

    def describe(self, node: str) -> NodeDescription:
        about = self._call({"op": "describe", "node": node})
        functions = (e2ap.RanFunction(n, oid, bytes.fromhex(text)) for n, oid, text in about["functions"])
        return NodeDescription(tuple(functions), bytes.fromhex(about["plmn"]), about["gnb_id"])

    @contextlib.contextmanager
    def subscribe(self, node: str, function: int, trigger: bytes, action: bytes) -> Iterator[int]:
        request = e2ap.SubscriptionRequest(0, 0, function, trigger, ((_ACTION_ID, action),))
        reply, since_ns = self._request(node, request, SUBSCRIPTION_TIMEOUT_S)
        if reply.cause:
            raise RequestRefused(
                f"the node refused a subscription (E2AP cause {reply.cause[0]} {reply.cause[1]})"
            )
        operation = "unsubscribe"
        try:
            yield reply.requestor
        except NodeSilent:
            # A node that has restarted unnoticed would refuse the deletion, which crashes FlexRIC's RIC.
            operation = operation if self.survives_refusals else "abandon"
            raise
        finally:
            with contextlib.suppress(RanwattError):  # The subscription ends with the node or the channel.
                self._call(
                    {"op": operation, "node": node, "subscription": reply.requestor, "since_ns": since_ns}
                )

    def control(self, node: str, request: e2ap.ControlAction) -> e2ap.ControlReply:
        reply, _ = self._request(node, e2ap.ControlRequest(0, 0, *request), self._reply_s)
        assert isinstance(reply, e2ap.ControlReply)
        return reply

    def leave_lifts(self, node: str, lifts: Sequence[e2ap.ControlAction]) -> None:
        controls = [[function, header.hex(), message.hex()] for function, header, message in lifts]
        with self._sending, contextlib.suppress(NotDelivered):  # They are sent again after attaching.
            self._lifts[node] = {"op": "lifts", "node": node, "controls": controls}
            self._send(self._lifts[node])

    def rescues(self) -> int:
        return self._rescues

    def why_not_ready(self) -> str | None:
        return None

    def close(self) -> None:
        if connection := self._connection:
            with contextlib.suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)

    def _attach(self) -> None:
        try:
            if (connection := channel.connect(self._state, _PATIENCE_S)) is None:
                raise NotDelivered(
                    "the E2 termination is not running: restart the xApp, or run `ranwatt-xapp termination`"
                )
            with contextlib.ExitStack() as stack:
                lines = stack.enter_context(stack.enter_context(connection).makefile("rb"))
                channel.check_peer(connection, "the E2 termination")
                hello = json.loads(lines.readline())
                if hello["version"] != channel.VERSION:
                    raise NotDelivered("the running E2 termination is from another release: restart it")
                connection.sendall(channel.encode({"op": "attach"}))
                while "event" in (answer := json.loads(lines.readline())):
                    pass  # The previous xApp's indications may still be arriving.
                if "error" in answer:
                    raise NotDelivered(f"the E2 termination refused this xApp: {answer['error']}")
                stack.pop_all()
        except (OSError, ValueError) as error:
            raise NotDelivered(f"the E2 termination does not answer: {error}") from None
        connection.settimeout(None)
        self.survives_refusals, closed = hello["survives_refusals"], threading.Event()
        with self._sending:
            self._connection = connection
            threading.Thread(
                target=self._read, args=(connection, lines, closed), name="e2-reader", daemon=True
            ).start()
            threading.Thread(target=self._beat, args=(closed,), name="e2-heartbeat", daemon=True).start()
            for lifts in self._lifts.values():
                self._send(lifts)

    def _request(self, node: str, request: e2ap.Request, timeout_s: float) -> tuple[e2ap.Reply, int]:
        """Return the node's reply to a request, and the time at which that node set itself up."""
        pdu = e2ap.encode(request).hex()
        result = self._call({"op": "request", "node": node, "pdu": pdu, "timeout_s": timeout_s}, timeout_s)
        reply = e2ap.decode(bytes.fromhex(result["pdu"]))
        assert isinstance(reply, e2ap.Reply)
        return reply, result["since_ns"]

    def _call(self, message: Message, timeout_s: float = 0.0) -> Any:
        call = next(self._calls)
        answers = self._awaited[call] = queue.SimpleQueue()
        try:
            self._send(message | {"call": call})
            answer = answers.get(timeout=timeout_s + _PATIENCE_S)
        except queue.Empty:
            raise NoReply("the E2 termination does not answer") from None
        finally:
            del self._awaited[call]
        if "error" in answer:
            raise (NoReply if answer["kind"] == NoReply.__name__ else NotDelivered)(answer["error"])
        return answer["result"]

    def _send(self, message: Message) -> None:
        with self._sending, contextlib.suppress(OSError):
            if self._connection:
                return self._connection.sendall(channel.encode(message))
        raise NotDelivered("the E2 termination has stopped")

    def _beat(self, closed: threading.Event) -> None:
        with contextlib.suppress(NotDelivered):
            while not closed.wait(channel.STALL_S / 10):
                self._send({"op": "heartbeat"})

    def _read(self, connection: socket.socket, lines: IO[bytes], closed: threading.Event) -> None:
        with connection, lines:
            try:
                with contextlib.suppress(OSError, json.JSONDecodeError):  # A dying peer may cut a line short.
                    for line in lines:
                        self._dispatch(json.loads(line))
            finally:
                closed.set()
                with self._sending:
                    self._connection = None
                for answers in list(self._awaited.values()):
                    answers.put({"error": "the E2 termination has stopped", "kind": NoReply.__name__})

    def _dispatch(self, message: Message) -> None:
        match message.get("event"):
            case "indication":
                self._on_indication(message["node"], message["subscription"], bytes.fromhex(message["pdu"]))
            case "stray":
                self.strays += 1
            case "rescued":
                self._rescues += 1
            case _ if answers := self._awaited.get(message["call"]):
                answers.put(message)
