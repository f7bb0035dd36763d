"""Figures of a validation: the solver's convergence, and predicted against measured distributions."""

from collections.abc import Sequence
from itertools import combinations
from pathlib import Path

import numpy as np
from matplotlib import colormaps
from matplotlib.cm import ScalarMappable
from matplotlib.colors import Normalize
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter

from ranwatt_agent.models.held_out import HeldOut
from ranwatt_agent.models.validation import Validation
from ranwatt_common.text import printable

MAX_COUNTERS = 8
_PANELS = 5
_PREDICTED, _MEASURED = "tab:blue", "tab:red"


def save_plots(validation: Validation, counters: Sequence[str], folder: Path, prefix: str = "") -> list[Path]:
    """Plot a validation's convergence, distributions and bands as PNG files, and return their paths."""
    folder.mkdir(parents=True, exist_ok=True)
    figures = {
        "convergence": _convergence(validation),
        "distributions": _distributions(validation, counters[:MAX_COUNTERS]),
        "bands": _bands(validation, counters[:MAX_COUNTERS]),
    }
    paths = [folder / f"{prefix}{name}.png" for name in figures]
    for path, figure in zip(paths, figures.values(), strict=True):
        if validation.context:
            figure.suptitle(printable(validation.context), parse_math=False)
        figure.savefig(path, dpi=110)
    return paths


def save_error_map(results: Sequence[HeldOut], folder: Path) -> Path:
    """Draw the held-out allocations' errors over each pair of resources, and return the file's path."""
    resources = list(dict.fromkeys(key for each in results for key in each.amounts))[:3]
    pairs = list(combinations(resources, 2)) or [(resources[0], "")]
    figure = Figure(figsize=(11, 4.2 * len(pairs)), layout="constrained")
    for row, pair in zip(figure.subplots(len(pairs), 2, squeeze=False), pairs, strict=True):
        x, y = ([each.amounts.get(key, np.nan) if key else 0 for each in results] for key in pair)
        for axes, name in zip(row, ("curve_l1", "run_time"), strict=True):
            errors = 100 * np.array([getattr(each.errors["model"], name) for each in results], float)
            dots = axes.scatter(x, y, c=errors, s=110, marker="s", vmin=0)
            figure.colorbar(dots, ax=axes, label=f"{name} error (%)")
            axes.set_xlabel(printable(pair[0]), parse_math=False)
            axes.set_ylabel(printable(pair[1]), parse_math=False)
    folder.mkdir(parents=True, exist_ok=True)
    figure.savefig(folder / "allocations.png", dpi=110)
    return folder / "allocations.png"


def _convergence(validation: Validation) -> Figure:
    figure = Figure(figsize=(7, 4.2), layout="constrained")
    axes = figure.subplots()
    bridge = validation.fitted.bridge
    colours = ScalarMappable(Normalize(*bridge.span_s), colormaps["viridis"])
    for time_s, coupling in zip(bridge.snapshots.times_s, bridge.couplings, strict=False):
        distances = np.maximum(coupling.hilbert, np.finfo(float).eps)
        axes.semilogy(np.arange(len(distances)) + 1, distances, ".-", ms=2, lw=1, c=colours.to_rgba(time_s))
    axes.set(xlabel="iteration", ylabel="step in Hilbert's projective metric")
    figure.colorbar(colours, ax=axes, label="time of the pair of snapshots (s)")
    return figure


def _distributions(validation: Validation, counters: Sequence[str]) -> Figure:
    holdout = validation.holdout
    shown = np.linspace(0, len(holdout) - 1, min(_PANELS, len(holdout))).round().astype(int)
    figure = Figure(figsize=(2 + 2.4 * len(shown), 0.8 + 2 * len(counters)), layout="constrained")
    grid = figure.subplots(len(counters), len(shown), squeeze=False)
    for column, k in zip(grid.T, shown, strict=True):
        predicted, measured = validation.fitted.predict(holdout.times_s[k]).points, holdout.clouds[k]
        column[0].set_title(f"{holdout.times_s[k]:.4g} s")
        for axes, ours, theirs in zip(column, predicted.T, measured.T, strict=False):
            bins = np.histogram_bin_edges(np.concatenate([ours, theirs]), 30)
            axes.stairs(*np.histogram(ours, bins, density=True), fill=True, alpha=0.5, color=_PREDICTED)
            axes.stairs(*np.histogram(theirs, bins, density=True), lw=1.3, color=_MEASURED)
            axes.set_yticks([])
            axes.locator_params(axis="x", nbins=3)
            axes.xaxis.set_major_formatter(EngFormatter())
    for axes, counter in zip(grid[:, 0], counters, strict=True):
        axes.set_ylabel(counter, parse_math=False)
    figure.legend(grid[0, 0].patches, ["predicted", "measured"], loc="outside lower center", ncols=2)
    return figure


def _bands(validation: Validation, counters: Sequence[str]) -> Figure:
    fitted, holdout = validation.fitted, validation.holdout
    levels = [0.05, 0.5, 0.95]
    times_s = np.union1d(np.linspace(*fitted.span_s, 80), fitted.bridge.snapshots.times_s)
    predicted = np.array([fitted.predict(time_s).quantiles(levels) for time_s in times_s])
    measured = np.array([np.quantile(cloud, levels, axis=0) for cloud in holdout.clouds])
    figure = Figure(figsize=(9, 0.8 + 2 * len(counters)), layout="constrained")
    rows = figure.subplots(len(counters), sharex=True, squeeze=False)[:, 0]
    for index, (axes, counter) in enumerate(zip(rows, counters, strict=True)):
        low, median, high = predicted[..., index].T
        band = axes.fill_between(times_s, low, high, color=_PREDICTED, alpha=0.3, lw=0)
        axes.plot(times_s, median, color=_PREDICTED)
        low, median, high = measured[..., index].T
        bars = axes.errorbar(holdout.times_s, median, [median - low, high - median], fmt=".", c=_MEASURED)
        axes.set_ylabel(counter, parse_math=False)
        axes.yaxis.set_major_formatter(EngFormatter())
    rows[-1].set_xlabel("time (s)")
    labels = ["predicted median and 90 % band", "measured median and 90 % range"]
    figure.legend([band, bars], labels, loc="outside lower center", ncols=2)
    return figure
