"""Finds the user behind a TCP connection from this host, in the kernel's tables of sockets."""

import struct
from ipaddress import IPv4Address, IPv6Address, ip_address
from pathlib import Path
from typing import Final

from ranwatt_common.transport import split_address

_TABLES: Final = (Path("/proc/self/net/tcp"), Path("/proc/self/net/tcp6"))


def owners(peer: str, server_port: int) -> set[int]:
    """Return the uids of the open sockets that lead from ``peer``, as ``HOST:PORT``, to ``server_port``."""
    host, port = split_address(peer)
    wanted = _unmapped(ip_address(host)), port
    rows = (
        line.split() for table in _TABLES if table.exists() for line in table.read_text().splitlines()[1:]
    )
    # A socket that its process has closed lingers with no inode, and may be listed as root's.
    return {
        int(uid)
        for _, local, remote, _, _, _, _, uid, _, inode, *_ in rows
        if inode != "0" and _endpoint(remote)[1] == server_port and _endpoint(local) == wanted
    }


def _endpoint(text: str) -> tuple[IPv4Address | IPv6Address, int]:
    """Read ``0100007F:C383``, whose address is printed as 32-bit words in the host's byte order."""
    address, port = text.split(":")
    words = struct.iter_unpack(">I", bytes.fromhex(address))
    return _unmapped(ip_address(b"".join(struct.pack("=I", *word) for word in words))), int(port, 16)


def _unmapped(address: IPv4Address | IPv6Address) -> IPv4Address | IPv6Address:
    return (address.ipv4_mapped or address) if isinstance(address, IPv6Address) else address
