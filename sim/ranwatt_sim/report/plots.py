"""The look that all plots share, and the plot of one cell's day."""

from collections.abc import Sequence
from typing import Final

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from numpy.typing import ArrayLike
from scipy.ndimage import uniform_filter1d

from ranwatt_sim.episode import Episode
from ranwatt_sim.world.base import Floats
from ranwatt_xapp.policy import Cap, Save

# Okabe and Ito's colours, which stay apart under colour blindness.
COLOURS: Final = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#777777", "#000000")
BLUE, ORANGE, GREEN, *_, GREY, BLACK = COLOURS


def panels(
    rows: int, columns: int, size: tuple[float, float], x_label: str, heights: Sequence[float] | None = None
) -> tuple[Figure, Sequence[Axes]]:
    """Return a figure and its grid of panels, row by row, which share one x axis."""
    figure = Figure(size, layout="constrained")
    axes = list(figure.subplots(rows, columns, sharex=True, squeeze=False, height_ratios=heights).flat)
    for panel in axes:
        panel.spines[["top", "right"]].set_visible(False)
        panel.grid(alpha=0.25, linewidth=0.6)
        panel.tick_params(labelsize=8)
        panel.margins(x=0)
    for panel in axes[-columns:]:
        panel.set_xlabel(x_label, fontsize=9)
    return figure, axes


def plot_day(run: Episode, baseline: Episode) -> Figure:
    """Plot a controlled day's load, power, cost to users and actions beside the uncontrolled cell's."""
    periods, space = len(run.truths), run.world.setup.actions
    period_h = 24 / len(run.world.offered_bps)  # The hours of the day that one period stands for.
    hours = np.arange(periods) * period_h
    files, saving = run.truths[0].users is not None, isinstance(run.goal, Save)
    rows = 3 + files + (len(space.more) + 1) // 2
    figure, axes = panels(rows, 2, (10, 0.4 + 2 * rows), "Hour of the day")
    unused = iter(axes)

    def draw(title: str, *lines: tuple[str, ArrayLike, str]) -> Axes:
        panel = next(unused)
        panel.set_title(title, loc="left", fontsize=10)
        for label, values, colour in lines:
            panel.plot(hours, values, color=colour, linewidth=0.9, label=label)
        return panel

    def smooth(values: ArrayLike) -> Floats:
        """Return hourly moving means if the traffic is files, since single periods are then too noisy."""
        width = max(len(run.world.offered_bps) // 24, 1) if files else 1
        return (
            uniform_filter1d(np.asarray(values, dtype=float), width, axis=0)
            if width > 1
            else np.asarray(values)
        )

    def mean_of(samples: list[list[float]]) -> Floats:
        total, count = smooth([(sum(each), len(each)) for each in samples]).T
        return np.asarray(total / np.where(count > 1e-9, count, np.nan))

    def shade(panel: Axes, values: Floats) -> None:
        for link, colour in enumerate((BLUE, ORANGE)):
            panel.fill_between(hours, values[:, link], color=colour, alpha=0.18, linewidth=0)

    carried_mbps = smooth(run.column("served_bps") / 1e6)
    load = draw(
        "Traffic offered (shaded) and carried, Mbit/s",
        ("downlink", carried_mbps[:, 0], BLUE),
        ("uplink", carried_mbps[:, 1], ORANGE),
    )
    shade(load, smooth(run.column("offered_bps") / 1e6))

    power_w, baseline_w = smooth(run.column("power_w")), smooth(baseline.column("power_w"))
    power = draw(
        "Power, W",
        ("uncontrolled", baseline_w, GREY),
        ("with ranwatt", power_w, GREEN),
        ("of which the host", power_w - smooth(run.column("amplifier_w")), BLACK),
    )
    power.fill_between(hours, power_w, baseline_w, color=GREEN, alpha=0.15, linewidth=0)
    if run.goal.power_cap_w:
        power.axhline(run.goal.power_cap_w, color=ORANGE, linestyle="--", linewidth=1, label="cap")

    if files:
        speeds, delays = [], []
        for label, episode, colour in (("uncontrolled", baseline, GREY), ("with ranwatt", run, GREEN)):
            users = [truth.users[0] for truth in episode.truths if truth.users]
            speeds.append((label, mean_of([list(u.speeds_bps.values()) for u in users]) / 1e6, colour))
            delays.append((label, mean_of([[u.delay_s] if u.delay_s else [] for u in users]) * 1e3, colour))
        draw("Download speed, Mbit/s", *speeds).set_ylim(bottom=0)
        draw("A small packet's delay, ms", *delays).set_ylim(bottom=0)

    levels = {knob: [truth.action[knob] for truth in run.truths] for knob in space.knobs}
    draw("TX power, dB from nominal", ("_", levels["tx_power_db"], BLUE))
    draw("MCS cap", ("downlink", levels["dl_mcs"], BLUE), ("uplink", levels["ul_mcs"], ORANGE)).set_ylim(
        -1, 29
    )
    airtime = draw(
        "Airtime used (shaded) and its cap",
        ("downlink", levels["dl_airtime"], BLUE),
        ("uplink", levels["ul_airtime"], ORANGE),
    )
    shade(airtime, smooth(run.column("airtime_used")))
    airtime.lines[-1].set_linestyle((0, (4, 4)))  # The two caps often coincide.
    airtime.set_ylim(0, 1.05)
    for knob in space.more:
        draw(knob, ("_", levels[knob], BLUE))
    if files and saving:  # The oracle keeps a speed over the whole run, so no period has a regret.
        saved_w = baseline.column("power_w") - run.column("power_w")
        draw("Energy saved so far, Wh", ("_", saved_w.cumsum() * period_h, GREEN))
    else:
        scale = period_h if saving else 1.0  # Only under save is a period's regret in watts.
        draw(
            "Regret: Wh beyond an oracle that serves as much" if saving else "Cumulative regret",
            *(
                []
                if isinstance(run.goal, Cap)
                else [("uncontrolled", scale * baseline.regret.cumsum(), GREY)]
            ),
            ("with ranwatt", scale * run.regret.cumsum(), GREEN),
        )
    for panel in unused:
        panel.set_axis_off()
    for panel in axes:
        if panel.get_legend_handles_labels()[0]:
            panel.legend(fontsize=8, framealpha=0.8, edgecolor="none")
    load.set_xticks(range(0, 25, 3))
    return figure
