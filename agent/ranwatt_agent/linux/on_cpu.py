"""Times a thread's on-CPU intervals from its context switches. The program needs no symbols or changes."""

from collections.abc import Iterable

from ranwatt_agent.linux.ring import SWITCH, SWITCHES, RecordsLost, Ring

Span = tuple[int, int]
"""A time interval, ``(begin_ns, end_ns)`` on the monotonic clock."""
_OUT, _PREEMPTED = 1 << 13, 1 << 14


class BusySpanFinder:
    """Turns a thread's context switches into busy spans, each from a wake-up to the next sleep.

    :param pause_ns: a sleep shorter than this, as on a lock, does not end a span. Nor does preemption.
    """

    def __init__(self, pause_ns: int = 0) -> None:
        self._pause_ns = pause_ns
        self.forget()

    def forget(self) -> None:
        """Discard the unfinished span. Timing resumes after the thread's next sleep."""
        self._begin_ns: int | None = None
        self._asleep_ns: int | None = None

    @property
    def busy_since_ns(self) -> int | None:
        """The start of the unfinished span, or ``None`` if the thread is asleep or the start is unknown."""
        return self._begin_ns if self._asleep_ns is None else None

    def feed(self, switches: Iterable[tuple[int, int]]) -> list[Span]:
        """Take each context switch's ``(flags, time_ns)``. Return the spans that a wake-up has closed."""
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
    """Records the busy spans of a running thread. A thread that polls and never sleeps yields none."""

    def __init__(self, tid: int, pause_ns: int = 0) -> None:
        super().__init__(pause_ns)
        self._ring = Ring(tid, SWITCHES)

    def drain(self) -> list[Span]:
        """Return the busy spans that have ended since the last call.

        :raises RecordsLost: if the kernel dropped records. Timing resumes with the next call.
        """
        try:
            records = self._ring.drain()
        except RecordsLost:
            self.forget()
            raise
        return self.feed((misc, time_ns) for kind, misc, _, time_ns, _ in records if kind == SWITCH)

    def close(self) -> None:
        self._ring.close()
