"""Simulated cells with the one knob that E2 offers: a cap on the PRBs of both links."""

import threading
from dataclasses import replace

from ranwatt_common.actions import Action
from ranwatt_common.messages import Link, Report
from ranwatt_sim import scenarios
from ranwatt_sim.episode import Scenario
from ranwatt_sim.station.faults import FaultModel
from ranwatt_sim.station.streams import SimulatedCell
from ranwatt_sim.station.transfers import ElasticCell
from ranwatt_sim.suite import with_goals
from ranwatt_sim.world.conditions import Conditions
from ranwatt_sim.world.further import ExtraKnobWorld
from ranwatt_sim.world.model import ModelledWorld
from ranwatt_sim.world.phy import PRBS
from ranwatt_sim.world.platform import NUC
from ranwatt_xapp.e2.config import NodeConfig
from ranwatt_xapp.e2.kpm_report import airtime_used


def prb_cell(
    name: str, seed: int, conditions: Conditions, period_ms: int = 1000, prbs: int = PRBS
) -> Scenario:
    """Return a cell on the measured platform, with goals that suit its one knob.

    :param prbs: into how many its capacity is divided.
    """
    setup = NodeConfig(prbs=prbs).setup(f"{name}-{seed}", period_ms)
    scenario = with_goals(name, seed, ModelledWorld(setup, conditions, NUC))
    return replace(scenario, world=ModelledWorld(setup, conditions, NUC))  # Declared as the xApp declares it.


def prb_day(seed: int, periods: int = scenarios.DAY_PERIODS, period_ms: int = 1000) -> Scenario:
    """Return such a cell under the built-in day."""
    return prb_cell("day", seed, scenarios.day_conditions(seed, periods), period_ms)


def hosted_day(seed: int, periods: int = scenarios.DAY_PERIODS) -> Scenario:
    """Return a day's files on such a cell, on a desktop whose agent offers its clock and reads RAPL."""
    actions = NodeConfig(prbs=PRBS).setup("day", 1000).actions
    scenario = scenarios.host_day(seed, periods, actions=actions, faults=FaultModel())
    world = scenario.world
    assert isinstance(world, ExtraKnobWorld)
    plain = replace(world.plain, setup=replace(world.plain.setup, initial_safe=()))  # E2 declares none.
    return replace(scenario, world=replace(world, plain=plain))


def prb_percent(link: Link, prbs: int, ues: int = 1) -> int:
    """Return the PRBs of one of so many equal UEs as srsRAN does: down to whole PRBs, then percent."""
    return int(prbs * (link.airtime_used or 0) / ues + 1e-9) * 100 // prbs


class RoundedScenario(Scenario):
    """Gives a node the inputs that E2 would, so that the two ways in can be compared alone.

    Airtime is in whole PRBs from 5 %. The first period is uncontrolled, since an E2 node is first known by
    its report.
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
    """The same, where the traffic is files."""


def _rounded(link: Link) -> Link:
    return replace(link, airtime_used=airtime_used(prb_percent(link, PRBS), PRBS))
