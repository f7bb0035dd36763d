"""Keeps a launched srsenb's files small for as long as it runs, with or without a node.

srsenb never rotates its report, and writes on at its own offset if the file is truncated. So the report's
old blocks are freed in place: its length grows, and the room that it takes does not.

This file is run on its own, and imports only the standard library so that it stays small in memory.
"""

import contextlib
import fcntl
import mmap
import os
import select
import sys
from pathlib import Path
from typing import Final

KEPT_BYTES: Final = 4 << 20
_INTERVAL_MS: Final = 1000


def trim(console: Path, report: Path, output: Path) -> None:
    """Return once nothing reads the FIFO ``console``, or at once if another process does this job."""
    with contextlib.suppress(OSError), os.fdopen(os.open(console, os.O_WRONLY | os.O_NONBLOCK), "wb") as fifo:
        fcntl.flock(fifo, fcntl.LOCK_EX | fcntl.LOCK_NB)
        unread = select.poll()
        unread.register(fifo, select.POLLERR)
        complaint = None
        while not unread.poll(_INTERVAL_MS):
            try:
                if output.stat().st_size > 2 * KEPT_BYTES:
                    os.truncate(output, 0)  # That one is opened for appending.
                _free_old_blocks(report)
            except FileNotFoundError:
                pass
            except OSError as error:
                if complaint != (complaint := f"{report} cannot be kept small: {error}"):
                    print(complaint, flush=True)


def _free_old_blocks(path: Path) -> None:
    """The first page stays, because a node tells by it that srsenb has restarted."""
    with path.open("r+b") as file:
        status = os.fstat(file.fileno())
        end = (status.st_size - KEPT_BYTES) // mmap.PAGESIZE * mmap.PAGESIZE
        if 512 * status.st_blocks > 2 * KEPT_BYTES and end > mmap.PAGESIZE:
            with mmap.mmap(file.fileno(), end) as pages:
                pages.madvise(mmap.MADV_REMOVE, mmap.PAGESIZE)


if __name__ == "__main__":
    trim(*map(Path, sys.argv[1:]))
