"""The mean and 5th percentile of a run's transfer speeds, by which 3GPP judges an energy saving."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Final, Self

import numpy as np

from ranwatt_sim.station.streams import Truth
from ranwatt_xapp.policy import Goal

SLOWEST_SHARE: Final = 0.05


@dataclass(frozen=True, slots=True)
class TransferSpeeds:
    """The number and speeds of the file transfers that ended on one link. With none, all fields are 0."""

    files: int
    mean_bps: float
    slowest_bps: float
    """The 5th percentile of the transfers' speeds."""

    @classmethod
    def of(cls, truths: Sequence[Truth], link: int) -> Self:
        speeds_bps = [bps for truth in truths if truth.users for bps in truth.users[link].speeds_bps.values()]
        if not speeds_bps:
            return cls(0, 0.0, 0.0)
        return cls(len(speeds_bps), float(np.mean(speeds_bps)), float(np.quantile(speeds_bps, SLOWEST_SHARE)))

    def __add__(self, other: Self) -> Self:
        """Average two runs' speeds, weighted by their files, so that a long run need not keep every speed."""
        files = self.files + other.files
        weight = self.files / (files or 1)
        return type(self)(
            files,
            weight * self.mean_bps + (1 - weight) * other.mean_bps,
            weight * self.slowest_bps + (1 - weight) * other.slowest_bps,
        )

    def reaches(self, wanted: Self) -> bool:
        return self.mean_bps >= wanted.mean_bps and self.slowest_bps >= wanted.slowest_bps


def limits(goal: Goal, baseline: Sequence[Truth]) -> list[TransferSpeeds]:
    """Return the least speeds that a goal allows on each link, given the uncontrolled run.

    The 5th percentile may lose twice as large a share as the mean.
    """
    share = goal.speed_share
    return [
        TransferSpeeds(link.files, share * link.mean_bps, max(2 * share - 1, 0) * link.slowest_bps)
        for link in (TransferSpeeds.of(baseline, 0), TransferSpeeds.of(baseline, 1))
    ]
