"""The demo: an xApp and a simulated day, joined by real gRPC."""

import contextlib
import tempfile
import textwrap
import threading
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self, TypeVar

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn

from ranwatt_common.errors import RanwattError
from ranwatt_common.page import PageTable, Picture
from ranwatt_sim import scenarios
from ranwatt_sim.closed_loop.driver import Driver
from ranwatt_sim.closed_loop.site_driver import drive_site
from ranwatt_sim.episode import Episode, Scenario
from ranwatt_sim.evaluation.score import Totals, summary, totals, uncontrolled
from ranwatt_sim.report.hosts import MODELLED_WATTS, HostFigures, host_figures, hosts_table
from ranwatt_sim.report.page import render
from ranwatt_sim.report.plots import plot_day
from ranwatt_sim.report.site import MODELLED_SITE, SiteResult
from ranwatt_sim.report.text import figures_table
from ranwatt_sim.sites.day import day_load
from ranwatt_sim.sites.episode import SiteEpisode
from ranwatt_sim.sites.equipment import Equipment
from ranwatt_sim.sites.station import SiteTruth
from ranwatt_sim.station.streams import Truth
from ranwatt_xapp.app import XApp
from ranwatt_xapp.config import CellConfig, XAppConfig
from ranwatt_xapp.policy import Goal, Model, Save

ALL_KNOBS, STOCK_KNOBS = "All five knobs", "Stock srsenb: TX power"

T = TypeVar("T")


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
        run = Episode(scenario.world, goal, whole_day(scenario.periods, truths))
        usual = uncontrolled(scenario, run)
        run_totals, usual_totals = totals(scenario, run, usual)
        return cls(run, usual, summary(run_totals, usual_totals, goal), run_totals)


@dataclass(frozen=True, slots=True)
class Demo:
    """The demo's results: a site's day, and a cell's with all radio knobs, TX power alone, and clocks."""

    site: SiteResult | None
    days: dict[str, Day]
    hosts: dict[str, HostFigures]

    def summary(self) -> dict[str, Any]:
        """Return the demo's results for the day with all radio knobs.

        The site's results are under ``site``, those with TX power alone under ``stock_knobs``, and those of
        the host's clocks under ``hosts``.
        """
        return {
            **self.days[ALL_KNOBS].figures,
            "site": self.site and self.site.summary(),
            "stock_knobs": self.days[STOCK_KNOBS].figures,
            "hosts": self.hosts,
        }

    def text(self) -> str:
        site = [self.site.text()] if self.site else []
        caveat = [textwrap.fill(MODELLED_WATTS, 100)] if self.hosts else []
        return "\n\n".join([*site, *map(str, self._tables()), *caveat])

    def _tables(self) -> list[PageTable]:
        radio = figures_table({name: day.figures for name, day in self.days.items()})
        radio = replace(radio, title="One cell's radio settings, against the same cell uncontrolled")
        return [radio, hosts_table(self.hosts)] if self.hosts else [radio]

    def html(self) -> str:
        run = self.days[ALL_KNOBS].run
        notes = {
            ALL_KNOBS: "MCS and airtime are caps, which slow a download and save next to nothing. "
            "srsenb needs a change to its scheduler to set them.",
            STOCK_KNOBS: "Lower TX power saves nothing in the CPU, "
            "so this saving rests wholly on the modelled amplifier.",
        }
        site = "a site whose carriers can sleep, and then " if self.site else ""
        return render(
            "ranwatt demo",
            f"An xApp with the policy {run.goal.name} started with nothing learned, and controlled "
            f"{site}single cells, over gRPC and for one simulated day each. In the 10 MHz srsLTE cell, five "
            f"UEs download and upload files, and the day is compressed into {len(run.truths)} periods. That "
            "cell's plots show hourly means, except for the settings.",
            [
                *(self.site.sections() if self.site else ()),
                *self._tables(),
                *(
                    Picture(name, notes[name], plot_day(day.run, day.usual))
                    for name, day in self.days.items()
                ),
            ],
            self.site.headline if self.site else None,
            MODELLED_SITE if self.site else "",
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
    """Start a fresh xApp and run the demo's site and cells against it for a day, with progress on stderr."""
    cells = {
        ALL_KNOBS: replace(scenarios.day(seed, periods), name="all-knobs"),
        STOCK_KNOBS: replace(scenarios.day(seed, periods, **scenarios.STOCK), name="stock-knobs"),
    }
    # A δ or a cap is chosen for the first cell's power, and would not suit a site or a server.
    saving = isinstance(control.goal, Save) and control.goal.power_cap_w is None
    hosted = {"server": scenarios.nr_100mhz(seed, _half(periods))} if saving else {}
    with_site = saving and control.settings.model == Model.STRUCTURED  # Other models control one cell.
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
        driver = Driver(xapp.address, stop)
        site = site_day(driver, control.goal, periods, seed, progress) if with_site else None
        runs = {name: _drive(driver, cell, progress, name) for name, cell in (cells | hosted).items()}
    return Demo(
        site,
        {name: Day.of(cell, control.goal, runs[name]) for name, cell in cells.items()},
        {name: host_figures(cell, runs[name]) for name, cell in hosted.items()},
    )


def _half(periods: int) -> int:
    """Return the periods in the site's and the server's day, each of which costs more than a plain cell's."""
    return -(-periods // 2)


def whole_day(periods: int, truths: Sequence[T]) -> Sequence[T]:
    if len(truths) < periods:
        raise RanwattError("the demo was stopped before the day was over")
    return truths


def _drive(driver: Driver, scenario: Scenario, progress: Progress, name: str) -> Sequence[Truth]:
    def describe(truth: Truth) -> str:
        return f"{sum(truth.served_bps) / 1e6:5.1f} Mbit/s {truth.power_w:5.1f} W"

    truths, on_truth = _shown(progress, name[0].upper() + name[1:], scenario.periods, describe)
    replace(driver, periods=scenario.periods).drive(scenario, on_truth)
    return whole_day(scenario.periods, truths)


def site_day(driver: Driver, goal: Goal, periods: int, seed: int, progress: Progress) -> SiteResult:
    """Run a site's day in half as many periods as a cell's, which by default last two minutes."""

    def describe(truth: SiteTruth) -> str:
        awake = sum(not cell.asleep for cell in truth.cells)
        return f"{truth.own_bps.sum() / 1e6:5.1f} Mbit/s {truth.power_w:5.1f} W, {awake} awake"

    equipment = Equipment()
    scenario = equipment.under(day_load(equipment, seed, _half(periods)), seed=seed)
    truths, on_truth = _shown(progress, "A site of three carriers", scenario.periods, describe)
    drive_site(replace(driver, periods=scenario.periods), scenario, on_truth)
    episode = SiteEpisode(scenario, whole_day(scenario.periods, truths))
    return SiteResult(equipment, episode, goal.speed_share, "a real cell's hourly load")


def _shown(
    progress: Progress, name: str, periods: int, describe: Callable[[T], str]
) -> tuple[list[T], Callable[[T], None]]:
    """Return an empty list, and a function that adds a period's truth to it and moves a progress bar."""
    truths: list[T] = []
    task = progress.add_task(name, total=periods, now="")

    def on_truth(truth: T) -> None:
        hour, minute = divmod(len(truths) * 1440 // periods, 60)
        truths.append(truth)
        progress.update(task, advance=1, now=f"{hour:02}:{minute:02} {describe(truth)}")

    return truths, on_truth
