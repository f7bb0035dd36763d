"""Where an emulator listens."""

import socket

from ranwatt_common.addresses import split_address


def listen(address: str) -> tuple[socket.socket, str]:
    """Listen on ``HOST:PORT`` or ``[IPv6]:PORT``, and return the address too, since its port may be 0."""
    host, port = split_address(address)
    listener = socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    return listener, f"{address.rpartition(':')[0]}:{listener.getsockname()[1]}"
