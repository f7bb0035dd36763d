"""Scores a model on unprofiled allocations, against the baseline of the nearest profiled allocation."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from ranwatt_agent.bridge import Prediction, Series, scores, take_snapshots
from ranwatt_agent.bridge.paths import SamplePaths
from ranwatt_agent.bridge.sinkhorn import Array
from ranwatt_agent.models.fitted import Fitted
from ranwatt_agent.models.unprofiled import Unprofiled

_MOMENTS = np.array([0.1, 0.3, 0.5, 0.7, 0.9])  # Distributions are compared at these shares of a run.


@dataclass(frozen=True)
class PredictionErrors:
    """One predictor's errors on a held-out allocation. An error that cannot be measured is None."""

    curve_l1: float  #: Σ |predicted − measured| over the measured total, the mean of the counters
    run_time: float | None  #: the relative error of the median run time
    in_interval: float | None  #: the share of run times inside the 90 % interval
    w2: float | None


@dataclass(frozen=True)
class HeldOut:
    context: str
    amounts: Mapping[str, float]
    errors: Mapping[str, PredictionErrors]  #: by predictor: model and nearest


def curve_l1(predicted: Array, measured: Array) -> float:
    """Return the L1 distance between two curves (intervals × counters), relative to the measured total."""
    rows = max(len(predicted), len(measured))
    ours, theirs = (np.pad(each, ((0, rows - len(each)), (0, 0))) for each in (predicted, measured))
    totals = theirs.sum(axis=0)
    return float((np.abs(ours - theirs).sum(axis=0)[totals > 0] / totals[totals > 0]).mean())


def score_allocation(
    context: str, forecast: Unprofiled, series: Sequence[Series], paths: SamplePaths, seed: int
) -> HeldOut:
    nearest = forecast.family.nearest(forecast.point)
    lengths_s, interval_s = paths.lengths_s, paths.interval_s
    length_s = float(np.median(lengths_s))
    times_s = np.unique(np.ceil(_MOMENTS * length_s / interval_s)) * interval_s

    def errors(predictor: Fitted | Unprofiled) -> PredictionErrors:
        def predict(time_s: float) -> Prediction:  # A run that has ended gives its last sample.
            return predictor.predict(float(np.clip(time_s, *predictor.span_s)))

        run_time = inside = w2 = None
        if predictor.run_time_s:
            low, median, high = predictor.run_time_s.quantiles([0.05, 0.5, 0.95])[:, 0].tolist()
            run_time = abs(median / length_s - 1)
            inside = float(((low <= lengths_s) & (lengths_s <= high)).mean())
        if len(series) > 1:
            holdout, rng = take_snapshots(series, times_s, interval_s), np.random.default_rng(seed)
            w2 = float(scores.score(predict, holdout, nearest.bridge.snapshots.spread, rng).w2.mean())
        return PredictionErrors(
            curve_l1(predictor.curve()[1], paths.curve(length_s)[1]), run_time, inside, w2
        )

    amounts = dict(zip(forecast.family.resources, forecast.point.tolist(), strict=True))
    return HeldOut(context, amounts, {"model": errors(forecast), "nearest": errors(nearest)})
