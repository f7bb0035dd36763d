"""Serves ``/metrics`` to Prometheus, and any probes such as ``/healthz``."""

import socket
import threading
from collections.abc import Callable, Mapping
from http import HTTPStatus
from http.server import ThreadingHTTPServer
from typing import TypeAlias

from prometheus_client import CollectorRegistry, MetricsHandler

from ranwatt_common.addresses import split_address
from ranwatt_common.errors import RanwattError

Check: TypeAlias = Callable[[], str | None]
"""Returns what is wrong, or ``None``."""


class HttpServer:
    """Listens from its construction until it is closed."""

    def __init__(
        self, address: str, registry: CollectorRegistry, probes: Mapping[str, Check] | None = None
    ) -> None:
        checks = probes or {}
        host, port = split_address(address)

        class Handler(MetricsHandler):
            timeout = 10

            def do_GET(self) -> None:
                path = self.path.partition("?")[0]
                if path in ("/", "/metrics"):
                    super().do_GET()
                elif path not in checks:
                    self._reply(HTTPStatus.NOT_FOUND, f"try {' or '.join(['/metrics', *checks])}")
                elif problem := checks[path]():
                    self._reply(HTTPStatus.SERVICE_UNAVAILABLE, problem)
                else:
                    self._reply(HTTPStatus.OK, "ok")

            def _reply(self, status: HTTPStatus, text: str) -> None:
                self.send_response(status)
                self.send_header("Content-Type", "text/plain; charset=utf-8")
                self.end_headers()
                self.wfile.write(f"{text}\n".encode())

        class Server(ThreadingHTTPServer):
            address_family = socket.AF_INET6 if ":" in host else socket.AF_INET

        Handler.registry = registry
        try:
            self._server = Server((host, port), Handler)
        except OSError as error:
            raise RanwattError(f"cannot serve metrics on {address} (--metrics): {error.strerror}") from None
        self.address = f"{address.rpartition(':')[0]}:{self._server.server_port}"
        threading.Thread(target=self._server.serve_forever, args=[0.1], name="http", daemon=True).start()

    def close(self) -> None:
        self._server.shutdown()
        self._server.server_close()
