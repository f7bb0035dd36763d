"""Joins the counts that a hybrid or big.LITTLE CPU splits over its types of core.

perf opens an event once for each type of core p, as in ``cpu_core/cycles/`` and ``cpu_atom/cycles/``. When it
follows a program, each counter runs only for the share s_p of the time that the program spends on that type.
perf takes this for multiplexing, and prints c_p = n_p / s_p for the n_p events counted. So the program had

    n = Σ c_p·s_p / S,        S = Σ s_p

events, where S < 1 is true multiplexing. When perf watches whole CPUs, every type's counters run all the
time, and n = Σ c_p.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from statistics import fmean
from typing import Final, Self

from ranwatt_agent.profiles.perf_lines import NOT_COUNTED, NOT_SUPPORTED, PerfReading

_ON_CORE_TYPE: Final = re.compile(
    r"(?P<pmu>cpu_(?:core|atom|lowpower)|armv\d\w+|apple_\w+_pmu)/(?P<name>.+)/(?P<modifiers>\w*)(?P<cgroup>@.*)?"
)
_CPUS: Final = re.compile(r"(CPU|[SN])?\d+(-[A-Z]\w+)*")
_WHOLE_TIME: Final = 0.98
"""Running shares with at least this sum mean no multiplexing. The remainder is lost in core migrations."""


def is_cpu_scope(scope: str) -> bool:
    """Return whether the scope of a perf reading names a CPU or a group of CPUs, and not a thread."""
    return _CPUS.fullmatch(scope) is not None


@dataclass(frozen=True, slots=True)
class CoreTypes:
    """How one recording's events are split over types of core."""

    split: frozenset[str]
    """The events that more than one type of core counts."""
    whole_cpus: bool
    """Whether perf watched CPUs, and did not follow a program."""

    @classmethod
    def of(cls, intervals: Iterable[Sequence[PerfReading]]) -> Self:
        pmus: defaultdict[str, set[str]] = defaultdict(set)
        whole_cpus = False
        for readings in intervals:
            groups = _by_event(readings)
            if not (groups or pmus):  # perf lists the events in the first interval, so this CPU has one type.
                break
            events = {reading.event for reading in readings}
            whole_cpus |= "cpu-clock" in events and "task-clock" not in events
            for (scope, event, _), group in groups.items():
                pmus[event].update(group)
                whole_cpus |= is_cpu_scope(scope) or sum(map(_share, group.values())) > 1 / _WHOLE_TIME
        return cls(frozenset(event for event in pmus if len(pmus[event]) > 1), whole_cpus)

    def join(self, readings: Sequence[PerfReading]) -> Iterator[PerfReading]:
        """Yield one interval's readings, with each split event as one reading under its plain name."""
        groups = _by_event(readings) if self.split else {}
        time_on: defaultdict[tuple[str, str], list[float]] = defaultdict(list)
        for (scope, event, _), group in groups.items():
            if event in self.split and (total := sum(map(_share, group.values()))):
                for pmu, reading in group.items():
                    time_on[scope, pmu].append(_share(reading) / total)

        results: dict[int, PerfReading | None] = {}
        for (scope, event, _), group in groups.items():
            (pmu, first), *others = group.items()
            if event in self.split:
                results[id(first)] = replace(self._joined(list(group.values())), event=event)
                results |= {id(other): None for _, other in others}
            elif not self.whole_cpus and time_on[scope, pmu]:
                results[id(first)] = _on_one_type(first, fmean(time_on[scope, pmu]))
        return filter(None, (results.get(id(reading), reading) for reading in readings))

    def _joined(self, parts: Sequence[PerfReading]) -> PerfReading:
        counts = [(part.value, _share(part)) for part in parts if isinstance(part.value, float)]
        missed = [
            part for part in parts if part.value == NOT_COUNTED and part.percent_running not in (100, None)
        ]
        if not counts or (self.whole_cpus and missed):
            return (missed or parts)[0]
        if self.whole_cpus:
            least = min(share for _, share in counts)
            return replace(parts[0], value=sum(count for count, _ in counts), percent_running=100 * least)
        total = sum(share for _, share in counts)
        if not total:  # Each share was rounded to 0.00 %.
            return replace(parts[0], value=NOT_COUNTED, percent_running=0.0)
        running = 1.0 if total >= _WHOLE_TIME else total
        value = sum(count * share for count, share in counts) / running
        return replace(parts[0], value=value, percent_running=100 * running)


def _on_one_type(reading: PerfReading, time_share: float) -> PerfReading:
    """Undo perf's scaling of an event that only one core type has, given the time share on that type."""
    if not time_share:
        return replace(reading, value=0.0, percent_running=100.0)
    if not isinstance(reading.value, float):
        return reading
    running = min(_share(reading) / time_share, 1.0)
    return replace(reading, value=reading.value * time_share, percent_running=100 * running)


def _share(reading: PerfReading) -> float:
    """Return the share of the time for which a counter ran. In plain output, perf leaves out 100 %."""
    if not isinstance(reading.value, float):
        return 0.0
    return 1.0 if reading.percent_running is None else reading.percent_running / 100


def _by_event(readings: Iterable[PerfReading]) -> dict[tuple[str, str, int], dict[str, PerfReading]]:
    """Group per-core-type readings by (scope, event name, repeat number), and then by core type."""
    listings: Counter[tuple[str, str]] = Counter()
    groups: dict[tuple[str, str, int], dict[str, PerfReading]] = {}
    for reading in readings:
        if reading.value != NOT_SUPPORTED and (match := _ON_CORE_TYPE.fullmatch(reading.event)):
            listings[reading.scope, reading.event] += 1
            event = ":".join(filter(None, match.group("name", "modifiers"))) + (match["cgroup"] or "")
            key = reading.scope, event, listings[reading.scope, reading.event]
            groups.setdefault(key, {})[match["pmu"]] = reading
    return groups
