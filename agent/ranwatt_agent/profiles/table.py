"""The profile table: a CSV with a row per sample, and a JSON file beside it for its version and metadata.

The JSON file is optional, so any CSV with the columns ``time_s``, ``run`` and a counter is a profile.
"""

import csv
import json
import logging
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ranwatt_agent.files import replacing
from ranwatt_agent.profiles.profile import Profile, Run, context_key, numbered_order
from ranwatt_common.errors import InputError
from ranwatt_common.tables.reader import CsvTable, as_text, column_name, read_table

log = logging.getLogger(__name__)

_MAX_METADATA_BYTES = 64 * 2**20
FORMAT = "ranwatt-profile"
VERSION = 2  # Version 2 added the PER_RUN columns.
PER_RUN = {"run_energy_j": "energy_j", "unfinished_cycle_s": "unfinished_s"}  # Each column's field of Run.
STARTS, ENDS = "cycle_starts_s", "cycle_ends_s"
RESERVED = ("time_s", "run", "context", "running_ratio", STARTS, ENDS, *PER_RUN)
MAX_COUNT = 2.0**64


def metadata_path(path: Path) -> Path:
    """Return where a table's version and metadata are kept: ``a.csv.json`` for ``a.csv``."""
    return path.with_name(f"{path.name}.json")


def write_profile(path: Path, profile: Profile) -> None:
    """Write a profile and its metadata. A failure leaves earlier files as they were."""
    counters = [column_name(counter) for counter in profile.counters]
    if len({*counters, *RESERVED, ""}) != len(counters) + len(RESERVED) + 1:
        raise InputError(f"these counters cannot each have a column: {', '.join(profile.counters)}")
    context = any(run.context for run in profile.runs)
    ratio = any(run.running_ratio is not None and (run.running_ratio < 1).any() for run in profile.runs)
    cycles = any(len(run.cycles_s) for run in profile.runs)
    per_run = [c for c, name in PER_RUN.items() if any(np.isfinite(getattr(r, name)) for r in profile.runs)]
    header = ["time_s", "run", *counters, *["context"] * context, *["running_ratio"] * ratio]
    document = {"format": FORMAT, "version": VERSION, "metadata": dict(profile.metadata)}
    with replacing(path) as table, replacing(metadata_path(path)) as metadata:
        metadata.write_text(json.dumps(document, indent=2) + "\n", encoding="utf-8")
        with table.open("w", encoding="utf-8", newline="") as file:
            writer = csv.writer(file, lineterminator="\n")
            writer.writerow(header + [STARTS, ENDS] * cycles + per_run)
            for run in profile.runs:
                values = number_cells(np.array([getattr(run, PER_RUN[column]) for column in per_run]))
                lasts = ([""] * (len(run.time_s) - 1) + [value] for value in values)
                writer.writerows(zip(*_columns(run, context, ratio, cycles), *lasts, strict=True))


def _columns(run: Run, context: bool, ratio: bool, cycles: bool) -> Iterator[list[str]]:
    samples = len(run.time_s)
    yield number_cells(run.time_s)
    yield [as_text(run.name)] * samples
    yield from map(number_cells, run.counts.T)
    if context:
        yield [as_text(run.context)] * samples
    if ratio:
        yield number_cells(np.ones(samples) if run.running_ratio is None else run.running_ratio)
    if cycles:  # A cycle is listed in the row of the sample during which it ended.
        rows = np.searchsorted(run.time_s[:-1], run.cycles_s[:, 1]).tolist()
        for marks in run.cycles_s.T:
            column: list[list[str]] = [[] for _ in range(samples)]
            for row, mark in zip(rows, number_cells(marks), strict=True):
                column[row].append(mark)
            yield list(map(" ".join, column))


def number_cells(values: NDArray[np.float64]) -> list[str]:
    """Format numbers as CSV cells that read back exactly. NaN becomes an empty cell."""
    return ["" if value != value else repr(value).removesuffix(".0") for value in values.tolist()]


