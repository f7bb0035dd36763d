"""Reads and writes Reports as CSV rows, as ``ranwatt-xapp export`` prints them. An empty field is unknown."""

import csv
import math
import re
from collections import Counter
from collections.abc import Container, Iterable, Iterator, Mapping, Sequence
from operator import attrgetter, itemgetter
from pathlib import Path
from typing import Any, Final, NamedTuple, TextIO

import numpy as np

from ranwatt_common.actions import KNOBS, Action
from ranwatt_common.errors import InputError
from ranwatt_common.knobs import knob_spec
from ranwatt_common.measurements import MEASUREMENTS, PARTS
from ranwatt_common.messages import Report, Setup
from ranwatt_common.tables.knob_columns import KNOB_LIST, find_knob_column, knob_columns
from ranwatt_common.tables.origin import ORIGIN_COLUMNS, Origin
from ranwatt_common.tables.reader import CsvTable, as_text, read_parts, read_table
from ranwatt_common.tables.report_order import measured_order

_TIMING: Final = ("sequence", "end_unix_ms", "duration_ms")
# Later columns come last, so that each keeps its place.
_IN_ORDER: Final = sorted(MEASUREMENTS, key=lambda each: (each.spec.since, each.part is None))

COLUMNS: Final[dict[str, type]] = {
    **dict.fromkeys(_TIMING, int),
    **{knob: int if knob_spec(knob).whole else float for knob in KNOBS},
    **{each.column: each.kind for each in _IN_ORDER},
}
"""The name and type of each column of a Report. The knobs' columns hold the action that was applied."""
_FLAT: Final = (*(each.column for each in MEASUREMENTS), *KNOBS, "more")
_OWN: Final = tuple(each.name for each in MEASUREMENTS if each.part is None)
_NEVER_UNKNOWN: Final = {"sequence": 0} | {each.column: False for each in MEASUREMENTS if each.kind is bool}
_VALUES_OF: Final = {
    part: itemgetter(*(each.column for each in MEASUREMENTS if each.part == part)) for part in (None, *PARTS)
}
_read_measured, _radio_levels = attrgetter(*(each.path for each in MEASUREMENTS)), itemgetter(*KNOBS)

REQUIRED: Final = ("cell_id", "sequence", "dl_arrivals_bps", "ul_arrivals_bps", "power_w")
_SUMMARY: Final = re.compile(r"\s*(grand |sub-?)?(totals?|sum|average|mean)\W*", re.IGNORECASE)
_FLAGS: Final = {
    **dict.fromkeys(("1", "1.0", "1,0", "true", "yes"), True),
    **dict.fromkeys(("0", "0.0", "0,0", "false", "no"), False),
}


class Sourced(NamedTuple):
    """A Report, together with the origin of its power reading."""

    report: Report
    origin: Origin


def flatten(report: Report) -> dict[str, Any]:
    """Return a Report as a flat row by column name, with the levels of any extra knobs under ``more``."""
    applied = report.applied
    radio = applied.levels()[: len(KNOBS)] if applied else [None] * len(KNOBS)
    values = *_read_measured(report), *radio, applied.more if applied else {}
    return dict(zip(_FLAT, values, strict=True))


def unflatten(row: Mapping[Any, Any]) -> Report:
    """Build a Report from a row of values by column name. A missing level makes ``applied`` unknown."""
    radio, more = _radio_levels(row), row["more"]
    complete = None not in radio and not (more and None in more.values())
    applied = (Action(*radio, more) if more else Action(*radio)) if complete else None  # type: ignore[call-arg]
    if None in map(row.__getitem__, _NEVER_UNKNOWN):
        row = {**row, **{column: row[column] or usual for column, usual in _NEVER_UNKNOWN.items()}}
    parts = {part: record(*_VALUES_OF[part](row)) for part, (record, _) in PARTS.items()}
    return Report(applied=applied, **dict(zip(_OWN, _VALUES_OF[None](row), strict=True)), **parts)


def write_rows(stream: TextIO, rows: Iterable[Sequence[Any]]) -> None:
    """Write rows as CSV, with text that no spreadsheet runs and numbers that read back exactly."""
    csv.writer(stream, lineterminator="\n").writerows(map(_cell, row) for row in rows)


def write_reports(stream: TextIO, cell: Setup | str, reports: Iterable[Report]) -> None:
    """Write one cell's Reports as a CSV table with a header, which :func:`read_reports` can read.

    :param cell: the cell's Setup, or its id. With only an id the file does not name the meter, so
        ``--start-from`` learns nothing about power from it.
    """
    cell_id = cell if isinstance(cell, str) else cell.cell_id
    origin = [getattr(cell, name, None) for name in ORIGIN_COLUMNS]
    header, rows = ("cell_id", *COLUMNS, *ORIGIN_COLUMNS), list(map(flatten, reports))
    extra = knob_columns({knob for row in rows for knob in row["more"]}, (*header, "run_id"))
    write_rows(stream, [(*header, KNOB_LIST, *extra.values())])
    for row in rows:
        more = row["more"]
        write_rows(
            stream, [(cell_id, *map(row.get, COLUMNS), *origin, " ".join(more), *map(more.get, extra))]
        )


