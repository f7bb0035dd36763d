"""The commands that read the store, whether or not an xApp is running on it."""

import contextlib
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from ranwatt_common.errors import InputError
from ranwatt_xapp import defaults
from ranwatt_xapp.commands import options

if TYPE_CHECKING:
    from ranwatt_xapp.store.database import Database

app = typer.Typer()

OneCell = Annotated[str | None, typer.Option(metavar="ID", help="Only this cell.")]
Days = Annotated[
    float | None, typer.Option(metavar="N", min=0, max=36_500, help="Only what arrived in the last N days.")
]


@contextlib.contextmanager
def _open(state: Path, url: str | None, cell: str | None) -> Iterator["Database"]:
    from ranwatt_xapp.store.database import Database

    with contextlib.closing(Database.open(state, url)) as database:
        known = [] if cell is None else list(database.cells())
        if cell is not None and cell not in known:
            raise InputError(
                f"the store has no cell {cell!r}; it has: {', '.join(map(repr, known[:20])) or 'none'}"
            )
        yield database


def _since_unix_ms(days: float | None) -> int | None:
    return None if days is None else round(1000 * (time.time() - days * 86_400))


@app.command()
def export(
    state: options.State = defaults.STATE,
    cell: OneCell = None,
    days: Days = None,
    database: options.DatabaseUrl = None,
) -> None:
    """Print every stored report as CSV, with the decision behind it.

    An empty cell is unknown. The xApp may be running.
    """
    from ranwatt_common.report_csv import write_rows
    from ranwatt_xapp.store.schema import EXPORT_COLUMNS

    with _open(state, database, cell) as source:
        write_rows(sys.stdout, [EXPORT_COLUMNS])
        for page in source.scan(EXPORT_COLUMNS, cell, _since_unix_ms(days)):
            write_rows(sys.stdout, (row[1:] for row in page))
