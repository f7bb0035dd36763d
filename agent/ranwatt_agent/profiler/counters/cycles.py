"""Times the cycles of an unmodified program: calls of a function, or its threads' on-CPU intervals."""

import math
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from fnmatch import fnmatchcase
from functools import lru_cache
from pathlib import Path
from typing import Self

from pydantic import Field, model_validator

from ranwatt_agent.linux.on_cpu import Span, ThreadBusySpans
from ranwatt_agent.linux.probes import FunctionSpans, Probe, probes
from ranwatt_agent.linux.ring import RecordsLost
from ranwatt_agent.linux.tasks import ThreadNames
from ranwatt_agent.profiler.counters.marks import MarksLostError
from ranwatt_common.config_file import SettingsTable, validate


class Cycles(SettingsTable):
    """The definition of a cycle in an unmodified program: a function call, or an on-CPU interval."""

    function: str | None = None
    until: str | None = None  # The function whose entry ends a span. By default it ends on return.
    library: str | None = None  # The shared library that holds these functions, if the program does not.
    spells: bool = False  # Whether a cycle is a thread's on-CPU interval, from waking to sleeping.
    pause_s: float = Field(default=0, ge=0)  # A shorter sleep does not end an on-CPU interval.
    threads: str = "*"  # A shell pattern for the names of the threads to time.

    @model_validator(mode="after")
    def _check(self) -> Self:
        if bool(self.function) == self.spells:
            raise ValueError(
                "a cycle is a function call or an on-CPU interval: give either function or spells"
            )
        if (self.spells and (self.until or self.library)) or (self.function and self.pause_s):
            raise ValueError("until and library go with a function, and a pause with spells")
        return self

    @classmethod
    def of(cls, **options: object) -> Self | None:
        """Build the definition from command-line options. Return None if none was given."""
        given = {name: value for name, value in options.items() if value}
        return validate(cls, given, "") if given else None

    @contextmanager
    def follow(self, pid: int, program: Path, folder: Path) -> Iterator["ThreadCycles"]:
        """Time the threads of a process that runs, or is about to run, ``program``."""
        path = (folder / self.library if self.library else program).absolute()
        ends = _probes(path, path.stat().st_ctime_ns, self.function, self.until) if self.function else None
        spans = ThreadCycles(self, pid, ends)
        try:
            spans.skip()
            yield spans
        finally:
            spans.close()


@lru_cache(1)
def _probes(path: Path, changed_ns: int, function: str, until: str | None) -> tuple[Probe, Probe]:
    """Find the uprobe offsets for a cycle's start and end. Cached, since searching symbols is slow."""
    return probes(path, function, until)


class ThreadCycles:
    """Times the cycles of a process's threads. Each thread is timed from the sample that first sees it."""

    def __init__(self, cycles: Cycles, pid: int, ends: tuple[Probe, Probe] | None) -> None:
        self._cycles, self._ends, self._threads = cycles, ends, ThreadNames(pid)
        self._timers: dict[int, FunctionSpans | ThreadBusySpans] = {}

    def drain(self) -> list[Span]:
        living = self._threads.scan()  # First, so that a thread that has gone has left all its records.
        try:
            spans = [span for timer in self._timers.values() for span in timer.drain()]
        except RecordsLost:
            raise MarksLostError("too many cycles came between two samples: lower --interval") from None
        for tid in self._timers.keys() - living:
            spans += _last_interval(timer := self._timers.pop(tid))
            timer.close()
        for tid in living - self._timers.keys():
            if fnmatchcase(self._threads.names[tid], self._cycles.threads):
                with suppress(ProcessLookupError):
                    pause_ns = round(self._cycles.pause_s * 1e9)
                    self._timers[tid] = (
                        FunctionSpans(tid, *self._ends) if self._ends else ThreadBusySpans(tid, pause_ns)
                    )
        return spans

    def skip(self) -> None:
        with suppress(MarksLostError):
            self.drain()

    def unfinished_s(self, now_ns: int) -> float:
        begun_ns = min((timer.busy_since_ns or math.inf for timer in self._timers.values()), default=math.inf)
        return max(0.0, (now_ns - begun_ns) / 1e9)

    def finish(self) -> list[Span]:
        return [span for timer in self._timers.values() for span in _last_interval(timer)]

    def close(self) -> None:
        while self._timers:
            self._timers.popitem()[1].close()


def _last_interval(timer: FunctionSpans | ThreadBusySpans) -> list[Span]:
    """Return a thread's last finished on-CPU interval, which the timer holds until the next wake-up."""
    return timer.feed([(0, time.monotonic_ns() + 2**62)]) if isinstance(timer, ThreadBusySpans) else []
