"""The stored periods as the rows of a table."""

import itertools
from collections.abc import Iterator, Sequence
from typing import Any

from ranwatt_common.knob_columns import KNOB_LIST, knob_columns
from ranwatt_xapp.store.database import Database
from ranwatt_xapp.store.schema import EXPORT_COLUMNS, MORE_COLUMNS


def export_rows(
    database: Database, cell_id: str | None, since_unix_ms: int | None
) -> Iterator[Sequence[Any]]:
    """Yield a header, and then each period. Each further knob has a column for applied and one for asked."""

    def scan(*columns: str) -> Iterator[Sequence[Any]]:
        return itertools.chain.from_iterable(database.scan(columns, cell_id, since_unix_ms))

    knobs: set[str] = set()
    last_id = 0
    for row_id, applied, asked in scan(*MORE_COLUMNS):
        knobs.update(applied or (), asked or ())
        last_id = row_id
    columns = knob_columns(knobs, EXPORT_COLUMNS)
    yield *EXPORT_COLUMNS, KNOB_LIST, *columns.values(), *(f"asked_{column}" for column in columns.values())
    for row_id, applied, asked, *values in scan(*MORE_COLUMNS, *EXPORT_COLUMNS):
        if row_id > last_id:  # It came meanwhile, and may have a knob that the header lacks.
            return
        applied, asked = applied or {}, asked or {}
        yield *values, " ".join(applied), *map(applied.get, columns), *map(asked.get, columns)
