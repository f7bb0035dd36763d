"""Counts events for single threads and CPUs, in addition to the program's totals."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from ranwatt_agent.linux.events import Event
from ranwatt_agent.linux.perf import Counters, IntervalCounts
from ranwatt_agent.linux.tasks import ThreadNames
from ranwatt_common.errors import InputError
from ranwatt_common.tables.reader import column_name


@dataclass(frozen=True)
class Breakdown:
    """The threads and CPUs whose counts get their own columns in a profile."""

    threads: tuple[str, ...] = ()  # A name stands for all threads of that name, and N for the Nth to start.
    cpus: tuple[int, ...] = ()

    def __post_init__(self) -> None:
        if len({*map(column_name, self.threads), ""}) <= len(self.threads):
            raise InputError(
                "each thread needs a name of its own, or its number in order of starting, from 0"
            )

    def columns(self, events: Sequence[Event]) -> tuple[str, ...]:
        parts = [
            "",
            *(f"_thread_{column_name(name)}" for name in self.threads),
            *(f"_cpu_{n}" for n in self.cpus),
        ]
        return tuple(event.column + part for part in parts for event in events)


class BreakdownCounters(Counters):
    """Perf counters for a whole program and for chosen threads and CPUs, ordered as `Breakdown.columns`."""

    def __init__(self, events: Sequence[Event], breakdown: Breakdown) -> None:
        super().__init__(events)
        self._wanted = breakdown.threads
        self._cpus = [Counters(events, cpu=cpu) for cpu in breakdown.cpus]
        self._threads: dict[int, Counters] = {}
        self._seen = ThreadNames(0)

    def close(self) -> None:
        super().close()
        for counters in (*self._cpus, *self._threads.values()):
            counters.close()
        self._threads.clear()

    def follow_exec(self, pid: int) -> None:
        super().follow_exec(pid)
        for counters in self._cpus:
            counters.follow_exec(pid)
        self._seen = ThreadNames(pid)
        if self._wanted:  # The first thread does not have its name yet.
            self._threads[pid] = Counters(self._events, inherit=False)
            self._threads[pid].follow_exec(pid)

    def follow(self, pid: int) -> None:
        super().follow(pid)
        for counters in self._cpus:
            counters.follow(pid)
        self._seen = ThreadNames(pid)
        self._find_threads()

    def interval(self) -> IntervalCounts:
        total = super().interval()
        if not (self._wanted or self._cpus):
            return total
        by_cpu = [counters.interval().counts for counters in self._cpus]
        by_thread = {tid: counters.interval().counts for tid, counters in self._threads.items()}
        # What a thread did before it was found is unknown.
        by_thread |= {tid: [math.nan] * len(total.counts) for tid in self._find_threads()}
        counts = list(total.counts)
        for wanted in self._wanted:
            rows = [by_thread[tid] for tid in self._matches(wanted) if tid in by_thread]
            counts += [sum(row[index] for row in rows) for index in range(len(total.counts))]
        if total.running < 1:  # One CPU's times cannot tell a shared PMU from a thread that ran elsewhere.
            sums = [sum(column) for column in zip(*by_cpu, strict=True)]
            factors = [
                n / part if part else math.nan if n else 0
                for n, part in zip(total.counts, sums, strict=False)
            ]
            by_cpu = [[count * factor for count, factor in zip(row, factors, strict=True)] for row in by_cpu]
        return IntervalCounts(counts + [count for row in by_cpu for count in row], total.running)

    def missing_thread(self) -> str | None:
        """Return an error message if a thread that was asked for never appeared, or else None."""
        absent = [wanted for wanted in self._wanted if not self._matches(wanted)]
        return (
            f"there was no thread {absent[0]!r}, only {list(self._seen.names.values())}" if absent else None
        )

    def _matches(self, wanted: str) -> list[int]:
        return [
            tid
            for number, (tid, name) in enumerate(self._seen.names.items())
            if wanted in (name, str(number))
        ]

    def _find_threads(self) -> list[int]:
        """Start counting the requested threads that have newly appeared, and return their ids."""
        if not self._wanted:
            return []
        self._seen.scan()
        new = list({tid for wanted in self._wanted for tid in self._matches(wanted)} - self._threads.keys())
        for tid in new:
            self._threads[tid] = Counters(self._events, inherit=False)
            self._threads[tid].follow_thread(tid)
        return new
