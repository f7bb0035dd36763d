"""The report as one HTML page that needs no other file."""

import base64
import io
from collections.abc import Iterable
from typing import Final

import jinja2
import numpy as np
from matplotlib.figure import Figure

from ranwatt_xapp.accounting.history import History
from ranwatt_xapp.accounting.summary import Summary
from ranwatt_xapp.accounting.wording import describe
from ranwatt_xapp.policy.numerics import Array
from ranwatt_xapp.store.records import Regime

_POINTS: Final = 300


def render_page(cells: Iterable[tuple[Summary, bytes | None]]) -> str:
    """Return the page for some cells, each with its :func:`plot` if it has one."""
    environment = jinja2.Environment(loader=jinja2.PackageLoader(__package__, "."), autoescape=True)
    return environment.get_template("page.html").render(
        cells=[
            {
                "id": summary.cell_id,
                "lines": describe(summary),
                "plot": png and base64.b64encode(png).decode(),
            }
            for summary, png in cells
        ]
    )


def plot(history: History) -> bytes:
    """Return a PNG of a cell's power, traffic, energy per bit and actions."""
    bins = np.arange(len(history)) * min(_POINTS, len(history)) // len(history)

    def mean(values: Array) -> Array:
        with np.errstate(invalid="ignore"):
            return np.asarray(np.bincount(bins, np.nan_to_num(values)) / np.bincount(bins, ~np.isnan(values)))

    # The cell's own time, so that a simulation faster than real time reads like the day it stands for.
    elapsed_s = np.cumsum(history.duration_s)
    unit, unit_s = ("hours", 3600) if elapsed_s[-1] > 7200 else ("minutes", 60)
    time = mean(elapsed_s) / unit_s
    figure = Figure(figsize=(10, 9), layout="constrained")
    power, traffic, per_bit, gain, caps = figure.subplots(5, sharex=True, height_ratios=(3, 2, 2, 1.5, 2))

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
        caps.plot(time, mean(history[f"{link}_airtime"]), c=colour, label=f"{link.upper()} airtime")
        caps.plot(time, mean(history[f"{link}_mcs"]) / 28, ":", c=colour, label=f"{link.upper()} MCS / 28")

    for axes, label in zip(figure.axes, ("Power, W", "Mbit/s", "µJ/bit", "TX, dB", "Caps"), strict=True):
        axes.set_ylabel(label)
        axes.grid(alpha=0.3)
        if axes.lines:
            axes.legend(loc="upper left", bbox_to_anchor=(1, 1), frameon=False)
    caps.set_xlabel(f"Time reported, in {unit}")
    image = io.BytesIO()
    figure.savefig(image, format="png", dpi=100)
    return image.getvalue()
