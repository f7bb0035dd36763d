"""Measures an unmodified srsenb's subframe processing times, by timing its PHY worker threads."""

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
"""srsenb must send a subframe 3 ms after receiving the one it answers. 1 ms is left for the radio link."""
_WORKER: Final = re.compile(rb"(NR-)?WORKER\d+\n")
_LOCK_WAIT_NS: Final = 50_000
"""A worker's sleep shorter than this is a wait on a lock within a subframe, and not the subframe's end."""


class SrsenbWorkers:
    """Times the PHY worker threads of a running srsenb. Each busy span of a worker counts as one subframe.

    A span includes handing the samples to the radio, so it is a little long, but a long wait on a lock splits
    it. Uprobes would be exact, at twice the cost to srsenb.

    :raises RanwattError: if srsenb has no workers yet, or this user may not time them.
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
        """Return each finished subframe's time, and the oldest unfinished one's, as shares of the deadline.

        :raises RecordsLost: if the kernel dropped records, so that some subframes were not timed.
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
    """Return the thread ids of srsenb's PHY workers, each with whether it serves an NR carrier."""
    found = {}
    with suppress(FileNotFoundError, ProcessLookupError):
        for task in Path(f"/proc/{pid}/task").iterdir():
            with suppress(FileNotFoundError, ProcessLookupError):
                if match := _WORKER.fullmatch((task / "comm").read_bytes()):
                    found[int(task.name)] = bool(match[1])
    return found
