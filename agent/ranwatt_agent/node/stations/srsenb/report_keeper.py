"""Keeps srsenb's report small and private. It holds subscriber identities, and srsenb never rotates it."""

import contextlib
import fcntl
import logging
import os
import stat
import subprocess
import sys
import threading
from pathlib import Path
from typing import Final

from ranwatt_agent.node.config import SrsenbConfig
from ranwatt_agent.node.findings import Finding
from ranwatt_agent.node.stations.srsenb import trim

log = logging.getLogger(__name__)

_INTERVAL_S: Final = 1.0
_WARNING_INTERVALS: Final = 5
"""A problem with srsenb's report file is logged after this many checks, so that trimming has time to act."""
_UNDER_SYSTEMD: Final = "Under systemd, run srsenb as deploy/systemd/srsenb.service.example does."


class ReportKeeper:
    """Keeps a :mod:`trim` process running for as long as srsenb does. That process outlives the node."""

    def __init__(self, config: SrsenbConfig) -> None:
        self._config, self._closed = config, threading.Event()
        self._trimmer: subprocess.Popen[bytes] | None = None
        self._start_trimmer()
        self._thread = threading.Thread(target=self._watch, name="srsenb-report", daemon=True)
        self._thread.start()

    def close(self) -> None:
        self._closed.set()
        self._thread.join()

    def _watch(self) -> None:
        failed_intervals = 0
        while not self._closed.wait(_INTERVAL_S):
            self._start_trimmer()
            finding = check_report(self._config)
            failed_intervals = failed_intervals + 1 if finding and not finding.ok else 0
            if finding and failed_intervals == _WARNING_INTERVALS:
                log.warning("%s. %s", finding.detail, " ".join(finding.remedy.splitlines()))

    def _start_trimmer(self) -> None:
        config = self._config
        if (self._trimmer and self._trimmer.poll() is None) or _has_trimmer(config.console) is not False:
            return
        # A log that ranwatt did not create may be shared with other programs, so it is left alone.
        files = [config.console, config.report, *([config.output] if config.launch else [])]
        self._trimmer = subprocess.Popen(
            [sys.executable, "-I", "-S", trim.__file__, *map(str, files)],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            start_new_session=True,
        )


def check_report(config: SrsenbConfig) -> Finding | None:
    """Return ``doctor``'s finding on whether the node can keep srsenb's report small and private."""
    report = config.report
    try:
        status = report.stat()
    except OSError:
        return None
    if status.st_mode & stat.S_IRWXO and os.geteuid() not in (0, status.st_uid):
        detail = f"every user can read {report}, which holds subscriber identities"
        remedy = f"Give it to the node's group, run `chmod 660 {report}`, and start srsenb with umask 007."
    elif not os.access(report, os.W_OK):
        detail = f"{report} grows without bound, because the node may not write to it"
        remedy = f"Run the node as srsenb's user, or give its group the file and run `chmod 660 {report}`."
    elif (used_bytes := 512 * status.st_blocks) > 4 * trim.KEPT_BYTES and _has_trimmer(config.console):
        detail = f"{report} has grown to {used_bytes / 1e6:.0f} MB, because its old blocks cannot be freed"
        remedy = "Put it on ext4, XFS, Btrfs or tmpfs, in a folder that the node's service may write to."
    elif not config.launch and _has_trimmer(config.console) is None:
        detail = f"the node keeps {report} small and private only while srsenb reads {config.console}"
        remedy = f"Start srsenb with `<> {config.console}`, or give `launch` so that the node starts it."
    else:
        return Finding("report", True, f"the node keeps {report} private, and under 10 MB on disk")
    return Finding("report", False, detail, f"{remedy}\n{_UNDER_SYSTEMD}")


def _has_trimmer(console: Path) -> bool | None:
    """Return whether a process is trimming srsenb's report file, or ``None`` if srsenb is not running."""
    with contextlib.suppress(OSError), trim.open_console(console) as fifo:
        try:
            fcntl.flock(fifo, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except BlockingIOError:
            return True
        return False
    return None
