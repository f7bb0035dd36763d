"""Sends commands to a base station's console: its standard input, which is a named pipe (FIFO)."""

import contextlib
import errno
import fcntl
import os
import re
import select
import stat
import struct
import sys
import termios
import threading
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Final

from ranwatt_agent.node.errors import NotRunning, Refused, Unreached

READ_TIMEOUT_S: Final = 2.0
_ANSWER_TIMEOUT_S: Final = 0.5
_TURN_TIMEOUT_S: Final = 1.0
"""The longest wait for another writer of the console. A suspended node must not hold up its watchdog."""
_REFUSAL: Final = re.compile(
    r"^(cell ID \d+ not found|Usage: .*|Available commands|Invalid .*|.*was not successful.*)", re.MULTILINE
)


def clean(line: str) -> str:
    """Return a console line without control characters, or the empty commands that crash srsenb."""
    printable = "".join(character if " " <= character <= "~" else " " for character in line)
    return ";".join(filter(None, (" ".join(command.split()) for command in printable.split(";"))))


class Console:
    """A base station's console. Lines go one at a time: both srsenb and the gNB mishandle two at once.

    The cells of one base station may each have a ``Console`` on its FIFO, in one process or in several.

    :param output: the file to which the base station prints. Its answers and error messages are read there.
    """

    def __init__(self, fifo: Path, output: Path | None = None) -> None:
        self.fifo, self._output = fifo, output
        self._lock = threading.RLock()
        self._descriptor: int | None = None
        self._checked = False

    @property
    def has_reader(self) -> bool:
        with self._lock:
            try:
                self._open()
            except NotRunning:
                return False
            return True

    def set(self, line: str, answer: str | None = None) -> None:
        """Send a command that changes a setting. ``answer`` is a pattern for the end of the reply.

        :raises Refused: if the base station prints an error, or its console would not survive our crash.
        """
        with self._lock:
            self._open()
            self.check_reader()
            if refusal := _REFUSAL.search(self.send(line, answer)):
                raise Refused(f"the stack answered {clean(line)!r} with {refusal[0].strip()!r}")

    def send(self, line: str, answer: str | None = None) -> str:
        """Send a line, wait until it is read, and return the output up to the pattern ``answer``.

        :raises Unreached: if the base station did not read the line.
        """
        data = f"{clean(line)}\n".encode()
        if len(data) > select.PIPE_BUF:
            raise Refused(f"a console line may have at most {select.PIPE_BUF} characters")
        with self._lock, _turn(descriptor := self._open()):
            start = self._output_size()
            if data.strip():
                self._await_empty(descriptor)
                os.write(descriptor, data)
                self._await_empty(descriptor)
            if self._output is None or answer is None:
                time.sleep(0.01)
            else:
                _wait_until(lambda: re.search(answer, self._printed(start)), _ANSWER_TIMEOUT_S)
            return self._printed(start)

    def check_reader(self) -> None:
        """Refuse a base station that opened its FIFO read-only: it would lose its console when we close."""
        if self._checked:
            return
        for stdin in Path("/proc").glob("[0-9]*/fd/0"):
            with contextlib.suppress(OSError):
                if stdin.samefile(self.fifo) and not stdin.lstat().st_mode & stat.S_IWUSR:
                    raise Refused(f"the stack was started with `< {self.fifo}`: use `<> {self.fifo}`")
        self._checked = True

    def close(self) -> None:
        with self._lock:
            if self._descriptor is not None:
                os.close(self._descriptor)
            self._descriptor, self._checked = None, False

    def _open(self) -> int:
        if self._descriptor is not None:
            if not _reader_has_gone(self._descriptor):
                return self._descriptor
            self.close()  # The base station has ended, and its successor may use a new FIFO.
        try:
            if not stat.S_ISFIFO(self.fifo.stat().st_mode):
                raise Refused(f"{self.fifo} is not a FIFO: remove it, and run `mkfifo -m 600 {self.fifo}`")
            self._descriptor = os.open(self.fifo, os.O_WRONLY | os.O_NONBLOCK)
        except OSError as error:
            if error.errno in (errno.ENXIO, errno.ENOENT):
                raise NotRunning(f"no base station is reading the console {self.fifo}") from None
            raise
        return self._descriptor

    def _await_empty(self, descriptor: int) -> None:
        def empty() -> bool:
            return not int.from_bytes(fcntl.ioctl(descriptor, termios.FIONREAD, bytes(4)), sys.byteorder)

        _wait_until(lambda: empty() or _reader_has_gone(descriptor), READ_TIMEOUT_S)
        if empty():
            return
        # Remove the unread line from the FIFO, so that it cannot take effect at some unknown later time.
        with os.fdopen(os.open(self.fifo, os.O_RDONLY | os.O_NONBLOCK), "rb", buffering=0) as pipe:
            if pipe.read(1 << 16):
                raise Unreached(f"the stack is not reading {self.fifo}")

    def _output_size(self) -> int:
        with contextlib.suppress(OSError):
            return self._output.stat().st_size if self._output else 0
        return 0

    def _printed(self, start: int) -> str:
        if self._output is not None:
            with contextlib.suppress(OSError), self._output.open("rb") as file:
                file.seek(start)
                return file.read(1 << 16).decode(errors="replace")
        return ""


def _reader_has_gone(descriptor: int) -> bool:
    watch = select.poll()
    watch.register(descriptor, select.POLLERR)
    return bool(watch.poll(0))


@contextlib.contextmanager
def _turn(descriptor: int) -> Iterator[None]:
    """Keep a FIFO's other writers waiting, so that each reads only the answer to its own line.

    This is an ``fcntl`` lock, because the process that trims srsenb's report holds the FIFO's ``flock``.
    """

    def set_lock(kind: int) -> bool:
        with contextlib.suppress(BlockingIOError):
            fcntl.fcntl(descriptor, fcntl.F_OFD_SETLK, struct.pack("hhqqi4x", kind, os.SEEK_SET, 0, 0, 0))
            return True
        return False

    _wait_until(lambda: set_lock(fcntl.F_WRLCK), _TURN_TIMEOUT_S)
    try:
        yield
    finally:
        set_lock(fcntl.F_UNLCK)


def _wait_until(condition: Callable[[], object], timeout_s: float) -> bool:
    deadline_s, pause_s = time.monotonic() + timeout_s, 0.001
    while not condition():
        if time.monotonic() > deadline_s:
            return False
        time.sleep(pause_s)
        pause_s = min(2 * pause_s, 0.02)
    return True
