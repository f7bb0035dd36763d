"""Runs the cells' answers one after another, in rounds, beside the event loop."""

import asyncio
import concurrent.futures
import time
from collections import deque
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Final, Generic, TypeVar

from ranwatt_common.errors import RanwattError

_ROUND_S: Final = 0.02
"""No answer is begun later in a round than this, since the loop is held meanwhile."""
_PATIENCE_S: Final = 0.05
T = TypeVar("T")


class Decider(Generic[T]):
    """Holds the event loop while a round runs, unless one answer takes long.

    NumPy lets go of the interpreter at many small steps. A loop that ran meanwhile would snatch it at each,
    and a report would cost a third more. The thread is there so that a slow policy can be left behind.

    :param on_round: is called as each round begins.
    """

    def __init__(self, on_round: Callable[[], None]) -> None:
        self._on_round = on_round
        self._thread = ThreadPoolExecutor(1, "decider")
        self._jobs: deque[tuple[Callable[[], T], asyncio.Future[T]]] = deque()
        self._done: deque[tuple[T | Exception, asyncio.Future[T]]] = deque()

    def run(self, work: Callable[[], T]) -> asyncio.Future[T]:
        loop = asyncio.get_running_loop()
        if not self._jobs:
            loop.call_soon(self._round)
        self._jobs.append((work, answer := loop.create_future()))
        return answer

    def _round(self) -> None:
        self._on_round()
        loop, working = asyncio.get_running_loop(), self._thread.submit(self._work)
        if concurrent.futures.wait([working], _ROUND_S + _PATIENCE_S).not_done and not working.cancel():
            working.add_done_callback(lambda _: loop.call_soon_threadsafe(self._deliver))
            self._thread.shutdown(wait=False)
            self._thread = ThreadPoolExecutor(1, "decider")
        self._deliver()
        if self._jobs:
            loop.call_soon(self._round)

    def _work(self) -> None:
        end_s = time.monotonic() + _ROUND_S
        while time.monotonic() < end_s and self._jobs:
            work, answer = self._jobs.popleft()
            try:
                self._done.append((work(), answer))
            except RanwattError as error:
                self._done.append((error, answer))
            except BaseException as error:  # A future takes neither SystemExit nor StopIteration.
                failure = RuntimeError("a report could not be answered")
                failure.__cause__ = error
                self._done.append((failure, answer))

    def _deliver(self) -> None:
        while self._done:
            outcome, answer = self._done.popleft()
            if answer.cancelled():  # Its stream has ended meanwhile.
                continue
            if isinstance(outcome, Exception):
                answer.set_exception(outcome)
            else:
                answer.set_result(outcome)
