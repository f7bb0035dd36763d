"""The Unix socket between the xApp and the E2 termination, which carries one JSON object on each line.

Whoever can use the socket can cap a cell. So it lies in a folder that only its owner can enter, and each end
also checks that the other runs as the same user or as root.

The termination first sends ``{"version", "peers", "pid", "survives_refusals"}``. The client then sends an
object with ``op`` set to ``stop`` or ``attach``, which is answered with ``{}`` or ``{"error"}``. An attached
xApp sends objects with an ``op``. Those with a ``call`` number are answered under that number, with a
``result``, or with an ``error`` and its ``kind``. The termination also sends objects with an ``event``.
"""

import contextlib
import json
import os
import socket
import struct
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Final, TypeAlias

from ranwatt_common.errors import RanwattError

VERSION: Final = 1
"""The version of this protocol. Every version must keep the first two messages, so that ``stop`` works."""
MAX_LINE_BYTES: Final = 1 << 22
STALL_S: Final = 3.0
"""An xApp that has sent nothing for this many seconds counts as suspended, and its PRB caps are lifted."""

Message: TypeAlias = dict[str, Any]


def folder(state: Path) -> Path:
    """Return the folder with the socket, lock and log of the termination that serves the state folder."""
    return state.absolute() / "e2-termination"


def encode(message: Message) -> bytes:
    return json.dumps(message).encode() + b"\n"


def listen(state: Path) -> socket.socket:
    """Listen for the xApp, replacing an earlier socket. The caller must hold the termination's lock."""
    listener = socket.socket(socket.AF_UNIX)
    with _socket_path(state) as path:
        path.unlink(missing_ok=True)
        listener.bind(str(path))
    listener.listen()
    return listener


def connect(state: Path, timeout_s: float) -> socket.socket | None:
    """Return a connection to the termination that serves ``state``, or ``None`` if none is running."""
    with contextlib.ExitStack() as stack, contextlib.suppress(FileNotFoundError, ConnectionRefusedError):
        connection = stack.enter_context(socket.socket(socket.AF_UNIX))
        connection.settimeout(timeout_s)
        with _socket_path(state) as path:
            connection.connect(str(path))
        stack.pop_all()
        return connection
    return None


def check_peer(connection: socket.socket, name: str) -> None:
    """Raise ``RanwattError`` unless this user or root owns the socket's other end. ``name`` labels it."""
    credentials = connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, struct.calcsize("iII"))
    _pid, uid, _gid = struct.unpack("iII", credentials)
    if uid not in (0, os.geteuid()):
        raise RanwattError(f"{name} belongs to uid {uid}: run the xApp and its E2 termination as one user")


@contextlib.contextmanager
def _socket_path(state: Path) -> Iterator[Path]:
    """Yield a short path to the socket, since a Unix socket's path may have only 107 bytes."""
    descriptor = os.open(folder(state), os.O_PATH)
    try:
        yield Path(f"/proc/self/fd/{descriptor}/socket")
    finally:
        os.close(descriptor)
