"""Predicts the runs under an unprofiled allocation, by rescaling profiled runs at equal progress.

Cut progress into segments. Let m_a be the logarithm of the mean time and counts that allocation a spends on
each, and m(x) its `Surface` over allocations. A run of a is carried to x by multiplying each sample by

    exp(m(x) − m_a + λ e_a)    at the sample's own progress

That shift is the optimal map between two clouds that differ by their means, and it keeps each sample's
scatter and the counters' dependence. e_a is the error at a when a is left out, and λ rescales it to the
error expected at x. So the prediction has a spread even from one run of each allocation.
"""

from collections.abc import Sequence
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from ranwatt_agent.bridge.paths import SamplePath, SamplePaths, accumulate
from ranwatt_agent.bridge.prediction import Prediction
from ranwatt_agent.bridge.sampling import thin
from ranwatt_agent.bridge.sinkhorn import Array
from ranwatt_agent.bridge.surface import Surface

_RUNS = 400  # How many runs represent a prediction.
_MAX_SEGMENTS = 1000
_LEVELS = (np.arange(200) + 0.5) / 200
_FLOOR = 0.05  # This share of a counter's mean is added before taking logarithms, since counts can be 0.


def _nearness(surface: Surface, points: Array, point: Array) -> Array:
    """Return each profiled allocation's weight for ``point``, by inverse squared distance (Shepard)."""
    squares = np.square(surface.unit(points) - surface.unit(point)).sum(axis=1)
    weights = 1 / (squares + squares.min() + 1e-12)
    return np.asarray(weights / weights.sum())


def _apportion(weights: Array, count: int) -> list[int]:
    """Divide the integer ``count`` into integers that are proportional to the weights."""
    return [int(part) for part in np.diff(np.round(np.append(0, weights.cumsum()) * count))]


def _spread(count: int, among: int) -> NDArray[np.intp]:
    """Return ``count`` evenly spaced indices into a sequence of length ``among``."""
    return ((np.arange(count) + 0.5) * among / max(count, 1)).astype(np.intp)


class Durations:
    """A model of the duration of a run, or of a cycle, as a function of the allocation.

    log T = the kriged mean + the kriging error + the run-to-run scatter of nearby profiled allocations
    """

    def __init__(self, points: Array, times_s: Sequence[Array]) -> None:
        logs = [np.log(np.maximum(each, 1e-9)) for each in times_s]
        self._points = points
        self._scatter = [np.sort(each - each.mean()) for each in logs]
        self.surface = Surface(points, np.array([[each.mean()] for each in logs]))

    def predict(self, point: Array) -> Prediction:
        """Return the distribution of the duration in seconds under the allocation ``point``."""
        counts = _apportion(_nearness(self.surface, self._points, point), _RUNS)
        scatter = [each[_spread(count, len(each))] for each, count in zip(self._scatter, counts, strict=True)]
        logs = self.surface.estimate(point[None]).quantiles(_LEVELS) + np.concatenate(scatter)
        return Prediction(np.exp(logs).reshape(-1, 1))


class RunTransport:
    """Predicts a program's runs under any allocation, from runs at ``points`` (allocations × resources)."""

    def __init__(self, points: Array, measured: Sequence[SamplePaths]) -> None:
        self._points, self._measured, self.interval_s = points, measured, measured[0].interval_s
        self.lengths = Durations(points, [paths.lengths_s for paths in measured])
        # Segments of equal time in a typical run, two for each sample: a slow phase retires few instructions.
        typical = [run for paths in measured for run in paths.runs[:: max(1, len(paths.runs) // 5)]]
        marks = np.concatenate([thin(run.progress, _MAX_SEGMENTS) for run in typical])
        segments = min(_MAX_SEGMENTS, 2 * len(marks) // len(typical))
        self._knots = np.unique(np.quantile(marks, np.linspace(0, 1, segments + 1)))
        steps = np.array([np.diff(np.mean([r.at(self._knots) for r in p.runs], 0), axis=0) for p in measured])
        floor = _FLOOR * steps.mean(axis=(0, 1)) * (np.arange(steps.shape[2]) > 0)
        self._logs = np.log(np.maximum(steps + floor, 1e-30))  # allocations × segments × (1 + counters)

    @cached_property
    def _surfaces(self) -> tuple[Surface, Surface]:
        """One kriging model for the segments' times, and one for their counts."""
        counts = self._logs[..., 1:].transpose(0, 2, 1).reshape(len(self._logs), -1)
        return Surface(self._points, self._logs[..., 0]), Surface(self._points, counts)

    def predict(self, point: Array, *, uncertain: bool = True) -> SamplePaths:
        """Return predicted runs under an allocation. If ``uncertain``, they include the kriging error."""
        timing, work = self._surfaces
        lengths, segments = self.lengths.surface, len(self._knots) - 1

        def joined(time: Array, counts: Array) -> Array:
            return np.column_stack([time, counts.reshape(-1, segments).T])

        target = joined(timing.predict(point[None])[0], work.predict(point[None])[0])
        length = lengths.estimate(point[None])
        runs = []
        for index, count in enumerate(_apportion(_nearness(lengths, self._points, point), _RUNS)):
            # A left-out allocation is farther from the rest than x is, so its error is never enlarged.
            share = uncertain * min(1.0, length.scale[0] / lengths.left_out_scale[index])
            error = share * joined(timing.left_out[index], work.left_out[index])
            old, new = (
                SamplePath(self._knots, accumulate(np.exp(m))) for m in (self._logs[index], target + error)
            )
            shift = length.mean[0] + share * lengths.left_out[index, 0] - lengths.values[index, 0]
            new.totals[:, 0] *= np.exp(shift) * old.length_s / new.length_s
            sources = self._measured[index].runs
            chosen, repeats = np.unique(_spread(count, len(sources)), return_counts=True)
            for row, repeat in zip(chosen, repeats, strict=True):
                runs += [_carried(sources[row], old, new)] * repeat
        return SamplePaths(runs, self.interval_s)


def _carried(run: SamplePath, old: SamplePath, new: SamplePath) -> SamplePath:
    before, after = (np.maximum(np.diff(mean.at(run.progress), axis=0), 1e-30) for mean in (old, new))
    return SamplePath(run.progress, accumulate(np.diff(run.totals, axis=0) * after / before))
