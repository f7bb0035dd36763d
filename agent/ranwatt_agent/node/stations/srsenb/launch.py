"""Starts srsenb so that it outlives the node, and connects it to the node's keyboard and screen."""

import contextlib
import logging
import os
import subprocess
import sys
import threading
import time
from collections.abc import Callable
from pathlib import Path
from typing import Final

from ranwatt_agent.node.config import SrsenbConfig
from ranwatt_agent.node.stations.console import Console, clean
from ranwatt_agent.node.stations.srsenb.feed import FLUSHED, Tail
from ranwatt_agent.node.stations.srsenb.report_keeper import ReportKeeper
from ranwatt_common.errors import RanwattError

log = logging.getLogger(__name__)

_PRIVATE_UMASK: Final = 0o077
"""Keeps srsenb's files private: its report, logs and packet captures can hold subscriber identities."""
_LONGEST_PAUSE_S: Final = 60.0


class Launcher:
    """Starts srsenb unless one already reads the console FIFO, and restarts it after a crash.

    srsenb gets its own session, the FIFO opened for reading and writing, and a file to print to. So the
    node's end can neither signal it, nor close its input or output.

    :param shut_down: returns whether srsenb has announced a deliberate shutdown.
    :param stop: is set when the user types ``q``.
    :param attend: whether to restart srsenb after a crash, and to pass the keyboard through to it.
    """

    def __init__(
        self,
        config: SrsenbConfig,
        period_s: float,
        folder: Path,
        console: Console,
        shut_down: Callable[[], bool],
        stop: threading.Event,
        *,
        attend: bool = True,
    ) -> None:
        assert config.launch and config.output
        self._fifo, self._output, self._folder = config.console, config.output, folder
        self._report, self._attend = config.report, attend
        self._console, self._shut_down, self._stop = console, shut_down, stop
        wanted = {
            "--expert.report_json_enable": "true",
            "--expert.report_json_filename": config.report,
            "--expert.metrics_period_secs": period_s,
        }
        given = {argument.partition("=")[0] for argument in config.launch}
        self._command = [
            *config.launch,
            *(f"{key}={value}" for key, value in wanted.items() if key not in given),
        ]
        self._tail, self._partial = Tail(self._output), ""
        self._process: subprocess.Popen[bytes] | None = None
        self._closed, self._told_to_quit = threading.Event(), False
        if console.has_reader:
            log.info("srsenb is already running on %s", self._fifo)
        else:
            self._start()
        with contextlib.suppress(OSError):  # An older release may have left this log readable by all.
            if self._output.is_file():
                self._output.chmod(0o600)
        self._keeper = ReportKeeper(config)
        self._watcher = threading.Thread(target=self._watch, name="srsenb-output", daemon=True)
        self._watcher.start()
        if attend:
            threading.Thread(target=self._forward_input, name="srsenb-input", daemon=True).start()

    def close(self) -> None:
        self._closed.set()
        self._watcher.join()
        self._keeper.close()
        if self._console.has_reader and not self._ended_on_purpose():
            log.info("srsenb is left running: `echo q > %s` ends it", self._fifo)

    def _ended_on_purpose(self) -> bool:
        return self._told_to_quit or self._shut_down()

    def _start(self) -> None:
        self._fifo.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        with contextlib.suppress(FileExistsError):
            os.mkfifo(self._fifo, 0o600)
        # srsenb overwrites its report anyway, but would keep the old one's owner, mode and readers.
        if self._report.is_file():
            self._report.unlink()
        self._report.touch(0o600, exist_ok=False)
        self._output.touch(0o600)
        with self._fifo.open("r+b", buffering=0) as stdin, self._output.open("ab") as stdout:
            self._process = subprocess.Popen(
                self._command,
                stdin=stdin,
                stdout=stdout,
                stderr=stdout,
                cwd=self._folder,
                start_new_session=True,
                umask=_PRIVATE_UMASK,
            )
        log.info("started srsenb as process %d", self._process.pid)

    def _watch(self) -> None:
        pause_s, gone_s, started_s = 1.0, None, time.monotonic()
        while not self._closed.wait(0.2):
            try:
                self._show_output()
                status = self._process.poll() if self._process else None
                if not self._attend or self._console.has_reader or status == 0 or self._ended_on_purpose():
                    gone_s = None
                elif gone_s is None:
                    gone_s = time.monotonic()
                    steady = gone_s - started_s > _LONGEST_PAUSE_S
                    pause_s = 2.0 if steady else min(2 * pause_s, _LONGEST_PAUSE_S)
                    log.warning("srsenb has ended unexpectedly; starting it again in %g s", pause_s)
                elif time.monotonic() - gone_s > pause_s:
                    gone_s, started_s = None, time.monotonic()
                    self._start()
            except (RanwattError, OSError) as error:
                log.warning("cannot supervise srsenb: %s", error)
                self._closed.wait(pause_s)
        self._show_output()

    def _show_output(self) -> None:
        data, _ = self._tail.read()
        *lines, self._partial = (self._partial + data.decode(errors="replace")).split("\n")
        with contextlib.suppress(OSError):  # The terminal may have gone.
            sys.stdout.writelines(f"{line}\n" for line in lines if line != FLUSHED)
            sys.stdout.flush()

    def _forward_input(self) -> None:
        with contextlib.suppress(OSError), open(0, "rb", buffering=0, closefd=False) as keyboard:
            for typed in keyboard:
                line = clean(typed.decode(errors="replace"))
                try:
                    self._console.send(line)
                except RanwattError as error:
                    log.warning("%s", error)
                if "q" in line.split(";"):
                    self._told_to_quit = True
                    self._stop.set()
