"""The running simulation of a site, whose traffic moves to the cover while a carrier sleeps."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Final

from ranwatt_common.actions import Action
from ranwatt_common.knobs import AWAKE
from ranwatt_common.messages import Link, Report
from ranwatt_sim.sites.scenario import SiteCell, SiteScenario
from ranwatt_sim.station.streams import SimulatedCell
from ranwatt_sim.suite import generator
from ranwatt_sim.world.base import Floats, Pair

_SILENT: Final = Link(arrivals_bps=0.0, throughput_bps=0.0, backlog_bits=0, airtime_used=0.0)


@dataclass(frozen=True, slots=True)
class CellTruth:
    """The ground truth of one carrier in one period. Each pair is the downlink, then the uplink."""

    asleep: bool
    """Whether the carrier drew its sleeping power. A carrier that is waking neither sleeps nor serves."""
    serving_share: float
    """The share of the period, at its end, in which the carrier served."""
    served_bps: Pair
    capacity_bps: Pair
    """The rate of each link if it were full, under the action in force. A link without traffic has 0."""
    power_w: float


@dataclass(frozen=True, slots=True)
class SiteTruth:
    """The ground truth of a site in one period, without noise."""

    cells: tuple[CellTruth, ...]
    power_w: float
    own_bps: Floats
    """The traffic of each cell's own users, by link and cell."""


class _RunningCell:
    """A carrier that is awake, asleep or waking, and that carries whatever traffic the site gives it."""

    def __init__(self, cell: SiteCell, action: Action, seed: int) -> None:
        self.cell = cell
        # The copy's rows are overwritten, period by period, with the traffic that really reaches the cell.
        self._offered_bps = cell.world.offered_bps.copy()
        conditions = replace(cell.world.conditions, offered_bps=self._offered_bps)
        self._station = SimulatedCell(replace(cell.world, conditions=conditions), cell.faults, seed)
        self._period_ms = cell.world.setup.period_ms
        self.action = action
        self._ready_in_ms = 0

    def apply(self, action: Action) -> None:
        if action != self.action:
            self.action = action
            self._station.apply(action)

    def advance(self) -> float:
        """Begin a period, and return the share of that period in which the carrier serves."""
        if not self.action.awake:
            self._ready_in_ms = self.cell.wake_ms
            return 0.0
        waking_ms = min(self._ready_in_ms, self._period_ms)
        self._ready_in_ms -= waking_ms
        return 1 - waking_ms / self._period_ms

    def carry(self, period: int, offered_bps: Floats, serving_share: float) -> tuple[Report, CellTruth]:
        """End a period in which the carrier was offered ``offered_bps``."""
        self._offered_bps[period] = offered_bps
        report, truth, action = self._station.measure(), self._station.truth, self.action
        attached = 1 - truth.ues_lost / self.cell.world.ues
        dl_bps, ul_bps = (
            attached * cap * served_bps / used if served_bps else 0.0
            for served_bps, used, cap in zip(
                truth.served_bps, truth.airtime_used, (action.dl_airtime, action.ul_airtime), strict=True
            )
        )
        power_w = truth.power_w if action.awake else self.cell.asleep_w or 0.0
        if not serving_share:
            applied = action.with_levels({AWAKE: 0}) if action.awake else action
            report = Report(report.sequence, applied, _SILENT, _SILENT, ue_count=0, ues_lost=0)
        return report, CellTruth(not action.awake, serving_share, truth.served_bps, (dl_bps, ul_bps), power_w)


class SimulatedSite:
    """A site's carriers and its meter, a period at a time. After the scenario's last period it starts over.

    While a carrier sleeps or wakes, its UEs and their traffic are at its cover, and have the cover's channel.
    If it has no cover, or the cover does not serve either, nothing carries that traffic. The first cell's
    Report carries the meter's reading.
    """

    def __init__(self, scenario: SiteScenario) -> None:
        self._scenario = scenario
        self._cells = {
            setup.cell_id: _RunningCell(cell, setup.uncontrolled, scenario.seed + index)
            for index, (cell, setup) in enumerate(zip(scenario.cells, scenario.setups, strict=True))
        }
        places = {cell_id: index for index, cell_id in enumerate(self._cells)}
        self._covers = [(at, places[c.covered_by]) for at, c in enumerate(scenario.cells) if c.covered_by]
        self._rng = generator("site meter", scenario.seed)
        self._periods = 0
        self.truth: SiteTruth
        """The ground truth of the period that :meth:`measure` last ended."""

    def apply(self, cell_id: str, action: Action) -> None:
        """Put one of a cell's declared actions in force from the next period."""
        self._cells[cell_id].apply(action)

    def measure(self) -> Mapping[str, Report]:
        """Run one period, and return each cell's Report."""
        scenario, cells = self._scenario, list(self._cells.values())
        laps, period = divmod(self._periods, scenario.periods)
        self._periods += 1

        shares = [cell.advance() for cell in cells]
        own_bps = scenario.own_bps[period]
        offered_bps, guests = own_bps * shares, [0] * len(cells)
        for cell, cover in self._covers:
            if shares[cell] < shares[cover]:
                offered_bps[:, cover] += (shares[cover] - shares[cell]) * own_bps[:, cell]
                guests[cover] += 0 if shares[cell] else cells[cell].cell.world.ues
        outcomes = [cell.carry(period, offered_bps[:, at], shares[at]) for at, cell in enumerate(cells)]
        truths = tuple(truth for _, truth in outcomes)
        self.truth = SiteTruth(truths, scenario.host_w + sum(truth.power_w for truth in truths), own_bps)

        reading_w = self.truth.power_w + scenario.meter_noise_w * self._rng.normal()
        lap_ms = scenario.end_unix_ms[-1] - scenario.end_unix_ms[0] + scenario.period_ms
        end_unix_ms = int(scenario.end_unix_ms[period] + laps * lap_ms)
        return {
            cell_id: replace(
                report,
                applied=cells[at].action if shares[at] else report.applied,
                power_w=None if at else reading_w,
                ue_count=None if report.ue_count is None else report.ue_count + guests[at],
                end_unix_ms=end_unix_ms,
                duration_ms=scenario.period_ms,
            )
            for at, (cell_id, (report, _)) in enumerate(zip(self._cells, outcomes, strict=True))
        }
