"""Simulated NR cells with the one knob that E2 offers: a cap on the PRBs of both links."""

import threading
from dataclasses import replace
from typing import Final

from ranwatt_common.actions import Action
from ranwatt_common.messages import Link, Report
from ranwatt_sim import scenarios
from ranwatt_sim.episode import Scenario
from ranwatt_sim.station.faults import FaultModel
from ranwatt_sim.station.streams import SimulatedCell
from ranwatt_sim.station.transfers import ElasticCell
from ranwatt_sim.suite import with_goals
from ranwatt_sim.world.air import NR_20MHZ, AirInterface
from ranwatt_sim.world.conditions import Conditions
from ranwatt_sim.world.further import ExtraKnobWorld
from ranwatt_sim.world.model import ModelledWorld
from ranwatt_sim.world.platform import NUC
from ranwatt_sim.world.radio import Radio
from ranwatt_xapp.e2.config import E2NodeConfig
from ranwatt_xapp.e2.kpm_report import airtime_used

_CAPACITY_BPS: Final = (48e6, 17e6)  # Roughly, at the SNRs of the built-in day.


def _node(air: AirInterface) -> E2NodeConfig:
    assert air.nr
    return E2NodeConfig(prbs=air.prbs, nr=air.nr)


def prb_cell(
    name: str, seed: int, conditions: Conditions, period_ms: int = 1000, air: AirInterface = NR_20MHZ
) -> Scenario:
    """Return an NR cell on the i7-8559U's platform, whose only knob is a cap on its PRBs."""
    setup = _node(air).setup(f"{name}-{seed}", period_ms)
    world = ModelledWorld(setup, conditions, NUC, Radio(air=air))
    return replace(with_goals(name, seed, world), world=world)  # Keep the Setup that the xApp declares.


def prb_day(seed: int, periods: int = scenarios.DAY_PERIODS, period_ms: int = 1000) -> Scenario:
    """Return the built-in day of traffic on a 20 MHz cell whose only knob is a cap on its PRBs."""
    return prb_cell("day", seed, scenarios.day_conditions(seed, periods, _CAPACITY_BPS), period_ms)


def hosted_day(seed: int, periods: int = scenarios.DAY_PERIODS) -> Scenario:
    """Return a day of file transfers on a 20 MHz cell, with a PRB cap and its server's two clocks."""
    declared = _node(NR_20MHZ).setup("day", 1000)
    scenario = scenarios.server_day(
        seed, periods, actions=declared.actions, radio=Radio(air=NR_20MHZ), faults=FaultModel()
    )
    world = scenario.world
    assert isinstance(world, ExtraKnobWorld)
    setup = replace(world.plain.setup, actions=declared.actions, initial_safe=())  # As the xApp declares it.
    return replace(scenario, world=replace(world, plain=replace(world.plain, setup=setup)))


def prb_percent(link: Link, prbs: int, ues: int = 1) -> int:
    """Return the percentage of a link's PRBs that each of ``ues`` equal UEs uses, rounded as in srsRAN."""
    return int(prbs * (link.airtime_used or 0) / ues + 1e-9) * 100 // prbs


class RoundedScenario(Scenario):
    """A scenario whose Reports are rounded as E2 rounds them, for a fair comparison of gRPC with E2.

    Airtime is in whole PRBs, and absent below 5 %. The first period is uncontrolled, since the xApp
    learns of an E2 node from its first report.
    """

    def cell(self, pace: threading.Event | None = None) -> SimulatedCell:
        kind = _RoundedElasticCell if self.elastic else _RoundedCell
        return kind(self.world, self.faults, self.seed, pace)


class _RoundedCell(SimulatedCell):
    _reported = False

    def apply(self, action: Action) -> None:
        if self._reported:
            super().apply(action)

    def measure(self) -> Report:
        self._reported, report = True, super().measure()
        return replace(report, downlink=_rounded(report.downlink), uplink=_rounded(report.uplink))


class _RoundedElasticCell(_RoundedCell, ElasticCell):
    """A cell with Reports rounded as over E2, whose traffic is file transfers."""


def _rounded(link: Link) -> Link:
    return replace(link, airtime_used=airtime_used(prb_percent(link, NR_20MHZ.prbs), NR_20MHZ.prbs))
