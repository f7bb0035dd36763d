"""What the store holds, as plain values."""

from dataclasses import dataclass
from enum import StrEnum

from ranwatt_common.actions import Action
from ranwatt_common.messages import Report, Setup
from ranwatt_xapp.policy import Decision, Goal


class Regime(StrEnum):
    """Who chooses a cell's action in a period."""

    CONTROLLED = "controlled"
    UNCONTROLLED = "uncontrolled"
    """A block drawn at random to run at the baseline."""
    PAUSED = "paused"
    OBSERVED = "observed"
    """The node applies nothing."""
    FALLBACK = "fallback"
    """No valid Control reached the node."""
    GUARD = "guard"
    """The node's guard overrode the Control."""


@dataclass(frozen=True, slots=True)
class PeriodPlan:
    """What the xApp asked of a cell for one period, and why."""

    action: Action
    """The policy's choice, unless the regime overrides it."""
    regime: Regime
    goal: Goal
    decision: Decision
    trial_group: int | None = None
    """Shared by the blocks among which one uncontrolled block was drawn."""


@dataclass(frozen=True, slots=True)
class PeriodRecord:
    """One Report, with the plan that was in force while it was measured."""

    setup: Setup
    report: Report
    """Without its impossible values."""
    plan: PeriodPlan | None
    """Unknown for a Report that came late."""
    rejected: str
    """The fields not learned from: ``name=value`` if impossible, ``name`` if only implausible."""
    received_unix_ms: int
