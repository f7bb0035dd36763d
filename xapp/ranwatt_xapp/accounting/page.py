"""The energy report as one self-contained HTML page."""

from collections.abc import Iterable
from typing import Final

import numpy as np
from matplotlib.dates import ConciseDateFormatter
from matplotlib.figure import Figure

from ranwatt_common.measurements import PROCESSING
from ranwatt_common.page import PageTable, Picture, render
from ranwatt_xapp.accounting.history import LINKS, History
from ranwatt_xapp.accounting.summary import Summary
from ranwatt_xapp.accounting.total import Total
from ranwatt_xapp.accounting.wording import describe, describe_total
from ranwatt_xapp.policy.numerics import Array
from ranwatt_xapp.store.records import Regime

_POINTS: Final = 300
_INTRODUCTION: Final = (
    "Brackets hold 95 % confidence intervals. A 'measured' saving compares controlled periods with blocks of "
    "periods that were drawn at random to run uncontrolled. An 'estimate' comes from a regression of the "
    "cell's power, and its interval assumes that the regression has the right form. 'Modelled' watts come "
    "from no meter, and are never added to metered watts. Users' speed is estimated from the spare capacity."
)


def render_page(cells: Iterable[tuple[Summary, Figure | None]], total: Total | None = None) -> str:
    """Return the HTML of the report, given each cell's summary and, optionally, its figure."""
    sections: list[PageTable | Picture] = [PageTable("Total", "", (), describe_total(total))] if total else []
    for summary, figure in cells:
        note = "" if figure else "To plot this cell, run the report with --cell."
        sections.append(PageTable(summary.cell_id, note, (), list(describe(summary))))
        if figure:
            sections.append(Picture(f"{summary.cell_id} over time", "", figure))
    return render("ranwatt energy report", _INTRODUCTION, sections)


def plot(history: History) -> Figure:
    """Plot a cell's power, traffic, speed, energy per bit, actions and slot times."""
    bins = np.arange(len(history)) * min(_POINTS, len(history)) // len(history)

    def mean(values: Array) -> Array:
        with np.errstate(invalid="ignore"):
            return np.asarray(np.bincount(bins, np.nan_to_num(values)) / np.bincount(bins, ~np.isnan(values)))

    # Each period is placed as late as it can have ended: before its Report arrived, and before the next
    # period began. This spreads out a backlog, and a simulation that ran faster than real time.
    elapsed_ms = 1000 * np.cumsum(history.duration_s)
    end_ms = elapsed_ms + np.minimum.accumulate((history["received_unix_ms"] - elapsed_ms)[::-1])[::-1]
    time = mean(end_ms).astype("datetime64[ms]")
    stack = [f"{link}_{name}" for name in ("delay_ms", "bler") for link in LINKS]
    series = [
        *history.more.items(),
        *((each.name, history[each.column]) for each in PROCESSING),
        *((column, history[column]) for column in stack),
    ]
    series = [(name, values) for name, values in series if not np.isnan(values).all()]
    heights = (3, 2, 2, 2, 1.5, 2, *[1.5] * len(series))
    figure = Figure(figsize=(10, 0.85 * sum(heights)), layout="constrained")
    power, traffic, speed, per_bit, gain, caps, *extra = figure.subplots(
        len(heights), sharex=True, height_ratios=heights
    )

    uncontrolled = history.under(Regime.UNCONTROLLED)
    for name, power_w, colour in (
        ("simulated" if history.origin.simulated else "metered", history.metered_w, "C0"),
        ("modelled", history.modelled_w, "C1"),
    ):
        if not np.nansum(power_w):
            continue
        style = "--" if name == "modelled" else "-"
        power.plot(time, mean(np.where(uncontrolled, np.nan, power_w)), style, c=colour, label=name)
        if uncontrolled.any():
            blocks_w = mean(np.where(uncontrolled, power_w, np.nan))
            power.plot(time, blocks_w, "x", ms=4, c=colour, label=f"{name}, uncontrolled")
        carried_bps = mean(history.carried_bps)
        joules_per_bit = mean(power_w) / np.where(carried_bps > 0, carried_bps, np.nan)
        per_bit.plot(time, 1e6 * joules_per_bit, style, c=colour, label=name)
    if not np.isnan(history["power_cap_w"]).all():
        if np.nansum(history.modelled_w):
            power.plot(time, mean(history.power_w), c="0.3", label="both")
        power.plot(time, mean(history["power_cap_w"]), ":", c="C3", label="cap")
    traffic.fill_between(time, mean(history.offered_bps) / 1e6, color="0.85", label="offered")
    traffic.plot(time, mean(history.carried_bps) / 1e6, c="C2", label="carried")
    gain.plot(time, mean(history["tx_power_db"]), c="C4", label="applied")
    for link, colour in (("dl", "C0"), ("ul", "C1")):
        each = history.speeds[link]
        with np.errstate(all="ignore"):
            kept = mean(each.load_bps * each.mean_bps) / mean(each.load_bps * each.uncontrolled_mean_bps)
        speed.plot(time, 100 * kept, c=colour, label=f"{link.upper()}, estimate")
        caps.plot(time, mean(history[f"{link}_airtime"]), c=colour, label=f"{link.upper()} airtime")
        caps.plot(time, mean(history[f"{link}_mcs"]) / 28, ":", c=colour, label=f"{link.upper()} MCS / 28")
    for axes, (name, values) in zip(extra, series, strict=True):
        axes.plot(time, mean(values), c="C4")
        axes.set_title(name, loc="left", fontsize=10)
        axes.grid(alpha=0.3)

    for axes, label in zip(
        figure.axes, ("Power, W", "Mbit/s", "Speed kept, %", "µJ/bit", "TX, dB", "Caps"), strict=False
    ):
        axes.set_ylabel(label)
        axes.grid(alpha=0.3)
        if axes.lines:
            axes.legend(loc="upper left", bbox_to_anchor=(1, 1), frameon=False)
    clock = figure.axes[-1].xaxis
    clock.set_major_formatter(ConciseDateFormatter(clock.get_major_locator()))
    clock.set_label_text("Time, UTC")
    return figure
