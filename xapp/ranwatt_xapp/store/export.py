"""Turns the stored periods into the rows of the CSV file that ``export`` prints."""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from functools import cache
from typing import Any, Final

from ranwatt_common.tables.knob_columns import KNOB_LIST, knob_columns
from ranwatt_xapp.store import schema
from ranwatt_xapp.store.database import Database
from ranwatt_xapp.store.schema import BASELINE_COLUMNS, EXPORT_COLUMNS, MORE_COLUMNS
from ranwatt_xapp.store.setups import earlier_baseline

_SINCE_4: Final = [name for name in EXPORT_COLUMNS if name in schema.added_since(3)]
_OF_3: Final = [name for name in EXPORT_COLUMNS if name in schema.added_since(2) and name not in _SINCE_4]
_UP_TO_2: Final = [name for name in EXPORT_COLUMNS if name not in schema.added_since(2)]
"""The export's columns up to format version 2. Later columns follow the extra knobs', so none moves."""


def export_rows(
    database: Database, cell_id: str | None, since_unix_ms: int | None
) -> Iterator[Sequence[Any]]:
    """Yield a header, then a row for each period. An extra knob has applied, asked and baseline columns."""

    @cache
    def earlier(cell_id: str) -> Mapping[str, Any]:
        baseline = earlier_baseline(database, cell_id)
        return schema.baseline_row(baseline) if baseline else {}

    def scan(*columns: str) -> Iterator[dict[str, Any]]:
        for values in itertools.chain.from_iterable(database.scan(columns, cell_id, since_unix_ms)):
            row = dict(zip(("id", *columns), values, strict=True))
            yield row if row["baseline_tx_power_db"] is not None else row | dict(earlier(row["cell_id"]))

    knobs: set[str] = set()
    last_id = 0
    for row in scan("cell_id", *BASELINE_COLUMNS, *MORE_COLUMNS):
        knobs.update(*(row[name] or () for name in MORE_COLUMNS))
        last_id = row["id"]
    columns = knob_columns(knobs, EXPORT_COLUMNS)
    yield (
        *(*_UP_TO_2, KNOB_LIST, *columns.values(), *(f"asked_{name}" for name in columns.values())),
        *(*_OF_3, *(f"baseline_{name}" for name in columns.values()), *_SINCE_4),
    )
    for row in scan(*MORE_COLUMNS, *EXPORT_COLUMNS):
        if row["id"] > last_id:  # A row stored since the first pass may have a knob that the header lacks.
            return
        applied, asked, baseline = (row[name] or {} for name in MORE_COLUMNS)
        yield (
            *(*map(row.get, _UP_TO_2), " ".join(applied), *map(applied.get, columns)),
            *(*map(asked.get, columns), *map(row.get, _OF_3), *map(baseline.get, columns)),
            *map(row.get, _SINCE_4),
        )
