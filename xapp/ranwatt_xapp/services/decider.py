"""Runs the cells' answers one after another, in rounds, beside the event loop."""

import asyncio
import concurrent.futures
import time
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Final, Generic, NamedTuple, TypeVar

_ROUND_S: Final = 0.02
"""How long the loop is held for a round, and how long a fleet's reports gather for the next."""
_PATIENCE_S: Final = 0.05
T = TypeVar("T")


class _Job(NamedTuple, Generic[T]):
    work: Callable[[], T]
    started: asyncio.Future[Future[T]]


class Decider(Generic[T]):
    """Holds the event loop while a round runs, unless one answer takes long.

    NumPy lets go of the interpreter at many small steps. A loop that ran meanwhile would snatch it at each,
    and a report would cost a third more. The thread is there so that a slow policy can be left behind.

    :param rate_hz: gives the reports that come in a second. Several in one round share its wake-ups and find
        the caches warm, so if that many are due, a round waits for them.
    """

    def __init__(self, rate_hz: Callable[[], float]) -> None:
        self._rate_hz = rate_hz
        self._thread = ThreadPoolExecutor(1, "decider")
        self._jobs: list[_Job[T]] = []
        self._began_s = 0.0

    async def run(self, work: Callable[[], T]) -> T:
        job = _Job(work, asyncio.get_running_loop().create_future())
        if not self._jobs:
            self._schedule()
        self._jobs.append(job)
        result: Future[T] = await job.started
        return result.result() if result.done() else await asyncio.wrap_future(result)

    def _schedule(self) -> None:
        wait_s = self._began_s + _ROUND_S - time.monotonic() if self._rate_hz() * _ROUND_S > 2 else 0
        asyncio.get_running_loop().call_later(max(wait_s, 0), self._round)

    def _round(self) -> None:
        self._began_s = time.monotonic()
        queued = [(job, self._thread.submit(job.work)) for job in self._jobs]
        concurrent.futures.wait([queued[-1][1]], _ROUND_S)
        # From the back, so that those left for the next round are the last.
        self._jobs = [job for job, result in reversed(queued) if result.cancel()][::-1]
        ran = queued[: len(queued) - len(self._jobs)]
        if concurrent.futures.wait([result for _, result in ran], _PATIENCE_S).not_done:
            self._thread.shutdown(wait=False)
            self._thread = ThreadPoolExecutor(1, "decider")
        for job, result in ran:
            if not job.started.cancelled():  # Its stream may have ended meanwhile.
                job.started.set_result(result)
        if self._jobs:
            self._schedule()
