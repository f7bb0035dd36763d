"""Reads a site's traffic from a CSV table of times and rates, such as an export from Grafana."""

import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Final

import numpy as np

from ranwatt_common.errors import InputError
from ranwatt_common.messages import MAX_RATE_BPS
from ranwatt_common.tables.reader import CsvTable, column_name, read_table
from ranwatt_sim.datasets.load import Load
from ranwatt_sim.datasets.times import TIME_COLUMNS, read_times_s, time_column
from ranwatt_sim.world.base import Floats

MAX_BYTES: Final = 128 * 2**20
MAX_STEP_S: Final = 3600
"""The longest time between rows. Longer means hide the hours in which a carrier could sleep."""
MIN_DURATION_S: Final = 3600

_LEAST_PEAK_BPS: Final = 20_000
"""A site whose traffic never reaches this rate is far less likely than a column in a larger unit."""
_DOWNLINK_WORDS: Final = frozenset({"dl", "down", "downlink", "download", "downstream"})
_UPLINK_WORDS: Final = frozenset({"ul", "up", "uplink", "upload", "upstream"})
_PREFIXES: Final = {"": 1.0, "k": 1e3, "m": 1e6, "g": 1e9, "ki": 2.0**10, "mi": 2.0**20, "gi": 2.0**30}
_SIZE: Final = r"(?<![a-z])(?P<prefix>[kmg]i?|)(?P<size>bits?|bytes?|b)"
_RATE: Final = re.compile(_SIZE + r"(?P<per>ps|\s?/\s?s|[_ ](per[_ ])?s)(ec(ond)?)?(?![a-z])", re.IGNORECASE)
_VOLUME: Final = re.compile(r"(?<![a-z])([kmg]i?b|[kmg]?i?(bits?|bytes?))(?![a-z])|%", re.IGNORECASE)
_DOTTED_THOUSANDS: Final = re.compile(r"[1-9]\d{0,2}\.\d{3}")
_WITH_UNIT: Final = re.compile(r"(.*\d)\s*([a-zA-Z][a-zA-Z/ ]*)")


def read_load(
    path: Path, dl_columns: Sequence[str] = (), ul_columns: Sequence[str] = (), unit: str | None = None
) -> Load:
    """Return the traffic in a CSV file, with a period as long as the usual step between its rows.

    A time without a row, or whose rate is empty, is left out. A file without an uplink has no uplink traffic.

    :param dl_columns: the columns whose sum is the downlink's traffic. By default they are found by name.
    :param unit: the unit, such as ``Mbit/s``, of a rate whose cell and heading name none. By default bit/s.
    :raises InputError: naming what in the file cannot be used.
    """
    if unit is not None and not _RATE.fullmatch(unit):
        raise InputError(f"--unit must be a rate such as bit/s, kbit/s, Mbit/s or MB/s, and is {unit!r}")
    table = read_table(path, (*dl_columns, *ul_columns), any_of=TIME_COLUMNS, max_bytes=MAX_BYTES)
    if len(table) < 2:
        raise InputError(f"{path} needs at least two rows beneath its header")
    if not dl_columns:
        dl_columns, ul_columns = _find_columns(table, ul_columns)
    if len(set(map(column_name, named := [*dl_columns, *ul_columns]))) < len(named):
        raise InputError("--dl-column and --ul-column name one column twice")
    links = [
        sum((_rates_bps(table, column, unit) for column in columns), np.zeros(len(table)))
        for columns in (dl_columns, ul_columns)
    ]
    load = _on_a_grid(table, read_times_s(table), np.column_stack(links))
    if unit is None and (peak_bps := load.bps.max()) < _LEAST_PEAK_BPS:
        raise InputError(
            f"{path} never has more than {peak_bps:g} bit/s in {', '.join(dl_columns)}; "
            "give that column's unit, as in --unit Mbit/s"
        )
    return load


def _find_columns(table: CsvTable, ul_columns: Sequence[str]) -> tuple[Sequence[str], Sequence[str]]:
    """Return the downlink's column, and the uplink's if the table has one, by the words in their headings."""
    taken = {*TIME_COLUMNS, *map(column_name, ul_columns)}
    headings = {name: table.headings[table.header.index(name)] for name in table.columns if name not in taken}
    rates = [name for name, heading in headings.items() if _RATE.search(heading)]
    candidates = [name for name in rates or headings if any(map(_begins_with_a_number, table.texts(name)))]
    uplink = [name for name in candidates if _UPLINK_WORDS & set(name.split("_"))]
    others = [name for name in candidates if name not in uplink]
    downlink = [name for name in others if _DOWNLINK_WORDS & set(name.split("_"))] or others
    if len(downlink) != 1 or (len(uplink) > 1 and not ul_columns):
        listed = ", ".join(repr(headings[name]) for name in candidates or headings)[:300] or "none"
        raise InputError(
            f"{table.path} does not show which column is the downlink's traffic and which the uplink's "
            f"(besides the time it has: {listed}); name them with --dl-column and --ul-column"
        )
    return downlink, ul_columns or uplink


