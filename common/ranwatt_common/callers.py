"""Who made a gRPC call: the names in its certificate, or its user in the kernel's tables of sockets."""

import os
import struct
from collections.abc import Iterable
from ipaddress import IPv4Address, IPv6Address, ip_address
from pathlib import Path
from typing import Any, Final, TypeAlias
from urllib.parse import unquote

import grpc

from ranwatt_common.transport import split_address

_TABLES: Final = (Path("/proc/self/net/tcp"), Path("/proc/self/net/tcp6"))

_Context: TypeAlias = grpc.ServicerContext | grpc.aio.ServicerContext[Any, Any]


def peer_address(context: _Context) -> str:
    # It reads "ipv4:127.0.0.1:41234" or "ipv6:%5B::1%5D:41234".
    return unquote(context.peer()).partition(":")[2]


def peer_uris(context: _Context) -> list[str]:
    uris: Iterable[Any] = context.auth_context().get("peer_uri", ())
    return [uri.decode(errors="replace") for uri in uris]


def is_root_or_own_user(peer: str, server_port: int) -> bool:
    """Tell whether a caller may give orders without TLS. One that cannot be found may not."""
    uids = owners(peer, server_port)
    return bool(uids) and uids <= {0, os.geteuid()}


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
