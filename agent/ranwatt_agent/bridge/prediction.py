"""The counters' joint distribution at one time."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import scipy

from ranwatt_agent.bridge.sinkhorn import Array
from ranwatt_common.errors import InputError


@dataclass(frozen=True, eq=False)
class Prediction:
    """A predicted distribution, represented by equally likely points."""

    points: Array  #: points × counters

    @property
    def mean(self) -> Array:
        """Each counter's mean."""
        return np.asarray(self.points.mean(axis=0))

    def quantiles(self, levels: Sequence[float]) -> Array:
        """Return each counter's quantiles, levels × counters. Levels run from 0 to 1."""
        if not all(0 <= level <= 1 for level in levels):
            raise InputError("quantiles must be from 0 to 1, such as 0.95")
        return np.asarray(np.quantile(self.points, levels, axis=0, method="inverted_cdf"))

    def exceedance(self, limits: Mapping[int, float]) -> float:
        """Return the probability that at least one counter exceeds its limit, given by counter index."""
        if np.isnan(list(limits.values())).any():
            raise InputError("a limit must be a number")
        return float((self.points[:, list(limits)] > list(limits.values())).any(axis=1).mean())

    def sample(self, count: int, rng: np.random.Generator) -> Array:
        """Return joint draws, count × counters, in random order.

        The draws are stratified: a k-d tree cuts the points into ``count`` equally likely cells, and each
        gives one. So they follow the distribution more closely than independent draws would.
        """
        spread = self.points.std(axis=0)
        order = scipy.spatial.KDTree(self.points / np.where(spread > 0, spread, 1), leafsize=1).indices
        cells = (rng.permutation(count) + rng.random(count)) / count
        return np.asarray(self.points[order[(cells * len(order)).astype(int)]])


def mix(x: Array, y: Array, share: float, count: int) -> Array:
    """Return ``count`` points of the mixture that gives ``share`` of its mass to y, and the rest to x."""
    later = round(share * count)
    rng = np.random.default_rng(0)
    return np.concatenate([Prediction(x).sample(count - later, rng), Prediction(y).sample(later, rng)])
