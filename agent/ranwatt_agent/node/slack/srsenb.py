"""Slack from outside a stock srsenb, by timing its PHY workers."""

import os
import re
import time
from contextlib import ExitStack, closing, suppress
from pathlib import Path
from typing import Final

from ranwatt_agent.linux.on_cpu import ThreadBusySpans
from ranwatt_common.errors import RanwattError

SUBFRAME_US: Final = 1000.0
DEADLINE_US: Final = 2000.0
"""A subframe is sent 3 ms after the one that it answers has come in. A third is left for the radio's link."""
_WORKER: Final = re.compile(rb"(NR-)?WORKER\d+\n")
_LOCK_WAIT_NS: Final = 50_000
"""On a real srsenb this joins most split subframes, and is still far below the pause between two."""


class SrsenbWorkers:
    """The PHY workers of a running srsenb.

    A worker's busy spell stands for a subframe. It includes handing the samples to the radio, and so reads
    long, but a longer wait on a lock splits it. Uprobes would be exact, at twice the cost to the stack.

    :raises RanwattError: if it has no workers yet, or they may not be timed.
    """

    def __init__(self, pid: int, deadline_us: float | None = None) -> None:
        self._pid, self._tids = pid, _workers(pid)
        if not self._tids:
            raise RanwattError(f"process {pid} has no WORKER threads, as a running srsenb has")
        with ExitStack() as closer:
            self._timers = [
                closer.enter_context(closing(ThreadBusySpans(tid, _LOCK_WAIT_NS))) for tid in self._tids
            ]
            self._closer = closer.pop_all()
        # Workers take subframes in turn. Each must be done before its next, and needs a CPU to itself.
        cpus = set().union(*map(os.sched_getaffinity, self._tids))
        in_turn = min(len(cpus), sum(not nr for nr in self._tids.values()) or len(self._tids))
        self.deadline_us = deadline_us or min(DEADLINE_US, in_turn * SUBFRAME_US)

    def poll(self) -> tuple[list[float], float]:
        """Return the new subframes' times, and the longest under way so far, as shares of the deadline.

        :raises RecordsLost: if some went untimed.
        """
        now_ns, deadline_ns = time.monotonic_ns(), 1000 * self.deadline_us
        shares = [(end - begin) / deadline_ns for timer in self._timers for begin, end in timer.drain()]
        since_ns = min(timer.busy_since_ns or now_ns for timer in self._timers)
        return shares, max(now_ns - since_ns, 0) / deadline_ns

    def changed(self) -> bool:
        """Return whether workers have come or gone, as when srsenb starts or ends."""
        return _workers(self._pid) != self._tids

    def close(self) -> None:
        self._closer.close()


def _workers(pid: int) -> dict[int, bool]:
    """Return whether each worker serves an NR carrier."""
    found = {}
    with suppress(FileNotFoundError, ProcessLookupError):
        for task in Path(f"/proc/{pid}/task").iterdir():
            with suppress(FileNotFoundError, ProcessLookupError):
                if match := _WORKER.fullmatch((task / "comm").read_bytes()):
                    found[int(task.name)] = bool(match[1])
    return found
