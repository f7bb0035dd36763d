"""What the store keeps for each period, as plain values."""

from dataclasses import dataclass
from enum import StrEnum
from typing import Final

from ranwatt_common.actions import Action
from ranwatt_common.messages import Report, Setup
from ranwatt_xapp.policy import Decision, Goal

SITE_PREFIX: Final = "\tsite "
"""The start of a named site's key. No cell id contains a tab, so it cannot collide with a cell's key."""


def site_key(setup: Setup) -> str:
    """Return the key of a site's lock and overrides. A cell that names no site has its own id as the key."""
    return SITE_PREFIX + setup.site.site_id if setup.site else setup.cell_id


class Regime(StrEnum):
    """The source of a period's action, as the stored ``regime`` column and ``status`` name it."""

    CONTROLLED = "controlled"
    UNCONTROLLED = "uncontrolled"
    """The cell ran at its baseline, in a block of periods drawn at random to measure the saving."""
    PAUSED = "paused"
    OBSERVED = "observed"
    """The node only reports, and applies none of the xApp's actions."""
    FALLBACK = "fallback"
    """No valid Control reached the node, so it ran its fallback action."""
    GUARD = "guard"
    """The node's guard overrode the xApp's action to protect the cell."""


class SleepRule(StrEnum):
    """The rule that decided whether a cell is awake, as the stored ``sleep_rule`` column names it."""

    LOAD = "load"
    """The policy decided, by the site's load."""
    HOURS = "hours"
    """The configured hours of sleep decided."""
    ORDER = "order"
    """An operator ran ``sleep`` or ``wake``."""
    COVER = "cover"
    """The cell stays awake, because no other cell could take its users."""
    PAUSE = "pause"
    TRIAL = "trial"
    """The cell is awake for a block of periods that runs uncontrolled, to measure the saving."""


@dataclass(frozen=True, slots=True)
class PeriodPlan:
    """What the xApp asked of a cell for one period, and why."""

    action: Action
    """The action sent to the node. It is the policy's, unless the cell is paused or uncontrolled."""
    regime: Regime
    goal: Goal
    decision: Decision
    trial_group: int | None = None
    """The id of the period's stretch of time, of which one random part ran uncontrolled for comparison."""
    sleep_rule: SleepRule | None = None
    """The rule that decided whether the cell is awake, or ``None`` if no rule would let it sleep."""


@dataclass(frozen=True, slots=True)
class PeriodRecord:
    """One period as it is stored: its Report, and the plan that was in force while it was measured."""

    setup: Setup
    report: Report
    """The Report, with its impossible values removed."""
    plan: PeriodPlan | None
    """The xApp's plan for the period, or ``None`` if that is unknown, as for a late Report."""
    rejected: str
    """The fields that were not learned from: ``name=value`` if impossible, and ``name`` if an outlier."""
    received_unix_ms: int
    baseline: Action | None = None
    """The action that the period would have had without control. The default is the Setup's baseline."""
    site_period: int | None = None
    """A number that the site's Reports of one period share. It rises with time, and may skip values."""
