"""Opens an emulator's listening socket."""

import socket

from ranwatt_common.addresses import split_address


def listen(address: str) -> tuple[socket.socket, str]:
    """Listen on ``HOST:PORT`` or ``[IPv6]:PORT``. Return the socket and its address, with port 0 resolved."""
    host, port = split_address(address)
    listener = socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    return listener, f"{address.rpartition(':')[0]}:{listener.getsockname()[1]}"
