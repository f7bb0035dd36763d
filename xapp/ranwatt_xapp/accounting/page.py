"""The energy report as one self-contained HTML page."""

from collections.abc import Iterable
from typing import Final

import numpy as np
from matplotlib.axes import Axes
from matplotlib.dates import ConciseDateFormatter
from matplotlib.figure import Figure
from matplotlib.ticker import FixedFormatter

from ranwatt_common.knobs import AWAKE, CLOCKS
from ranwatt_common.measurements import PROCESSING
from ranwatt_common.page import Headline, PageTable, Picture, render
from ranwatt_xapp.accounting.analysis import Analysis
from ranwatt_xapp.accounting.estimated import PeriodSums, PowerFit
from ranwatt_xapp.accounting.history import LINKS, History
from ranwatt_xapp.accounting.savings import is_determined
from ranwatt_xapp.accounting.site import SiteHistory
from ranwatt_xapp.accounting.summary import Summary
from ranwatt_xapp.accounting.total import Total
from ranwatt_xapp.accounting.wording import tables, total_table
from ranwatt_xapp.policy.numerics import Array
from ranwatt_xapp.store.records import Regime

_POINTS: Final = 300
_MOST_LABELS: Final = 6
"""A panel with more lines than this has no room for a legend."""
_INTRODUCTION: Final = (
    "A saving is a whole site's, against every cell awake and uncontrolled. A 'measured' saving compares "
    "controlled periods with blocks of periods that were drawn at random to run uncontrolled. An 'estimate' "
    "comes from a regression of the site's power, and its interval assumes that the regression has the right "
    "form. 'Modelled' watts come from no meter, and are never added to metered watts. Users' speed is "
    "estimated from the spare capacity. Brackets hold 95 % confidence intervals."
)


def render_page(
    headline: Headline, sites: Iterable[tuple[Summary, Figure | None]], total: Total | None = None
) -> str:
    """Return the HTML of the report, given each site's summary and, optionally, its figure."""
    sections: list[PageTable | Picture] = [total_table(total)] if total else []
    for summary, figure in sites:
        site, *cells = tables(summary)
        note = "" if figure else "To plot this site, run the report with --cell and one of its cells."
        pictures = [Picture(f"{summary.name} over time", "", figure)] if figure else []
        sections += [PageTable(site.title, note, (), site.rows), *pictures, *cells]
    return render("ranwatt energy report", _INTRODUCTION, sections, headline=headline)


class _Timeline:
    """Thins a site's periods to the points of a plot."""

    def __init__(self, site: SiteHistory) -> None:
        self._bins = np.arange(len(site)) * min(_POINTS, len(site)) // len(site)
        # Each period is placed as late as it can have ended: before its Report arrived, and before the next
        # period began. This spreads out a backlog, and a simulation that ran faster than real time.
        elapsed_ms = 1000 * np.cumsum(site.duration_s)
        end_ms = elapsed_ms + np.minimum.accumulate((site["received_unix_ms"] - elapsed_ms)[::-1])[::-1]
        self.time = self.mean(end_ms).astype("datetime64[ms]")

    def mean(self, values: Array) -> Array:
        """Return the mean of the known values at each point."""
        with np.errstate(invalid="ignore"):
            total = np.bincount(self._bins, np.nan_to_num(values))
            return np.asarray(total / np.bincount(self._bins, ~np.isnan(values)))


def plot(analysis: Analysis) -> Figure:
    """Plot a site's power, sleep, traffic, speed and energy per bit, and what each cell did."""
    site, timeline = analysis.site, _Timeline(analysis.site)
    time, mean = timeline.time, timeline.mean
    panels = _cell_panels(site, timeline)
    sleeps = any(each.history.can_sleep for each in site.members)
    heights = [3, *[0.5 + 0.25 * len(site.members)] * sleeps, 2, 2, 2, *[1.6] * len(panels)]
    figure = Figure(figsize=(10, 0.85 * sum(heights)), layout="constrained")
    power, *rest = figure.subplots(len(heights), sharex=True, height_ratios=heights)
    if sleeps:
        _plot_sleep(rest.pop(0), site, timeline)
    traffic, speed, per_bit, *extra = rest

    _plot_power(power, per_bit, analysis, timeline)
    traffic.fill_between(time, mean(site.arrivals_bps.sum(0)) / 1e6, color="0.85", label="offered")
    traffic.plot(time, mean(site.carried_bps) / 1e6, c="C2", label="carried")
    for link, each in analysis.speeds.items():
        with np.errstate(all="ignore"):
            kept = mean(each.load_bps * each.mean_bps) / mean(each.load_bps * each.uncontrolled_mean_bps)
        speed.plot(time, 100 * kept, label=f"{link.upper()}, estimate")
    for axes, label in zip(
        (power, traffic, speed, per_bit), ("Power, W", "Mbit/s", "Speed kept, %", "µJ/bit"), strict=True
    ):
        axes.set_ylabel(label)
    for axes, (title, lines) in zip(extra, panels.items(), strict=True):
        for label, values in lines.items():
            axes.plot(time, values, label=_plain(label))
        axes.set_title(title, loc="left", fontsize=10)

    for axes in (power, traffic, speed, per_bit, *extra):
        axes.grid(alpha=0.3)
        if 0 < len(axes.get_legend_handles_labels()[1]) <= _MOST_LABELS:
            axes.legend(loc="upper left", bbox_to_anchor=(1, 1), frameon=False, fontsize=9, labelspacing=0.2)
    traffic.tick_params(labelbottom=True)
    clock = figure.axes[-1].xaxis
    clock.set_major_formatter(ConciseDateFormatter(clock.get_major_locator()))
    clock.set_label_text("Time, UTC")
    return figure


