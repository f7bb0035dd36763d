"""The cycles of a program that marks none: a function's spans, or its threads' busy spells."""

import math
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from fnmatch import fnmatchcase
from functools import lru_cache
from pathlib import Path
from typing import Self

from pydantic import BaseModel, ConfigDict, Field, model_validator

from ranwatt_agent.linux.on_cpu import Span, ThreadBusySpans
from ranwatt_agent.linux.probes import FunctionSpans, Probe, probes
from ranwatt_agent.linux.ring import RecordsLost
from ranwatt_agent.linux.tasks import ThreadNames
from ranwatt_agent.profiler.counters.marks import MarksLostError
from ranwatt_common.config_file import validate


class Cycles(BaseModel):
    """What counts as a cycle."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    function: str | None = None
    until: str | None = None  # The function whose entry ends a span. By default it ends on return.
    library: str | None = None  # The file that holds them, if not the program.
    spells: bool = False
    pause_s: float = Field(default=0, ge=0)  # A shorter sleep does not end a spell.
    threads: str = "*"  # A shell pattern for their names.

    @model_validator(mode="after")
    def _check(self) -> Self:
        if bool(self.function) == self.spells:
            raise ValueError("cycles are either a function's spans or spells: give one of the two")
        if (self.spells and (self.until or self.library)) or (self.function and self.pause_s):
            raise ValueError("until and library go with a function, and a pause with spells")
        return self

    @classmethod
    def of(cls, **options: object) -> Self | None:
        """Return what a command line asks for, or None for the workload's own marks."""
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
    """A large program's symbols take longer to search than a short run takes."""
    return probes(path, function, until)


class ThreadCycles:
    """A thread is timed from the first sample at which it is seen."""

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
            spans += _last_spell(timer := self._timers.pop(tid))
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
        return [span for timer in self._timers.values() for span in _last_spell(timer)]

    def close(self) -> None:
        while self._timers:
            self._timers.popitem()[1].close()


def _last_spell(timer: FunctionSpans | ThreadBusySpans) -> list[Span]:
    """A spell is reported when the next begins, so stand in for a wake-up that will not come."""
    return timer.feed([(0, time.monotonic_ns() + 2**62)]) if isinstance(timer, ThreadBusySpans) else []
