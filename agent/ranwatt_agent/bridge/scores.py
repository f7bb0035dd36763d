"""How close a bridge comes to snapshots that it has not seen, beside simpler predictors."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np
from scipy.optimize import linear_sum_assignment
from scipy.spatial.distance import cdist
from scipy.special import stdtrit

from ranwatt_agent.bridge.chain import POINTS
from ranwatt_agent.bridge.paths import SamplePaths
from ranwatt_agent.bridge.prediction import Prediction, mix
from ranwatt_agent.bridge.sinkhorn import Array
from ranwatt_agent.bridge.snapshots import Snapshots

Predictor = Callable[[float], Prediction]

DRAWS = 500  #: About how many points stand for each side of a W2 distance.


@dataclass(frozen=True, eq=False)
class Score:
    """One predictor's results, by held-out snapshot."""

    w2: Array  #: snapshots: the 2-Wasserstein distance, in standard deviations of the training data
    coverage: Array  #: snapshots × counters: the share of the values from the 5 % to the 95 % quantile


def wasserstein(x: Array, y: Array) -> float:
    """Return the exact 2-Wasserstein distance between two clouds of equal size, each n × d.

    W2² = min over the permutations π of (1/n) Σ ‖x_i − y_π(i)‖²
    """
    cost = cdist(x - x.mean(axis=0), y - y.mean(axis=0), "sqeuclidean")  # Centred clouds match far sooner.
    shift = np.square(x.mean(axis=0) - y.mean(axis=0)).sum()
    return float(np.sqrt(cost[linear_sum_assignment(cost)].mean() + shift))


def nearest_snapshot(snapshots: Snapshots, time_s: float) -> Prediction:
    """Return μ_σ up to λ = ½, and μ_σ₊₁ beyond."""
    edge, share = snapshots.locate(time_s)
    return Prediction(snapshots.clouds[edge + (share > 0.5)])


def mixture(snapshots: Snapshots, time_s: float) -> Prediction:
    """Return (1 − λ) μ_σ + λ μ_σ₊₁."""
    edge, share = snapshots.locate(time_s)
    return Prediction(mix(snapshots.clouds[edge], snapshots.clouds[edge + 1], share, POINTS))


def simple_rules(snapshots: Snapshots, paths: SamplePaths | None) -> dict[str, Predictor]:
    """Return the predictors that need no bridge."""
    rules: dict[str, Predictor] = {
        "nearest": partial(nearest_snapshot, snapshots),
        "mixture": partial(mixture, snapshots),
    }
    return rules | ({"sampled": paths.sampled} if paths else {})


def margin(values: Array) -> float | None:
    """Return half the width of the 95 % interval of a mean, by Student's t."""
    count = len(values)
    return float(stdtrit(count - 1, 0.975) * values.std(ddof=1) / np.sqrt(count)) if count > 1 else None


def score(predict: Predictor, holdout: Snapshots, spread: Array, rng: np.random.Generator) -> Score:
    """Score a predictor, with each counter divided by its ``spread``."""
    w2, coverage = [], []
    for time_s, cloud in zip(holdout.times_s.tolist(), holdout.clouds, strict=True):
        prediction = predict(time_s)
        low, high = prediction.quantiles([0.05, 0.95])
        coverage.append(((low <= cloud) & (cloud <= high)).mean(axis=0))
        if len(cloud) > DRAWS:
            measured = Prediction(cloud).sample(DRAWS, np.random.default_rng(0))  # The same for every rival.
        else:
            measured = np.repeat(cloud, DRAWS // len(cloud), axis=0)
        w2.append(wasserstein(prediction.sample(len(measured), rng) / spread, measured / spread))
    return Score(np.array(w2), np.array(coverage))
