"""Samples the perf counters of a command or a running process at a fixed interval."""

import errno
import os
import select
import signal
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Final, NamedTuple, Protocol

import numpy as np

from ranwatt_agent.linux.events import Event
from ranwatt_agent.linux.perf import IntervalCounts
from ranwatt_agent.profiler.counters.breakdown import Breakdown, BreakdownCounters
from ranwatt_agent.profiler.counters.cycles import Cycles, ThreadCycles
from ranwatt_agent.profiler.counters.energy import Joules
from ranwatt_agent.profiler.counters.launch import check_command, launch, release
from ranwatt_agent.profiler.counters.marks import VARIABLE, Marks, MarksLostError, new_ring, ring_of
from ranwatt_agent.profiles import Run
from ranwatt_common.errors import InputError, RanwattError

MIN_INTERVAL_S, MAX_INTERVAL_S = 0.001, 1.0
MAX_SAMPLES: Final = 1_000_000
Place = Callable[[int], None]
"""A function that applies an allocation to a process, given its id, before the process starts its work."""


class RunFailedError(RanwattError):
    """One run gave no usable data. The campaign goes on with the next run."""


class ProcessEndedError(RanwattError):
    """The running process that was being sampled has ended."""


class RunTimedOutError(RunFailedError):
    """A run was still going at its time limit."""


@dataclass(frozen=True)
class Sampling:
    """The events to count in a run, the sampling interval, and the run's time limit."""

    events: tuple[Event, ...]
    interval_s: float = 0.01
    timeout_s: float = 600.0  # A command that runs for longer has failed. Unused if duration_s is set.
    duration_s: float | None = None  # If set, each run is stopped after this long, and counts as a success.
    folder: Path = Path()  # Where commands run.
    breakdown: Breakdown = field(default_factory=Breakdown)
    powercap: Path | None = None  # The powercap folder in sysfs, for RAPL's energy.
    cycles: Cycles | None = None  # None: the workload's own marks.

    def __post_init__(self) -> None:
        if not MIN_INTERVAL_S <= self.interval_s <= MAX_INTERVAL_S:
            raise InputError(f"the interval must be from 1 ms to 1 s, not {self.interval_s:g} s")
        if not 0 < self.limit_s <= MAX_SAMPLES * self.interval_s:
            raise InputError(f"a run must last more than 0 s, and at most {MAX_SAMPLES:,} intervals")

    @property
    def limit_s(self) -> float:
        return self.timeout_s if self.duration_s is None else self.duration_s


class CounterSample(NamedTuple):
    """The counts and finished cycles since the previous sample. Times are on the monotonic clock."""

    time_ns: int
    interval: IntervalCounts
    cycles_ns: list[tuple[int, int]]  # Each cycle's begin and end.


class Runner(Protocol):
    """The interface through which a campaign runs programs, on the real host or a simulated one."""

    def check(self, command: Sequence[str], sampling: Sampling) -> None:
        """Raise now if the command could never be run, or its events never counted."""

    def run(self, command: Sequence[str], sampling: Sampling, place: Place, stop: threading.Event) -> Run:
        """Run a command once. If ``stop`` is set, return early with what was sampled."""

    def background(
        self, command: Sequence[str], folder: Path, place: Place
    ) -> AbstractContextManager[Callable[[], bool]]:
        """Start a co-runner, whose events are not counted. Yield a function that says if it still runs."""


class PerfRunner:
    """Runs real processes under real counters."""

    def check(self, command: Sequence[str], sampling: Sampling) -> None:
        check_command(command, sampling.folder)
        with BreakdownCounters(sampling.events, sampling.breakdown) as counters:
            counters.follow_exec(0)

    def run(self, command: Sequence[str], sampling: Sampling, place: Place, stop: threading.Event) -> Run:
        folder, timing = sampling.folder, sampling.cycles
        program = check_command(command, folder)
        with (
            new_ring() as marks,
            launch(command, folder, {VARIABLE: marks.path}) as process,
            BreakdownCounters(sampling.events, sampling.breakdown) as counters,
            exit_of(process.pid) as ended,
            timing.follow(process.pid, program, folder) if timing else nullcontext(marks) as cycles,
        ):
            place(process.pid)
            counters.follow_exec(process.pid)
            start_ns = time.monotonic_ns()
            release(process)
            run = CountedProcess(counters, cycles, ended).record(start_ns, sampling, stop)
            status = process.poll()
        if status is None and sampling.duration_s is None and not stop.is_set():
            raise RunTimedOutError(f"still running after {sampling.timeout_s:g} s")
        if status:
            raise RunFailedError(f"exit status {status}" if status > 0 else str(signal.strsignal(-status)))
        return run

    @contextmanager
    def background(self, command: Sequence[str], folder: Path, place: Place) -> Iterator[Callable[[], bool]]:
        with launch(command, folder, {}) as process:
            place(process.pid)
            release(process)
            yield lambda: process.poll() is None


