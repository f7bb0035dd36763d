"""Reports as the rows of a table, as ``ranwatt-xapp export`` prints them. An empty field is unknown."""

import csv
import math
import re
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, Final, NamedTuple, TextIO

import numpy as np

from ranwatt_common.actions import KNOBS, Action
from ranwatt_common.errors import InputError
from ranwatt_common.messages import Link, Report, Setup
from ranwatt_common.origin import ORIGIN_COLUMNS, Origin
from ranwatt_common.tables import Table, as_text, read_table

_LINK: Final[dict[str, type]] = {
    "cqi_mean": float,
    "cqi_variance": float,
    "arrivals_bps": float,
    "throughput_bps": float,
    "backlog_bits": int,
    "arrivals_admitted_only": bool,
    "cqi_worst": float,
    "airtime_used": float,
    "mcs_used": float,
}
_TIMING: Final[dict[str, type]] = {"sequence": int, "end_unix_ms": int, "duration_ms": int}
_HOST: Final[dict[str, type]] = {
    "power_w": float,
    "modelled_power_w": float,
    "ue_count": int,
    "ruled_by": str,
    "control_sequence": int,
    "power_span_ms": int,
    "power_age_ms": int,
    "ues_lost": int,
}

COLUMNS: Final[dict[str, type]] = {
    **_TIMING,
    **dict(zip(KNOBS, (float, int, float, int, float), strict=True)),
    **{f"{link}_{name}": kind for link in ("dl", "ul") for name, kind in _LINK.items()},
    **_HOST,
}
"""Each column of a Report, with its type. The knobs' columns hold the action that was applied."""

REQUIRED: Final = ("cell_id", "sequence", "dl_arrivals_bps", "ul_arrivals_bps", "power_w")
_LINK_COLUMNS: Final = tuple({name: f"{link}_{name}" for name in _LINK} for link in ("dl", "ul"))
_SUMMARY: Final = re.compile(r"\s*(grand |sub-?)?(totals?|sum|average|mean)\W*", re.IGNORECASE)
_FLAGS: Final = {
    **dict.fromkeys(("1", "1.0", "1,0", "true", "yes"), True),
    **dict.fromkeys(("0", "0.0", "0,0", "false", "no"), False),
}


class Sourced(NamedTuple):
    """A Report, and what its power reading could see."""

    report: Report
    origin: Origin


def flatten(report: Report) -> dict[str, Any]:
    """Return the value of each of :data:`COLUMNS`."""
    row = {name: getattr(report, name) for name in (*_TIMING, *_HOST)}
    row |= {knob: getattr(report.applied, knob, None) for knob in KNOBS}
    for link, columns in zip(report.links, _LINK_COLUMNS, strict=True):
        row |= {column: getattr(link, name) for name, column in columns.items()}
    return row


def unflatten(row: Mapping[Any, Any]) -> Report:
    """Return the Report in a row that has each of :data:`COLUMNS`. An incomplete action is unknown."""
    levels = [row[knob] for knob in KNOBS]
    downlink, uplink = (
        Link(**{name: row[column] for name, column in link.items() if row[column] is not None})
        for link in _LINK_COLUMNS
    )
    own = {name: row[name] for name in (*_TIMING, *_HOST)}
    own["sequence"] = row["sequence"] or 0
    return Report(
        applied=None if None in levels else Action(*levels), downlink=downlink, uplink=uplink, **own
    )


def write_rows(stream: TextIO, rows: Iterable[Sequence[Any]]) -> None:
    """Write rows as CSV, with text that no spreadsheet runs and numbers that read back exactly."""
    csv.writer(stream, lineterminator="\n").writerows(map(_cell, row) for row in rows)


def write_reports(stream: TextIO, cell: Setup | str, reports: Iterable[Report]) -> None:
    """Write a header and one cell's Reports, as :func:`read_reports` takes them.

    :param cell: with only an id, the readings have no origin, so ``--start-from`` learns no power from them.
    """
    cell_id = cell if isinstance(cell, str) else cell.cell_id
    origin = [getattr(cell, name, None) for name in ORIGIN_COLUMNS]
    write_rows(stream, [("cell_id", *COLUMNS, *ORIGIN_COLUMNS)])
    write_rows(stream, ((cell_id, *map(flatten(report).get, COLUMNS), *origin) for report in reports))


def read_sourced(path: Path, latest: int | None = None) -> dict[str, list[Sourced]]:
    """Return each cell's Reports in the file's order. Columns beyond :data:`REQUIRED` may be absent.

    :param latest: keep only so many of each cell, from the end. The file may then be of any size.
    """
    table = read_table(path, REQUIRED, key="cell_id", latest=latest)
    if not len(table):
        raise InputError(f"{path} holds no reports")
    rows_of: dict[str, list[int]] = {}
    for index, cell_id in enumerate(table.texts("cell_id")):
        rows_of.setdefault(cell_id, []).append(index)
    _check_ids(table, rows_of)
    kinds = COLUMNS | ORIGIN_COLUMNS
    columns = {name: _read_column(table, name, kind) for name, kind in kinds.items()}

    def sourced(index: int) -> Sourced:
        row = {name: column[index] for name, column in columns.items()}
        return Sourced(unflatten(row), Origin.of_row(row))

    return {cell_id: list(map(sourced, rows[-(latest or 0) :])) for cell_id, rows in rows_of.items()}


def read_reports(path: Path, latest: int | None = None) -> dict[str, list[Report]]:
    """Return what :func:`read_sourced` does, without the origins."""
    return {cell: [report for report, _ in rows] for cell, rows in read_sourced(path, latest).items()}


def read_cell(path: Path, cell_id: str | None = None) -> list[Report]:
    """Return the Reports of the cell named, or of the file's only cell."""
    cells = read_reports(path)
    if cell_id is None and len(cells) == 1:
        [cell_id] = cells
    if cell_id not in cells:
        problem = "holds several cells" if cell_id is None else f"has no cell {cell_id!r}"
        raise InputError(f"{path} {problem}; name one of {', '.join(map(repr, list(cells)[:20]))}")
    return cells[cell_id]


def _check_ids(table: Table, rows_of: Mapping[str, Sequence[int]]) -> None:
    """Refuse a row without an id, and a spreadsheet's total: a lone row that lacks an export's ``run_id``."""
    runs = _read_column(table, "run_id", str)
    for cell_id, (index, *others) in rows_of.items():
        if not cell_id.strip():
            raise table.error(index, "cell_id", "the cell's id is missing")
        if not (others or runs[index]) and (any(runs) or _SUMMARY.fullmatch(cell_id)):
            raise table.error(
                index, "cell_id", f"{cell_id[:40]!r} is a total or a remark, not a report; delete the row"
            )


def _cell(value: Any) -> Any:
    if isinstance(value, str):
        return as_text(value)
    if isinstance(value, float):
        return value if math.isfinite(value) else None
    return int(value) if isinstance(value, bool) else value


def _read_column(table: Table, name: str, kind: type) -> list[Any]:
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
