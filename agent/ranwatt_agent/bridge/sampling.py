"""Turns runs, each sampled at its own times, into snapshots of all runs at common times."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from typing import TypeVar

import numpy as np
from numpy.typing import NDArray

from ranwatt_agent.bridge.sinkhorn import Array
from ranwatt_agent.bridge.snapshots import Snapshots
from ranwatt_common.errors import InputError

_Number = TypeVar("_Number", bound=np.generic)
DEFAULT_SNAPSHOTS = 100  #: The most snapshots that are taken by default.


@dataclass(frozen=True, eq=False)
class Series:
    """One run's samples as arrays. Times are in seconds since the run started."""

    time_s: Array  #: n, rising
    counts: Array  #: n × counters, each since the previous sample; NaN where missing
    cycle_ends_s: Array = field(default_factory=lambda: np.empty(0))


def sampling_interval(runs: Sequence[Series]) -> float | None:
    """Infer the runs' sampling interval in seconds.

    Return None if all runs share their times. Such rows are snapshots, whose spacing need not be the
    interval.
    """
    times, rows = np.unique(np.concatenate([run.time_s for run in runs]), return_counts=True)
    longest = max(len(run.time_s) for run in runs)
    shared = len(times) == longest or (rows.min() > 1 and len(times) <= 1.25 * longest)
    if longest == 1 or (shared and not any(len(run.cycle_ends_s) for run in runs)):
        return None
    median = float(np.median(np.concatenate([np.diff(run.time_s) for run in runs])))
    nominal = float(f"{median:.2g}")  # A sampler drifts: 10.13 ms was meant as 10.
    return nominal if abs(nominal / median - 1) < 0.02 else float(f"{median:.3g}")


def common_step(runs: Sequence[Series]) -> float | None:
    """Return the seconds between rows that share their times and yet form whole runs, or else None.

    Rows form whole runs if they are evenly spaced from time 0, and some runs last longer than others.
    """
    steps = np.concatenate([np.diff(run.time_s, prepend=0) for run in runs])
    step = float(f"{np.median(steps):.3g}")
    even = (
        step > 0 and np.isclose(steps, step, rtol=0.2, atol=0).mean() > 0.9 and counts_from_zero(runs, step)
    )
    return step if even and len({len(run.time_s) for run in runs}) > 1 else None


