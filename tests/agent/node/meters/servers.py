"""A stand-in for Prometheus's query API."""

import contextlib
import json
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer


def vector(value):
    result = [] if value is None else [{"metric": {}, "value": [1.0, str(value)]}]
    return 200, json.dumps({"status": "success", "data": {"resultType": "vector", "result": result}})


@contextlib.contextmanager
def http_server(answer):
    """Yield its address. ``answer`` takes the request, and returns a status and a body."""

    class Api(BaseHTTPRequestHandler):
        def do_GET(self):
            status, body = answer(self)
            self.send_response(status)
            self.end_headers()
            self.wfile.write(body.encode())

        def log_message(self, *_):
            pass

    with HTTPServer(("127.0.0.1", 0), Api) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        try:
            yield f"127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


def giving(values):
    """Return an ``answer`` that gives the next of ``values`` to each query, and has no timestamps."""
    return lambda request: vector(None if "timestamp" in request.path else next(values))
