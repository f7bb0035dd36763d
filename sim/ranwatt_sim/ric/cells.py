"""Simulated cells with the one knob that E2 offers: a cap on the PRBs of both links."""

from dataclasses import replace

from ranwatt_common.lte import REFERENCE_PRBS
from ranwatt_sim import scenarios
from ranwatt_sim.episode import Scenario
from ranwatt_sim.suite import with_goals
from ranwatt_sim.world.conditions import Conditions
from ranwatt_sim.world.model import ModelledWorld
from ranwatt_sim.world.platform import NUC
from ranwatt_xapp.ric.config import NodeConfig


def prb_cell(name: str, seed: int, conditions: Conditions, period_ms: int = 1000) -> Scenario:
    setup = NodeConfig(prbs=REFERENCE_PRBS).setup(f"{name}-{seed}", period_ms)
    scenario = with_goals(name, seed, ModelledWorld(setup, conditions, NUC))
    return replace(scenario, world=ModelledWorld(setup, conditions, NUC))  # Declared as the xApp declares it.


def prb_day(seed: int, periods: int = scenarios.DAY_PERIODS, period_ms: int = 1000) -> Scenario:
    return prb_cell("day", seed, scenarios.day_conditions(seed, periods), period_ms)