def snapshot_times(
    runs: Sequence[Series], interval_s: float | None, *, between: int = 4, count: int | None = None
) -> Array:
    """Choose the snapshots' times, never closer together than the samples.

    They are the control cycles' mean ends and ``between`` more inside each cycle. Without cycles, or given a
    ``count``, they are evenly spaced. They stop when only a tenth of the runs, or three, are still going.
    """
    if interval_s is None:
        times = np.unique(np.concatenate([run.time_s for run in runs]))
        return thin(times, count or 10 * DEFAULT_SNAPSHOTS)

    ends = np.sort([run.time_s[-1] for run in runs])
    last = float(ends[-min(len(ends), max(3, len(ends) // 10))])
    first = interval_s if counts_from_zero(runs, interval_s) else min(run.time_s[0] for run in runs)
    if last - first < interval_s / 2:
        raise InputError(
            f"runs of {last:.2g} s are too short for two samples {interval_s:g} s apart; "
            "profile for longer, or with a lower --interval"
        )
    knots = _mean_cycle_ends(runs)
    if count or not len(knots):
        steps = max(1, round((last - first) / interval_s))
        times = first + interval_s * np.linspace(0, steps, min(steps + 1, count or DEFAULT_SNAPSHOTS)).round()
        return np.append(times[:-1], last).round(9)

    knots = np.concatenate([[first - interval_s], knots[(knots >= first) & (knots < last)], [last]])
    knots = thin(_apart(knots, interval_s), max(2, 2 * DEFAULT_SNAPSHOTS // (between + 1)))
    chosen = [first]
    for start, end in pairwise(knots):
        steps = int(np.clip((end - start) / interval_s + 1e-6, 1, between + 1))
        chosen += np.linspace(start, end, steps + 1)[1:].tolist()
    return _apart(np.maximum([*chosen, last], first), interval_s / 2).round(9)


def halfway_times(knots_s: Array, interval_s: float, most: int) -> Array:
    """Return up to ``most`` sampling times halfway between the fitted times, where prediction is hardest."""
    halfway = thin((knots_s[1:] + knots_s[:-1]) / 2, most)
    return np.unique((np.floor(halfway / interval_s + 0.501) * interval_s).round(9).clip(*knots_s[[0, -1]]))


def take_snapshots(runs: Sequence[Series], times_s: Array, interval_s: float | None) -> Snapshots:
    """Return a snapshot for each time: every run's counts over the ``interval_s`` that ends then.

    Each run gives its one nearest sample, since averaging two would narrow the distribution. A run that has
    ended or lacks a count is left out. If ``interval_s`` is None, the rows at those times are used unchanged.
    """
    points = np.full((len(times_s), len(runs), runs[0].counts.shape[1]), np.nan)
    from_zero = interval_s is not None and counts_from_zero(runs, interval_s)
    for index, run in enumerate(runs):
        if interval_s is None:
            _, wanted, rows = np.intersect1d(times_s, run.time_s, assume_unique=True, return_indices=True)
            points[wanted, index] = run.counts[rows]
        else:
            start_s = 0.0 if from_zero else run.time_s[0] - interval_s
            points[:, index] = _counts_at(run, times_s, interval_s, start_s)
    whole = ~np.any([(run.counts % 1 > 0).any(axis=0) for run in runs], axis=0)
    points[..., whole] = points[..., whole].round()

    complete = ~np.isnan(points).any(axis=2)
    kept = np.flatnonzero(complete.any(axis=1))
    if not len(kept):
        raise InputError("no sample at the snapshots' times has a value for every counter")
    clouds = [points[k, complete[k]] for k in kept]
    return Snapshots(times_s[kept], [cloud[np.lexsort(cloud.T)] for cloud in clouds])  # Ignores run order.


def even_samples(run: Series, interval_s: float, start_s: float) -> tuple[Array, Array]:
    """Return a run's sample durations in seconds, and their counts, with very short samples merged.

    A sample shorter than half an interval is mostly noise once rescaled, so it is added to its neighbour.
    """
    durations = np.diff(run.time_s, prepend=start_s)
    firsts = np.append(0, np.flatnonzero(durations >= interval_s / 2)[1:])
    return np.add.reduceat(durations, firsts), np.add.reduceat(run.counts, firsts)


def _counts_at(run: Series, times_s: Array, interval_s: float, start_s: float) -> Array:
    """Return a run's counts in the interval that ends at each time, rescaled to exactly that interval."""
    if np.diff(run.time_s, prepend=start_s).max() < interval_s / 2:
        return np.full((len(times_s), run.counts.shape[1]), np.nan)
    durations, counts = even_samples(run, interval_s, start_s)
    counts = counts * (interval_s / durations).round(9)[:, None]
    middles = times_s - interval_s / 2
    rows = np.searchsorted(start_s + durations.cumsum(), middles)
    inside = (rows < len(counts)) & (middles > start_s)
    return np.where(inside[:, None], counts[np.minimum(rows, len(counts) - 1)], np.nan)


def counts_from_zero(runs: Sequence[Series], interval_s: float) -> bool:
    """Return whether the runs were sampled from their start, judging by their first samples' times."""
    return bool(0 < np.median([run.time_s[0] for run in runs]) <= 5 * interval_s)


def _mean_cycle_ends(runs: Sequence[Series]) -> Array:
    cycles = np.concatenate([np.arange(len(run.cycle_ends_s)) for run in runs])
    ends = np.concatenate([np.sort(run.cycle_ends_s) for run in runs])
    return np.sort(np.bincount(cycles, ends) / np.bincount(cycles))


def _apart(times: Array, gap: float) -> Array:
    """Drop each time that follows the last one kept by less than ``gap``."""
    kept = [times[0]]
    for time in times[1:].tolist():
        if time - kept[-1] >= gap * (1 - 1e-6):
            kept.append(time)
    return np.array(kept)


def thin(times: NDArray[_Number], most: int) -> NDArray[_Number]:
    """Return at most ``most`` evenly spaced entries of an array, including its first and last."""
    return times[np.linspace(0, len(times) - 1, min(most, len(times))).round().astype(np.intp)]
