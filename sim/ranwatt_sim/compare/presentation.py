"""A comparison's results as JSON, as text and as a page."""

import itertools
from dataclasses import asdict
from typing import Any, Final

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from ranwatt_common.page import PageTable, Picture
from ranwatt_sim.compare.baselines import Contender
from ranwatt_sim.compare.study import SPEED_SHARES, Curves, Results
from ranwatt_sim.report.page import render
from ranwatt_sim.report.plots import COLOURS, panels

# For each goal and figure: the table's title, its number format, and a note on how to read it.
_TABLES: Final = {
    ("bp", "regret"): (
        "bp: cumulative regret",
        ".1f",
        "Against an oracle that knows each period's load and channel. Lower is better.",
    ),
    ("sbp", "over_cap_percent"): (
        "sbp: periods over the cap, %",
        ".1f",
        "Judged on true power, learning included.",
    ),
    ("sbp", "worst_excess_percent"): ("sbp: a run's worst excess, % of the cap", ".1f", ""),
    ("sbp", "late_reward_share"): (
        "sbp: share of the best safe reward",
        ".2f",
        "Over the last third of the run. The share means little for a contender that breaks the cap.",
    ),
    ("save", "energy_saved_percent"): ("save: energy saved, %", ".1f", "Against the uncontrolled cell."),
    ("save", "speed_kept_percent"): (
        "save: download speed kept, %",
        ".1f",
        "The mean over the same files, against the uncontrolled cell's.",
    ),
    ("save", "slowest_speed_kept_percent"): ("save: 5th-percentile speed kept, %", ".1f", ""),
    ("save", "delay_ms"): ("save: a small packet's delay, ms", ".1f", ""),
    ("save", "periods_with_change_percent"): (
        "save: periods with a change after the first 100, %",
        ".1f",
        "",
    ),
    ("save", "oracle_saving_reached_percent"): (
        "save: share of the oracle's saving, %",
        ".1f",
        "The oracle must keep the mean speed that the contender kept, on each link.",
    ),
}
_TRADE_OFF_FIGURES: Final = ("energy_saved_percent", "speed_kept_percent", "slowest_speed_kept_percent")
_SERIES: Final = {
    "power_w": "Power, W",
    "served_mbps": "Served, Mbit/s",
    "period_regret": "Regret per period",
    "safe_share": "Share of actions in the safe set",
}
_EXPERIMENTS: Final = {
    ("steady", "bp"): "Convergence of BP-vRAN across δ",
    ("steady", "sbp"): "Convergence of SBP-vRAN across caps, and the growth of its safe set",
    ("contexts", "bp"): "BP-vRAN over real contexts",
    ("contexts", "sbp"): "SBP-vRAN over real contexts",
}


def to_json(results: Results) -> dict[str, Any]:
    """Return every figure by goal, name, scenario and contender, with its interval."""
    figures: dict[str, Any] = {}
    for goal, figure in (*_TABLES, ("save", "traffic_served_percent")):
        figures.setdefault(goal, {})[figure] = {
            name: {who: asdict(interval) for who, interval in row.items()}
            for name, row in results.intervals(goal, figure).items()
        }
    trade_off = {
        who: {
            figure: {
                str(share): asdict(each) for share, each in results.trade_off_figure(who, figure).items()
            }
            for figure in _TRADE_OFF_FIGURES
        }
        for who in results.trade_off
    }
    return {"seeds": list(results.plan.seeds), **figures, "by_speed_share": trade_off}


def tables(results: Results) -> list[PageTable]:
    """Return a table for each figure, with scenarios in rows and contenders in columns."""
    contenders = results.plan.contenders
    return [
        PageTable(
            title,
            note,
            ["", *contenders],
            [
                [name, *(format(row[who], spec) if who in row else "n/a" for who in contenders)]
                for name, row in results.intervals(*key).items()
            ],
        )
        for key, (title, spec, note) in _TABLES.items()
    ]


