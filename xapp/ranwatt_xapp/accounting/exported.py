"""Reads sites' histories from a CSV file that ``ranwatt-xapp export`` wrote."""

import contextlib
import itertools
import logging
import math
import pickle
import sqlite3
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, Final

import numpy as np

from ranwatt_common.actions import KNOBS, Action, ActionSpace
from ranwatt_common.errors import InputError, RanwattError
from ranwatt_common.knobs import knob_spec
from ranwatt_common.messages import Setup
from ranwatt_common.tables.report_csv import read_rows, unflatten
from ranwatt_xapp.accounting.history import History
from ranwatt_xapp.accounting.site import SiteHistory, by_site, parts
from ranwatt_xapp.policy.screening import screen
from ranwatt_xapp.store import schema
from ranwatt_xapp.store.records import Regime, SleepRule

log = logging.getLogger(__name__)

_PAGE_ROWS: Final = 2000
_WORDS: Final = {"regime": tuple(Regime), "sleep_rule": tuple(SleepRule)}
_REQUIRED: Final = ("regime", "received_unix_ms", "period_ms")
_COLUMNS: Final[dict[str, type]] = {
    **dict.fromkeys(("run_id", "regime", "rejected", "sleep_rule", "site_id", "covered_by"), str),
    **dict.fromkeys(("trial_group", "received_unix_ms", "period_ms", "site_period"), int),
    **dict.fromkeys(("power_cap_w", *schema.SHARE_COLUMNS), float),
    **schema.CARRIER,
    **schema.BASELINE_COLUMNS,
    **dict.fromkeys(("asked_more", "baseline_more"), dict),
}


@dataclass
class _ExportedCell:
    """Collects from one cell's exported rows what is needed to rebuild its Setup, which an export lacks."""

    cell_id: str
    last_row: Mapping[str, Any] = field(default_factory=dict)
    knobs: tuple[str, ...] = ()
    """The names of the knobs in the latest action that was applied."""
    highest: dict[str, float] = field(default_factory=dict)
    uncontrolled: Counter[Action] = field(default_factory=Counter)
    site_ids: set[str | None] = field(default_factory=set)

    def note(self, row: Mapping[str, Any], applied: Action | None) -> None:
        self.site_ids.add(row["site_id"])
        self.last_row = row
        if applied:
            self.knobs = applied.knobs
            self.highest |= {
                knob: max(level, self.highest.get(knob, level)) for knob, level in applied.items()
            }
            if row["regime"] == Regime.UNCONTROLLED:
                self.uncontrolled[applied] += 1

    def setup(self) -> Setup:
        if not self.knobs:
            raise InputError("no row says which action was applied")
        space: dict[str, Any] = {knob: (level,) for knob, level in self._highest.items()}
        more = {knob: space.pop(knob) for knob in self._highest.more}
        row = self.last_row
        return Setup(
            self.cell_id,
            ActionSpace(**space, more=more),
            row["period_ms"],
            baseline=self._highest.with_levels(self._stated_baseline or dict(self.inferred_baseline.items())),
            **schema.carrier_fields(row),
        )

    @cached_property
    def inferred_baseline(self) -> Action:
        """The baseline for rows that lack one: the uncontrolled blocks' action, or the highest levels."""
        for action, _ in self.uncontrolled.most_common():
            if action.knobs == self.knobs:
                return action
        levels = ", ".join(f"{knob} {level:g}" for knob, level in self._highest.items())
        log.info("cell %r: the baseline is taken to be the highest levels applied: %s", self.cell_id, levels)
        return self._highest

    @property
    def _highest(self) -> Action:
        return Action.of({knob: self.highest[knob] for knob in self.knobs})

    @property
    def _stated_baseline(self) -> dict[str, float]:
        return {knob: level for knob, level in _baseline(self.last_row).items() if knob in self.knobs}


