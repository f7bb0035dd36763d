"""The commands that read the store, whether or not an xApp is running on it."""

import contextlib
import json
import logging
import math
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from ranwatt_common.errors import InputError, RanwattError
from ranwatt_common.files import private
from ranwatt_xapp import defaults
from ranwatt_xapp.commands import options

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from ranwatt_xapp.accounting.site import SiteHistory
    from ranwatt_xapp.store.database import Database

log = logging.getLogger(__name__)
app = typer.Typer()

_PLOTTED_SITES = 24
OneCell = Annotated[str | None, typer.Option(metavar="ID", help="Only this cell.")]
Days = Annotated[
    float | None, typer.Option(metavar="N", min=0, max=36_500, help="Only the reports of the last N days.")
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


def _stored(
    state: Path, url: str | None, cell: str | None, since_unix_ms: int | None
) -> Iterator["SiteHistory"]:
    from ranwatt_xapp.accounting.site import SiteHistory, by_site, parts

    with _open(state, url, cell) as source:
        for site_id, cell_ids in by_site(source.memberships(), cell):
            for ids in parts(source.nth_latest_id, cell_ids):
                yield from SiteHistory.read(source, site_id, dict.fromkeys(cell_ids, ids), since_unix_ms)


@contextlib.contextmanager
def _writing(target: Path | str) -> Iterator[None]:
    """Turn an OSError in the body into an error that names ``target``, as a full disk's error does not."""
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
    """Print every stored period as CSV.

    Each row holds what the node reported, and what the xApp had decided.
    An empty field is unknown, not zero. The xApp may be running.
    """
    from ranwatt_common.tables.report_csv import write_rows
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
            metavar="FILE", help="Write an HTML page here.  [default: ranwatt-report.html; none with --json]"
        ),
    ] = None,
    cell: Annotated[str | None, typer.Option(metavar="ID", help="Only this cell's site.")] = None,
    days: Days = None,
    database: options.DatabaseUrl = None,
    exported: Annotated[
        Path | None,
        typer.Option("--export", metavar="FILE", help="Read a CSV file from `export`, not the store."),
    ] = None,
    price_per_kwh: Annotated[
        float | None, typer.Option(metavar="X", help="Also give the saving in money, at this price per kWh.")
    ] = None,
    co2_g_per_kwh: Annotated[
        float | None,
        typer.Option(metavar="G", help="Also give the saving in CO₂, at this many grams per kWh."),
    ] = None,
    as_json: options.Json = False,
) -> None:
    """Report the energy saved, and what that cost the users.

    The figures are printed with 95 % confidence intervals, and written to an HTML page with plots. A saving
    is "measured" if the xApp ran with --uncontrolled-share, and otherwise an "estimate". It is a whole
    site's, against every cell awake and at the baseline that it had then. If a carrier or the kind of meter
    changed, the periods before and after get separate figures.
    """
    from ranwatt_xapp.accounting.analysis import Analysis
    from ranwatt_xapp.accounting.exported import read_sites
    from ranwatt_xapp.accounting.headline import headline_of
    from ranwatt_xapp.accounting.output import as_json_object, as_text
    from ranwatt_xapp.accounting.shared_meters import MeterTrace
    from ranwatt_xapp.accounting.summary import summarise, without_shared_savings
    from ranwatt_xapp.accounting.total import add_up

    factors = {"--price-per-kwh": price_per_kwh, "--co2-g-per-kwh": co2_g_per_kwh}
    for name, factor in factors.items():
        if factor is not None and not 0 <= factor < math.inf:
            raise InputError(f"{name} must be 0 or more, and is {factor}")
    if out is not None and out.suffix.lower() not in (".html", ".htm"):
        raise InputError(f"--out names an HTML page, so it must end in .html, and is {out}")
    out = out or (None if as_json else Path("ranwatt-report.html"))
    if out:
        from ranwatt_xapp.accounting.page import plot, render_page

    summaries, traces = [], []
    plots: list[Figure | None] = []
    since_unix_ms = _since_unix_ms(days)
    for site in (
        read_sites(exported, cell, since_unix_ms)
        if exported
        else _stored(state, database, cell, since_unix_ms)
    ):
        analysis = Analysis.of(site)
        summaries.append(summarise(analysis))
        traces.append(MeterTrace.of(site))
        plots.append(plot(analysis) if out and len(plots) < _PLOTTED_SITES else None)
        del site, analysis  # Frees this site's periods before the next site's are read.
    if not summaries:
        raise InputError(f"no reports are stored{'' if days is None else f' from the last {days:g} days'}")
    summaries = without_shared_savings(summaries, traces)
    total = add_up(summaries, price_per_kwh, co2_g_per_kwh)
    headline = headline_of(summaries, total)
    shown = total if len(summaries) > 1 or any(factor is not None for factor in factors.values()) else None
    if as_json:
        print(json.dumps(as_json_object(headline, summaries, total), indent=2))
    else:
        print(as_text(headline, summaries, shown))
    if out:
        page = render_page(headline, zip(summaries, plots, strict=True), shown)
        with _writing(out), open(out, "w", encoding="utf-8", opener=private) as file:
            file.write(page)
        log.info("wrote %s", out)
