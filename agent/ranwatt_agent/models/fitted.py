"""The part of a model that describes one profiled context (an allocation and an input)."""

from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from ranwatt_agent.bridge import Bridge, Prediction
from ranwatt_agent.bridge.choice import candidates
from ranwatt_agent.bridge.paths import SamplePaths
from ranwatt_agent.bridge.sinkhorn import Array
from ranwatt_agent.models.totals import Totals, add_up
from ranwatt_agent.profiles.timing import Timing


@dataclass(frozen=True, eq=False)
class Fitted:
    bridge: Bridge
    interval_s: float | None  #: the sampling interval; None if the table held snapshots and did not state it
    runs: int
    timing: Timing
    #: hashes of the training runs, from `digests`; empty in a model from an earlier release
    run_digests: NDArray[np.uint64] = field(default_factory=lambda: np.empty(0, np.uint64))
    paths: SamplePaths | None = None  #: up to 200 training runs; None for snapshots or a version 1 file
    predictor: str = "bridge"  #: the name of the predictor in use, a key of `candidates`
    totals: Totals = ()  #: the counters that are sums of per-CPU counters

    @property
    def span_s(self) -> tuple[float, float]:
        return self.bridge.span_s

    @property
    def run_time_s(self) -> Prediction | None:
        return _measured(self.timing.durations_s(cycles=False))

    @property
    def cycle_time_s(self) -> Prediction | None:
        return _measured(self.timing.durations_s(cycles=True))

    def predict(self, time_s: float) -> Prediction:
        """Return the counters' distribution at a time within `span_s`."""
        self.bridge.snapshots.locate(time_s)  # Every predictor refuses the same times.
        snapshots = self.bridge.snapshots
        points = candidates(self.bridge.predict, snapshots, self.paths)[self.predictor](time_s).points
        # The published prediction is not rounded, and the bridge's own already is.
        points = np.where(snapshots.whole & (self.predictor != "bridge"), points.round(), points)
        return Prediction(add_up(points, self.totals))

    def curve(self) -> tuple[Array, Array]:
        """Return the times in seconds, and the mean counts per interval, over a run of median length."""
        if self.paths:
            return self.paths.curve(float(np.median(self.paths.lengths_s)))
        snapshots, (first_s, last_s) = self.bridge.snapshots, self.span_s
        step_s = self.interval_s
        times_s = np.arange(first_s, last_s + step_s / 2, step_s).round(9) if step_s else snapshots.times_s
        means = np.array([cloud.mean(axis=0) for cloud in snapshots.clouds])
        return times_s, np.column_stack([np.interp(times_s, snapshots.times_s, each) for each in means.T])


def _measured(times_s: Array) -> Prediction | None:
    return Prediction(times_s[:, None]) if len(times_s) else None
