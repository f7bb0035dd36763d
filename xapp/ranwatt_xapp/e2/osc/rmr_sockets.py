"""Sends and receives RMR frames over TCP, for the xApp and for the simulator's emulated RIC."""

import contextlib
import logging
import select
import socket
import socketserver
import threading
from collections.abc import Callable
from typing import Final

from ranwatt_common.addresses import is_loopback, split_address
from ranwatt_common.callers import Untrusted, check_client
from ranwatt_common.errors import RanwattError
from ranwatt_common.http import TcpServer
from ranwatt_xapp.e2.codec import WireError
from ranwatt_xapp.e2.osc import rmr
from ranwatt_xapp.e2.transport import NotDelivered

log = logging.getLogger(__name__)

TIMEOUT_S: Final = 5.0
_DRAIN_S: Final = 2.0


def serve_rmr(
    address: str, on_frame: Callable[[rmr.Frame], None], on_damage: Callable[[WireError], None]
) -> TcpServer:
    """Listen for RMR frames. Health checks and route tables are answered, and ``on_frame`` gets the rest.

    On loopback, only a trusted user's frames are taken: a forged indication could get a cell capped.
    """

    class Handler(socketserver.StreamRequestHandler):
        def handle(self) -> None:
            receipts = rmr.TableReceipts()
            if is_loopback(address) and not self._is_trusted():
                return
            try:
                while frame := rmr.read(self.rfile):
                    if frame.type == rmr.Type.HEALTH_REQUEST:
                        self._reply(frame, rmr.Type.HEALTH_REPLY, b"OK\n")
                    elif frame.type != rmr.Type.TABLE_DATA:
                        on_frame(frame)
                    elif receipt := receipts.feed(frame.payload):
                        self._reply(frame, rmr.Type.TABLE_STATE, receipt)
            except WireError as error:
                on_damage(error)  # The next frame cannot be found, so the peer must connect again.
            except OSError as error:
                log.debug("an RMR connection was lost: %s", error)

        def _is_trusted(self) -> bool:
            host, port, *_ = self.client_address
            try:
                check_client(
                    f"[{host}]:{port}" if ":" in host else f"{host}:{port}", self.request.getsockname()[1]
                )
            except RanwattError as error:
                log.log(logging.WARNING if isinstance(error, Untrusted) else logging.DEBUG, "RMR: %s", error)
                return False
            return True

        def _reply(self, asked: rmr.Frame, kind: int, payload: bytes) -> None:
            self.wfile.write(
                rmr.encode(rmr.Frame(kind, payload, transaction=asked.transaction, call=asked.call))
            )

    return TcpServer(address, Handler, "RMR")


class RmrSender:
    """Sends RMR frames to one address, and connects again when needed. Any thread may send."""

    def __init__(self, address: str) -> None:
        self._address = address
        self._lock = threading.Lock()
        self._socket: socket.socket | None = None

    def send(self, frame: rmr.Frame) -> None:
        """Send one frame, or raise :class:`NotDelivered` if it could not be sent whole."""
        data = rmr.encode(frame)
        with self._lock:
            try:
                if self._socket is None or _hung_up(self._socket):
                    self.close()
                    self._socket = socket.create_connection(split_address(self._address), TIMEOUT_S)
                    self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                self._socket.sendall(data)
            except (OSError, UnicodeError) as error:
                self.close()
                raise NotDelivered(f"cannot send RMR to {self._address}: {error}") from None

    def drain(self) -> None:
        """Stop sending, and wait briefly until the peer has read every frame and closed the connection."""
        with self._lock, contextlib.suppress(OSError):
            if self._socket is not None:
                self._socket.shutdown(socket.SHUT_WR)
                self._socket.settimeout(_DRAIN_S)
                self._socket.recv(1)

    def disconnect(self) -> None:
        """Drop the connection, which may be dead without showing it. The next frame opens a new one."""
        with self._lock:
            self.close()

    def close(self) -> None:
        if self._socket is not None:
            self._socket.close()
        self._socket = None


def _hung_up(connection: socket.socket) -> bool:
    """Tell whether the peer has closed the connection. The first write after that would be lost silently."""
    poller = select.poll()
    poller.register(connection, select.POLLRDHUP)
    return bool(poller.poll(0))