def _plot_power(power: Axes, per_bit: Axes, analysis: Analysis, timeline: _Timeline) -> None:
    site, model = analysis.site, analysis.model
    controlled = site.under(Regime.CONTROLLED)
    time, mean, uncontrolled = timeline.time, timeline.mean, site.under(Regime.UNCONTROLLED)
    for name, power_w, colour in (
        ("simulated" if site.origin.simulated else "metered", site.metered_w, "C0"),
        ("modelled", site.modelled_w, "C1"),
    ):
        if not np.nansum(power_w):
            continue
        style = "--" if name == "modelled" else "-"
        power.plot(time, mean(np.where(uncontrolled, np.nan, power_w)), style, c=colour, label=name)
        fit, change = (
            PowerFit.of(model, power_w, np.full(len(site), True)),
            PeriodSums.of(model, power_w, controlled),
        )
        if (saved_w := fit.saving_w(change)) and is_determined(saved_w, change.mean_w):
            without_w = mean(power_w + np.where(controlled, fit.saved_w(model), 0.0))
            power.fill_between(
                time, mean(power_w), without_w, color=colour, alpha=0.15, lw=0, label="saved, estimate"
            )
        if uncontrolled.any():
            blocks_w = mean(np.where(uncontrolled, power_w, np.nan))
            power.plot(time, blocks_w, "x", ms=4, c=colour, label=f"{name}, uncontrolled")
        carried_bps = mean(site.carried_bps)
        joules_per_bit = mean(power_w) / np.where(carried_bps > 0, carried_bps, np.nan)
        per_bit.plot(time, 1e6 * joules_per_bit, style, c=colour, label=name)
    if not np.isnan(site["power_cap_w"]).all():
        if np.nansum(site.modelled_w):
            power.plot(time, mean(site.power_w), c="0.3", label="both")
        power.plot(time, mean(site["power_cap_w"]), ":", c="C3", label="cap")


def _plot_sleep(axes: Axes, site: SiteHistory, timeline: _Timeline) -> None:
    """Draw a bar for each cell, whose coloured height is the share of the time in which it was awake."""
    for row, each in enumerate(site.members):
        for share, colour, label in ((each.present, "0.88", "asleep"), (each.awake, "C2", "awake")):
            top = row + 0.4 - 0.8 * timeline.mean(share.astype(np.float64))
            axes.fill_between(
                timeline.time, row + 0.4, top, step="mid", color=colour, lw=0, label=label * (not row)
            )
    axes.set_yticks(range(len(site.members)))
    axes.yaxis.set_major_formatter(FixedFormatter([_plain(each.cell_id) for each in site.members]))
    axes.invert_yaxis()
    axes.legend(loc="upper left", bbox_to_anchor=(1, 1), frameon=False, fontsize=9, labelspacing=0.2)


def _cell_panels(site: SiteHistory, timeline: _Timeline) -> dict[str, dict[str, Array]]:
    """Return, by a panel's title and a line's label, the points of what each cell did while awake."""
    panels: dict[str, dict[str, Array]] = {}
    for each in site.members:
        for title, label, values in _cell_series(each.history):
            own = title not in CLOCKS  # A clock is the host's, whichever cells report it.
            points = timeline.mean(np.where(each.asleep & own, np.nan, each.align(values)))
            if not np.isnan(points).all():
                lines = panels.setdefault(title, {})
                label = f"{each.cell_id} {label}".strip() if own and len(site.members) > 1 else label
                lines[label] = np.fmax(lines.get(label, points), points)
    return panels


def _cell_series(history: History) -> Iterable[tuple[str, str, Array]]:
    """Yield the title, label and values of each radio knob that left its baseline, and of other series."""
    radio = [
        ("TX power, dB", "", "tx_power_db"),
        *(("Airtime cap", link.upper(), f"{link}_airtime") for link in LINKS),
        *(("MCS cap", link.upper(), f"{link}_mcs") for link in LINKS),
    ]
    for title, label, knob in radio:
        if (np.abs(history[knob] - history.baseline(knob)) > 0).any():
            yield title, label, history[knob]
    yield from ((knob, "", levels) for knob, levels in history.more.items() if knob != AWAKE)
    yield from ((each.name, "", history[each.column]) for each in PROCESSING)
    for name in ("delay_ms", "bler"):
        yield from ((f"{link}_{name}", "", history[f"{link}_{name}"]) for link in LINKS)


def _plain(text: str) -> str:
    """Return a user's text so that Matplotlib neither reads a formula in it, nor hides it from a legend."""
    return " " * text.startswith("_") + text.replace("$", r"\$")
