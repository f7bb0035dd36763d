"""Runs aligned by how far they have got. A program passes through the same phases at any pace."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from ranwatt_agent.bridge.prediction import Prediction
from ranwatt_agent.bridge.sampling import Series, even_samples, thin
from ranwatt_agent.bridge.sinkhorn import Array
from ranwatt_common.errors import InputError

_IDLE = 1e-4  # The share of progress that time itself makes, so that a sleeping run has a place too.
_MAX_PLACES = 50  # Runs whose progress at a time is looked up in every run.


@dataclass(frozen=True, eq=False)
class SamplePath:
    """One run: the running totals of its time and its counters, against its progress."""

    progress: Array  #: samples + 1, rising from 0 to 1
    totals: Array  #: (samples + 1) × (1 + counters), from 0. The first column is time in seconds.

    @classmethod
    def of(cls, run: Series, interval_s: float, work: Sequence[int]) -> "SamplePath | None":
        """Measure progress by the counters ``work``, or by time if they counted nothing.

        A missing count is filled from the rates around it. A run that lacks a counter altogether has no path.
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
        """Samples × counters, per second."""
        steps = np.diff(self.totals, axis=0)
        return np.asarray(steps[:, 1:] / np.maximum(steps[:, :1], 1e-12))

    def at(self, progress: Array) -> Array:
        """Return the totals at each progress."""
        return np.column_stack([np.interp(progress, self.progress, column) for column in self.totals.T])


def accumulate(steps: Array) -> Array:
    """Return running totals of rows, after a row of zeros."""
    return np.concatenate([np.zeros_like(steps[:1]), steps.cumsum(axis=0)])


@dataclass(frozen=True, eq=False)
class SamplePaths:
    """Equally likely runs, measured or predicted. Counts are over the interval that ends at a time."""

    runs: Sequence[SamplePath]
    interval_s: float

    @property
    def lengths_s(self) -> Array:
        return np.array([run.length_s for run in self.runs])

    def sampled(self, time_s: float) -> Prediction:
        """Return the sample that each run still going has at that time."""
        going, middle_s = self._going(time_s)
        rates = [run.rates[_row(run.totals[:, 0], middle_s)] for run in going]
        return Prediction(np.array(rates) * self.interval_s)

    def aligned(self, time_s: float) -> Prediction:
        """Return every run's sample at each progress that some run has made by that time."""
        going, middle_s = self._going(time_s)
        places = np.sort([np.interp(middle_s, run.totals[:, 0], run.progress) for run in going])
        places = thin(places, _MAX_PLACES)
        rates = [run.rates[_row(run.progress, places)] for run in self.runs]
        return Prediction(np.concatenate(rates) * self.interval_s)

    def curve(self, length_s: float) -> tuple[Array, Array]:
        """Return each interval's end until ``length_s``, and the mean counts of the runs still going."""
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
    """Return the sample that holds each place."""
    return np.asarray(edges[1:-1].searchsorted(places))
