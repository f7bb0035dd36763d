"""Runs a policy against a simulated cell in one process, and computes its regret from the ground truth."""

import threading
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from ranwatt_common.actions import Action
from ranwatt_common.errors import InputError
from ranwatt_common.messages import Report, Setup
from ranwatt_sim.station.faults import FaultModel
from ranwatt_sim.station.streams import SimulatedCell, Truth
from ranwatt_sim.station.transfers import ElasticCell
from ranwatt_sim.world import oracle
from ranwatt_sim.world.base import Floats, World
from ranwatt_xapp.policy import Balance, Cap, Decision, Goal, Policy


@dataclass(frozen=True, slots=True)
class Scenario:
    """A simulated cell for one seed: its world, its faults, and a ``bp`` and an ``sbp`` goal that suit it."""

    name: str
    seed: int
    world: World
    balance: Balance
    cap: Cap
    faults: FaultModel = field(default_factory=FaultModel)
    elastic: bool = False
    """Whether the traffic is file transfers, whose mean is the world's load, or else fixed-rate streams."""

    @property
    def setup(self) -> Setup:
        """The ``Setup`` that this cell's node declares to an xApp."""
        return self.cell().setup()

    @property
    def periods(self) -> int:
        return len(self.world.offered_bps)

    def cell(self, pace: threading.Event | None = None) -> SimulatedCell:
        """Return a new simulated cell that is about to run its first period."""
        kind = ElasticCell if self.elastic else SimulatedCell
        return kind(self.world, self.faults, self.seed, pace, f"{self.name}-{self.seed}")

    def play(self, actions: Iterable[Action]) -> list[Truth]:
        """Run a new cell with one of ``actions`` in each period, and return each period's ground truth."""
        cell, truths = self.cell(), []
        for action in actions:
            cell.apply(action)
            cell.measure()
            truths.append(cell.truth)
        return truths


@dataclass(frozen=True)
class Episode:
    """One run of a simulated cell from its first period. Its arrays have an element for each period."""

    world: World
    goal: Goal
    truths: Sequence[Truth]
    reports: Sequence[Report] = ()
    decisions: Sequence[Decision] = ()

    def column(self, name: str) -> Floats:
        """Return a field of :class:`Truth`, such as ``power_w`` or ``served_bps``, by period."""
        return np.array([getattr(truth, name) for truth in self.truths], dtype=float)

    @property
    def utility(self) -> Floats:
        """The goal's objective in each period: r − δ·B(P) for ``bp``, r for ``sbp`` and −P for ``save``."""
        return self._objective(self.column("reward"), self.column("scored_power_w"))

    @property
    def best_utility(self) -> Floats:
        """The objective that the oracle reaches in each period."""
        best = oracle.optimum(self.world, self.goal)
        return np.resize(self._objective(best.reward, best.power_w), len(self.truths))

    @property
    def regret(self) -> Floats:
        """How far each period's objective fell short of the oracle's. It is never negative.

        For ``save`` it is the watts drawn beyond :attr:`least_power_w`.
        """
        if isinstance(self.goal, Balance | Cap):
            return np.maximum(self.best_utility - self.utility, 0)
        return np.maximum(self.column("power_w") - self.least_power_w, 0)

    @cached_property
    def least_power_w(self) -> Floats:
        """For each period, the least power that serves as much on each link, from the same queues."""
        periods = len(self.world.offered_bps)
        return np.array(
            [
                oracle.least_power(self.world, period % periods, truth.demand_bps, truth.served_bps)[1]
                for period, truth in enumerate(self.truths)
            ]
        )

    def _objective(self, reward: Floats, power_w: Floats) -> Floats:
        if isinstance(self.goal, Balance):
            return reward - self.goal.penalty(power_w)
        return reward if isinstance(self.goal, Cap) else -power_w


def run_episode(scenario: Scenario, policy: Policy) -> Episode:
    """Run a scenario with ``policy`` choosing each action from the earlier reports, with no node or guard.

    :raises InputError: if it chooses an action that the cell does not declare.
    """
    cell, space = scenario.cell(), scenario.setup.actions
    truths, reports, decisions = [], [], []
    for period in range(1, scenario.periods + 1):
        decisions.append(policy.decide())
        if (action := decisions[-1].action) not in space:
            raise InputError(
                f"in period {period} the policy chose {action}, which the cell cannot set; "
                f"`setup.actions.nearest` gives {space.nearest(action)}"
            )
        cell.apply(action)
        reports.append(cell.measure())
        truths.append(cell.truth)
        policy.observe(reports[-1])
    return Episode(scenario.world, policy.goal, truths, reports, decisions)