def read_profile(path: Path) -> Profile:
    """Read a profile table, with its metadata if that is beside it. Rows may come in any order."""
    metadata = _read_metadata(metadata_path(path))
    table = read_table(path, ("time_s", "run"))
    if not len(table):
        raise InputError(f"{path} has a header and no samples")
    time_s = table.numbers("time_s")
    table.require(time_s >= 0, "time_s", "a time since the run started")
    counters, counts = _read_counters(table)
    ratio = table.numbers("running_ratio", missing=True) if "running_ratio" in table else None
    marks = (table.texts(STARTS), table.texts(ENDS)) if STARTS in table or ENDS in table else None

    per_run = {column: table.numbers(column, missing=True) for column in PER_RUN if column in table}
    for column, values in per_run.items():
        table.require(~(values < 0), column, "0 or more")
    if not isinstance(duration_s := metadata.get("duration_s"), int | float | None):
        raise InputError(f"the duration_s of {path}, {duration_s!r}, is not a number of seconds")

    runs = []
    for (context, name), rows in _rows_by_run(table, typed=not metadata).items():
        order = np.array(rows)[np.argsort(time_s[rows], kind="stable")]
        if len(repeats := np.flatnonzero(np.diff(time_s[order]) == 0)):
            first, second = order[repeats[0] : repeats[0] + 2]
            raise table.error(
                second,
                "time_s",
                f"run {name} has this time in row {table.lines[first]} too; unless the times were "
                "rounded, give each run a name of its own, or tell them apart in a column named context",
            )
        cycles_s = _read_cycles(table, order.tolist(), *marks) if marks else np.empty((0, 2))
        running = None if ratio is None else ratio[order]
        run = Run(name, time_s[order], counts[order], context, cycles_s, running)
        given: dict[str, Any] = {
            PER_RUN[c]: float(np.fmax.reduce(each[order])) for c, each in per_run.items()
        }
        runs.append(replace(run, **given).limited_to(duration_s))
    return Profile(counters, runs, metadata)


def read_profiles(paths: Sequence[Path]) -> Profile:
    """Read several tables as one profile. Refuse them if their counters or CPUs differ, or a run repeats."""
    first, *others = map(read_profile, paths)
    runs, metadata = list(first.runs), dict(first.metadata)
    for number, (path, other) in enumerate(zip(paths[1:], others, strict=True), start=2):
        if set(other.counters) != set(first.counters):
            raise InputError(
                f"{path} counts {', '.join(other.counters)}; {paths[0]} counts {', '.join(first.counters)}"
            )
        # A run that is given twice would count as two trials in a confidence bound.
        if _fingerprints(runs) & _fingerprints(other.runs):
            raise InputError(f"{path} repeats runs of an earlier profile; give each run once")
        order = [other.counters.index(counter) for counter in first.counters]
        runs += [replace(run, name=f"{number}/{run.name}", counts=run.counts[:, order]) for run in other.runs]
        _merge_metadata(metadata, other.metadata, path)
    return Profile(first.counters, runs, metadata)


def _fingerprints(runs: Sequence[Run]) -> set[bytes]:
    """Return a fingerprint of each run's times and counts, omitting runs on a regular grid without cycles."""
    return {
        (run.cycles_s if len(run.cycles_s) else run.time_s).tobytes() + run.counts.sum(axis=1).tobytes()
        for run in runs
        if len(run.cycles_s) or np.ptp(np.diff(run.time_s, prepend=0)) > 1e-9
    }


def _merge_metadata(merged: dict[str, Any], other: Mapping[str, Any], path: Path) -> None:
    """Merge another table's metadata into ``merged``. Raise `InputError` if the two are not comparable."""
    if merged.get("interval_s") and other.get("interval_s") not in (None, merged["interval_s"]):
        raise InputError(
            f"{path} was sampled every {other['interval_s']} s, and the profiles before it every "
            f"{merged['interval_s']} s"
        )
    if (cpu := other.get("cpu")) and merged.setdefault("cpu", cpu) not in (None, cpu):
        raise InputError(
            f"{path} is from another CPU, {cpu}; the profiles before it are from {merged['cpu']}"
        )
    for event in other.get("events", ()):
        if event not in merged.get("events", [event]):
            raise InputError(
                f"{path} counted {event['name']} with another code or --kernel than the profiles before it"
            )
    if other.get("cycles") != merged.get("cycles"):
        raise InputError(f"{path} defines its cycles differently from the profiles before it")
    for key in ("governor", "smt", "corunners"):
        if key in other and merged.get(key, other[key]) != other[key]:
            log.warning("%s differs from the profiles before it in its %s", path, key)
    for name, allocation in other.get("allocations", {}).items():
        if merged.setdefault("allocations", {}).setdefault(name, allocation) != allocation:
            raise InputError(f"allocation {name} means one thing in {path} and another in an earlier profile")
    if "failed_runs" in other:
        merged["failed_runs"] = merged.get("failed_runs", []) + other["failed_runs"]
    if "duration_s" not in other:  # It is unknown whether this table's runs were cut off.
        merged.pop("duration_s", None)
    if "perf_events" in other:
        merged.setdefault("perf_events", other["perf_events"])
    if other.get("synthetic"):
        merged["synthetic"] = True


