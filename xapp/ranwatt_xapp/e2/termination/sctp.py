"""SCTP sockets that send and receive whole messages, with the options that E2 peers need."""

import contextlib
import errno
import socket
import struct
from collections.abc import Iterator
from pathlib import Path
from typing import Final

from ranwatt_common.addresses import split_address
from ranwatt_common.errors import RanwattError
from ranwatt_xapp.e2.codec import WireError

MAX_MESSAGE_BYTES: Final = 200_000
"""The largest message that is accepted. Linux sends none above its default send buffer of 213 kB."""
CONNECT_TIMEOUT_S: Final = 2.0
E2_PPID: Final = 70
"""E2AP's payload protocol id. It is sent and never checked, since peers send 0, 70, 71 and 72."""

_OPTIONS: Final = {
    3: struct.pack("i", 1),  # SCTP_NODELAY. Otherwise the second of two quick messages waits 200 ms.
    10: struct.pack(">8xI20x", E2_PPID),  # SCTP_DEFAULT_SEND_PARAM
    16: struct.pack("3I", 0, 0, 1),  # SCTP_DELAYED_SACK: acknowledge at once, or the peer's messages wait.
}
_ASSOCIATIONS: Final = Path("/proc/self/net/sctp/assocs")


def check_support(address: str) -> None:
    """Raise ``RanwattError``, with the remedy, if the kernel cannot make an SCTP socket for ``address``."""
    with _new_socket(address, "connect to") as (unused, _):
        unused.close()


def listen(address: str) -> socket.socket:
    """Return a socket that accepts SCTP associations at ``HOST:PORT``."""
    with _new_socket(address, "listen on") as (listener, target):
        listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        listener.bind(target)
        listener.listen()
    return listener


def connect(address: str) -> socket.socket:
    """Return a blocking socket with an SCTP association to ``HOST:PORT``."""
    with _new_socket(address, "connect to") as (connection, target):
        connection.settimeout(CONNECT_TIMEOUT_S)
        connection.connect(target)
        connection.settimeout(None)
    return connection


def peer_uid(connection: socket.socket) -> int | None:
    """Return the uid of the user on this host who owns the other end of an association, if there is one."""
    ports = [str(connection.getpeername()[1]), str(connection.getsockname()[1])]
    for line in _ASSOCIATIONS.read_text().splitlines()[1:]:
        uid, _inode, *own_ports = line.split()[9:13]
        if own_ports == ports:
            return int(uid)
    return None


class MessageReader:
    """Reads one association's messages, and joins those that the kernel delivers in parts."""

    def __init__(self, connection: socket.socket) -> None:
        self._connection, self._parts = connection, b""

    def read(self) -> bytes | None:
        """Read once, and return a message if that completes one.

        :raises WireError: at the end of a message that is too large, which is dropped.
        :raises OSError: if the association has ended.
        """
        data, _, flags, _ = self._connection.recvmsg(1 << 16)
        if not data:
            raise ConnectionError("the peer closed the association")
        message = self._parts + data if len(self._parts) <= MAX_MESSAGE_BYTES else self._parts
        self._parts = b"" if flags & socket.MSG_EOR else message
        if self._parts:
            return None
        if len(message) > MAX_MESSAGE_BYTES:
            raise WireError(f"a message has more than {MAX_MESSAGE_BYTES} bytes")
        return message


@contextlib.contextmanager
def _new_socket(address: str, verb: str) -> Iterator[tuple[socket.socket, tuple[str, int]]]:
    """Yield a new SCTP socket with its target. An ``OSError`` in the block closes it, and is reworded."""
    host, port = split_address(address)
    try:
        with contextlib.ExitStack() as stack:
            family = socket.AF_INET6 if ":" in host else socket.AF_INET
            made = stack.enter_context(socket.socket(family, socket.SOCK_STREAM, socket.IPPROTO_SCTP))
            for option, value in _OPTIONS.items():
                made.setsockopt(socket.IPPROTO_SCTP, option, value)
            yield made, (host, port)
            stack.pop_all()
    except OSError as error:
        if error.errno in (errno.EPROTONOSUPPORT, errno.ESOCKTNOSUPPORT):
            raise RanwattError(
                "E2 needs SCTP, which this kernel lacks. Load it with `sudo modprobe sctp` (in a container, "
                "on the host). On Red Hat's systems, first install kernel-modules-extra"
            ) from None
        raise RanwattError(f"cannot {verb} {address} over SCTP: {error.strerror or error}") from None
