"""Runs a site's policy against a simulated site in one process, and judges the run by the ground truth."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ranwatt_common.errors import InputError
from ranwatt_common.messages import Report
from ranwatt_common.radio.speed import download_speed_bps, served_load_bps, serving_cells, site_speed_share
from ranwatt_sim.datasets.load import MS_PER_DAY, MS_PER_HOUR
from ranwatt_sim.sites.scenario import SiteScenario
from ranwatt_sim.sites.station import SimulatedSite, SiteTruth
from ranwatt_sim.world.base import Floats
from ranwatt_xapp.policy import Decision, SitePolicy


@dataclass(frozen=True)
class SiteEpisode:
    """A run of a simulated site. Its arrays have a row for each period."""

    scenario: SiteScenario
    truths: Sequence[SiteTruth]
    reports: Sequence[Mapping[str, Report]] = ()
    decisions: Sequence[Mapping[str, Decision]] = ()
    baseline: Sequence[SiteTruth] = ()
    """The same periods without control. They must be given if the run does not start at the first period."""

    def column(self, name: str) -> NDArray[Any]:
        """Return a field of :class:`CellTruth`, such as ``asleep``, by period and cell, and then by link."""
        return np.array([[getattr(cell, name) for cell in truth.cells] for truth in self.truths])

    @cached_property
    def power_w(self) -> Floats:
        return np.array([truth.power_w for truth in self.truths])

    @property
    def energy_kwh(self) -> float:
        return float(self.power_w.sum() * self.scenario.period_ms / MS_PER_HOUR / 1000)

    @cached_property
    def own_bps(self) -> Floats:
        """The traffic of each cell's own users, by period, link and cell."""
        return np.array([truth.own_bps for truth in self.truths])

    @property
    def uncontrolled(self) -> "SiteEpisode":
        """The same periods with every cell awake and at its baseline."""
        if self.baseline:
            return SiteEpisode(self.scenario, self.baseline)
        return _uncontrolled(self.scenario, len(self.truths))

    @property
    def saving(self) -> float:
        """The share of the uncontrolled site's energy that this run saved."""
        return 1 - self.energy_kwh / self.uncontrolled.energy_kwh

    @cached_property
    def speed_shares(self) -> Floats:
        """The share of their uncontrolled download speed that the site's users kept, by period and link.

        A period in which a carrier begins to serve is judged in parts, before and after that moment.
        """
        own_bps, serving_shares = self.own_bps, self.column("serving_share")
        capacity_bps, usual_bps = (
            run.column("capacity_bps").swapaxes(1, 2) for run in (self, self.uncontrolled)
        )
        usual_speed_bps = download_speed_bps(usual_bps, own_bps)
        kept, edges = np.zeros(own_bps.shape[:2]), np.union1d(serving_shares, (0, 1))
        for length, edge in zip(np.diff(edges), edges[1:], strict=True):
            serving = serving_cells(self.scenario.setups, serving_shares >= edge)[:, None]
            speed_bps = download_speed_bps(capacity_bps, served_load_bps(own_bps, serving))
            kept += length * site_speed_share(own_bps, speed_bps, usual_speed_bps, serving)
        return kept

    @property
    def speed_kept(self) -> tuple[float, float]:
        """The mean of :attr:`speed_shares` on each link, weighted by each period's traffic."""
        load_bps = self.own_bps.sum(axis=-1)
        lost_bps, total_bps = ((1 - self.speed_shares) * load_bps).sum(axis=0), load_bps.sum(axis=0)
        downlink, uplink = (1 - lost_bps / np.where(total_bps, total_bps, 1.0)).tolist()
        return downlink, uplink

    @property
    def most_sleeps_a_day(self) -> int:
        """The most times that one carrier went to sleep within any 24 hours."""
        asleep = self.column("asleep")
        sleeps = np.cumsum(np.diff(asleep.astype(int), axis=0, prepend=0) > 0, axis=0)
        day = MS_PER_DAY // self.scenario.period_ms
        return int((sleeps - np.pad(sleeps, ((day, 0), (0, 0)))[:-day]).max())


@lru_cache(maxsize=1)  # Runs of one scenario under several policies share it.
def _uncontrolled(scenario: SiteScenario, periods: int) -> SiteEpisode:
    site, truths = SimulatedSite(scenario), []
    for _ in range(periods):
        site.measure()
        truths.append(site.truth)
    return SiteEpisode(scenario, truths)


def play_site(
    scenario: SiteScenario, policy: SitePolicy
) -> Iterator[tuple[SiteTruth, Mapping[str, Report], Mapping[str, Decision]]]:
    """Yield each period's truth, Reports and decisions, as ``policy`` runs a site with no node or guard.

    :raises InputError: if the policy chooses an action that a cell does not declare.
    """
    site = SimulatedSite(scenario)
    for period in range(1, scenario.periods + 1):
        decisions = policy.decide()
        for setup in scenario.setups:
            if (action := decisions[setup.cell_id].action) not in setup.actions:
                raise InputError(
                    f"in period {period} the policy chose {action}, which {setup.cell_id} cannot set"
                )
            site.apply(setup.cell_id, action)
        reports = site.measure()
        policy.observe(reports)
        yield site.truth, reports, decisions


def run_site(scenario: SiteScenario, policy: SitePolicy) -> SiteEpisode:
    """Run a whole scenario under ``policy``, and keep every period's Reports and decisions."""
    return SiteEpisode(scenario, *zip(*play_site(scenario, policy), strict=True))
