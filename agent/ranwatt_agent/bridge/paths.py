"""Runs indexed by progress (the share of their instructions done), so that their phases line up."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from ranwatt_agent.bridge.prediction import Prediction
from ranwatt_agent.bridge.sampling import Series, even_samples, thin
from ranwatt_agent.bridge.sinkhorn import Array
from ranwatt_common.errors import InputError

_IDLE = 1e-4  # The weight of elapsed time in progress, so that progress rises while a run sleeps.
_MAX_PLACES = 50  # The most progress values that `SamplePaths.aligned` looks up in every run.


@dataclass(frozen=True, eq=False)
class SamplePath:
    """One run's cumulative time and counts, as functions of its progress from 0 to 1."""

    progress: Array  #: samples + 1, rising from 0 to 1
    totals: Array  #: (samples + 1) × (1 + counters), from 0. The first column is time in seconds.

    @classmethod
    def of(cls, run: Series, interval_s: float, work: Sequence[int]) -> "SamplePath | None":
        """Index a run by progress: the share done of the counter columns ``work``, or else of its time.

        A missing count is interpolated. Return None for a run in which a counter is missing throughout.
        """
        durations_s, counts = even_samples(run, interval_s, 0.0)
        rates = counts / durations_s[:, None]
        for column in rates.T:
            if not (known := np.flatnonzero(~np.isnan(column))).size:
                return None
            column[:] = np.interp(np.arange(len(column)), known, column[known])
        totals = accumulate(np.column_stack([durations_s, rates * durations_s[:, None]]))
        elapsed, done = totals[:, 0] / totals[-1, 0], totals[:, 1:][:, list(work)].sum(axis=1)
        return cls((1 - _IDLE) * done / done[-1] + _IDLE * elapsed if done[-1] else elapsed, totals)

    @property
    def length_s(self) -> float:
        return float(self.totals[-1, 0])

    @cached_property
    def rates(self) -> Array:
        """The counts per second in each sample, as samples × counters."""
        steps = np.diff(self.totals, axis=0)
        return np.asarray(steps[:, 1:] / np.maximum(steps[:, :1], 1e-12))

    def at(self, progress: Array) -> Array:
        """Return the cumulative time and counts at each of the given values of progress."""
        return np.column_stack([np.interp(progress, self.progress, column) for column in self.totals.T])


def accumulate(steps: Array) -> Array:
    """Return the cumulative sums of the rows, preceded by a row of zeros."""
    return np.concatenate([np.zeros_like(steps[:1]), steps.cumsum(axis=0)])


@dataclass(frozen=True, eq=False)
class SamplePaths:
    """A set of equally likely runs, measured or predicted, with the sampling interval of their counts."""

    runs: Sequence[SamplePath]
    interval_s: float

    @property
    def lengths_s(self) -> Array:
        return np.array([run.length_s for run in self.runs])

    def sampled(self, time_s: float) -> Prediction:
        """Return the counts per interval at ``time_s``, one point from each run that lasts that long."""
        going, middle_s = self._going(time_s)
        rates = [run.rates[_row(run.totals[:, 0], middle_s)] for run in going]
        return Prediction(np.array(rates) * self.interval_s)

    def aligned(self, time_s: float) -> Prediction:
        """Return the counts per interval of all runs, at each progress that any run has at ``time_s``."""
        going, middle_s = self._going(time_s)
        places = np.sort([np.interp(middle_s, run.totals[:, 0], run.progress) for run in going])
        places = thin(places, _MAX_PLACES)
        rates = [run.rates[_row(run.progress, places)] for run in self.runs]
        return Prediction(np.concatenate(rates) * self.interval_s)

    def curve(self, length_s: float) -> tuple[Array, Array]:
        """Return each interval's end in seconds, and the mean counts in it of the runs that last so long."""
        rows = max(1, round(length_s / self.interval_s))
        edges_s = np.linspace(0, rows * self.interval_s, rows + 1, dtype=np.float64)
        totals = np.sum([SamplePath(run.totals[:, 0], run.totals).at(edges_s) for run in self.runs], axis=0)
        steps = np.diff(totals, axis=0)
        return edges_s[1:].round(9), steps[:, 1:] / np.maximum(steps[:, :1] / self.interval_s, 1)

    def _going(self, time_s: float) -> tuple[list[SamplePath], float]:
        middle_s = time_s - self.interval_s / 2
        going = [run for run in self.runs if run.length_s >= middle_s]
        if not going or not time_s >= self.interval_s - 1e-9:
            raise InputError(
                f"{time_s:.9g} s is outside the run, which covers {self.interval_s:.9g} to "
                f"{self.lengths_s.max():.4g} s"
            )
        return going, middle_s


def _row(edges: Array, places: Array | float) -> NDArray[np.intp]:
    """Return the index of the sample that contains each value, given the samples' boundaries."""
    return np.asarray(edges[1:-1].searchsorted(places))
