"""Interpolates a time, such as the shortest provable deadline, between profiled allocations."""

import itertools
import math
from collections.abc import Iterable, Mapping
from functools import cached_property
from typing import Final

import numpy as np
from numpy.typing import NDArray

from ranwatt_agent.bridge.sinkhorn import Array
from ranwatt_agent.bridge.surface import Surface
from ranwatt_agent.profiler.allocation.spec import Allocation

_BATCH: Final = 500  # Allocations predicted at once, which bounds the memory.
_CHAINS: Final = 24  # Fewer than for a whole run's prediction: `share` fits a surface for each program.
_FEWEST_STEPS, _MOST_STEPS = 12, 50  # Into which `TimeSurface.grid` cuts a range of MiB/s.


def dominated(points: Array, others: Array) -> NDArray[np.bool_]:
    """Return, for each point, whether some row of ``others`` has at least as much of every resource."""
    return np.asarray(np.any((points[:, None] <= others).all(axis=2), axis=1))


class TimeSurface:
    """A time in seconds as a function of the allocation, by kriging of its logarithm.

    :param times_s: at allocations that have the same CPUs and limit the same resources. An infinite time
        marks an allocation whose runs timed out.
    """

    def __init__(self, times_s: Mapping[Allocation, float]) -> None:
        first = next(iter(times_s))
        self.cpus, self.resources = first.cpus, list(first.amounts)
        self.points = np.array([list(each.amounts.values()) for each in times_s], dtype=np.float64)
        self._times_s = np.array(list(times_s.values()))
        self._finite = np.isfinite(self._times_s)
        self._varied = np.array([len(set(column)) > 1 for column in self.points[self._finite].T])

    def allocation(self, point: Array) -> Allocation:
        return Allocation.described(cpus=self.cpus, **dict(zip(self.resources, map(int, point), strict=True)))

    def grid(self) -> Array:
        """Return allocations × resources that a host can set, evenly spread over the profiled ranges."""
        levels = map(levels_between, self.resources, self.points.T.astype(int).tolist())
        return np.array(list(itertools.product(*levels)), dtype=np.float64)

    def profiled(self, points: Array) -> NDArray[np.bool_]:
        """Return, for each allocation in ``points``, whether its time was measured."""
        return self._rows(points) >= 0

    def predict(self, points: Array, level: float) -> Array:
        """Return the time at each allocation: as measured, or else the ``level`` quantile of its prediction.

        The time is infinite outside the ranges that have finite times, and below a time-out.
        """
        rows, known = self._rows(points), self.points[self._finite]
        times_s = np.where(rows >= 0, self._times_s[rows], np.inf)
        inside = (points >= known.min(axis=0, initial=np.inf)) & (points <= known.max(axis=0, initial=0))
        wanted = np.flatnonzero(
            (rows < 0) & inside.all(axis=1) & ~dominated(points, self.points[~self._finite])
        )
        for start in range(0, len(wanted), _BATCH):
            batch = wanted[start : start + _BATCH]
            estimate = self._surface.estimate(points[batch][:, self._varied])
            times_s[batch] = np.exp(estimate.quantiles(np.array([level]))[0].clip(max=700))
        return times_s

    def _rows(self, points: Array) -> NDArray[np.intp]:
        rows = {tuple(point): row for row, point in enumerate(self.points.tolist())}
        return np.array([rows.get(tuple(point), -1) for point in points.tolist()], dtype=np.intp)

    @cached_property
    def _surface(self) -> Surface:
        logs = np.log(np.maximum(self._times_s[self._finite, None], 1e-9))
        return Surface(self.points[self._finite][:, self._varied], logs, _CHAINS)


def time_surfaces(times_s: Iterable[tuple[Allocation, float]]) -> list[TimeSurface]:
    """Return a surface for each group of allocations that share their CPUs and their limited resources."""
    groups: dict[object, dict[Allocation, float]] = {}
    for allocation, time_s in times_s:
        if allocation.limited:
            group = groups.setdefault((allocation.cpus, *allocation.amounts), {})
            group[allocation] = max(time_s, group.get(allocation, 0.0))  # It may have two names.
    return [TimeSurface(group) for group in groups.values()]


def levels_between(resource: str, profiled: list[int]) -> list[int]:
    """Return the amounts of a resource to consider: the profiled ones, and round ones between them."""
    low, high = min(profiled), max(profiled)
    if resource == "cpu_mhz" or low == high:  # Only the profiled clocks are known to be cpufreq's steps.
        return sorted(set(profiled))
    step = {"cache_ways": 1, "mba_percent": 10}.get(resource) or math.gcd(*profiled)
    while resource.endswith("mibps") and (high - low) / step < _FEWEST_STEPS and step % 2 == 0:
        step //= 2
    if resource.endswith("mibps") and not _FEWEST_STEPS <= (high - low) / step <= _MOST_STEPS:
        step = max(1, round(float(f"{(high - low) / (2 * _FEWEST_STEPS):.1g}")))
    return sorted({*profiled, *range(math.ceil(low / step) * step, high, step)})
