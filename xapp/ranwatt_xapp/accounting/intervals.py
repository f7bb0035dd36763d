"""Values with 95 % confidence intervals."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Final

import numpy as np
from numpy.typing import NDArray
from scipy.special import stdtrit

from ranwatt_xapp.policy.numerics import Array

SLICES: Final = 20
"""Neighbouring periods are correlated, so a variance is estimated between this many long slices of time."""


@dataclass(frozen=True, slots=True)
class ConfidenceInterval:
    """A value and the ends of its 95 % confidence interval."""

    value: float
    low: float
    high: float

    @classmethod
    def around(cls, value: float, std: float, samples: int) -> "ConfidenceInterval":
        """Return Student's interval around ``value``, for a standard error based on ``samples`` values."""
        margin = float(stdtrit(samples - 1, 0.975) * std)
        return cls(float(value), float(value) - margin, float(value) + margin)

    @classmethod
    def sum(cls, parts: Iterable["ConfidenceInterval"]) -> "ConfidenceInterval":
        """Return the sum of figures whose errors are independent."""
        parts = list(parts)
        value, margin = math.fsum(each.value for each in parts), math.hypot(*(each.margin for each in parts))
        return cls(value, value - margin, value + margin)

    @property
    def margin(self) -> float:
        return (self.high - self.low) / 2

    def scaled(self, factor: float) -> "ConfidenceInterval":
        return ConfidenceInterval(self.value * factor, self.low * factor, self.high * factor)

    def clipped(self, low: float, high: float) -> "ConfidenceInterval":
        return ConfidenceInterval(*(min(max(end, low), high) for end in (self.value, self.low, self.high)))


def ratio(numerators: Array, denominators: Array) -> ConfidenceInterval | None:
    """Return the ratio R = Σy / Σx over n independent samples, or ``None`` if n < 2 or Σx ≤ 0.

    The variance of R is n/(n − 1) · Σ(y − R·x)² / (Σx)², to first order.
    """
    count, total = len(numerators), denominators.sum()
    if count < 2 or total <= 0:
        return None
    value = numerators.sum() / total
    spread = count / (count - 1) * np.sum((numerators - value * denominators) ** 2)
    return ConfidenceInterval.around(value, np.sqrt(spread) / total, count)


def sliced_ratio(numerators: Array, denominators: Array) -> ConfidenceInterval | None:
    """Return the ratio of two time series' sums, with an interval from slices of time. NaNs are skipped."""
    known = ~np.isnan(numerators + denominators)
    slices = max(min(SLICES, int(known.sum())), 1)
    tops, bottoms = (
        np.array([part.sum() for part in np.array_split(series[known], slices)])
        for series in (numerators, denominators)
    )
    return ratio(tops, bottoms)


def merge_smallest(sizes: Array, most: int) -> NDArray[np.intp]:
    """Merge the smallest neighbouring slices until ``most`` remain, and return where each then starts."""
    starts = np.arange(len(sizes))
    while len(starts) > most:
        joined = np.add.reduceat(sizes, starts)
        starts = np.delete(starts, 1 + np.argmin(joined[:-1] + joined[1:]))
    return starts
