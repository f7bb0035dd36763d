"""Attaches a simulated site to an xApp over gRPC, through the agent's own node."""

import threading
import time
from collections.abc import Callable
from dataclasses import replace
from typing import Final

from ranwatt_agent.node.loop import Period
from ranwatt_agent.node.meters.meter import PowerReading
from ranwatt_common.actions import Action
from ranwatt_common.messages import Report, Setup
from ranwatt_sim.closed_loop.driver import Driver
from ranwatt_sim.sites.episode import SiteEpisode
from ranwatt_sim.sites.scenario import SiteScenario
from ranwatt_sim.sites.station import SimulatedSite, SiteTruth
from ranwatt_sim.sites.totals import SiteTotals

_PERIODS_HELD: Final = 1000


class _MeteredSite:
    """A simulated site as a node's ``PowerMeter``, with the Reports of the period that ended last.

    :param pace: if given, each period lasts its length in real time, until this event is set.
    """

    excludes_radio = False

    def __init__(self, scenario: SiteScenario, pace: threading.Event | None) -> None:
        self.site = SimulatedSite(scenario)
        self._unread: dict[str, Report] = {}
        self._power_w: float | None = None
        self._pace, self._period_s, self._due_s = pace, scenario.period_ms / 1000, time.monotonic()

    def report(self, cell_id: str) -> Report:
        """Return a cell's next Report. The first cell to ask for one ends the period for all."""
        if cell_id not in self._unread:
            self._unread = dict(self.site.measure())
            self._power_w = next(iter(self._unread.values())).power_w
            if self._pace is not None:
                self._due_s = max(self._due_s + self._period_s, time.monotonic())
                self._pace.wait(self._due_s - time.monotonic())
                now_ms = round(1000 * time.time())
                self._unread = {
                    cell: replace(each, end_unix_ms=now_ms) for cell, each in self._unread.items()
                }
        return self._unread.pop(cell_id)

    def read(self) -> PowerReading | None:
        return None if self._power_w is None else PowerReading(self._power_w)

    def close(self) -> None:
        pass


class _Cell:
    """One cell of a simulated site, as a node's ``BaseStation``."""

    def __init__(self, metered: _MeteredSite, setup: Setup) -> None:
        self._metered, self._setup = metered, setup

    def setup(self) -> Setup:
        return self._setup

    def apply(self, action: Action) -> None:
        self._metered.site.apply(self._setup.cell_id, action)

    def measure(self) -> Report:
        return self._metered.report(self._setup.cell_id)

    def close(self) -> None:
        pass


def drive_site(driver: Driver, scenario: SiteScenario, on_truth: Callable[[SiteTruth], None]) -> None:
    """Run a site, and call ``on_truth`` with the ground truth of each period that the xApp answered.

    Unless the run is in real time, its Reports are dated so that the scenario's last period ends now.
    """
    earlier_ms = scenario.end_unix_ms[-1] - round(1000 * time.time())
    dated = replace(scenario, end_unix_ms=scenario.end_unix_ms - earlier_ms)
    metered = _MeteredSite(dated, driver.stop if driver.real_time else None)
    first, *others = (_Cell(metered, setup) for setup in scenario.setups)
    node = driver.node(first, metered)
    for cell in others:
        node.add_cell(cell)

    def on_period(period: Period) -> None:
        if period.cell_id == scenario.setups[0].cell_id:
            on_truth(metered.site.truth)

    node.run(driver.periods, driver.stop, on_period)


def score_site(driver: Driver, scenario: SiteScenario) -> SiteTotals | None:
    """Run a site and return its totals, or ``None`` if no period ended. Memory does not grow with the run."""
    twin, totals = SimulatedSite(scenario), None
    pairs: list[tuple[SiteTruth, SiteTruth]] = []

    def add_to_totals() -> None:
        nonlocal totals
        truths, baseline = zip(*pairs, strict=True)
        more = SiteTotals.of(SiteEpisode(scenario, truths, baseline=baseline))
        totals = more if totals is None else totals + more
        pairs.clear()

    def on_truth(truth: SiteTruth) -> None:
        twin.measure()
        pairs.append((truth, twin.truth))
        if len(pairs) == _PERIODS_HELD:
            add_to_totals()

    drive_site(driver, scenario, on_truth)
    if pairs:
        add_to_totals()
    return totals
