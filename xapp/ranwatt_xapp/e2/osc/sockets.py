"""The RIC's two transports, JSON over HTTP and RMR over TCP. The imitation uses them too."""

import contextlib
import http.client
import json
import logging
import select
import socket
import socketserver
import threading
from collections.abc import Callable
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler
from typing import Any, Final, NamedTuple

from ranwatt_common.addresses import is_loopback, split_address
from ranwatt_common.callers import Untrusted, check_client
from ranwatt_common.errors import RanwattError
from ranwatt_xapp.e2.codec import WireError
from ranwatt_xapp.e2.osc import rmr

log = logging.getLogger(__name__)

TIMEOUT_S: Final = 5.0
_DRAIN_S: Final = 2.0
MAX_CONNECTIONS: Final = 64
MAX_REQUEST_BYTES: Final = 1 << 16
MAX_RESPONSE_BYTES: Final = 1 << 22


class Unreachable(RanwattError):
    """The peer did not take a message, or did not answer it."""


class Response(NamedTuple):
    status: int
    body: bytes = b""
    content_type: str = "application/json"

    @classmethod
    def of(cls, status: int, value: object) -> "Response":
        return cls(status, json.dumps(value).encode())


def request(address: str, method: str, path: str, value: object = None) -> Response:
    """Make one request, with no proxy and no redirection."""
    body = None if value is None else json.dumps(value)
    try:
        with contextlib.closing(http.client.HTTPConnection(*split_address(address), TIMEOUT_S)) as peer:
            peer.request(method, path, body, {"Content-Type": "application/json"})
            with peer.getresponse() as response:
                return Response(response.status, response.read(MAX_RESPONSE_BYTES))
    except (OSError, UnicodeError, http.client.HTTPException) as error:
        raise Unreachable(f"no answer from {address}: {error}") from None


class Listener(socketserver.ThreadingTCPServer):
    """Serves from its construction, with a thread for each connection. Closing it ends them all."""

    allow_reuse_address = daemon_threads = True
    request_queue_size = MAX_CONNECTIONS

    def __init__(self, address: str, handler: type[socketserver.BaseRequestHandler]) -> None:
        host, port = split_address(address)
        self.address_family = socket.AF_INET6 if ":" in host else socket.AF_INET
        self._connections: set[socket.socket] = set()
        try:
            super().__init__((host, port), handler)
        except OSError as error:
            raise RanwattError(f"cannot listen on {address}: {error.strerror}") from None
        self.port: int = self.server_address[1]
        self.address = f"{address.rpartition(':')[0]}:{self.port}"
        threading.Thread(target=self.serve_forever, args=[0.5], name=self.address, daemon=True).start()

    def verify_request(self, request: Any, client_address: Any) -> bool:
        if len(self._connections) >= MAX_CONNECTIONS:
            return False
        request.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)  # Frees the place of a vanished peer.
        self._connections.add(request)
        return True

    def close_request(self, request: Any) -> None:
        self._connections.discard(request)
        request.close()

    def close(self) -> None:
        for each in (self.socket, *self._connections):  # This also wakes the thread that accepts.
            with contextlib.suppress(OSError):
                each.shutdown(socket.SHUT_RDWR)
        self.shutdown()
        self.server_close()


def serve_http(address: str, route: Callable[[str, str, bytes], Response]) -> Listener:
    """:param route: answers a method, a path and a body. A ``ValueError`` from it is a bad request."""

    class Handler(BaseHTTPRequestHandler):
        timeout = TIMEOUT_S

        def do_GET(self) -> None:
            try:
                size = int(self.headers.get("Content-Length", 0))
                if not 0 <= size <= MAX_REQUEST_BYTES:
                    raise ValueError(f"a request may have at most {MAX_REQUEST_BYTES} bytes")
                response = route(self.command, self.path.partition("?")[0], self.rfile.read(size))
            except ValueError as error:
                response = Response.of(HTTPStatus.BAD_REQUEST, {"error": str(error)})
            self.send_response(response.status)
            self.send_header("Content-Type", response.content_type)
            self.send_header("Content-Length", str(len(response.body)))
            self.end_headers()
            self.wfile.write(response.body)

        do_POST = do_DELETE = do_GET

        def handle(self) -> None:
            with contextlib.suppress(ConnectionError):
                super().handle()

        def log_message(self, *_: object) -> None:
            pass

    return Listener(address, Handler)


def serve_rmr(
    address: str, on_frame: Callable[[rmr.Frame], None], on_damage: Callable[[WireError], None]
) -> Listener:
    """Answer health checks and route tables on the connection that they came by, and pass on the rest.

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

    return Listener(address, Handler)


class RmrSender:
    """A connection that is made when it is needed. Any thread may send."""

    def __init__(self, address: str) -> None:
        self._address = address
        self._lock = threading.Lock()
        self._socket: socket.socket | None = None

    def send(self, frame: rmr.Frame) -> None:
        """:raises Unreachable: if the frame did not leave whole."""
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
                raise Unreachable(f"cannot send RMR to {self._address}: {error}") from None

    def drain(self) -> None:
        """Send no more, and wait a little until the peer has read everything and closed the connection."""
        with self._lock, contextlib.suppress(OSError):
            if self._socket is not None:
                self._socket.shutdown(socket.SHUT_WR)
                self._socket.settimeout(_DRAIN_S)
                self._socket.recv(1)

    def renew(self) -> None:
        """Connect afresh next time, since a peer that vanished leaves its connection looking sound."""
        with self._lock:
            self.close()

    def close(self) -> None:
        if self._socket is not None:
            self._socket.close()
        self._socket = None


def _hung_up(connection: socket.socket) -> bool:
    """A write to a closed connection succeeds once, and is lost."""
    poller = select.poll()
    poller.register(connection, select.POLLRDHUP)
    return bool(poller.poll(0))
