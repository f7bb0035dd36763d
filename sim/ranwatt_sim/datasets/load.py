"""A site's traffic over time."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ranwatt_sim.world.base import Floats


@dataclass(frozen=True, slots=True)
class Load:
    """The traffic that a site's users offer in each of a series of equally long periods."""

    bps: Floats
    """The traffic, with a row for each period, and a column for the downlink and one for the uplink."""
    period_ms: int
    end_unix_ms: NDArray[np.int64]
    """The time at which each period ends. A period whose traffic is unknown is left out."""

    @classmethod
    def of(cls, bps: ArrayLike, period_ms: int, start_unix_ms: int = 0) -> Self:
        """Return a load whose periods follow each other without a gap."""
        bps = np.asarray(bps, dtype=float)
        return cls(bps, period_ms, start_unix_ms + period_ms * np.arange(1, len(bps) + 1))

    def __len__(self) -> int:
        return len(self.bps)

    def scaled(self, factor: float) -> Self:
        return replace(self, bps=factor * self.bps)
