"""The termination's side of its channel: it relays one xApp's requests, and cleans up when that xApp goes."""

import asyncio
import contextlib
import json
import logging
import os
from collections.abc import Callable
from typing import Any, Final

from ranwatt_common.errors import RanwattError
from ranwatt_xapp.e2.codec import e2ap
from ranwatt_xapp.e2.termination import channel
from ranwatt_xapp.e2.termination.association import Forward, RemoteNode, Southbound
from ranwatt_xapp.e2.termination.channel import Message
from ranwatt_xapp.e2.transport import NoReply, NotDelivered

log = logging.getLogger(__name__)

LIFT_TIMEOUT_S: Final = 2.0
_MAX_UNANSWERED_LIFTS: Final = 3
"""An E2 node that leaves this many cap-lifting controls unanswered counts as frozen, and gets no more."""
_MAX_UNSENT_BYTES: Final = 1 << 22
"""Indications are dropped while this much is waiting for an xApp that does not read."""


class Termination:
    """Serves one xApp at a time. When that xApp goes, it lifts its PRB caps and deletes its subscriptions.

    :param peers: the options that say which E2 nodes it serves, for an xApp to compare with its own.
    :param open_southbound: makes the way of reaching the nodes, given the function that takes indications.
    """

    def __init__(self, peers: str, open_southbound: Callable[[Forward], Southbound]) -> None:
        self._peers, self._south = peers, open_southbound(self._forward)
        self._xapp: asyncio.StreamWriter | None = None
        self._attached = asyncio.Lock()
        self._lifts: dict[str, list[e2ap.ControlRequest]] = {}
        """For each node by name, the controls that would lift the attached xApp's caps."""
        self._subscribed: set[str] = set()
        self.stop = asyncio.Event()

    async def serve(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        """Serve one connection to the channel."""
        hello = {"version": channel.VERSION, "peers": self._peers, "pid": os.getpid()}
        try:
            channel.check_peer(writer.get_extra_info("socket"), "a client of the E2 termination")
            writer.write(channel.encode(hello | {"survives_refusals": self._south.survives_refusals}))
            operation = json.loads(await reader.readline() or "{}").get("op")
            if operation == "stop":
                writer.write(channel.encode({}))
                self.stop.set()
            elif operation == "attach" and (self._xapp or self.stop.is_set()):
                writer.write(channel.encode({"error": "another xApp is using it, or it is stopping"}))
            elif operation == "attach":
                await self._serve_xapp(reader, writer)
        except ConnectionError:
            pass
        except (RanwattError, ValueError, LookupError, TypeError, AttributeError) as error:
            log.warning("a connection to the xApp's channel was closed: %s", error)
        finally:
            writer.close()

    async def close(self) -> None:
        """Detach the xApp, wait until its caps are lifted, and disconnect from the nodes."""
        if self._xapp:
            self._xapp.transport.abort()
        async with self._attached:
            self._south.close()

    async def _serve_xapp(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        calls: set[asyncio.Task[None]] = set()
        self._xapp = writer
        async with self._attached:  # This waits until the previous xApp has been cleaned up after.
            log.info("an xApp has attached")
            writer.write(channel.encode({}))
            try:
                while line := await self._next_line(reader, writer):
                    message = json.loads(line)
                    if message["op"] == "lifts":
                        self._lifts[message["node"]] = list(map(_decode_control, message["controls"]))
                    elif "call" in message:
                        calls.add(call := asyncio.create_task(self._answer(message, writer)))
                        call.add_done_callback(calls.discard)
            finally:
                self._xapp = None
                log.info("the xApp has gone")
                await self._lift_caps()
                await asyncio.gather(*map(self._unsubscribe_all, self._subscribed))
                self._lifts, self._subscribed = {}, set()

    async def _next_line(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> bytes:
        """Return the xApp's next line. If none comes in time, lift the caps and go on waiting."""
        with contextlib.suppress(TimeoutError):
            return await asyncio.wait_for(reader.readline(), channel.STALL_S)
        if any(self._lifts.values()):
            log.warning("the xApp is suspended or stuck")
            await self._lift_caps()
            writer.write(channel.encode({"event": "rescued"}))
        return await reader.readline()

    async def _answer(self, message: Message, writer: asyncio.StreamWriter) -> None:
        try:
            answer = {"result": await self._call(message)}
        except RanwattError as error:
            answer = {"error": str(error), "kind": type(error).__name__}
        if not writer.is_closing():
            writer.write(channel.encode(answer | {"call": message["call"]}))

    async def _call(self, message: Message) -> Any:
        if message["op"] == "nodes":
            return {name: node.since_ns for name, node in (await self._south.nodes()).items()}
        self._subscribed.add(message["node"])
        node = await self._find(message["node"])
        if message["op"] == "describe":
            about = node.description
            functions = [[each.id, each.oid, each.definition.hex()] for each in about.functions]
            return {"functions": functions, "plmn": about.plmn.hex(), "gnb_id": about.gnb_id}
        if message["op"] == "abandon":
            return node.association.abandon(message["subscription"])
        if message["op"] == "unsubscribe":
            if message["since_ns"] == node.since_ns:
                await node.association.unsubscribe(message["subscription"])
            return None
        request = e2ap.decode(bytes.fromhex(message["pdu"]))
        if not isinstance(request, e2ap.ControlRequest | e2ap.SubscriptionRequest):
            raise NotDelivered("the E2 termination relays only subscriptions and controls")
        reply = await node.association.request(node, request, message["timeout_s"])
        return {"pdu": reply.hex(), "since_ns": node.since_ns}

    async def _find(self, name: str) -> RemoteNode:
        if (node := await self._south.find(name)) is None:
            raise NotDelivered("the node is not connected")
        return node

    async def _lift_caps(self) -> None:
        await asyncio.gather(*(self._lift(name, lifts) for name, lifts in self._lifts.items() if lifts))

    async def _lift(self, name: str, lifts: list[e2ap.ControlRequest]) -> None:
        """Send the controls that lift one E2 node's caps. A lost reply does not keep other UEs capped."""
        accepted = unanswered = 0
        for lift in lifts:
            try:
                node = await self._find(name)
                # The node refuses the control for a UE that has left, whose cap has gone with it.
                accepted += (await node.association.request(node, lift, LIFT_TIMEOUT_S))[0] == e2ap.SUCCESS
            except RanwattError as error:
                log.warning("%s may still have a cap on PRBs: %s", name, error)
                unanswered += 1
                if not isinstance(error, NoReply) or unanswered == _MAX_UNANSWERED_LIFTS:
                    break
        log.info(
            "%s acknowledged %d of the %d controls that lift its cap on PRBs", name, accepted, len(lifts)
        )

    async def _unsubscribe_all(self, name: str) -> None:
        with contextlib.suppress(RanwattError):
            await (await self._find(name)).association.unsubscribe(name=name)

    def _forward(self, indication: tuple[str, int, bytes] | None) -> None:
        xapp = self._xapp
        if xapp is None or xapp.is_closing() or xapp.transport.get_write_buffer_size() > _MAX_UNSENT_BYTES:
            return
        if indication is None:
            return xapp.write(channel.encode({"event": "stray"}))
        node, subscription, pdu = indication
        xapp.write(
            channel.encode(
                {"event": "indication", "node": node, "subscription": subscription, "pdu": pdu.hex()}
            )
        )


def _decode_control(fields: list[Any]) -> e2ap.ControlRequest:
    function, header, message = fields
    return e2ap.ControlRequest(0, 0, function, bytes.fromhex(header), bytes.fromhex(message))