def read_sites(path: Path, cell_id: str | None, since_unix_ms: int | None) -> Iterator[SiteHistory]:
    """Yield the histories of each site in an exported file, or only those of the sites of ``cell_id``.

    The rows are sorted by cell in a temporary file, so only one site's periods are in memory at a time.
    """
    try:
        with contextlib.closing(sqlite3.connect("")) as by_cell:  # A private, temporary file.
            by_cell.executescript("CREATE TABLE rows (cell TEXT, row BLOB); CREATE INDEX i ON rows (cell)")
            cells: dict[str, _ExportedCell] = {}
            for index, row in enumerate(read_rows(path, _COLUMNS, _REQUIRED)):
                name = row["cell_id"]
                cell = cells[name] = cells.get(name) or _ExportedCell(name)
                if cell_id in (None, name) or row["site_id"]:
                    cell.note(row, _screen(path, row, index))
                    if row["received_unix_ms"] >= (since_unix_ms or 0):
                        pickled = pickle.dumps([*row.values()])
                        by_cell.execute("INSERT INTO rows VALUES (?, ?)", (name, pickled))
            if cell_id is not None and cell_id not in cells:
                known = ", ".join(map(repr, list(cells)[:20]))
                raise InputError(f"{path} has no cell {cell_id!r}; it has: {known}")

            def nth_latest_id(name: str, count: int) -> int | None:
                query = "SELECT rowid FROM rows WHERE cell = ? ORDER BY rowid DESC LIMIT 1 OFFSET ?"
                return next((rowid for (rowid,) in by_cell.execute(query, [name, count - 1])), None)

            def read(name: str, site_id: str | None, ids: range) -> list[History]:
                query = "SELECT row FROM rows WHERE cell = ? AND rowid >= ? AND rowid < ? ORDER BY rowid"
                rows = (pickle.loads(row) for (row,) in by_cell.execute(query, [name, ids.start, ids.stop]))
                return [each for each in _histories(path, cells[name], rows) if each.site_id == site_id]

            memberships = ((name, site_id) for name, cell in cells.items() for site_id in cell.site_ids)
            for site_id, names in by_site(memberships, cell_id):
                for ids in parts(nth_latest_id, names):
                    yield from SiteHistory.all_of(
                        [each for name in names for each in read(name, site_id, ids)]
                    )
    except sqlite3.Error as error:
        raise RanwattError(f"cannot sort {path} in a temporary file ({error}); set TMPDIR") from None


def _histories(path: Path, cell: _ExportedCell, values: Iterator[list[Any]]) -> list[History]:
    batches = iter(lambda: list(itertools.islice(values, _PAGE_ROWS)), [])
    pages = (dict(zip(cell.last_row, zip(*rows, strict=True), strict=True)) for rows in batches)
    try:
        histories = History.of_pages(pages, cell.setup(), lambda: cell.inferred_baseline)
        if any(len(np.unique(each["period"])) < len(each) for each in histories):
            raise InputError("two rows have the same site_period: is a row repeated, or the number rounded?")
    except InputError as error:
        raise InputError(f"{path}, cell {cell.cell_id!r}: {error}") from None
    return histories


def _baseline(row: Mapping[str, Any]) -> dict[str, float]:
    """Return the baseline level of each knob for which an exported row states one."""
    levels = {knob: row[f"baseline_{knob}"] for knob in KNOBS} | row["baseline_more"]
    return {knob: level for knob, level in levels.items() if level is not None}


def _screen(path: Path, row: dict[str, Any], index: int) -> Action | None:
    """Validate an exported row, which may have been edited, and return its applied action if valid."""
    where = f"{path}: a row of cell {row['cell_id']!r}"
    if row["received_unix_ms"] is None or not row["period_ms"]:
        raise InputError(f"{where} lacks its received_unix_ms or period_ms")
    if bool(row["site_id"]) != (row["site_period"] is not None):
        raise InputError(f"{where} has only one of site_id and site_period")
    for column, words in _WORDS.items():
        if row[column] is not None and row[column] not in words:
            raise InputError(f"{path}: the {column} {row[column][:40]!r} is none of {', '.join(words)}")
    if baseline := _baseline(row):
        for knob in KNOBS:
            if not knob_spec(knob).low <= baseline.get(knob, math.nan) <= knob_spec(knob).high:
                raise InputError(f"{where} has a missing or impossible baseline_{knob}")
    report, impossible = screen(unflatten(row))
    row |= {"id": index, "rejected": " ".join([row["rejected"] or "", *impossible])}
    return report.applied
