"""Imports saved ``perf stat -I`` output as a profile."""

import csv
import logging
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby
from pathlib import Path

import numpy as np

from ranwatt_agent.profiles.perf_hybrid import CoreTypes, is_cpu_scope
from ranwatt_agent.profiles.perf_lines import NOT_COUNTED, PerfReading, is_metrics_only, parse_line
from ranwatt_agent.profiles.profile import Profile, Run, numbered_order
from ranwatt_common.errors import InputError
from ranwatt_common.tables.reader import MAX_BYTES, column_name, read_lines

log = logging.getLogger(__name__)

#: An event's name, unit and repeat number from 1. perf counts an event once for each time that it is named.
_Event = tuple[str, str, int]


@dataclass(frozen=True, slots=True)
class _Interval:
    time_s: float
    counts: dict[_Event, float]  #: summed over CPUs or threads; NaN if any of them is missing
    cpus: Counter[_Event]  #: how many CPUs each sum is over
    running_ratio: float


def is_perf_stat(path: Path) -> bool:
    """Return whether a file holds perf's output and not a profile table, judging by its first 16 KiB."""
    with path.open(encoding="utf-8-sig", errors="replace") as file:
        start = file.read(2**14)
    perf = r'^\s*(\d+\.\d{9}\b|\{.*"interval"|Performance counter stats|# started on)'
    return bool(re.search(perf, start, re.MULTILINE)) and "_time_s_" not in f"_{column_name(start)}_"


def import_perf_stat(paths: Sequence[Path], context: str = "") -> Profile:
    """Read ``perf stat -I`` files of the same events. A file is one run, or several if appended to."""
    paths = [paths[index] for index in numbered_order([str(path) for path in paths])]
    recordings = [(path, intervals) for path in paths for intervals in _read_runs(path)]
    listed = [dict.fromkeys(e for interval in run for e in interval.counts) for _, run in recordings]
    for (path, _), events in zip(recordings, listed, strict=True):
        if different := events.keys() ^ listed[0].keys():
            names = ", ".join(sorted(name for name, _, _ in different))
            raise InputError(f"the runs in {paths[0]} and {path} count different events: {names}")

    counts = [np.array([[i.counts.get(e, np.nan) for e in listed[0]] for i in run]) for _, run in recordings]
    counted = ~np.isnan(np.concatenate(counts)).all(axis=0)
    kept = [event for event, keep in zip(listed[0], counted, strict=True) if keep]
    if absent := [event[0] for event in listed[0] if event not in kept]:
        if not kept:
            raise InputError(f"{paths[0]}: perf did not support or never counted {', '.join(absent)}")
        log.warning("not supported or never counted, and so left out: %s", ", ".join(absent))
    columns = _column_names(kept)

    runs: list[Run] = []
    for (_, intervals), values in zip(recordings, counts, strict=True):
        time_s, ratio = np.array([(i.time_s, i.running_ratio) for i in intervals]).T
        runs.append(Run(str(len(runs)), time_s, values[:, counted], context, running_ratio=ratio))
    metadata: dict[str, object] = {
        "source": "perf stat",
        "perf_events": {name: {"event": e[0], "unit": e[1]} for name, e in zip(columns, kept, strict=True)},
        "files": [path.name for path, _ in recordings],
    }
    gaps_s = np.concatenate([np.diff(run.time_s[:-1], prepend=0) for run in runs])  # The last is cut short.
    if len(gaps_s):
        metadata["interval_s"] = _asked_interval_s(float(gaps_s.min()))
    return Profile(tuple(columns), runs, metadata)


def _asked_interval_s(shortest_s: float) -> float:
    """Infer perf's ``-I`` setting in seconds from the shortest gap seen: perf wakes late, never early."""
    whole_ms = max(1, int(shortest_s * 1000 + 0.1))
    round_ms = float(f"{whole_ms:.2g}")
    return (round_ms if 0.99 * whole_ms <= round_ms <= whole_ms else whole_ms) / 1000


