"""The interface that every policy implements, and the decision that it returns."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from enum import StrEnum
from typing import Protocol

from ranwatt_common.actions import Action
from ranwatt_common.messages import Report
from ranwatt_xapp.policy.goals import Goal


class Mode(StrEnum):
    """How a decision came about."""

    EXPLORE = "explore"
    """The action was chosen for its upper confidence bound, although another action has the better mean."""
    EXPLOIT = "exploit"
    """The action has the best mean, or is the incumbent and not worth changing."""
    FALLBACK = "fallback"
    """A safety rule chose the action, and not the model."""


@dataclass(frozen=True, slots=True)
class Estimate:
    """A posterior mean and standard deviation, in the unit in the name of the field that holds them."""

    mean: float
    std: float


@dataclass(frozen=True, slots=True)
class Decision:
    """The action for the next period, its reason, and its predicted outcome. ``None`` means not predicted."""

    action: Action
    fallback: Action
    """The action that the node should hold if no later decision reaches it."""
    mode: Mode
    reason: str
    power_w: Estimate | None = None
    dl_throughput_bps: Estimate | None = None
    ul_throughput_bps: Estimate | None = None
    safe_share: float | None = None
    """Under a power cap, the share of all actions whose upper confidence bound on power is within the cap."""
    cap_unreachable: bool = False
    """Whether no known action meets the power cap, so that the action with the lowest power was chosen."""
    sleep_reason: str | None = None
    """Why a cell that may sleep by load is asleep or awake. ``None`` if the load did not decide that."""


class Policy(Protocol):
    """The learner of one cell. A policy counts periods, never reads the clock, and is not thread-safe."""

    goal: Goal
    """The goal may be replaced at any time. The policy keeps what it has learned."""

    def observe(self, report: Report) -> tuple[str, ...]:
        """Learn from the period that just ended. The report may hold missing or impossible values.

        :return: the fields, such as ``power_w`` or ``downlink.cqi_mean``, that were impossible or
            outliers, and were treated as missing.
        """

    def recall(self, reports: Iterable[Report], *, similar: bool = False) -> None:
        """Warm-start from stored reports, oldest first. After the first :meth:`observe` this does nothing.

        :param similar: whether the reports are another cell's, whose power and rates may be at other levels.
        """

    def decide(self) -> Decision:
        """Choose the action for the next period."""


class SitePolicy(Protocol):
    """The learner of the cells that share a meter, a goal and a host. Its mappings are by cell id."""

    goal: Goal
    """The site's goal, which may be replaced at any time."""

    def observe(self, reports: Mapping[str, Report]) -> Mapping[str, tuple[str, ...]]:
        """Learn from the cells' reports of one period, and return each cell's rejected fields.

        A cell whose report did not come is left out of ``reports``.
        """

    def recall(self, periods: Iterable[Mapping[str, Report]], *, similar: bool = False) -> None:
        """Warm-start from stored periods, oldest first, as :meth:`Policy.recall` does."""

    def decide(self, awake: Mapping[str, bool] | None = None) -> Mapping[str, Decision]:
        """Choose each cell's action for the next period. Each estimate of power is the whole site's.

        :param awake: the cells that must be awake or asleep whatever their load, as an operator may order.
        """
