"""A thread's busy spells, from its context switches. The program needs no symbols and is not touched."""

from collections.abc import Iterable

from ranwatt_agent.linux.ring import SWITCH, SWITCHES, RecordsLost, Ring

Span = tuple[int, int]
"""``(begin_ns, end_ns)`` on the monotonic clock."""
_OUT, _PREEMPTED = 1 << 13, 1 << 14


class BusySpanFinder:
    """Turns switches into spells. One runs from a wake-up to the next sleep, through any preemption.

    :param pause_ns: a sleep shorter than this, as on a lock, does not end a spell.
    """

    def __init__(self, pause_ns: int = 0) -> None:
        self._pause_ns = pause_ns
        self.forget()

    def forget(self) -> None:
        """Start again from the thread's next sleep."""
        self._begin_ns: int | None = None
        self._asleep_ns: int | None = None

    @property
    def busy_since_ns(self) -> int | None:
        """When the spell that is under way began."""
        return self._begin_ns if self._asleep_ns is None else None

    def feed(self, switches: Iterable[tuple[int, int]]) -> list[Span]:
        """Take ``(misc, time_ns)`` of each record. A spell is returned once the next has begun."""
        spans = []
        for misc, time_ns in switches:
            if misc & _OUT:
                if not misc & _PREEMPTED:
                    self._asleep_ns = time_ns
            elif self._asleep_ns is not None:
                if time_ns - self._asleep_ns >= self._pause_ns:
                    if self._begin_ns is not None:
                        spans.append((self._begin_ns, self._asleep_ns))
                    self._begin_ns = time_ns
                self._asleep_ns = None
        return spans


class ThreadBusySpans(BusySpanFinder):
    """The spells of a live thread. One that polls, and never sleeps, has none."""

    def __init__(self, tid: int, pause_ns: int = 0) -> None:
        super().__init__(pause_ns)
        self._ring = Ring(tid, SWITCHES)

    def drain(self) -> list[Span]:
        """Return the spells that have ended since the last call.

        :raises RecordsLost: if some went untimed. The next call starts afresh.
        """
        try:
            records = self._ring.drain()
        except RecordsLost:
            self.forget()
            raise
        return self.feed((misc, time_ns) for kind, misc, _, time_ns, _ in records if kind == SWITCH)

    def close(self) -> None:
        self._ring.close()
