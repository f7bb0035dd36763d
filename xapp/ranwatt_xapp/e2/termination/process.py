"""Runs the E2 termination as a process, starts it in the background, and stops it."""

import asyncio
import contextlib
import fcntl
import json
import logging
import os
import shlex
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import IO, Final

from ranwatt_common.addresses import is_loopback, split_address
from ranwatt_common.errors import InputError, RanwattError
from ranwatt_common.files import private
from ranwatt_xapp.e2.codec import e42
from ranwatt_xapp.e2.termination import channel
from ranwatt_xapp.e2.termination.direct import DirectNodes
from ranwatt_xapp.e2.termination.flexric import FlexRicNodes
from ranwatt_xapp.e2.termination.server import Termination

log = logging.getLogger(__name__)

WAIT_S: Final = 60.0
"""The longest wait for a termination to start or to stop."""


@dataclass(frozen=True, slots=True)
class E2Peers:
    """Where the termination finds E2 nodes: it listens at ``e2``, or connects to the RIC at ``flexric``.

    :param insecure: allows ``e2`` to be an address that other hosts can reach.
    """

    e2: str | None = None
    flexric: str | None = None
    flexric_e2ap: int | None = None
    insecure: bool = False

    def __post_init__(self) -> None:
        if bool(self.e2) == bool(self.flexric):
            raise InputError("give either --e2 HOST:PORT or --flexric HOST:PORT")
        split_address(self.e2 or self.flexric or "")
        if self.e2 and not (self.insecure or is_loopback(self.e2)):
            raise InputError(
                f"E2 has no authentication, and other hosts can reach {self.e2}: give --insecure"
            )
        if self.flexric and self.flexric_e2ap not in e42.BY_E2AP_VERSION:
            raise InputError(
                "give --flexric-e2ap 2 or 3, the E2AP_VERSION of FlexRIC's build (its default is 2). "
                "The wrong version crashes its RIC"
            )

    def __str__(self) -> str:
        return (
            f"--e2 {self.e2}" if self.e2 else f"--flexric {self.flexric} --flexric-e2ap {self.flexric_e2ap}"
        )


def run(state: Path, peers: E2Peers) -> None:
    """Be the E2 termination of the xApp with this state folder, until a signal or a client stops it."""
    with _open_lock(state) as lock:
        if not _try_lock(lock):
            raise RanwattError(f"an E2 termination is running for {state} already. {how_to_stop(state)}")
        asyncio.run(_serve(state, peers))


def ensure_running(state: Path, peers: E2Peers) -> int:
    """Start the termination in the background unless it is running already, and return its process id."""
    log_path, started, deadline_s = channel.folder(state) / "log", None, time.monotonic() + WAIT_S
    while (hello := _greet(state)) is None:
        if started is None:
            started = _spawn(state, peers, log_path)
        elif started.poll() is not None or time.monotonic() > deadline_s:
            last_line = log_path.read_text(errors="replace").strip().rpartition("\n")[2]
            raise RanwattError(f"the E2 termination did not start: {last_line.removeprefix('error: ')}")
        time.sleep(0.02)
    if hello["version"] != channel.VERSION:
        raise RanwattError(f"the running E2 termination is from another release. {how_to_stop(state)}")
    if hello["peers"] != str(peers):
        raise RanwattError(
            f"the running E2 termination was started with {hello['peers']}. {how_to_stop(state)}"
        )
    log.info(
        "the E2 termination (process %d%s) outlives the xApp. %s",
        *(hello["pid"], f", logging to {log_path}" if started else "", how_to_stop(state)),
    )
    return int(hello["pid"])


def stop(state: Path) -> bool:
    """Stop the termination, and wait until it has lifted any caps. Return whether one was running."""
    if _greet(state, {"op": "stop"}) is None:
        return False
    deadline_s = time.monotonic() + WAIT_S
    with (channel.folder(state) / "lock").open("rb") as lock:
        while not _try_lock(lock):
            if time.monotonic() > deadline_s:
                raise RanwattError(f"the E2 termination has not ended within {WAIT_S:g} s")
            time.sleep(0.02)
    return True


def how_to_stop(state: Path) -> str:
    return f"To stop it, run: ranwatt-xapp termination --stop --state {shlex.quote(str(state))}"


async def _serve(state: Path, peers: E2Peers) -> None:
    if peers.e2:
        termination = Termination(str(peers), partial(DirectNodes, peers.e2))
    else:
        assert peers.flexric and peers.flexric_e2ap
        termination = Termination(str(peers), partial(FlexRicNodes, peers.flexric, peers.flexric_e2ap))
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        if number != signal.SIGHUP or signal.getsignal(number) != signal.SIG_IGN:  # Respect nohup.
            asyncio.get_running_loop().add_signal_handler(number, termination.stop.set)
    listener = channel.listen(state)
    server = await asyncio.start_unix_server(termination.serve, sock=listener, limit=channel.MAX_LINE_BYTES)
    _tell_systemd_ready()
    await termination.stop.wait()
    log.info("stopping")
    server.close()
    await termination.close()


def _tell_systemd_ready() -> None:
    """Let systemd start the units that wait for this one, such as the gNB's and the xApp's."""
    if address := os.environ.get("NOTIFY_SOCKET"):
        with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as notifier:
            notifier.sendto(b"READY=1", address.replace("@", "\0", address.startswith("@")))


def _greet(state: Path, request: channel.Message | None = None) -> channel.Message | None:
    """Return the running termination's first message and send it ``request``. ``None`` means none runs."""
    if (connection := channel.connect(state, WAIT_S)) is None:
        return None
    with connection, connection.makefile("rb") as lines:
        if not (hello := lines.readline(channel.MAX_LINE_BYTES)):
            raise RanwattError(f"the E2 termination for {state} is stopping, or belongs to another user")
        if request:
            connection.sendall(channel.encode(request))
            lines.readline(channel.MAX_LINE_BYTES)
    return dict(json.loads(hello))


def _spawn(state: Path, peers: E2Peers, log_path: Path) -> "subprocess.Popen[bytes]":
    options = ["termination", *str(peers).split(), "--state", str(state.absolute())]
    with _open_lock(state), open(log_path, "ab", opener=private) as log_file:
        return subprocess.Popen(
            [sys.executable, "-P", "-c", "from ranwatt_xapp.cli import main; main()", *options]
            + ["--insecure"] * peers.insecure,
            stdin=subprocess.DEVNULL,
            stdout=log_file,
            stderr=log_file,
            start_new_session=True,  # Ctrl-C and a closed terminal end only the xApp.
        )


@contextlib.contextmanager
def _open_lock(state: Path) -> Iterator[IO[bytes]]:
    """Make the termination's private folder, and yield the file that a running termination keeps locked."""
    state.mkdir(mode=0o700, parents=True, exist_ok=True)
    (folder := channel.folder(state)).mkdir(mode=0o700, exist_ok=True)
    with open(folder / "lock", "ab", opener=private) as lock:
        yield lock


def _try_lock(lock: IO[bytes]) -> bool:
    with contextlib.suppress(BlockingIOError):
        fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        return True
    return False