def to_html(results: Results) -> str:
    """Return a comparison's tables and plots as one self-contained HTML page."""
    shading = "Lines are means over the seeds, and bands their range."
    first, *others = tables(results)
    return render(
        "ranwatt: policies compared",
        f"Means over {len(results.plan.seeds)} seed(s), with 95 % Student intervals. Every contender starts "
        "untrained, meets the same load and channel, and acts on earlier reports; 'published' also has its "
        "hyperparameters fitted beforehand. 'best-constant' is chosen in hindsight. 'informed' knows the "
        "true cell but not the next period, and 'oracle' knows both.",
        [
            first,
            Picture(
                "bp: regret over time",
                f"Averaged over the scenarios. {shading}",
                _plot_regret(results.regret),
            ),
            *others,
            Picture(
                "save: energy saved against speed kept",
                f"On the day, at speed shares of {', '.join(map(str, SPEED_SHARES))}, as means over the "
                "seeds. Up and to the right is better.",
                _plot_trade_off(results),
            ),
            *(
                Picture(_EXPERIMENTS[key], shading, _plot_sweep(models))
                for key, models in results.experiments.items()
            ),
        ],
    )


def _plot_regret(curves: Curves) -> Figure:
    figure, (panel,) = panels(1, 1, (9, 4), "Period")
    _draw(
        panel, Curves({who: each for who, each in curves.series.items() if who != Contender.ORACLE}), "regret"
    )
    panel.set_yscale("symlog", linthresh=1)
    panel.set_ylim(bottom=0)
    panel.set_ylabel("Cumulative regret", fontsize=9)
    if panel.lines:
        figure.legend(loc="outside right upper", fontsize=9, frameon=False)
    return figure


def _plot_trade_off(results: Results) -> Figure:
    figure, axes = panels(1, 2, (10, 4), "")
    for panel, name, label in zip(axes, _TRADE_OFF_FIGURES[1:], ("Mean", "5th-percentile"), strict=True):
        for who, colour in zip(results.trade_off, itertools.cycle(COLOURS), strict=False):
            saved, kept = (
                results.trade_off_figure(who, _TRADE_OFF_FIGURES[0]),
                results.trade_off_figure(who, name),
            )
            points = [each.mean for each in kept.values()], [saved[share].mean for share in kept]
            panel.plot(*points, "o-", color=colour, linewidth=1.1, markersize=4, label=who)
        panel.margins(x=0.03)
        panel.set_xlabel(f"{label} download speed kept, %", fontsize=9)
    axes[0].set_ylabel("Energy saved, %", fontsize=9)
    if results.trade_off:
        axes[0].legend(fontsize=9, frameon=False)
    return figure


def _plot_sweep(models: dict[Contender, Curves]) -> Figure:
    figure, axes = panels(len(models), 3, (10, 0.6 + 2.3 * len(models)), "Period")
    for row, (who, curves) in enumerate(models.items()):
        for column, name in enumerate(next(iter(curves.series.values()))):
            panel = axes[3 * row + column]
            _draw(panel, curves, name)
            panel.set_title(f"{who}: {_SERIES[name]}", loc="left", fontsize=10)
            if row:
                panel.sharey(axes[column])
                panel.autoscale(axis="y")
        for cap_w, colour in zip(curves.caps_w, COLOURS, strict=False):
            axes[3 * row].axhline(cap_w, color=colour, linestyle="--", linewidth=0.8)
    figure.legend(*axes[0].get_legend_handles_labels(), loc="outside upper center", ncols=3, frameon=False)
    return figure


def _draw(panel: Axes, curves: Curves, name: str) -> None:
    for (label, series), colour in zip(curves.series.items(), itertools.cycle(COLOURS), strict=False):
        values = series[name]
        periods = np.arange(1, values.shape[1] + 1)
        panel.fill_between(
            periods, values.min(axis=0), values.max(axis=0), color=colour, alpha=0.15, linewidth=0
        )
        panel.plot(periods, values.mean(axis=0), color=colour, linewidth=1.1, label=label)
