"""The demo: an xApp and a simulated day, joined by real gRPC."""

import contextlib
import tempfile
import textwrap
import threading
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn

from ranwatt_common.errors import RanwattError
from ranwatt_common.page import PageTable, Picture
from ranwatt_sim import scenarios
from ranwatt_sim.closed_loop.driver import Driver
from ranwatt_sim.episode import Episode, Scenario
from ranwatt_sim.evaluation.score import Totals, summary, totals, uncontrolled
from ranwatt_sim.report.hosts import MODELLED_WATTS, HostFigures, host_figures, hosts_table
from ranwatt_sim.report.page import render
from ranwatt_sim.report.plots import plot_day
from ranwatt_sim.report.text import figures_table
from ranwatt_sim.station.streams import Truth
from ranwatt_sim.world.host import HOSTS
from ranwatt_xapp.app import XApp
from ranwatt_xapp.config import CellConfig, XAppConfig
from ranwatt_xapp.policy import Goal, Save

ALL_KNOBS, STOCK_KNOBS = "All five knobs", "Stock srsenb: TX power"


@dataclass(frozen=True, slots=True)
class Day:
    """One cell's day with control and without, and the figures that compare them."""

    run: Episode
    usual: Episode
    figures: dict[str, float | None]
    totals: Totals
    """The totals of the controlled run."""

    @classmethod
    def of(cls, scenario: Scenario, goal: Goal, truths: Sequence[Truth]) -> Self:
        """Score the ground truth of a whole day's run against the same day without control."""
        run = Episode(scenario.world, goal, whole_day(scenario, truths))
        usual = uncontrolled(scenario, run)
        run_totals, usual_totals = totals(scenario, run, usual)
        return cls(run, usual, summary(run_totals, usual_totals, goal), run_totals)


@dataclass(frozen=True, slots=True)
class Demo:
    """The demo's results: one day with all radio knobs, with TX power alone, and with each host's clocks."""

    days: dict[str, Day]
    hosts: dict[str, HostFigures]

    def summary(self) -> dict[str, Any]:
        """Return the demo's results for the day with all radio knobs.

        The results with TX power alone are under ``stock_knobs``, and those of the hosts' clocks under
        ``hosts``.
        """
        stock = self.days[STOCK_KNOBS].figures
        return {**self.days[ALL_KNOBS].figures, "stock_knobs": stock, "hosts": self.hosts}

    def text(self) -> str:
        return "\n\n".join(
            [*map(str, self._tables()), *([textwrap.fill(MODELLED_WATTS, 100)] if self.hosts else [])]
        )

    def _tables(self) -> list[PageTable]:
        radio = figures_table({name: day.figures for name, day in self.days.items()})
        return [radio, hosts_table(self.hosts)] if self.hosts else [radio]

    def html(self) -> str:
        run = self.days[ALL_KNOBS].run
        notes = {
            ALL_KNOBS: "MCS and airtime are caps, which slow a download and save next to nothing. "
            "srsenb needs a change to its scheduler to set them.",
            STOCK_KNOBS: "Lower TX power saves nothing in the CPU, "
            "so this saving rests wholly on the modelled amplifier.",
        }
        return render(
            "ranwatt demo",
            f"An xApp with the policy {run.goal.name} started with nothing learned, and controlled a "
            f"simulated 10 MHz srsLTE cell over gRPC for one day, compressed into {len(run.truths)} periods. "
            "Five UEs download and upload files. The plots show hourly means, except for the settings.",
            [
                *self._tables(),
                *(
                    Picture(name, notes[name], plot_day(day.run, day.usual))
                    for name, day in self.days.items()
                ),
            ],
        )


@contextlib.contextmanager
def fresh_xapp(control: CellConfig) -> Iterator[XApp]:
    """Yield an xApp on loopback that has learned nothing, and leaves no state behind."""
    with (
        tempfile.TemporaryDirectory(prefix="ranwatt-demo-") as state,
        XApp(XAppConfig(Path(state), listen="127.0.0.1:0", metrics=None, defaults=control)) as xapp,
    ):
        yield xapp


def run_demo(control: CellConfig, periods: int, seed: int, stop: threading.Event) -> Demo:
    """Start a fresh xApp and run each of the demo's cells against it for a day, with progress on stderr."""
    cells = {
        ALL_KNOBS: replace(scenarios.day(seed, periods), name="all-knobs"),
        STOCK_KNOBS: replace(scenarios.day(seed, periods, **scenarios.STOCK), name="stock-knobs"),
    }
    # A δ or a cap is chosen for the first cell's power, and would not suit a larger host.
    hosts = HOSTS if isinstance(control.goal, Save) and control.goal.power_cap_w is None else {}
    hosted = {name: scenarios.host_day(seed, periods, host) for name, host in hosts.items()}
    columns = (
        TextColumn("{task.description}"),
        BarColumn(),
        MofNCompleteColumn(),
        TextColumn("{task.fields[now]}"),
    )
    with (
        fresh_xapp(control) as xapp,
        Progress(*columns, console=Console(stderr=True), refresh_per_second=4) as progress,
    ):
        driver = Driver(xapp.address, stop, periods)
        runs = {name: _drive(driver, cell, progress, name) for name, cell in (cells | hosted).items()}
    return Demo(
        {name: Day.of(cell, control.goal, runs[name]) for name, cell in cells.items()},
        {name: host_figures(cell, runs[name]) for name, cell in hosted.items()},
    )


def whole_day(scenario: Scenario, truths: Sequence[Truth]) -> Sequence[Truth]:
    if len(truths) < scenario.periods:
        raise RanwattError("the demo was stopped before the day was over")
    return truths


def _drive(driver: Driver, scenario: Scenario, progress: Progress, name: str) -> Sequence[Truth]:
    truths: list[Truth] = []
    task = progress.add_task(name[0].upper() + name[1:], total=scenario.periods, now="")

    def on_truth(truth: Truth) -> None:
        hour, minute = divmod(len(truths) * 1440 // scenario.periods, 60)
        truths.append(truth)
        now = f"{hour:02}:{minute:02} {sum(truth.served_bps) / 1e6:5.1f} Mbit/s {truth.power_w:5.1f} W"
        progress.update(task, advance=1, now=now)

    driver.drive(scenario, on_truth)
    return whole_day(scenario, truths)
