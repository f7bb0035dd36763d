"""Reaches the E2 nodes of FlexRIC's RIC, as one of that RIC's xApps."""

import asyncio
import logging
import socket
import time
from functools import partial
from typing import Final

from ranwatt_common.errors import RanwattError
from ranwatt_xapp.e2.codec import WireError, e2ap, e42, setup
from ranwatt_xapp.e2.termination import sctp
from ranwatt_xapp.e2.termination.association import Association, Forward, RemoteNode

log = logging.getLogger(__name__)

RECHECK_S: Final = 2.0
"""A request for a node that has left crashes the RIC. So a node quiet for this long is looked up first."""
_IDS_PER_SECOND_OF_PAUSE: Final = 50
"""Each listing uses up one of the RIC's 65,536 xApp ids, so the pause between listings grows with the id.

The pause is 12 s after an hour, a minute after a day and 5 minutes after a month. The ids last 16 months.
"""
_LAST_XAPP_ID: Final = 65_000
"""No listing is made after this xApp id, since the RIC crashes when its ids wrap around."""


class FlexRicNodes:
    """The E2 nodes of the RIC at ``address``, which was built for the E2AP version ``e2ap_version``.

    E42 does not announce a node that comes or goes. So the nodes are listed by repeating E42 Setup.
    """

    survives_refusals = False

    def __init__(self, address: str, e2ap_version: int, forward: Forward) -> None:
        self._address, self._codec, self._forward = address, e42.BY_E2AP_VERSION[e2ap_version], forward
        self._association: Association | None = None
        self._nodes: dict[str, RemoteNode] = {}
        self._xapp_id = self._latest_id = 0
        self._listed_s, self._listing = 0.0, asyncio.Lock()
        log.info("reaching E2 nodes through FlexRIC's RIC at %s", address)

    async def nodes(self) -> dict[str, RemoteNode]:
        async with self._listing:
            pause_s = max(RECHECK_S, self._latest_id / _IDS_PER_SECOND_OF_PAUSE)
            if self._association is None or time.monotonic() - self._listed_s >= pause_s:
                await self._list()
        return self._nodes

    async def find(self, name: str) -> RemoteNode | None:
        async with self._listing:
            if (node := self._nodes.get(name)) and time.monotonic() - node.heard_s > RECHECK_S:
                await self._list()
        return self._nodes.get(name)

    def close(self) -> None:
        if self._association:
            self._association.close()

    async def _list(self) -> None:
        if self._association and self._latest_id > _LAST_XAPP_ID:
            raise RanwattError("FlexRIC's RIC has used up its xApp ids: restart it")
        connection, self._latest_id, listed = await asyncio.to_thread(self._set_up)
        self._listed_s = time.monotonic()
        if self._association is None:
            self._xapp_id = self._latest_id
            self._association = Association(connection, "FlexRIC's RIC", self._forward, on_close=self._lose)
        else:
            connection.close()
        earlier, self._nodes = self._nodes, {}
        for elements in listed:
            try:
                name, description = setup.read_node(elements)
            except WireError:
                self._forward(None)
                continue
            encode = partial(self._codec.encode, xapp_id=self._xapp_id, node=elements)
            self._nodes[name] = earlier.get(name) or RemoteNode(name, description, self._association, encode)
            self._nodes[name].heard_s = self._listed_s
        for name in earlier.keys() - self._nodes.keys():
            self._association.forget(name)

    def _set_up(self) -> tuple[socket.socket, int, list[list[e2ap.Element]]]:
        """Connect to the RIC, and return the connection, the xApp id that it was given, and the nodes."""
        connection = sctp.connect(self._address)
        try:
            connection.settimeout(sctp.CONNECT_TIMEOUT_S)
            connection.send(self._codec.encode_setup())
            reader = sctp.MessageReader(connection)
            while (response := reader.read()) is None:
                pass
            return connection, *self._codec.decode_setup(response)
        except (OSError, WireError) as error:
            connection.close()
            raise RanwattError(
                f"FlexRIC's RIC at {self._address} did not answer E42 Setup ({error}): "
                "is that its port for xApps, and is --flexric-e2ap the version that it was built for?"
            ) from None

    def _lose(self, _: Association) -> None:
        self._association, self._nodes = None, {}
