"""The demo: an xApp and a simulated day, joined by real gRPC."""

import contextlib
import tempfile
import threading
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn

from ranwatt_common.errors import RanwattError
from ranwatt_common.page import Picture, Table
from ranwatt_sim import scenarios
from ranwatt_sim.cell import Truth
from ranwatt_sim.driver import Driver
from ranwatt_sim.episode import Episode, Scenario
from ranwatt_sim.report.page import render
from ranwatt_sim.report.plots import plot_day
from ranwatt_sim.report.text import figures_table
from ranwatt_sim.score import Totals, summary, totals, uncontrolled
from ranwatt_xapp.app import XApp
from ranwatt_xapp.config import CellConfig, Config
from ranwatt_xapp.policy import Goal

ALL_KNOBS, STOCK_KNOBS = "All five knobs", "Stock srsenb: TX power"


@dataclass(frozen=True, slots=True)
class Day:
    """One cell's day with control and without, and the figures that compare them."""

    run: Episode
    usual: Episode
    figures: dict[str, float | None]
    totals: Totals
    """Of ``run``."""

    @classmethod
    def of(cls, scenario: Scenario, goal: Goal, truths: Sequence[Truth]) -> Self:
        """Judge what happened in a scenario.

        :raises RanwattError: if some of its periods never ran.
        """
        if len(truths) < scenario.periods:
            raise RanwattError("the demo was stopped before the day was over")
        run = Episode(scenario.world, goal, truths)
        usual = uncontrolled(scenario, run)
        run_totals, usual_totals = totals(scenario, run, usual)
        return cls(run, usual, summary(run_totals, usual_totals, goal), run_totals)


@dataclass(frozen=True, slots=True)
class Demo:
    """The same day with every knob, and with the one that an unmodified srsenb has."""

    days: dict[str, Day]

    def summary(self) -> dict[str, Any]:
        """Return the figures for all knobs, with those for the stock knob under ``stock_knobs``."""
        return {**self.days[ALL_KNOBS].figures, "stock_knobs": self.days[STOCK_KNOBS].figures}

    def table(self) -> Table:
        return figures_table({name: day.figures for name, day in self.days.items()})

    def html(self) -> str:
        run = self.days[ALL_KNOBS].run
        notes = {
            ALL_KNOBS: "MCS and airtime are caps, which slow a download and save next to nothing. "
            "srsenb needs a changed scheduler for them.",
            STOCK_KNOBS: "Lower TX power saves nothing in the CPU, "
            "so this saving rests wholly on the modelled amplifier.",
        }
        return render(
            "ranwatt demo",
            f"An xApp with the policy {run.goal.name} started with nothing learned, and controlled a "
            f"simulated 10 MHz srsLTE cell over gRPC for one day, squeezed into {len(run.truths)} periods. "
            "Five UEs download and upload files. All but the settings are plotted as hourly means.",
            [
                self.table(),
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
        XApp(Config(Path(state), listen="127.0.0.1:0", metrics=None, defaults=control)) as xapp,
    ):
        yield xapp


def run_demo(control: CellConfig, periods: int, seed: int, stop: threading.Event) -> Demo:
    """Start an xApp with a state of its own, and run both cells against it, showing progress on stderr."""
    cells = {
        ALL_KNOBS: replace(scenarios.day(seed, periods), name="all-knobs"),
        STOCK_KNOBS: replace(scenarios.day(seed, periods, **scenarios.STOCK), name="stock-knobs"),
    }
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
        return Demo({name: _day(driver, cell, control.goal, progress, name) for name, cell in cells.items()})


def _day(driver: Driver, scenario: Scenario, goal: Goal, progress: Progress, name: str) -> Day:
    truths: list[Truth] = []
    task = progress.add_task(name, total=scenario.periods, now="")

    def on_truth(truth: Truth) -> None:
        hour, minute = divmod(len(truths) * 1440 // scenario.periods, 60)
        truths.append(truth)
        now = f"{hour:02}:{minute:02} {sum(truth.served_bps) / 1e6:5.1f} Mbit/s {truth.power_w:5.1f} W"
        progress.update(task, advance=1, now=now)

    driver.drive(scenario, on_truth)
    return Day.of(scenario, goal, truths)