@contextmanager
def exit_of(pid: int) -> Iterator[Callable[[float], bool]]:
    """Yield a function that waits up to a timeout in seconds for a process to end, and says if it did."""
    try:
        descriptor = os.pidfd_open(pid)
    except OSError as error:
        if error.errno in (errno.ESRCH, errno.EINVAL, errno.ENOENT):
            raise InputError(f"there is no process {pid}") from None
        raise
    try:
        yield lambda timeout_s: bool(select.select([descriptor], [], [], max(timeout_s, 0.0))[0])
    finally:
        os.close(descriptor)


@dataclass(frozen=True)
class CountedProcess:
    """A running process with open perf counters, and the source of its cycle times."""

    counters: BreakdownCounters
    marks: Marks | ThreadCycles | None
    ended: Callable[[float], bool]

    def samples(self, start_ns: int, interval_s: float, stop: threading.Event) -> Iterator[CounterSample]:
        """Yield a sample every ``interval_s`` until the process ends or ``stop`` is set, without drift."""
        step_ns = round(interval_s * 1e9)
        now_ns, over = start_ns, False
        while not over:
            # After a late wake-up, skip a deadline that would leave less than half an interval.
            due_ns = start_ns + ((now_ns - start_ns + step_ns // 2) // step_ns + 1) * step_ns
            over = self.ended((due_ns - time.monotonic_ns()) / 1e9) or stop.is_set()
            interval = self.counters.interval()
            now_ns = time.monotonic_ns()
            yield CounterSample(now_ns, interval, self.marks.drain() if self.marks else [])

    def restart(self) -> int:
        """Discard the counts and cycles so far, and return the monotonic time in nanoseconds."""
        self.counters.interval()
        if self.marks:
            self.marks.skip()
        return time.monotonic_ns()

    def window(self, sampling: Sampling, stop: threading.Event, since_ns: int) -> Run:
        """Record the next window of a running process as a run, with the cycles begun since ``since_ns``."""
        if self.ended(0):
            raise ProcessEndedError("the process has ended")
        return self.record(self.restart(), sampling, stop, since_ns)

    def record(
        self, start_ns: int, sampling: Sampling, stop: threading.Event, since_ns: int | None = None
    ) -> Run:
        """Record one run: sample until the process ends, ``stop`` is set or the time limit is reached.

        The run gets the cycles that end during it, and began after ``since_ns`` (by default, its start).
        Consecutive windows must share a ``since_ns``, or the slow cycles that straddle two are lost.
        """
        end_ns = start_ns + round(sampling.limit_s * 1e9)
        samples, joules = [], Joules(sampling.powercap)
        try:
            for sample in self.samples(start_ns, sampling.interval_s, stop):
                samples.append(sample)
                if sample.time_ns >= end_ns:
                    break
                joules.poll()
        except MarksLostError as error:
            raise RunFailedError(str(error)) from None
        energy_j = joules.total_j()
        if missing := self.counters.missing_thread():
            raise RunFailedError(missing)
        unfinished_s = self.marks.unfinished_s(samples[-1].time_ns) if self.marks else np.nan
        if self.marks and since_ns is None:
            samples[-1].cycles_ns.extend(self.marks.finish())
        run = _assemble(samples, start_ns, start_ns if since_ns is None else since_ns)
        return replace(run, energy_j=energy_j, unfinished_s=unfinished_s)


@contextmanager
def watch(pid: int, sampling: Sampling) -> Iterator[CountedProcess]:
    """Open perf counters on a running process, including its threads and descendants."""
    with exit_of(pid) as ended, BreakdownCounters(sampling.events, sampling.breakdown) as counters:
        counters.follow(pid)
        program, timing = Path(f"/proc/{pid}/exe"), sampling.cycles
        with timing.follow(pid, program, sampling.folder) if timing else ring_of(pid) as marks:
            yield CountedProcess(counters, marks, ended)


def _assemble(samples: list[CounterSample], start_ns: int, since_ns: int) -> Run:
    counts = np.array([sample.interval.counts for sample in samples])
    if np.isnan(counts).any() and not np.nansum(counts):
        raise RunFailedError(
            "the counters never ran: count fewer events, or free the PMU (sysctl kernel.nmi_watchdog=0)"
        )
    cycles_ns = [cycle for sample in samples for cycle in sample.cycles_ns]
    earliest_ns, latest_ns = since_ns - 10**9, time.monotonic_ns()
    if not all(max(begin_ns, earliest_ns) <= end_ns <= latest_ns for begin_ns, end_ns in cycles_ns):
        raise RunFailedError("a cycle's marks are out of order, or not taken from ranwatt_now_ns()")
    cycles_ns = sorted((cycle for cycle in cycles_ns if cycle[0] >= since_ns), key=lambda cycle: cycle[1])
    return Run(
        name="",
        time_s=np.array([sample.time_ns - start_ns for sample in samples]) / 1e9,
        counts=counts,
        running_ratio=np.array([sample.interval.running for sample in samples]),
        cycles_s=(np.array(cycles_ns, dtype=np.int64).reshape(-1, 2) - start_ns) / 1e9,
    )
