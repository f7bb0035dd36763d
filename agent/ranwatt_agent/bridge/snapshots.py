"""The Schrödinger bridge's input: the perf counts of all runs at each of a few times."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from ranwatt_agent.bridge.sinkhorn import Array
from ranwatt_common.errors import InputError


@dataclass(frozen=True, eq=False)
class Snapshots:
    """A point cloud of counts, one point per run, at each of several times. Clouds may differ in size."""

    times_s: Array  #: snapshots, rising
    clouds: Sequence[Array]  #: one for each time, each runs × counters

    def __post_init__(self) -> None:
        if not len(self.clouds) or self.times_s.shape != (len(self.clouds),):
            raise InputError("snapshots need at least one cloud, and a time for each")
        if not np.isfinite(self.times_s).all() or (np.diff(self.times_s) <= 0).any():
            raise InputError("the snapshots' times must rise")
        for cloud in self.clouds:
            if cloud.ndim != 2 or not cloud.size or cloud.shape[1] != self.clouds[0].shape[1]:
                raise InputError("every cloud must be runs × counters, with the same counters")
            if not np.isfinite(cloud).all():
                raise InputError("a cloud holds a missing or infinite value")

    def __len__(self) -> int:
        return len(self.clouds)

    @cached_property
    def extremes(self) -> tuple[Array, Array]:
        """Each counter's least and greatest value at any time."""
        pooled = np.concatenate(self.clouds)
        return pooled.min(axis=0), pooled.max(axis=0)

    @cached_property
    def spread(self) -> Array:
        """Each counter's standard deviation over all times, or 1 for a constant."""
        least, greatest = self.extremes
        return np.where(greatest > least, np.concatenate(self.clouds).std(axis=0), 1.0)

    @cached_property
    def whole(self) -> NDArray[np.bool_]:
        """A flag for each counter: whether all its values are integers."""
        return np.asarray((np.concatenate(self.clouds) % 1 == 0).all(axis=0))

    def locate(self, time_s: float) -> tuple[int, float]:
        """Return the index of the snapshot before ``time_s``, and the fraction of the way to the next."""
        times = self.times_s
        if not times[0] - 1e-9 <= time_s <= times[-1] + 1e-9:
            raise InputError(
                f"{time_s:.9g} s is outside the profile, which covers {times[0]:.9g} to {times[-1]:.9g} s"
            )
        edge = int(np.clip(np.searchsorted(times, time_s, side="right") - 1, 0, len(times) - 2))
        return edge, float(np.clip((time_s - times[edge]) / (times[edge + 1] - times[edge]), 0, 1))
