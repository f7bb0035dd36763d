"""Identifies the other end of a connection, by the names in its certificate or by its user on this host.

Any user of a host can listen on a free loopback port, or connect to one. So without TLS each end looks the
other's socket up in the kernel's tables, and goes on only if it belongs to a user that it trusts.
"""

import contextlib
import math
import os
import pwd
import socket
import struct
import threading
import time
from collections.abc import Iterable, Iterator
from functools import lru_cache
from ipaddress import IPv4Address, IPv6Address, ip_address
from pathlib import Path
from typing import TYPE_CHECKING, Any, Final, TypeAlias
from urllib.parse import unquote

from ranwatt_common.addresses import split_address
from ranwatt_common.errors import RanwattError

if TYPE_CHECKING:  # The E2 termination uses this module, and must start without loading gRPC.
    import grpc

AGENT_ACCOUNT: Final = "ranwatt"
XAPP_ACCOUNT: Final = "ranwatt-xapp"
"""The user under which the xApp's systemd unit runs. ``AGENT_ACCOUNT`` is the user of the agent's units."""
TRUSTED_USERS: Final = "RANWATT_TRUSTED_USERS"
"""The environment variable that lists more users to trust, as names or uids separated by commas."""

_Context: TypeAlias = "grpc.ServicerContext | grpc.aio.ServicerContext[Any, Any]"
_Host: TypeAlias = IPv4Address | IPv6Address


class Untrusted(RanwattError):
    """The other end of a connection belongs to a local user who is not trusted."""


class _SocketTables:
    """Reads the kernel's tables of a protocol's sockets. Concurrent callers share one read of 10 ms."""

    def __init__(self, protocol: str) -> None:
        self._tables = Path(f"/proc/self/net/{protocol}"), Path(f"/proc/self/net/{protocol}6")
        self._lock, self._read_s = threading.Lock(), -math.inf
        self._lines: list[str] = []

    def lines(self) -> list[str]:
        """Return the lines of the kernel's socket tables, as read no earlier than this call began."""
        asked_s = time.monotonic()
        with self._lock:
            if self._read_s <= asked_s:
                began_s, texts = (
                    time.monotonic(),
                    [each.read_text() for each in self._tables if each.exists()],
                )
                self._read_s, self._lines = began_s, "".join(texts).splitlines()
            return self._lines


_TCP: Final = _SocketTables("tcp")
_UDP: Final = _SocketTables("udp")


def peer_address(context: _Context) -> str:
    # It reads "ipv4:127.0.0.1:41234" or "ipv6:%5B::1%5D:41234".
    return unquote(context.peer()).partition(":")[2]


def peer_uris(context: _Context) -> list[str]:
    uris: Iterable[Any] = context.auth_context().get("peer_uri", ())
    return [uri.decode(errors="replace") for uri in uris]


def is_root_or_own_user(peer: str, server_port: int) -> bool:
    """Return whether root or this process's user owns a client's socket. An unknown socket gives false."""
    uids = owners(peer, server_port)
    return bool(uids) and uids <= {0, os.geteuid()}


def check_client(peer: str, server_port: int, account: str | None = None) -> None:
    """Refuse a client on this host unless a trusted user runs it.

    :param account: the service account under which such a client is expected.
    :raises RanwattError: if the client's socket has closed, or as :class:`Untrusted` for another user.
    """
    _check(owners(peer, server_port), account, "the client", "the server")


def check_server(address: str, account: str) -> None:
    """Refuse the server that has just answered at a loopback address, unless a trusted user runs it.

    A server on another host is not checked: only TLS can do that.

    :raises RanwattError: as :func:`check_client` does.
    """
    host, port = split_address(address)
    if hosts := _loopback_hosts(host):
        uids = {uid for local, _, uid in _open_sockets(_TCP, port) if local[1] == port and local[0] in hosts}
        _check(uids, account, "the server", "this process")


def check_sender(ip: str, port: int) -> None:
    """Refuse the sender of a UDP datagram unless it is a socket on this host that a trusted user owns.

    :raises RanwattError: as :func:`check_client` does.
    """
    host = _unmapped(ip_address(ip))
    ends = {(host, port), (type(host)(0), port)}  # A socket that was never bound is listed as 0.0.0.0 or ::.
    uids = {uid for local, _, uid in _open_sockets(_UDP, port) if local in ends}
    _check(uids, None, "the UDP sender", "this process", has_tls=False)


def owners(peer: str, server_port: int) -> set[int]:
    """Return the uids of the open sockets that lead from ``peer``, as ``HOST:PORT``, to ``server_port``."""
    host, port = split_address(peer)
    wanted = _unmapped(ip_address(host)), port
    return {
        uid
        for local, remote, uid in _open_sockets(_TCP, port)
        if local == wanted and remote[1] == server_port
    }


def _check(uids: set[int], account: str | None, other: str, checker: str, *, has_tls: bool = True) -> None:
    without_tls, use_tls = ("without TLS, ", "use --tls, or ") if has_tls else ("", "")
    if not uids:
        raise RanwattError(
            f"{without_tls}the user who runs {other} must be known, and its socket is not open"
        )
    if strangers := uids - trusted_uids(account):
        uid = min(strangers)
        raise Untrusted(
            f"{other} belongs to uid {uid}, a user that {checker} does not trust: "
            f"{use_tls}start {checker} with {TRUSTED_USERS}={uid}"
        )


def trusted_uids(account: str | None = None) -> set[int]:
    """Return the uids of root, this user, the sudo caller, ``account`` and ``RANWATT_TRUSTED_USERS``."""
    uids, listed = {0, os.geteuid()}, os.environ.get(TRUSTED_USERS, "").replace(",", " ").split()
    for user in filter(None, (os.environ.get("SUDO_UID"), account, *listed)):
        with contextlib.suppress(KeyError):  # This host has no such user.
            uids.add(int(user) if user.isdecimal() else pwd.getpwnam(user).pw_uid)
    return uids


@lru_cache
def _loopback_hosts(name: str) -> frozenset[_Host]:
    """Return the loopback addresses that a name leads to. Linux takes 0.0.0.0 and :: for loopback too."""
    try:
        hosts = {_unmapped(ip_address(entry[4][0])) for entry in socket.getaddrinfo(name, None)}
    except OSError as error:
        raise RanwattError(f"cannot tell whether {name} is this host: {error}") from None
    if name == "localhost" or any(host.is_unspecified for host in hosts):  # gRPC then tries both families.
        hosts |= {ip_address("127.0.0.1"), ip_address("::1")}
    return frozenset(host for host in hosts if host.is_loopback)


def _open_sockets(
    tables: _SocketTables, port: int
) -> Iterator[tuple[tuple[_Host, int], tuple[_Host, int], int]]:
    """Yield the local end, the remote end and the uid of each socket that has the port at either end."""
    mark = f":{port:04X} "
    for line in tables.lines():
        if mark in line:
            _, local, remote, _, _, _, _, uid, _, inode, *_ = line.split()
            if inode != "0":  # A closed socket lingers with no inode, and may be listed as root's.
                yield _endpoint(local), _endpoint(remote), int(uid)


def _endpoint(text: str) -> tuple[_Host, int]:
    """Parse an address and port of ``/proc/net/tcp``, such as ``0100007F:C383`` for 127.0.0.1:50051."""
    address, port = text.split(":")
    words = struct.iter_unpack(">I", bytes.fromhex(address))
    return _unmapped(ip_address(b"".join(struct.pack("=I", *word) for word in words))), int(port, 16)


def _unmapped(address: _Host) -> _Host:
    return (address.ipv4_mapped or address) if isinstance(address, IPv6Address) else address
