"""The look that all plots share, and the plot of one cell's day."""

from collections.abc import Sequence
from typing import Final

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from ranwatt_sim.episode import Episode
from ranwatt_xapp.policy import Cap, Save

# Okabe and Ito's colours, which stay apart under colour blindness.
COLOURS: Final = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#777777", "#000000")
BLUE, ORANGE, GREEN, *_, GREY, BLACK = COLOURS


def panels(rows: int, columns: int, size: tuple[float, float], x_label: str) -> tuple[Figure, Sequence[Axes]]:
    """Return a figure and its panels, row by row, on one x axis."""
    figure = Figure(size, layout="constrained")
    axes = list(figure.subplots(rows, columns, sharex=True, squeeze=False).flat)
    for panel in axes:
        panel.spines[["top", "right"]].set_visible(False)
        panel.grid(alpha=0.25, linewidth=0.6)
        panel.tick_params(labelsize=8)
        panel.margins(x=0)
    for panel in axes[-columns:]:
        panel.set_xlabel(x_label, fontsize=9)
    return figure, axes


def plot_day(run: Episode, usual: Episode) -> Figure:
    """Plot a controlled day's load, actions, power and regret beside the uncontrolled cell's."""
    hours = np.arange(len(run.truths)) * 24 / len(run.world.offered_bps)
    space = run.world.setup.actions
    rows = 3 + (len(space.more) + 1) // 2
    figure, (load, power, tx, caps, airtime, regret, *further) = panels(
        rows, 2, (10, 0.4 + 2 * rows), "Hour of the day"
    )

    def draw(panel: Axes, title: str, *lines: tuple[str, np.typing.ArrayLike, str]) -> None:
        panel.set_title(title, loc="left", fontsize=10)
        for label, values, colour in lines:
            panel.plot(hours, values, color=colour, linewidth=0.9, label=label)

    offered_mbps, served_mbps = run.column("offered_bps") / 1e6, run.column("served_bps") / 1e6
    for link, colour in enumerate((BLUE, ORANGE)):
        for panel, values in ((load, offered_mbps), (airtime, run.column("airtime_used"))):
            panel.fill_between(hours, values[:, link], color=colour, alpha=0.18, linewidth=0)
    draw(
        load,
        "Traffic offered (shaded) and served, Mbit/s",
        ("downlink", served_mbps[:, 0], BLUE),
        ("uplink", served_mbps[:, 1], ORANGE),
    )

    power_w, usual_w = run.column("power_w"), usual.column("power_w")
    power.fill_between(hours, power_w, usual_w, color=GREEN, alpha=0.15, linewidth=0)
    draw(
        power,
        "Power, W",
        ("uncontrolled", usual_w, GREY),
        ("with ranwatt", power_w, GREEN),
        ("of which the host", power_w - run.column("amplifier_w"), BLACK),
    )
    if isinstance(run.goal, Cap):
        power.axhline(run.goal.power_cap_w, color=ORANGE, linestyle="--", linewidth=1, label="cap")

    levels = {knob: [truth.action[knob] for truth in run.truths] for knob in space.knobs}
    draw(tx, "TX power, dB from nominal", ("_", levels["tx_power_db"], BLUE))
    draw(caps, "MCS cap", ("downlink", levels["dl_mcs"], BLUE), ("uplink", levels["ul_mcs"], ORANGE))
    draw(
        airtime,
        "Airtime used (shaded) and its cap",
        ("downlink", levels["dl_airtime"], BLUE),
        ("uplink", levels["ul_airtime"], ORANGE),
    )
    for panel, knob in zip(further, space.more, strict=False):
        draw(panel, knob, ("_", levels[knob], BLUE))
    airtime.lines[-1].set_linestyle((0, (4, 4)))  # The two caps often coincide.
    caps.set_ylim(-1, 29)
    airtime.set_ylim(0, 1.05)
    saving = isinstance(run.goal, Save)
    draw(
        regret,
        "Regret: joules beyond an oracle that serves as much" if saving else "Cumulative regret",
        *([] if isinstance(run.goal, Cap) else [("uncontrolled", usual.regret.cumsum(), GREY)]),
        ("with ranwatt", run.regret.cumsum(), GREEN),
    )
    for panel in (load, power, caps, airtime, regret):
        panel.legend(fontsize=8, framealpha=0.8, edgecolor="none")
    regret.set_xticks(range(0, 25, 3))
    return figure
