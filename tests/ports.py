import socket

_given = set()


def free_port():
    """Return a port that nothing listens on. The kernel may offer one twice, so given ones are skipped."""
    while True:
        with socket.create_server(("127.0.0.1", 0)) as probe:
            port = probe.getsockname()[1]
        if port not in _given:
            _given.add(port)
            return port
