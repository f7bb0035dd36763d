"""Scores a predictor on held-out snapshots, and defines the simple baselines that it is compared with."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np
import scipy
from scipy.special import stdtrit

from ranwatt_agent.bridge.chain import POINTS
from ranwatt_agent.bridge.paths import SamplePaths
from ranwatt_agent.bridge.prediction import Prediction, mix
from ranwatt_agent.bridge.sinkhorn import Array
from ranwatt_agent.bridge.snapshots import Snapshots

Predictor = Callable[[float], Prediction]

DRAWS = 500  #: About how many points represent each distribution in a 2-Wasserstein distance.


@dataclass(frozen=True, eq=False)
class Score:
    """One predictor's error and band coverage at each held-out snapshot."""

    w2: Array  #: snapshots: the 2-Wasserstein distance, in standard deviations of the training data
    coverage: Array  #: snapshots × counters: the share of the values from the 5 % to the 95 % quantile


def wasserstein(x: Array, y: Array) -> float:
    """Return the exact 2-Wasserstein distance between two clouds of equal size, each n × d.

    W2² = min over the permutations π of (1/n) Σ ‖x_i − y_π(i)‖²
    """
    # The assignment is found far sooner between centred clouds.
    cost = scipy.spatial.distance.cdist(x - x.mean(axis=0), y - y.mean(axis=0), "sqeuclidean")
    shift = np.square(x.mean(axis=0) - y.mean(axis=0)).sum()
    return float(np.sqrt(cost[scipy.optimize.linear_sum_assignment(cost)].mean() + shift))


def nearest_snapshot(snapshots: Snapshots, time_s: float) -> Prediction:
    """Predict the counters at a time by the snapshot that is nearest to that time."""
    edge, share = snapshots.locate(time_s)
    return Prediction(snapshots.clouds[edge + (share > 0.5)])


def mixture(snapshots: Snapshots, time_s: float) -> Prediction:
    """Predict the counters at a time by mixing the two snapshots around it, weighted by nearness."""
    edge, share = snapshots.locate(time_s)
    return Prediction(mix(snapshots.clouds[edge], snapshots.clouds[edge + 1], share, POINTS))


def simple_rules(snapshots: Snapshots, paths: SamplePaths | None) -> dict[str, Predictor]:
    """Return the baseline predictors, which need no bridge, by name."""
    rules: dict[str, Predictor] = {
        "nearest": partial(nearest_snapshot, snapshots),
        "mixture": partial(mixture, snapshots),
    }
    return rules | ({"sampled": paths.sampled} if paths else {})


def margin(values: Array) -> float | None:
    """Return the half-width of the mean's 95 % confidence interval (Student's t), or None for one value."""
    count = len(values)
    return float(stdtrit(count - 1, 0.975) * values.std(ddof=1) / np.sqrt(count)) if count > 1 else None


def score(predict: Predictor, holdout: Snapshots, spread: Array, rng: np.random.Generator) -> Score:
    """Score a predictor on held-out snapshots. Distances are in units of each counter's ``spread``."""
    w2, coverage = [], []
    for time_s, cloud in zip(holdout.times_s.tolist(), holdout.clouds, strict=True):
        prediction = predict(time_s)
        low, high = prediction.quantiles([0.05, 0.95])
        coverage.append(((low <= cloud) & (cloud <= high)).mean(axis=0))
        if len(cloud) > DRAWS:
            measured = Prediction(cloud).sample(DRAWS, np.random.default_rng(0))  # Same for all predictors.
        else:
            measured = np.repeat(cloud, DRAWS // len(cloud), axis=0)
        w2.append(wasserstein(prediction.sample(len(measured), rng) / spread, measured / spread))
    return Score(np.array(w2), np.array(coverage))
