"""Scoring a model on a profile that it was not fitted to."""

import logging
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass

import numpy as np

from ranwatt_agent.bridge import Bridge, Series, Snapshots, scores, snapshot_times, take_snapshots
from ranwatt_agent.models.model import (
    Fitted,
    Model,
    digests,
    find_context,
    find_counter,
    interval_of,
    to_series,
)
from ranwatt_agent.profiles import Profile
from ranwatt_common.errors import InputError

log = logging.getLogger(__name__)

MAX_TIMES = 25


@dataclass(frozen=True, eq=False)
class Validation:
    """One context's results."""

    context: str
    bridge: Bridge
    holdout: Snapshots
    scores: Mapping[str, scores.Score]  #: by predictor: model, published, nearest and mixture


def validate_context(model: Model, holdout: Profile, context: str, seed: int = 0) -> Validation:
    """Score the runs of one of the holdout's contexts against the model's context of that name.

    A holdout of snapshots is scored at its own times. One of sampled runs is scored at the samples
    nearest to halfway between the model's snapshots, where prediction is hardest.
    """
    name = find_context(context, model.contexts)
    fitted = model.fitted[name]
    try:
        columns = [find_counter(counter, holdout.counters) for counter in model.counters]
    except InputError as error:
        raise InputError(f"in the holdout, {error}") from None
    series = to_series(holdout.by_context()[context], columns)
    if known := _runs_fitted_to(fitted, series):
        raise InputError(
            f"the model was fitted to {known} of these {len(series)} runs, so its scores would be too good; "
            "validate on new runs only"
        )
    interval_s = interval_of(holdout, series)
    first, last = fitted.bridge.span_s
    if interval_s is None:
        times_s = snapshot_times(series, None)
        if outside := int(((times_s < first) | (times_s > last)).sum()):
            log.warning("%d of the holdout's %d times are outside the model", outside, len(times_s))
    else:
        if fitted.interval_s and abs(interval_s / fitted.interval_s - 1) > 0.1:
            raise InputError(
                f"the holdout was sampled every {interval_s:g} s, and the model every {fitted.interval_s:g} s"
            )
        interval_s = fitted.interval_s or interval_s
        knots = fitted.bridge.snapshots.times_s
        halfway = (knots[1:] + knots[:-1]) / 2
        halfway = halfway[np.linspace(0, len(halfway) - 1, MAX_TIMES).round().astype(int)]
        times_s = np.unique((np.floor(halfway / interval_s + 0.501) * interval_s).round(9).clip(first, last))
    times_s = times_s[(times_s >= first) & (times_s <= last)]
    if not len(times_s):
        raise InputError(f"the holdout has no times within the model's {first:g} to {last:g} s")

    snapshots = take_snapshots(series, times_s, interval_s)
    results = {
        predictor: scores.score(
            predict, snapshots, fitted.bridge.snapshots.spread, np.random.default_rng(seed)
        )
        for predictor, predict in scores.predictors(fitted.bridge).items()
    }
    return Validation(name, fitted.bridge, snapshots, results)


def _runs_fitted_to(fitted: Fitted, series: Sequence[Series]) -> int:
    """Count the runs that were in training. A workload that repeats itself exactly proves nothing so."""
    own = fitted.bridge.snapshots
    with suppress(InputError):  # They have no samples at the model's times.
        theirs = take_snapshots(series, own.times_s, fitted.interval_s)
        same = len(theirs) == len(own) and all(map(np.array_equal, theirs.clouds, own.clouds))
        if same and any(np.ptp(cloud, axis=0).any() for cloud in own.clouds):
            return len(series)
    repeats = len(np.unique(fitted.run_digests)) < len(fitted.run_digests)
    return 0 if repeats else int(np.isin(digests(series), fitted.run_digests).sum())
