"""The HTTP server for Prometheus's scrapes, health probes and small REST interfaces."""

import contextlib
import json
import socket
import socketserver
import threading
from collections.abc import Callable, Mapping
from http import HTTPStatus
from typing import Any, Final, NamedTuple, Self, TypeAlias

from prometheus_client import CollectorRegistry, MetricsHandler

from ranwatt_common.addresses import split_address
from ranwatt_common.errors import RanwattError

MAX_CONNECTIONS: Final = 64
MAX_REQUEST_BYTES: Final = 1 << 16


class HttpResponse(NamedTuple):
    status: int
    body: bytes = b""
    content_type: str = "text/plain; charset=utf-8"

    @classmethod
    def of_json(cls, status: int, value: object) -> Self:
        return cls(status, json.dumps(value).encode(), "application/json")


Check: TypeAlias = Callable[[], str | None]
"""A health check. It returns a description of what is wrong, or ``None`` if all is well."""
Route: TypeAlias = Callable[[str, str, bytes], HttpResponse | None]
"""Answers a request's method, path and body. ``None`` means 404, and a ``ValueError`` means 400."""


class TcpServer(socketserver.ThreadingTCPServer):
    """A TCP server with a thread for each connection. It serves from its construction until it is closed.

    :param purpose: names the port in the error that is raised if it cannot be opened.
    """

    allow_reuse_address = daemon_threads = True
    request_queue_size = MAX_CONNECTIONS

    def __init__(self, address: str, handler: type[socketserver.BaseRequestHandler], purpose: str) -> None:
        host, port = split_address(address)
        self.address_family = socket.AF_INET6 if ":" in host else socket.AF_INET
        self._connections: set[socket.socket] = set()
        try:
            super().__init__((host, port), handler)
        except OSError as error:
            raise RanwattError(f"cannot listen on {address} for {purpose}: {error.strerror}") from None
        self.port: int = self.server_address[1]
        self.address = f"{address.rpartition(':')[0]}:{self.port}"
        threading.Thread(target=self.serve_forever, args=[0.5], name=self.address, daemon=True).start()

    def verify_request(self, request: Any, client_address: Any) -> bool:
        if len(self._connections) >= MAX_CONNECTIONS:
            return False
        request.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)  # Detects a peer that has vanished.
        self._connections.add(request)
        return True

    def close_request(self, request: Any) -> None:
        self._connections.discard(request)
        request.close()

    def close(self) -> None:
        for each in (self.socket, *self._connections):  # Shutting the listener also wakes its thread.
            with contextlib.suppress(OSError):
                each.shutdown(socket.SHUT_RDWR)
        self.shutdown()
        self.server_close()


class HttpServer(TcpServer):
    """An HTTP server for metrics, health probes and any further paths that ``route`` answers.

    :param registry: the metrics that are served at ``/`` and at any path that ends in ``/metrics``.
    :param probes: the health check behind each probe's path, such as ``/healthz``.
    """

    def __init__(
        self,
        address: str,
        registry: CollectorRegistry | None,
        probes: Mapping[str, Check] | None = None,
        route: Route = lambda *_: None,
        purpose: str = "metrics (--metrics)",
    ) -> None:
        checks = probes or {}

        class Handler(MetricsHandler):
            timeout = 10

            def do_GET(self) -> None:
                path = self.path.partition("?")[0]
                if registry and self.command == "GET" and (path == "/" or path.endswith("/metrics")):
                    self.registry = registry
                    return super().do_GET()
                try:
                    response = self._answer(path)
                except ValueError as error:
                    response = HttpResponse(HTTPStatus.BAD_REQUEST, f"{error}\n".encode())
                self.send_response(response.status)
                self.send_header("Content-Type", response.content_type)
                self.send_header("Content-Length", str(len(response.body)))
                self.end_headers()
                self.wfile.write(response.body)

            do_POST = do_DELETE = do_GET

            def _answer(self, path: str) -> HttpResponse:
                if path in checks:
                    status = HTTPStatus.SERVICE_UNAVAILABLE if (problem := checks[path]()) else HTTPStatus.OK
                    return HttpResponse(status, f"{problem or 'ok'}\n".encode())
                if not 0 <= (size := int(self.headers.get("Content-Length", 0))) <= MAX_REQUEST_BYTES:
                    raise ValueError(f"a request may have at most {MAX_REQUEST_BYTES} bytes")
                hint = f"try {' or '.join(['/metrics', *checks])}\n" if registry else "no such path\n"
                response = route(self.command, path, self.rfile.read(size))
                return response or HttpResponse(HTTPStatus.NOT_FOUND, hint.encode())

            def handle(self) -> None:
                with contextlib.suppress(ConnectionError):
                    super().handle()

        super().__init__(address, Handler, purpose)
