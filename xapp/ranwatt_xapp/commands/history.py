"""The commands that read the store, whether or not an xApp is running on it."""

import contextlib
import json
import logging
import sys
import time
from collections.abc import Iterator
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from ranwatt_common.errors import InputError, RanwattError
from ranwatt_common.files import private
from ranwatt_xapp import defaults
from ranwatt_xapp.commands import options

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from ranwatt_xapp.store.database import Database

log = logging.getLogger(__name__)
app = typer.Typer()

_PLOTTED_CELLS = 24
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


@contextlib.contextmanager
def _writing(target: Path | str) -> Iterator[None]:
    """Name what could not be written, which the error of a full disk does not."""
    try:
        yield
    except BrokenPipeError:
        raise
    except OSError as error:
        raise RanwattError(f"cannot write {target}: {error.strerror}") from None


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

    An empty field is unknown, not zero. The xApp may be running.
    """
    from ranwatt_common.report_csv import write_rows
    from ranwatt_xapp.store.export import export_rows

    with _open(state, database, cell) as source, _writing("the export to standard output"):
        write_rows(sys.stdout, export_rows(source, cell, _since_unix_ms(days)))
        sys.stdout.flush()


@app.command()
def report(
    state: options.State = defaults.STATE,
    out: Annotated[
        Path | None,
        typer.Option(
            metavar="FILE", help="The page with plots.  [default: ranwatt-report.html; none with --json]"
        ),
    ] = None,
    cell: OneCell = None,
    days: Days = None,
    database: options.DatabaseUrl = None,
    as_json: options.Json = False,
) -> None:
    """Give each cell's energy saved, joules per bit and traffic served.

    The figures, with 95 % intervals, are printed and written to a page with plots. A saving is called
    measured only if the xApp left random blocks uncontrolled (see `serve --help`). Otherwise it is an
    estimate. A cell whose kind of meter changed has figures for each kind.
    """
    from ranwatt_xapp.accounting.history import History
    from ranwatt_xapp.accounting.summary import Summary, summarise
    from ranwatt_xapp.accounting.wording import describe

    if out is not None and out.suffix.lower() not in (".html", ".htm"):
        raise InputError(f"--out names an HTML page, so it must end in .html, and is {out}")
    out = out or (None if as_json else Path("ranwatt-report.html"))
    if out:
        from ranwatt_xapp.accounting.page import plot, render_page

    cells: list[tuple[Summary, Figure | None]] = []
    with _open(state, database, cell) as source:
        for cell_id in source.cells(None if cell is None else [cell]):
            for history in History.by_origin(source, cell_id, _since_unix_ms(days)):
                cells.append(
                    (summarise(history), plot(history) if out and len(cells) < _PLOTTED_CELLS else None)
                )
    if not cells:
        raise InputError(f"no reports are stored{'' if days is None else f' from the last {days:g} days'}")
    if as_json:
        print(json.dumps({"cells": [asdict(summary) for summary, _ in cells]}, indent=2))
    else:
        for summary, _ in cells:
            print(
                summary.cell_id, *(f"  {label:18} {text}" for label, text in describe(summary)), "", sep="\n"
            )
        print("Brackets hold 95 % intervals.")
    if out:
        page = render_page(cells)
        with _writing(out), open(out, "w", encoding="utf-8", opener=private) as file:
            file.write(page)
        log.info("wrote %s", out)
