"""Starts and stops a stack that outlives the node, and connects it to the node's keyboard and screen."""

import contextlib
import fcntl
import logging
import os
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Final

from ranwatt_agent.node.config import ActuationConfig, SrsenbConfig
from ranwatt_agent.node.errors import Unreached
from ranwatt_agent.node.stations.console import Console, clean
from ranwatt_agent.node.stations.srsenb.feed import FLUSHED, Tail
from ranwatt_common.errors import RanwattError

log = logging.getLogger(__name__)

_PRIVATE_UMASK: Final = 0o077
"""Keeps the stack's files private: its report, logs and packet captures can hold subscriber identities."""
FIRST_PAUSE_S: Final = 2.0
"""Seconds until a stack that has crashed is started again. The pause doubles, up to a minute."""
_LONGEST_PAUSE_S: Final = 60.0
QUIT_S: Final = 10.0
"""Seconds that a stack gets to end, after ``q`` and after each signal. Both stacks give themselves 5 s."""


class StackProcess:
    """The process of a station that has ``launch``. Any node finds it again, as the reader of its console.

    The stack gets its own session, the FIFO opened for reading and writing, and a file to print to. So the
    node's end can neither signal it, nor close its input or output.
    """

    def __init__(self, config: ActuationConfig, console: Console) -> None:
        station = config.station
        assert station and station.launch and station.output
        self.name = "srsenb" if isinstance(station, SrsenbConfig) else "the gNB"
        self.console, self.output, self._folder = console, station.output, config.folder
        self._command, self._report = list(station.launch), None
        if isinstance(station, SrsenbConfig):
            self._report = station.report
            wanted = {
                "--expert.report_json_enable": "true",
                "--expert.report_json_filename": station.report,
                "--expert.metrics_period_secs": config.period_ms / 1000,
            }
            given = {argument.partition("=")[0] for argument in station.launch}
            self._command += [f"{key}={value}" for key, value in wanted.items() if key not in given]
        self._child: subprocess.Popen[bytes] | None = None
        self.told_to_quit = False
        """Whether the user has ended the stack, so that nothing may start it again."""

    @property
    def running(self) -> bool:
        return self.console.has_reader

    @property
    def status(self) -> int | None:
        """The stack's exit status, or ``None`` if it is running or another process started it."""
        return self._child.poll() if self._child else None

    def start(self) -> bool:
        """Start the stack unless it is running, and return whether this call started it."""
        self.console.fifo.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        self.output.touch(0o600)
        with self.output.open("rb") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)  # The node and its watchdog must not each start one.
            if self.running:
                self._child = self._child if self.status is None else None  # It may be the watchdog's.
                return False
            with contextlib.suppress(FileExistsError):
                os.mkfifo(self.console.fifo, 0o600)
            if self._report:
                # srsenb overwrites its report anyway, but would keep the old one's owner, mode and readers.
                if self._report.is_file():
                    self._report.unlink()
                self._report.touch(0o600, exist_ok=False)
            with self.console.fifo.open("r+b", buffering=0) as stdin, self.output.open("ab") as stdout:
                os.set_blocking(stdin.fileno(), False)
                stdin.read(1 << 16)  # A ``q`` that the last process left unread would end this one.
                os.set_blocking(stdin.fileno(), True)
                self._child = subprocess.Popen(
                    self._command,
                    stdin=stdin,
                    stdout=stdout,
                    stderr=stdout,
                    cwd=self._folder,
                    start_new_session=True,
                    umask=_PRIVATE_UMASK,
                )
        log.info("started %s as process %d", self.name, self._child.pid)
        return True

    def stop(self) -> None:
        """End the stack with its console's ``q``, or else by signals, and wait until it has gone.

        :raises RanwattError: if the stack is still running even after SIGKILL.
        """
        with contextlib.suppress(Unreached):
            self.console.send("q")
        for number in (signal.SIGTERM, signal.SIGKILL, None):
            deadline_s = time.monotonic() + QUIT_S
            while time.monotonic() < deadline_s:
                if not self.running:
                    return
                time.sleep(0.05)
            if number:
                log.warning("%s has not ended after %g s, so it gets %s", self.name, QUIT_S, number.name)
                for pid in readers_of(self.console.fifo):
                    with contextlib.suppress(OSError):
                        os.kill(pid, number)
        raise RanwattError(f"{self.name} does not end, and the node may not kill it")


