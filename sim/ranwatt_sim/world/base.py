"""The interface that the modelled cell and the replay of measured rows share."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass
from typing import Protocol, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ranwatt_common.actions import Action
from ranwatt_common.messages import Link, Setup

Floats: TypeAlias = NDArray[np.float64]
Pair: TypeAlias = tuple[float, float]
"""The downlink's value, then the uplink's."""


@dataclass(frozen=True, slots=True)
class PeriodOutcome:
    """One period under one action."""

    served_bps: Pair
    power_w: float
    """True power, without the meter's scatter."""
    amplifier_w: float
    """The part of ``power_w`` that the modelled amplifier draws."""
    reading_w: float
    """What the meter shows."""
    links: tuple[Link, Link]
    """What the radio reports: every field but the arrivals and the backlog."""


@dataclass(frozen=True, slots=True)
class Choices:
    """Actions that keep every UE attached, with what each serves and draws, as arrays of one length."""

    dl_bps: Floats
    ul_bps: Floats
    reward: Floats
    power_w: Floats
    action: Callable[[int], Action]


class World(Hashable, Protocol):
    """A run of periods whose load and channel are drawn beforehand, so that no action changes them."""

    @property
    def setup(self) -> Setup:
        """The cell, with the knobs that really work."""

    @property
    def offered_bps(self) -> Floats:
        """The traffic of all UEs, periods × 2."""

    @property
    def ues(self) -> int:
        """How many UEs there are. They offer equal shares of the traffic."""

    @property
    def queue_bits(self) -> Pair | None:
        """What each link can hold back for later, or ``None`` if every period stands alone."""

    def reach(self, period: int, action: Action) -> int:
        """Return how many UEs can keep their connection under ``action``."""

    def play(self, period: int, action: Action, demand_bps: Pair, ues: int) -> PeriodOutcome:
        """Return what comes of offering ``demand_bps`` for the strongest ``ues`` UEs."""

    def choices(self, period: int, demand_bps: Pair) -> Choices:
        """Return actions that match or beat every other in both throughputs and in power at once."""

    def constants(self) -> tuple[Choices, Callable[[int], Floats]]:
        """Return every constant action with its means over the periods, and their powers in one period."""


def link_reward(served_bps: ArrayLike, offered_bps: float) -> Floats:
    """Return log(1 + min(R/d, 1)) for throughput R and arrivals d, or 0 for an idle link."""
    share = np.divide(served_bps, offered_bps) if offered_bps else np.zeros_like(served_bps, dtype=float)
    return np.asarray(np.log1p(np.minimum(share, 1.0)))
