"""Accepts E2 nodes that connect straight to the termination, and answers their E2 Setup."""

import asyncio
import logging
import socket
import time
from typing import Final

from ranwatt_common.addresses import is_loopback
from ranwatt_common.callers import TRUSTED_USERS, trusted_uids
from ranwatt_common.problem_log import ProblemLog
from ranwatt_xapp.e2.codec import e2ap, setup
from ranwatt_xapp.e2.termination import sctp
from ranwatt_xapp.e2.termination.association import Association, Forward, RemoteNode

log = logging.getLogger(__name__)

MAX_ASSOCIATIONS: Final = 500
SETUP_TIMEOUT_S: Final = 15.0
"""An association that has not set itself up within this time is closed. OCUDU can wait 5 s for its CU."""
_PAUSE_AFTER_SETUP_S: Final = 0.2
"""Seconds to wait after an E2 Setup Response. FlexRIC's agents miss a request that arrives with it."""


class DirectNodes:
    """The E2 nodes that have connected to ``address``. On loopback, only trusted users' nodes are accepted.

    If two associations claim one name, the first to claim it keeps it until that association ends. So a
    second node with the same id cannot displace a gNB that would never connect again.
    """

    survives_refusals = True

    def __init__(self, address: str, forward: Forward) -> None:
        self._listener, self._forward, self._local = sctp.listen(address), forward, is_loopback(address)
        self._associations: dict[Association, RemoteNode | None] = {}
        self._refusals = ProblemLog(log, "an E2 connection was refused: ")
        self._listener.setblocking(False)
        asyncio.get_running_loop().add_reader(self._listener, self._accept)
        log.info("accepting E2 nodes on %s:%d", address.rpartition(":")[0], self._listener.getsockname()[1])

    async def nodes(self) -> dict[str, RemoteNode]:
        return {node.name: node for node in reversed(self._associations.values()) if node}

    async def find(self, name: str) -> RemoteNode | None:
        return (await self.nodes()).get(name)

    def close(self) -> None:
        asyncio.get_running_loop().remove_reader(self._listener)
        self._listener.close()
        for association in list(self._associations):
            association.close()

    def _accept(self) -> None:
        try:
            connection, (host, port, *_) = self._listener.accept()
        except OSError as error:
            return self._refusals.note(str(error))
        if problem := self._why_refuse(connection):
            self._refusals.note(problem)
            return connection.close()
        association = Association(connection, f"{host}:{port}", self._forward, self._set_up, self._remove)
        self._associations[association] = None
        asyncio.get_running_loop().call_later(SETUP_TIMEOUT_S, self._close_unless_set_up, association)

    def _why_refuse(self, connection: socket.socket) -> str | None:
        if len(self._associations) >= MAX_ASSOCIATIONS:
            return f"{MAX_ASSOCIATIONS} are open already"
        try:
            uid = sctp.peer_uid(connection) if self._local else 0
        except OSError:
            uid = None
        if uid is None:
            return "on loopback, the user who runs an E2 node must be known, and its socket is not open"
        if uid not in trusted_uids():
            return (
                f"it belongs to uid {uid}. To trust that user, stop the E2 termination, "
                f"and start it again with {TRUSTED_USERS}={uid}"
            )
        return None

    def _set_up(self, association: Association, request: e2ap.Envelope) -> None:
        name, description = setup.read_node(request.elements)
        association.send(setup.encode_response(request))
        association.quiet_until_s = time.monotonic() + _PAUSE_AFTER_SETUP_S
        if earlier := self._associations[association]:
            association.forget(earlier.name)
        elif any(node and node.name == name for node in self._associations.values()):
            log.warning(
                "a second %s has connected from %s, and waits for the first to go", name, association.label
            )
        else:
            log.info("%s has connected from %s", name, association.label)
        if not earlier or earlier.name != name:
            del self._associations[association]  # Of the associations with one name, the first is used.
        self._associations[association] = RemoteNode(name, description, association)

    def _close_unless_set_up(self, association: Association) -> None:
        if not (association.closed or self._associations[association]):
            self._refusals.note(f"no E2 Setup Request of E2AP 2 or 3 came within {SETUP_TIMEOUT_S:g} s")
            association.close()

    def _remove(self, association: Association) -> None:
        if node := self._associations.pop(association):
            log.info("%s at %s has disconnected", node.name, association.label)
