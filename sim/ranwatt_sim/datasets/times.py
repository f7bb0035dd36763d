"""Reads a table's times, as Grafana, Prometheus, spreadsheets and scripts write them."""

import contextlib
import re
from datetime import UTC, datetime
from functools import cache
from typing import Final

import numpy as np
from dateutil import parser

from ranwatt_common.errors import InputError
from ranwatt_common.tables.reader import CsvTable
from ranwatt_sim.world.base import Floats

_DAY_S: Final = 86_400
_UNITS_S: Final = {
    **dict.fromkeys(("ms", "milliseconds"), 1e-3),
    **dict.fromkeys(("s", "sec", "second", "seconds"), 1),
    **dict.fromkeys(("min", "minute", "minutes"), 60),
    **dict.fromkeys(("h", "hour", "hours"), 3600),
}
_NAMES: Final = (
    "time",
    "timestamp",
    "datetime",
    "date",
    "time_stamp",
    "date_time",
    "ts",
    "t",
    "epoch",
    "unix",
)
TIME_COLUMNS: Final = (
    *(
        f"{prefix}{name}{suffix}"
        for prefix in ("", "unix_", "local_", "start_", "end_")
        for suffix in ("", "_utc", "_local", *(f"_{unit}" for unit in _UNITS_S))
        for name in _NAMES
    ),
    *(unit for unit in _UNITS_S if len(unit) > 3),
)
"""The names that a column of times may have. Of several, the first is read, joined to any column of dates."""

_CLOCK: Final = re.compile(r"(.*?)[\sT,@]*((?<!\d)\d{1,2}:\d\d.*)?", re.DOTALL)
_SPREADSHEET_DAYS: Final = (30_000, 80_000)  # A spreadsheet's day numbers, from 1982 to 2119.
_SPREADSHEET_EPOCH_DAY: Final = 25_569
_LAST_UNIX_S: Final = 1e10  # In 2286. A larger Unix time is in ms, µs or ns.
_EPOCH: Final = datetime(1970, 1, 1)


def time_column(table: CsvTable) -> str:
    """Return the name of a table's column of times. The table's header has one of :data:`TIME_COLUMNS`."""
    return min((name for name in TIME_COLUMNS if name in table.columns), key=lambda name: name == "date")


def read_times_s(table: CsvTable) -> Floats:
    """Return each row's time in seconds: since 1970 where the file gives dates, with local time taken as UTC.

    :raises InputError: naming the row whose time cannot be read.
    """
    column = time_column(table)
    texts = table.texts(column)
    if column != "date" and "date" in table and (column.startswith("hour") or not _split(texts[0])[0]):
        clocks = (text if ":" in text else f"{text}:00" for text in texts)
        texts = [f"{date} {clock}" for date, clock in zip(table.texts("date"), clocks, strict=True)]
    elif re.fullmatch(r"[+-]?[\d.,]+([eE][+-]?\d+)?", texts[0]) and texts[0].count(".") < 2:
        return _from_numbers(table.numbers(column), _UNITS_S.get(column.rpartition("_")[2]))
    with contextlib.suppress(ValueError):
        return np.array([_unix_s(datetime.fromisoformat(text)) for text in texts])
    return _from_words(table, column, texts)


def _from_numbers(numbers: Floats, unit_s: float | None) -> Floats:
    if unit_s is not None:
        return numbers * unit_s
    typical = float(np.median(numbers))
    if _SPREADSHEET_DAYS[0] < typical < _SPREADSHEET_DAYS[1] and np.ptp(numbers) < len(numbers) / 12:
        return np.rint((numbers - _SPREADSHEET_EPOCH_DAY) * _DAY_S)
    return numbers / next((scale for scale in (1, 1e3, 1e6) if typical < _LAST_UNIX_S * scale), 1e9)


def _from_words(table: CsvTable, column: str, texts: list[str]) -> Floats:
    """Read dates and clock times in any common spelling. Each distinct date or clock time is parsed once."""

    @cache
    def seconds(text: str, day_first: bool = False) -> float:
        moment = parser.parse(text, default=_EPOCH, dayfirst=day_first, tzinfos=lambda _, offset_s: offset_s)
        return _unix_s(moment)

    rows = []
    for index, text in enumerate(texts):
        date, clock = _split(text)
        try:
            if not clock and len(re.findall(r"[^\W_]+", date)) < 3:
                raise InputError(text)
            clock_s = seconds(clock) if clock else 0.0
            rows.append([clock_s + (seconds(date, first) if date else 0.0) for first in (True, False)])
        except (InputError, ValueError, OverflowError):
            problem = f"{text[:40]!r} is not a time such as 2025-03-28 15:56:00"
            raise table.error(index, column, problem) from None
    day_first, month_first = np.array(rows).T
    if not _split(texts[0])[0]:  # Without dates, a clock that goes back by most of a day has passed midnight.
        return np.asarray(np.unwrap(day_first, period=_DAY_S))
    # Read the wrong way round, 01/02 and 02/02 are a month apart. Within one day, the way does not matter.
    return np.asarray(min(day_first, month_first, key=np.ptp))


def _split(text: str) -> tuple[str, str]:
    """Return the date and the clock time in a text. Either may be empty."""
    match = _CLOCK.fullmatch(text[:100])
    assert match
    return match[1], match[2] or ""


def _unix_s(moment: datetime) -> float:
    return (moment if moment.tzinfo else moment.replace(tzinfo=UTC)).timestamp()
