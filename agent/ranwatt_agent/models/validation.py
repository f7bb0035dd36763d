"""Scoring a model on a profile that it was not fitted to."""

import logging
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass

import numpy as np

from ranwatt_agent.bridge import Series, Settings, Snapshots, fit, scores, snapshot_times, take_snapshots
from ranwatt_agent.bridge.sampling import common_step, counts_from_zero, halfway_times
from ranwatt_agent.models.fitted import Fitted
from ranwatt_agent.models.held_out import HeldOut, score_allocation
from ranwatt_agent.models.model import Model, digests, find_counter, interval_of, to_paths, to_series
from ranwatt_agent.models.unprofiled import Coordinates, Unprofiled
from ranwatt_agent.profiles import Profile
from ranwatt_agent.profiles.timing import Timing, are_whole_runs
from ranwatt_common.errors import InputError
from ranwatt_common.text import printable

log = logging.getLogger(__name__)

MAX_TIMES = 25


@dataclass(frozen=True, eq=False)
class Validation:
    """The scores of a model and of simpler predictors, on held-out runs of one profiled allocation."""

    context: str
    fitted: Fitted
    holdout: Snapshots
    scores: Mapping[str, scores.Score]  #: by predictor: model, published, and the simple rules
    timing: Timing  #: of the held-out runs


def validate_context(model: Model, holdout: Profile, context: str, seed: int = 0) -> Validation | HeldOut:
    """Score the model on the held-out runs of one allocation and input, which need not have been profiled."""
    try:
        columns = [find_counter(counter, holdout.counters) for counter in model.counters]
    except InputError as error:
        raise InputError(f"in the holdout, {error}") from None
    runs = holdout.by_context()[context]
    series = to_series(runs, columns)
    # The model may know this allocation by another name, so look it up by its amounts.
    place = Coordinates.of(context, holdout.metadata) if holdout.metadata.get("allocations") else None
    found = model.find(str(place) if place and place.amounts and context not in model.contexts else context)
    interval_s = interval_of(holdout, series)
    if isinstance(found, str):
        fitted, whole = model.fitted[found], are_whole_runs(holdout.metadata)
        step_s = interval_s or common_step(to_series(holdout.runs, columns))
        timing = Timing.of(runs, whole=whole and step_s is not None and counts_from_zero(series, step_s))
        return Validation(found, fitted, *_score_profiled(fitted, series, interval_s, seed), timing)
    interval_s = interval_s or common_step(to_series(holdout.runs, columns)) or series[0].time_s[0]
    paths = to_paths(series, model.counters, _same_interval(interval_s, found))
    if paths is None:
        raise InputError(f"{printable(context)} was not profiled, so its holdout must be whole runs")
    return score_allocation(context, found, series, paths, seed)


def _same_interval(interval_s: float, own: Fitted | Unprofiled) -> float:
    if own.interval_s and abs(interval_s / own.interval_s - 1) > 0.1:
        raise InputError(
            f"the holdout was sampled every {interval_s:g} s, and the model every {own.interval_s:g} s"
        )
    return own.interval_s or interval_s


def _score_profiled(
    fitted: Fitted, series: Sequence[Series], interval_s: float | None, seed: int
) -> tuple[Snapshots, dict[str, scores.Score]]:
    """Score a profiled context: halfway between its snapshots, or at the times of held-out snapshots."""
    if known := _runs_fitted_to(fitted, series):
        raise InputError(
            f"the model was fitted to {known} of these {len(series)} runs, so its scores would be too good; "
            "validate on new runs only"
        )
    first, last = fitted.bridge.span_s
    if interval_s is None:
        times_s = snapshot_times(series, None)
        if outside := int(((times_s < first) | (times_s > last)).sum()):
            log.warning("%d of the holdout's %d times are outside the model", outside, len(times_s))
    else:
        interval_s = _same_interval(interval_s, fitted)
        times_s = halfway_times(fitted.bridge.snapshots.times_s, interval_s, MAX_TIMES)
    times_s = times_s[(times_s >= first) & (times_s <= last)]
    if not len(times_s):
        raise InputError(f"the holdout has no times within the model's {first:g} to {last:g} s")

    snapshots = take_snapshots(series, times_s, interval_s)
    own = fitted.bridge.snapshots
    predictors = {"model": fitted.predict, "published": fit(own, Settings(published=True)).predict}
    results = {
        predictor: scores.score(predict, snapshots, own.spread, np.random.default_rng(seed))
        for predictor, predict in (predictors | scores.simple_rules(own, fitted.paths)).items()
    }
    return snapshots, results


def _runs_fitted_to(fitted: Fitted, series: Sequence[Series]) -> int:
    """Count the given runs that were used in training. Return 0 for a program whose runs are identical."""
    own = fitted.bridge.snapshots
    with suppress(InputError):  # The runs have no samples at the model's times.
        theirs = take_snapshots(series, own.times_s, fitted.interval_s)
        same = len(theirs) == len(own) and all(map(np.array_equal, theirs.clouds, own.clouds))
        if same and any(np.ptp(cloud, axis=0).any() for cloud in own.clouds):
            return len(series)
    repeats = len(np.unique(fitted.run_digests)) < len(fitted.run_digests)
    return 0 if repeats else int(np.isin(digests(series), fitted.run_digests).sum())
