"""A site's traffic over time."""

from dataclasses import dataclass, replace
from typing import Final, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ranwatt_sim.world.base import Floats

MS_PER_HOUR: Final = 3_600_000
MS_PER_DAY: Final = 24 * MS_PER_HOUR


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

    @property
    def duration_ms(self) -> int:
        """The time for which the traffic is known."""
        return len(self) * self.period_ms

    @property
    def gaps_ms(self) -> int:
        """The time between the first period and the last for which the traffic is unknown."""
        return int(self.end_unix_ms[-1] - self.end_unix_ms[0]) + self.period_ms - self.duration_ms

    def resampled(self, period_ms: int) -> Self:
        """Return the mean traffic over periods of another length. A last, partial period is left out."""
        edges = np.arange(self.duration_ms // period_ms + 1) * period_ms / self.period_ms
        totals = np.cumsum(np.pad(self.bps, ((1, 0), (0, 0))), axis=0)
        sums = np.column_stack([np.diff(np.interp(edges, np.arange(len(totals)), link)) for link in totals.T])
        last = np.ceil(edges[1:]).astype(int)  # The old period in which each new one ends, from 1.
        end_unix_ms = self.end_unix_ms[last - 1] - np.rint((last - edges[1:]) * self.period_ms).astype(int)
        return type(self)(np.maximum(sums, 0) * self.period_ms / period_ms, period_ms, end_unix_ms)
