"""Keeps srsenb's files small and private for as long as it runs, with or without a node.

srsenb never rotates its report, and writes on at its own offset if the file is truncated. So the report's
old blocks are freed in place: the file's length grows, but its disk usage does not.

This file is run on its own, and imports only the standard library so that it stays small in memory.
"""

import contextlib
import fcntl
import mmap
import os
import select
import stat
import sys
from pathlib import Path
from typing import IO, Final

KEPT_BYTES: Final = 4 << 20
_INTERVAL_MS: Final = 1000


def open_console(console: Path) -> IO[bytes]:
    """Open srsenb's console FIFO for writing. Raises ``OSError`` if srsenb is not reading it."""
    return os.fdopen(os.open(console, os.O_WRONLY | os.O_NONBLOCK), "wb")


def trim(console: Path, report: Path, output: Path | None = None) -> None:
    """Trim srsenb's files each second until srsenb ends. Return at once if another process does so.

    :param output: the file that srsenb prints to. srsenb appends to it, so it is simply truncated.
    """
    with contextlib.suppress(OSError), open_console(console) as fifo:
        fcntl.flock(fifo, fcntl.LOCK_EX | fcntl.LOCK_NB)
        unread = select.poll()
        unread.register(fifo, select.POLLERR)
        while True:
            with contextlib.suppress(OSError):  # The node and `doctor` report what cannot be done.
                _make_private(report)
            with contextlib.suppress(OSError):
                _free_old_blocks(report)
            with contextlib.suppress(OSError):
                if output and output.stat().st_size > 2 * KEPT_BYTES:
                    os.truncate(output, 0)
            if unread.poll(_INTERVAL_MS):
                return


def _make_private(path: Path) -> None:
    """Make a file owner-only if all users have access. Group access alone stays: the node may need it."""
    if path.is_file() and path.stat().st_mode & stat.S_IRWXO:
        path.chmod(0o600)


def _free_old_blocks(path: Path) -> None:
    """Free a report's disk blocks, except its last ``KEPT_BYTES`` and the first page, which identifies it."""
    with path.open("r+b") as file:
        status = os.fstat(file.fileno())
        end = (status.st_size - KEPT_BYTES) // mmap.PAGESIZE * mmap.PAGESIZE
        if 512 * status.st_blocks > 2 * KEPT_BYTES and end > mmap.PAGESIZE:
            with mmap.mmap(file.fileno(), end) as pages:
                pages.madvise(mmap.MADV_REMOVE, mmap.PAGESIZE)


if __name__ == "__main__":
    trim(*map(Path, sys.argv[1:]))