def readers_of(path: Path) -> list[int]:
    """Return the ids of the processes whose standard input is the file at ``path``."""
    pids = []
    for process in Path("/proc").glob("[0-9]*"):
        with contextlib.suppress(OSError):
            if path.samefile(process / "fd/0"):
                pids.append(int(process.name))
    return pids


class Launcher:
    """Starts a stack unless it is running, shows what it prints, and starts it again after a crash.

    :param meant_to_end: returns whether the stack has announced a shutdown, or was stopped for a sleep.
    :param restarts: whether to start the stack again after a crash.
    """

    def __init__(
        self, process: StackProcess, meant_to_end: Callable[[], bool], *, restarts: bool = True
    ) -> None:
        self._process, self._meant_to_end, self._restarts = process, meant_to_end, restarts
        self._tail, self._partial = Tail(process.output), ""
        self._closed = threading.Event()
        if not meant_to_end() and not process.start():
            log.info("%s is already running on %s", process.name, process.console.fifo)
        with contextlib.suppress(OSError):  # An older release may have left this log readable by all.
            if process.output.is_file():
                process.output.chmod(0o600)
        self._watcher = threading.Thread(target=self._watch, name="stack-output", daemon=True)
        self._watcher.start()

    def close(self) -> None:
        self._closed.set()
        self._watcher.join()
        process = self._process
        if process.running and not self._ended_on_purpose():
            log.info("%s is left running: `echo q > %s` ends it", process.name, process.console.fifo)

    def _ended_on_purpose(self) -> bool:
        return self._process.told_to_quit or self._meant_to_end()

    def _watch(self) -> None:
        process, pause_s, gone_s, started_s = self._process, FIRST_PAUSE_S / 2, None, time.monotonic()
        while not self._closed.wait(0.2):
            try:
                self._show_output()
                if process.status == 0 or not self._restarts or process.running or self._ended_on_purpose():
                    gone_s = None
                elif gone_s is None:
                    gone_s = time.monotonic()
                    steady = gone_s - started_s > _LONGEST_PAUSE_S
                    pause_s = FIRST_PAUSE_S if steady else min(2 * pause_s, _LONGEST_PAUSE_S)
                    log.warning("%s has ended unexpectedly; starting it again in %g s", process.name, pause_s)
                elif time.monotonic() - gone_s > pause_s:
                    gone_s, started_s = None, time.monotonic()
                    process.start()
            except (RanwattError, OSError) as error:
                log.warning("cannot supervise %s: %s", process.name, error)
                self._closed.wait(pause_s)
        self._show_output()

    def _show_output(self) -> None:
        data, _ = self._tail.read()
        *lines, self._partial = (self._partial + data.decode(errors="replace")).split("\n")
        with contextlib.suppress(OSError):  # The terminal may have gone.
            sys.stdout.writelines(f"{line}\n" for line in lines if line != FLUSHED)
            sys.stdout.flush()


def forward_keyboard(processes: Sequence[StackProcess], stop: threading.Event) -> None:
    """Pass each line that the user types to the first stack. A ``q`` ends every stack, and sets ``stop``."""

    def forward() -> None:
        with contextlib.suppress(OSError), open(0, "rb", buffering=0, closefd=False) as keyboard:
            for typed in keyboard:
                line = clean(typed.decode(errors="replace"))
                quitting = "q" in line.split(";")
                for process in processes if quitting else processes[:1]:
                    process.told_to_quit |= quitting
                    try:
                        process.console.send(line)
                    except RanwattError as error:
                        log.warning("%s", error)
                if quitting:
                    stop.set()

    threading.Thread(target=forward, name="stack-input", daemon=True).start()
