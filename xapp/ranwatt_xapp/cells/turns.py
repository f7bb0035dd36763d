"""Lets threads compute one after another.

Python runs one thread at a time anyway. Threads that are left to interleave all finish late, and starve those
that serve the network and the store.
"""

import contextlib
import threading
from collections.abc import Iterator


class Turns:
    """A queue in which nobody waits longer than ``patience_s`` for the one ahead, should that be stuck."""

    def __init__(self, patience_s: float) -> None:
        self._patience_s = patience_s
        self._queue = threading.Lock()
        self._ahead = threading.Lock()

    @contextlib.contextmanager
    def take(self) -> Iterator[None]:
        mine = threading.Lock()
        with mine:
            with self._queue:
                self._ahead.acquire(timeout=self._patience_s)
                self._ahead = mine
            yield
