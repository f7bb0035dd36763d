"""Keeps the counts that are predicted for single CPUs consistent with their predicted total."""

import re
from collections.abc import Sequence

import numpy as np

from ranwatt_agent.bridge import Snapshots
from ranwatt_agent.bridge.sinkhorn import Array

Totals = Sequence[tuple[int, list[int]]]
"""The column of each counter that is a total, with the columns of the per-CPU counters that add up to it."""


def find_totals(counters: Sequence[str], snapshots: Snapshots) -> Totals:
    """Return the counters ``X`` that equal the sum of the counters ``X_cpu_N`` in the measured data."""
    totals = []
    for total, name in enumerate(counters):
        pattern = re.compile(rf"{re.escape(name)}_cpu_\d+")
        if parts := [index for index, other in enumerate(counters) if pattern.fullmatch(other)]:
            sums = np.concatenate(snapshots.clouds).sum(axis=0)
            if np.isclose(
                sums[parts].sum(), sums[total], rtol=0.01
            ):  # `fit --counters` may have left some out.
                totals.append((total, parts))
    return totals


def add_up(points: Array, totals: Totals) -> Array:
    """Rescale each point's per-CPU counts, so that they add up to that point's total.

    Each counter's values are predicted from its own quantiles, which does not preserve sums.
    """
    points = points.copy()
    for total, parts in totals:
        weights = points[:, parts]
        idle = ~weights.any(axis=1)
        weights[idle, weights.sum(axis=0).argmax()] = 1  # The total then goes to the busiest CPU.
        cumulative = weights.cumsum(axis=1)
        cumulative = cumulative / cumulative[:, -1:] * points[:, [total]]
        if not (points[:, total] % 1).any():
            cumulative = cumulative.round()
        points[:, parts] = np.diff(cumulative, axis=1, prepend=0)
    return points