def read_rows(
    path: Path, others: Mapping[str, type], required: Sequence[str] = (), latest: int | None = None
) -> Iterator[dict[str, Any]]:
    """Yield each row of a CSV file of Reports by column name, with its cell's id and its meter's columns.

    The file may be of any size, as it is read a few thousand rows at a time.

    :param others: the types of more columns to read. They may be absent, unless listed in ``required``.
    :param latest: keep only the last so many rows of each cell.
    """
    needed, kinds = (*REQUIRED, *required), {"cell_id": str, **COLUMNS, **ORIGIN_COLUMNS, **others}
    seen: set[str] = set()
    for table in (
        [read_table(path, needed, key="cell_id", latest=latest)]
        if latest
        else read_parts(path, needed, key="cell_id")
    ):
        if not len(table):
            raise InputError(f"{path} holds no reports")
        _check_ids(table, seen)
        columns: dict[str, list[Any]] = {
            name: _read_extra_knobs(table, name.removesuffix("more"))
            if kind is dict
            else _read_column(table, name, kind)
            for name, kind in (kinds | {"more": dict}).items()
        }
        seen.update(columns["cell_id"])
        for values in zip(*columns.values(), strict=True):
            yield dict(zip(columns, values, strict=True))


def read_sourced(path: Path, latest: int | None = None) -> dict[str, list[Sourced]]:
    """Read a CSV file, and return each cell's Reports with their power's origin, in the order measured.

    :param latest: keep only the last so many Reports of each cell.
    """
    return _by_cell(read_rows(path, {"run_id": str}, latest=latest))


def read_reports(path: Path, latest: int | None = None) -> dict[str, list[Report]]:
    """Read a CSV file, and return each cell's Reports in the order measured, or only its ``latest`` ones."""
    return {cell: [report for report, _ in rows] for cell, rows in read_sourced(path, latest).items()}


def read_cell(path: Path, cell_id: str | None = None) -> list[Report]:
    """Read one cell's Reports from a CSV file. Without a ``cell_id``, the file must hold only one cell."""
    names: dict[str, None] = {}

    def wanted(row: Mapping[str, Any]) -> bool:
        names[row["cell_id"]] = None
        return len(names) == 1 if cell_id is None else bool(row["cell_id"] == cell_id)

    cells = _by_cell(filter(wanted, read_rows(path, {"run_id": str})))
    if not cells or (cell_id is None and len(names) > 1):
        problem = "holds several cells" if cell_id is None else f"has no cell {cell_id!r}"
        raise InputError(f"{path} {problem}; name one of {', '.join(map(repr, list(names)[:20]))}")
    [periods] = cells.values()
    return [report for report, _ in periods]


def _by_cell(rows: Iterable[Mapping[str, Any]]) -> dict[str, list[Sourced]]:
    cells: dict[str, list[tuple[str | None, int | None, Sourced]]] = {}
    for row in rows:
        period = row["run_id"], row["sequence"], Sourced(unflatten(row), Origin.of_row(row))
        cells.setdefault(row["cell_id"], []).append(period)
    in_order = {}
    for cell_id, periods in cells.items():
        run_ids, sequences, sourced = zip(*periods, strict=True)
        in_order[cell_id] = [sourced[index] for index in measured_order(run_ids, sequences)]
    return in_order


def _check_ids(table: CsvTable, seen: Container[str]) -> None:
    """Refuse a row that has no cell id, or that looks like a total added in a spreadsheet."""
    runs, cell_ids = _read_column(table, "run_id", str), table.texts("cell_id")
    for cell_id, count in Counter(cell_ids).items():
        if cell_id in seen:
            continue
        index = cell_ids.index(cell_id)
        if not cell_id.strip():
            raise table.error(index, "cell_id", "the cell's id is missing")
        if count == 1 and not runs[index] and (any(runs) or _SUMMARY.fullmatch(cell_id)):
            raise table.error(
                index, "cell_id", f"{cell_id[:40]!r} is a total or a remark, not a report; delete the row"
            )


def _read_extra_knobs(table: CsvTable, prefix: str) -> list[dict[str, float | None]]:
    """Return each row's levels of the extra knobs, from the columns named ``prefix`` plus the knob's name."""
    listed = [(text or "").casefold().split() for text in _read_column(table, KNOB_LIST, str)]
    knobs = {knob for row in listed for knob in row}
    levels = {
        knob: _read_column(table, prefix + find_knob_column(knob, table.columns), float) for knob in knobs
    }
    return [{knob: levels[knob][index] for knob in row} for index, row in enumerate(listed)]


def _cell(value: Any) -> Any:
    if isinstance(value, str):
        return as_text(value)
    if isinstance(value, float):
        return value if math.isfinite(value) else None
    return int(value) if isinstance(value, bool) else value


def _read_column(table: CsvTable, name: str, kind: type) -> list[Any]:
    if name not in table:
        return [None] * len(table)
    if kind is str:
        return [text or None for text in table.texts(name)]
    if kind is bool:
        texts = [text.casefold() for text in table.texts(name)]
        table.require(np.array([not text or text in _FLAGS for text in texts]), name, "0 or 1")
        return [_FLAGS.get(text) for text in texts]
    values = table.numbers(name, missing=True)
    if kind is int:
        table.require(np.isnan(values) | (values == np.round(values)), name, "a whole number")
    return [None if math.isnan(value) else kind(value) for value in values.tolist()]