def _column_names(events: Sequence[_Event]) -> list[str]:
    """Return each event's column name. A modifier such as ``:u`` is kept only to tell two events apart."""
    plain = {name: re.sub(r":[ukhIGHpPSDWe]+$", "", name) for name, _, _ in events}
    columns: list[str] = []
    for name, unit, _ in events:
        column = first = column_name(
            f"{name if list(plain.values()).count(plain[name]) > 1 else plain[name]} {unit}"
        )
        repeat = 1
        while column in columns:
            repeat += 1
            column = f"{first}_{repeat}"
        if column != first:
            log.warning("%s is listed more than once; this listing is kept apart as %s", name, column)
        columns.append(column)
    return columns


def _read_runs(path: Path) -> list[list[_Interval]]:
    runs: list[list[_Interval]] = []
    previous = (-1, 0.0)
    core_types = CoreTypes.of(readings for _, readings in _intervals(path))
    for start, listed in _intervals(path):
        readings = list(core_types.join(listed))
        time_s = readings[0].time_s
        if start != previous[0] or time_s < previous[1]:
            runs.append([])
        previous = start, time_s
        runs[-1].append(_sum_interval(readings))
        # perf lists every event in every interval, except that it passes over threads that counted nothing.
        if not readings[0].scope and (new := runs[-1][-1].counts.keys() - runs[-1][0].counts.keys()):
            raise InputError(
                f"{path}: {' '.join(min(new)[:2]).strip()} at {time_s} s is not in the first interval, "
                "so a line is damaged or cut short"
            )
    for run in runs:  # In a file that was cut, the last sums lack some CPUs.
        for event in run[0].cpus - run[-1].cpus:
            run[-1].counts[event] = np.nan
    return runs


def _intervals(path: Path) -> Iterator[tuple[int, list[PerfReading]]]:
    """Yield each interval's readings, with the number of the last ``# started on`` line before them."""
    for (start, _), group in groupby(_readings(path), key=lambda pair: (pair[0], pair[1].time_s)):
        yield start, [reading for _, reading in group]


def _readings(path: Path) -> Iterator[tuple[int, PerfReading]]:
    """Yield each reading, with the number of the last ``# started on`` line before it."""
    if path.stat().st_size > MAX_BYTES:
        raise InputError(f"{path} is larger than the limit of {MAX_BYTES // 2**20} MiB; split it")
    start, found, problem = 0, False, "holds no intervals of perf stat"
    with path.open(encoding="utf-8-sig", errors="replace") as file:  # A workload may print any bytes.
        for number, line in enumerate(read_lines(path, file), start=1):
            if line.startswith("# started on"):
                start = number
            if not found and is_metrics_only(line):
                problem = "holds metrics and no counts, as `--metric-only` writes them; leave that option out"
                continue
            if "Performance counter stats" in line and "--metric-only" not in problem:
                problem = "holds totals only, and no intervals"
            try:
                reading = parse_line(line)
            except (ValueError, csv.Error) as error:
                raise InputError(f"{path}, line {number}, as output of `perf stat -I`: {error}") from None
            if reading:
                found = True
                yield start, reading
    if not found:
        raise InputError(f"{path} {problem}; record with `LC_ALL=C perf stat -I 10 -x, -o FILE`")


def _sum_interval(readings: list[PerfReading]) -> _Interval:
    awake = {r.scope for r in readings if isinstance(r.value, float)}
    listings: Counter[tuple[str, str]] = Counter()
    counts: dict[_Event, float] = {}
    cpus: Counter[_Event] = Counter()
    ratio = 1.0
    for reading in readings:
        listings[reading.scope, reading.event] += 1
        event = reading.event, reading.unit, listings[reading.scope, reading.event]
        percent = reading.percent_running
        if isinstance(reading.value, float):
            value = reading.value
            ratio = min(ratio, 1.0 if percent is None else round(percent / 100, 6))
        else:
            # Not counted though running all the time that it was enabled: the workload slept, a true zero.
            # Where perf prints no percentage, nothing else having been counted says the same.
            slept = reading.scope not in awake if percent is None else percent == 100
            value = 0.0 if reading.value == NOT_COUNTED and slept else np.nan
        counts[event] = round(counts.get(event, 0.0) + value, 9)
        cpus[event] += is_cpu_scope(reading.scope)  # Threads come and go.
    return _Interval(readings[0].time_s, counts, cpus, ratio)
