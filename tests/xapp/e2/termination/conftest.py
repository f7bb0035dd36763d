import os
import queue
import socket
import threading

import pytest

from ranwatt_xapp.e2.codec import e2ap
from ranwatt_xapp.e2.termination import process, sctp
from tests.xapp.e2.termination import unix_sctp


@pytest.fixture
def address(tmp_path, monkeypatch):
    """Put Unix sockets in SCTP's place, also in child processes, and return an address of this test's own."""
    for name, replacement in unix_sctp.REPLACEMENTS.items():
        monkeypatch.setattr(sctp, name, replacement)
    (tmp_path / "sitecustomize.py").write_text(unix_sctp.SITECUSTOMIZE)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=os.pathsep)
    with socket.create_server(("127.0.0.1", 0)) as reserved:
        yield f"127.0.0.1:{reserved.getsockname()[1]}"


@pytest.fixture
def start(address, config):
    """Return a function that starts the termination's process, by default for nodes at ``address``."""
    yield lambda peers=None: process.ensure_running(config.state, peers or process.E2Peers(address))
    process.stop(config.state)
    assert "Traceback" not in (config.state / "e2-termination/log").read_text()


class ScriptedPeer:
    """An E2 node or a RIC whose every message a test writes."""

    def __init__(self, connection):
        self.connection, self.received = connection, queue.SimpleQueue()
        threading.Thread(target=self._read, daemon=True).start()

    def _read(self):
        try:
            while data := self.connection.recv(1 << 16):
                self.received.put(data)
        except OSError:
            pass

    def send(self, message):
        self.connection.send(message if isinstance(message, bytes) else e2ap.encode(message))

    def receive(self):
        return self.received.get(timeout=30)

    def close(self):
        self.connection.shutdown(socket.SHUT_RDWR)