def _begins_with_a_number(text: str) -> bool:
    return text.lstrip("+-.,")[:1].isdigit()


def _unit_bps(unit: re.Match[str]) -> float:
    """Return a unit's size in bit/s. B is a byte, except in a heading in capitals such as DL_MBPS."""
    in_bytes = unit["size"].lower().startswith("byte") or (unit["size"] == "B" and unit["per"] != "PS")
    return _PREFIXES[unit["prefix"].lower()] * (8 if in_bytes else 1)


def _rates_bps(table: CsvTable, column: str, unit: str | None) -> Floats:
    """Return a column's rates in bit/s, and NaN for an empty cell. Grafana writes a unit in each cell."""
    texts, at = table.texts(column), table.header.index(column_name(column))
    heading = table.headings[at]
    named, given = _RATE.search(heading), _RATE.fullmatch(unit or "")
    if named and named[0] == "Bps":  # That means bytes, unless the heading's words were merely capitalised.
        if not given:
            raise InputError(f"{table.path}: {heading!r} may be in bit/s or in B/s; say which with --unit")
    elif named and given and _unit_bps(named) != _unit_bps(given):
        raise InputError(f"--unit is {unit}, but {table.path} heads that column {heading!r}")
    stated = given or named
    if not stated and _VOLUME.search(heading):
        raise InputError(
            f"{table.path}: the column {heading!r} is not headed as a rate; if it is one, give its --unit"
        )
    units_bps, cells = np.full(len(table), _unit_bps(stated) if stated else 1.0), table.cells.copy()
    for index, text in enumerate(texts):
        if (parts := _WITH_UNIT.fullmatch(text)) and (own := _RATE.fullmatch(parts[2])):
            # Grafana scales a rate below 1 bit/s to mb/s.
            milli = 1e-9 if parts[2] in ("mb/s", "mB/s") else 1.0
            cells[index, at], units_bps[index] = parts[1], milli * _unit_bps(own)
    dotted = [text for text in texts if "." in text]
    # In a file of semicolons, 40.000 kbit/s is more likely forty thousand than forty to three decimals.
    small_unit = not given and units_bps.max() < 1e6
    if table.separator == ";" and small_unit and dotted and all(map(_DOTTED_THOUSANDS.fullmatch, dotted)):
        raise InputError(
            f"{table.path}: {dotted[0]!r} in {heading!r} could be a fraction or thousands; save it without "
            "thousands separators, or give --unit if it is a fraction"
        )
    bps: Floats = replace(table, cells=cells).numbers(column, missing=True) * units_bps
    table.require(~((bps < 0) | (bps > MAX_RATE_BPS)), column, "a rate from 0 to 100 Gbit/s")
    steps = np.diff(bps[~np.isnan(bps)])
    if not stated and len(steps) > 20 and (steps > 0).mean() > 0.95:
        raise InputError(
            f"{table.path}: the column {heading!r} only rises, as a counter does; export its rate instead"
        )
    return bps


def _on_a_grid(table: CsvTable, times_s: Floats, bps: Floats) -> Load:
    """Put the rows, in any order, into periods as long as their usual step. A row's time ends its period."""
    column = time_column(table)
    table.require(np.abs(times_s) < 1e10, column, "a time between the years 1700 and 2200")
    distinct_s, firsts = np.unique(times_s, return_index=True)
    step_s = float(np.median(np.diff(distinct_s))) if len(distinct_s) > 1 else 0.0
    # Local time repeats an hour each autumn, and the two hours' rows are averaged.
    repeats = np.setdiff1d(np.arange(len(times_s)), firsts)
    if len(repeats) and (len(repeats) > len(firsts) / 4 or len(repeats) * step_s > 3600):
        raise table.error(
            int(repeats[0]),
            column,
            "an earlier row has this time too. Give each cell a column of its own, and if a spreadsheet "
            "has rounded the times, use the original file",
        )
    if step_s > 1.01 * MAX_STEP_S:
        raise InputError(f"{table.path} has a row every {step_s / 3600:.3g} hours, and needs one each hour")
    known = ~np.isnan(bps).any(axis=1)
    period_ms = 1000 * round(step_s) or max(round(1000 * step_s), 1)
    periods, rows = np.unique(
        np.rint((times_s[known] - distinct_s[0]) * 1000 / period_ms), return_inverse=True
    )
    if len(periods) * period_ms < 1000 * MIN_DURATION_S:
        raise InputError(
            f"{table.path} gives the traffic for {len(periods) * period_ms / 1000:g} s, which is under "
            "an hour; times that count minutes or hours need the heading `minutes` or `hours`"
        )
    means_bps = np.column_stack([np.bincount(rows, link) / np.bincount(rows) for link in bps[known].T])
    return Load(means_bps, period_ms, (round(1000 * distinct_s[0]) + periods * period_ms).astype(np.int64))
