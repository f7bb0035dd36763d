"""``World``, the interface that the modelled cell and the replay of measured rows share."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass
from typing import Protocol, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ranwatt_common.actions import Action
from ranwatt_common.messages import Link, Setup

Floats: TypeAlias = NDArray[np.float64]
Pair: TypeAlias = tuple[float, float]
"""Two values: the downlink's, then the uplink's."""


@dataclass(frozen=True, slots=True)
class PeriodOutcome:
    """What a simulated cell serves, draws and reports in one period under one action."""

    served_bps: Pair
    power_w: float
    """The true power, without the meter's noise."""
    amplifier_w: float
    """The part of ``power_w`` that the modelled amplifier draws."""
    reading_w: float
    """The power that the meter shows, with its noise."""
    links: tuple[Link, Link]
    """The metrics of both links, without the arrivals and the backlog, which need a queue."""


@dataclass(frozen=True, slots=True)
class Choices:
    """Actions that an oracle may choose. Element i of each array belongs to ``action(i)``."""

    dl_bps: Floats
    ul_bps: Floats
    reward: Floats
    power_w: Floats
    action: Callable[[int], Action]


class World(Hashable, Protocol):
    """A cell over a series of periods whose load and channel are drawn beforehand, whatever the actions."""

    @property
    def setup(self) -> Setup:
        """The cell's declaration, with only the knobs that really work."""

    @property
    def offered_bps(self) -> Floats:
        """The traffic that all UEs offer, with a row for each period and a column for each link."""

    @property
    def ues(self) -> int:
        """The number of UEs, which offer equal shares of the traffic."""

    @property
    def queue_bits(self) -> Pair | None:
        """The size of each link's queue, or ``None`` if no traffic waits for a later period."""

    def reach(self, period: int, action: Action) -> int:
        """Return how many UEs can keep their connection under ``action``."""

    def play(self, period: int, action: Action, demand_bps: Pair, ues: int) -> PeriodOutcome:
        """Return a period's outcome when the strongest ``ues`` UEs together ask for ``demand_bps``."""

    def choices(self, period: int, demand_bps: Pair) -> Choices:
        """Return a period's actions that keep every UE. An action that another dominates may be left out."""

    def constants(self) -> tuple[Choices, Callable[[int], Floats]]:
        """Return the outcomes of holding each action for the whole run.

        The result is their means over the periods, and a function that gives their powers in one period.
        """


def link_reward(served_bps: ArrayLike, offered_bps: float) -> Floats:
    """Return a link's reward log(1 + min(R/d, 1)) for throughput R and arrivals d, or 0 if d is 0.

    The reward is that of Ayala-Romero et al.
    """
    share = np.divide(served_bps, offered_bps) if offered_bps else np.zeros_like(served_bps, dtype=float)
    return np.asarray(np.log1p(np.minimum(share, 1.0)))
