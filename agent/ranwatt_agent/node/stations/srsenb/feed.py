"""Reads a running srsenb's report file as it grows, and sends settings to its console."""

import contextlib
import logging
import stat
import time
from collections.abc import Callable
from pathlib import Path
from typing import Final

from ranwatt_agent.node.stations.console import Console
from ranwatt_agent.node.stations.kpi.snapshot import Snapshot
from ranwatt_agent.node.stations.srsenb.decoder import SrsenbDecoder, refuse_csv
from ranwatt_agent.node.stations.srsenb.trim import KEPT_BYTES
from ranwatt_common.callers import TRUSTED_USERS, trusted_uids
from ranwatt_common.errors import InputError, RanwattError

log = logging.getLogger(__name__)

FLUSHED: Final = "Flushed log file buffers"
_HEAD_BYTES: Final = 256
_MAX_READ_BYTES: Final = 8 << 20
_WRITE_DELAY_S: Final = 0.01
_UNLISTED: Final = (
    "srsenb's report leaves out UEs of PCI %s, as it does while several of its cells have UEs. That cell's "
    "traffic and CQI are then unknown, so it saves nothing. The guide to sites has a remedy"
)


def send_setting(console: Console, line: str) -> None:
    """Send srsenb a console command. A ``flush`` follows, whose answer marks the end of any error message."""
    console.set(f"{line};flush", FLUSHED)


class Tail:
    """Reads the bytes that are appended to a file, like ``tail -f``. It starts at the file's present end."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self.head, self._offset = b"", 0
        if path.is_file():
            with path.open("rb") as file:
                self.head, self._offset = file.read(_HEAD_BYTES), file.seek(0, 2)

    def earlier(self, count: int) -> bytes:
        """Return up to ``count`` bytes from just before those that :meth:`read` will return."""
        with contextlib.suppress(FileNotFoundError), self._path.open("rb") as file:
            return file.read(self._offset - file.seek(max(self._offset - count, 0)))
        return b""

    def read(self) -> tuple[bytes, bool]:
        """Return the new bytes, and whether the file was replaced or truncated since the last call."""
        try:
            with self._path.open("rb") as file:
                head = file.read(_HEAD_BYTES)
                # A new file may already be longer than the old one, but it starts with another time.
                restarted = not head.startswith(self.head) or file.seek(0, 2) < self._offset
                file.seek(0 if restarted else self._offset)
                data = file.read(_MAX_READ_BYTES)
                self.head, self._offset = head, file.tell()
                return data, restarted
        except FileNotFoundError:
            return b"", False


class SrsenbFeed:
    """Receives srsenb's metrics. srsenb buffers its report, so each poll first sends it ``flush``.

    :param on_restart: called when the report file starts again, which means that srsenb has restarted.
    """

    def __init__(
        self, report: Path, console: Console, pci: int | None, period_s: float, on_restart: Callable[[], None]
    ) -> None:
        self._console, self._pci, self._on_restart = console, pci, on_restart
        self._report, self._tail = report, Tail(report)
        self._period_s = period_s
        self._retry_s = self._due_s = 0.0
        self._must_recall, self._warned = pci is not None, False
        self.decoder = SrsenbDecoder(pci)
        refuse_csv(self._report, self._tail.head)

    def poll(self, timeout_s: float) -> list[Snapshot]:
        wait_s = self._due_s - time.monotonic()
        time.sleep(min(max(wait_s, 0), timeout_s))
        if wait_s > timeout_s:
            return []
        self._retry_s = min(max(1.5 * self._retry_s, self._period_s / 50), self._period_s / 4)
        self._due_s = time.monotonic() + self._retry_s
        try:
            self._console.send("flush", FLUSHED)
        finally:
            snapshots = self._read()  # After srsenb ends, its last events tell a shutdown from a crash.
        if not self._warned and any(snapshot.unlisted_ues for snapshot in snapshots):
            self._warned = True
            log.warning(_UNLISTED, self._pci)
        if snapshots:
            self._period_s = min(snapshots[-1].duration_s or self._period_s, 2 * self._period_s)
            until_next_s = snapshots[-1].end_unix_s + self._period_s - time.time()
            self._due_s = time.monotonic() + min(until_next_s, self._period_s) + _WRITE_DELAY_S
            self._retry_s = 0.0
        return snapshots

    def renew(self) -> None:
        pass

    def close(self) -> None:
        pass

    def _read(self) -> list[Snapshot]:
        _check_owner(self._report, self._console.fifo)
        if self._must_recall:  # Only events tell of the UEs that the metrics leave out.
            self._must_recall, past = False, SrsenbDecoder(self._pci)
            with contextlib.suppress(InputError):  # The file may be that of an earlier srsenb.
                past.feed(self._tail.earlier(KEPT_BYTES))
            self.decoder.carrier_ids = past.carrier_ids
        data, restarted = self._tail.read()
        if restarted:
            malformed, self.decoder = self.decoder.malformed, SrsenbDecoder(self._pci)
            self.decoder.malformed = malformed
            self._on_restart()
        refuse_csv(self._report, self._tail.head)
        return self.decoder.feed(data)


def _check_owner(report: Path, console: Path) -> None:
    """Refuse a report in a public folder, such as /tmp, if a user other than srsenb's may have planted it."""
    with contextlib.suppress(FileNotFoundError):
        owner = report.lstat().st_uid
        public = report.parent.stat().st_mode & stat.S_IWOTH
        if public and owner not in {*trusted_uids(None), console.stat().st_uid}:
            raise RanwattError(
                f"any user could have made {report}, and it belongs to user {owner}, who does not own the "
                f"console. Use a private folder, or list srsenb's user in {TRUSTED_USERS}"
            )
