"""The interface of every policy, and the decisions that they give."""

from collections.abc import Iterable
from dataclasses import dataclass
from enum import StrEnum
from typing import Final, Protocol

from ranwatt_common.actions import Action
from ranwatt_common.messages import Report
from ranwatt_xapp.policy.goals import Goal

RECALL_PERIODS: Final = 1000
"""How many of a cell's latest reports are enough for :meth:`Policy.recall` to resume from."""


class Mode(StrEnum):
    """How a decision came about."""

    EXPLORE = "explore"
    """Chosen for its upper bound, although another action has the better mean."""
    EXPLOIT = "exploit"
    FALLBACK = "fallback"
    """A safety rule chose it, not the model."""


@dataclass(frozen=True, slots=True)
class Estimate:
    """A posterior mean and standard deviation, in the unit that its field names."""

    mean: float
    std: float


@dataclass(frozen=True, slots=True)
class Decision:
    """The action for the next period, and why. ``None`` is unknown."""

    action: Action
    fallback: Action
    """What is safe to hold for long, should no further decision reach the cell."""
    mode: Mode
    reason: str
    power_w: Estimate | None = None
    dl_throughput_bps: Estimate | None = None
    ul_throughput_bps: Estimate | None = None
    safe_share: float | None = None
    """Under a cap, the share of all actions whose upper bound on power is within it."""
    cap_unreachable: bool = False
    """No known action meets the cap, so this is the lowest power known."""


class Policy(Protocol):
    """The learner of one cell. It counts periods and not time, and is not thread-safe."""

    goal: Goal
    """May be replaced at any time; what was learned stays."""

    def observe(self, report: Report) -> tuple[str, ...]:
        """Learn from the period that just ended, whatever values it holds.

        :return: the fields, such as ``power_w`` or ``downlink.cqi_mean``, that were impossible or too
            implausible to believe, and were treated as missing.
        """

    def recall(self, reports: Iterable[Report], *, similar: bool = False) -> None:
        """Learn from earlier periods, oldest first. Once a live period has been observed this does nothing.

        :param similar: whether they are another cell's, so that only their shape can be trusted.
        """

    def decide(self) -> Decision:
        """Choose the action for the next period."""