def _read_metadata(path: Path) -> dict[str, Any]:
    if not path.exists():
        return {}
    try:
        if path.stat().st_size > _MAX_METADATA_BYTES:
            raise ValueError(f"it is larger than {_MAX_METADATA_BYTES // 2**20} MiB")
        document = json.loads(path.read_bytes())
        if document["format"] != FORMAT:
            raise ValueError(f"its format is not {FORMAT}")
        if document["version"] <= VERSION:
            return dict(document["metadata"])
    except (ValueError, KeyError, TypeError) as error:
        raise InputError(f"{path} is not a profile's metadata ({error}); repair or remove it") from None
    raise InputError(
        f"{path} is of version {document['version']}, and this release reads up to {VERSION}; upgrade ranwatt"
    )


def _read_counters(table: CsvTable) -> tuple[tuple[str, ...], NDArray[np.float64]]:
    counters = {}
    for column in table.columns:
        if column in RESERVED:
            continue
        # A counter that one run never got is a column with nothing in it.
        if table.holds_numbers(column) or not any(table.texts(column)):
            counts = counters[column] = table.numbers(column, missing=True)
            table.require(~((counts < 0) | (counts > MAX_COUNT)), column, "a count, from 0 to 2^64")
        else:
            log.info("%s: column %s holds no numbers, so it is not a counter", table.path, column)
    if not counters:
        raise InputError(f"{table.path} has no column of counts beside time_s and run")
    return tuple(counters), np.column_stack(list(counters.values()))


def _rows_by_run(table: CsvTable, *, typed: bool) -> dict[tuple[str, str], list[int]]:
    contexts = table.texts("context") if "context" in table else [""] * len(table)
    if typed:  # In a table that a person made, Small and small are one context.
        first: dict[frozenset[str], str] = {}
        spelling = {label: first.setdefault(context_key(label), label) for label in dict.fromkeys(contexts)}
        contexts = [spelling[label] for label in contexts]
    groups: dict[tuple[str, str], list[int]] = {}
    for index, key in enumerate(zip(contexts, table.texts("run"), strict=True)):
        groups.setdefault(key, []).append(index)
    named = any(context for context, _ in groups)
    for (context, name), rows in groups.items():
        if not name or (named and not context):
            raise table.error(rows[0], "context" if name else "run", "the name is missing")
    by_context: dict[str, list[str]] = {}
    for context, name in groups:
        by_context.setdefault(context, []).append(name)
    keys = [(context, names[i]) for context, names in by_context.items() for i in numbered_order(names)]
    return {key: groups[key] for key in keys}


def _read_cycles(table: CsvTable, rows: list[int], starts: list[str], ends: list[str]) -> NDArray[np.float64]:
    cycles = []
    for row in rows:
        if not starts[row] and not ends[row]:
            continue
        try:
            marks = (map(float, column[row].replace(",", ".").split()) for column in (starts, ends))
            pairs = list(zip(*marks, strict=True))
        except ValueError:
            raise table.error(row, ENDS, f"this and {STARTS} must list as many times, with spaces") from None
        if not all(-np.inf < start <= end < np.inf for start, end in pairs):
            raise table.error(row, ENDS, "a cycle must have a finite start, and end no earlier")
        cycles += pairs
    return np.array(cycles, dtype=np.float64).reshape(-1, 2)
