"""Fits a model to a profile, and looks up its allocations and counters by the names that users type."""

import hashlib
import logging
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ranwatt_agent import bridge
from ranwatt_agent.bridge.choice import choose
from ranwatt_agent.bridge.paths import SamplePath, SamplePaths
from ranwatt_agent.bridge.sampling import common_step, counts_from_zero, thin
from ranwatt_agent.models.fitted import Fitted
from ranwatt_agent.models.totals import find_totals
from ranwatt_agent.models.unprofiled import Coordinates, Family, Unprofiled, families, locate
from ranwatt_agent.profiles import Profile, Run
from ranwatt_agent.profiles.profile import context_key
from ranwatt_agent.profiles.timing import Timing, are_whole_runs
from ranwatt_common.errors import InputError, RanwattError
from ranwatt_common.tables.reader import column_name
from ranwatt_common.text import printable

log = logging.getLogger(__name__)

FEW_RUNS = 19  # The least and greatest of n values hold (n − 1)/(n + 1) of new ones: 90 % needs 19.
_KEPT_RUNS, _KEPT_SAMPLES = 200, 200_000  # The most of each that a model stores for one context.
_TELLING_COUNTS = 6  # Runs with fewer distinct counts than this can be identical by chance.


@dataclass(frozen=True, eq=False)
class Model:
    counters: tuple[str, ...]
    fitted: Mapping[str, Fitted]  #: by context; a profile without contexts has the one context ""
    metadata: Mapping[str, Any]  #: copied from the profile

    @property
    def contexts(self) -> tuple[str, ...]:
        return tuple(self.fitted)

    def select(self, context: str | None = None) -> Fitted:
        """Return the model of a profiled allocation and input. The label is optional if there is only one."""
        return self.fitted[find_context(context, self.contexts)]

    def forecast(self, context: str | None = None) -> Fitted | Unprofiled:
        """Return the model of an allocation and input: fitted if it was profiled, or else interpolated."""
        found = self.find(context)
        return self.fitted[found] if isinstance(found, str) else found

    def find(self, context: str | None) -> str | Unprofiled:
        """Return the label of a profiled allocation and input, or an interpolated model if unprofiled."""
        try:
            return find_context(context, self.contexts)
        except InputError as error:
            if context and (found := locate(Coordinates.of(context, self.metadata), self.families)):
                return found
            ranges = [f"\nor anything within {each}" for each in self.ranges]
            raise InputError(str(error) + "".join(ranges)) from None

    @property
    def ranges(self) -> list[str]:
        """The ranges of resources within which the model can predict unprofiled allocations, as text."""
        return [str(f) for f in self.families if f.resources and all(each.paths for each in f.members)]

    @cached_property
    def families(self) -> list[Family]:
        return families(self.fitted, self.metadata)


def find_context(wanted: str | None, contexts: Collection[str]) -> str:
    """Return the label of the allocation and input that ``wanted`` names, in any case or order of keys."""
    if wanted in contexts:
        return str(wanted)
    matches = [context for context in contexts if not wanted or context_key(wanted) == context_key(context)]
    if len(matches) == 1:
        return matches[0]
    if set(contexts) == {""}:
        raise InputError(f"there is no context {wanted!r}: the profile names none, so leave it out")
    problem = f"there is no context {wanted!r}" if wanted else "choose a context"
    raise InputError(f"{problem}; the contexts are:\n  " + "\n  ".join(map(printable, contexts)))


def find_counter(wanted: str, counters: Sequence[str]) -> int:
    """Return a counter's index. ``page-faults`` finds ``page_faults``."""
    names = [column_name(counter) for counter in counters]
    if column_name(wanted) not in names:
        raise InputError(f"there is no counter {wanted!r}; the counters are {', '.join(counters)}")
    return names.index(column_name(wanted))


def to_series(runs: Sequence[Run], columns: list[int]) -> list[bridge.Series]:
    return [bridge.Series(run.time_s, run.counts[:, columns], run.cycles_s[:, 1]) for run in runs]


def digests(series: Sequence[bridge.Series]) -> NDArray[np.uint64]:
    """Return a sorted array of hashes of the runs' counts, by which training runs are recognised later."""
    found = (
        hashlib.blake2b(np.nan_to_num(run.counts, nan=-1).astype("<f8").tobytes(), digest_size=8).digest()
        for run in series
        if len(np.unique(run.counts)) >= _TELLING_COUNTS
    )
    return np.sort(np.frombuffer(b"".join(found), "<u8"))


def interval_of(profile: Profile, series: Sequence[bridge.Series]) -> float | None:
    """Return the sampling interval in seconds: from the profile's metadata, or else from its times."""
    stated = profile.metadata.get("interval_s")
    if stated is None:
        return bridge.sampling_interval(series)
    if not isinstance(stated, int | float) or not 1e-6 <= stated < np.inf:
        raise InputError(f"the profile's interval_s, {stated!r}, is not a number of seconds")
    return float(stated)


def to_paths(
    series: Sequence[bridge.Series], counters: Sequence[str], interval_s: float | None
) -> SamplePaths | None:
    """Index up to 200 runs by instructions retired. Return None unless they were sampled from time 0."""
    if interval_s is None or not counts_from_zero(series, interval_s):
        return None
    most = min(_KEPT_RUNS, 1 + _KEPT_SAMPLES // max(len(run.time_s) for run in series))
    kept = np.sort(thin(np.argsort([run.time_s[-1] for run in series]), most))
    work = [index for index, name in enumerate(counters) if "instructions" in name]
    paths = [
        path
        for index in kept
        if series[index].time_s[-1] and (path := SamplePath.of(series[index], interval_s, work))
    ]
    return SamplePaths(paths, interval_s) if paths else None


def fit_model(
    profile: Profile,
    settings: bridge.Settings | None = None,
    *,
    counters: Sequence[str] = (),
    between: int = 4,
    snapshots: int | None = None,
    always_bridge: bool = False,
    progress: Callable[[int, int], None] = lambda done, total: None,
) -> Model:
    """Solve a bridge for each context, over ``counters`` or all that were measured, and choose a predictor.

    ``between`` and ``snapshots`` place the snapshots, as in `bridge.snapshot_times`. ``progress`` is told
    how many pairs of snapshots are solved, and of how many.
    """
    columns = list(dict.fromkeys(find_counter(name, profile.counters) for name in counters))
    columns = columns or _measured_columns(profile)
    groups = profile.by_context()
    problems = {}
    for context, runs in groups.items():
        with _naming(context):
            series = to_series(runs, columns)
            interval_s = interval_of(profile, series)
            times_s = bridge.snapshot_times(series, interval_s, between=between, count=snapshots)
            problems[context] = bridge.take_snapshots(series, times_s, interval_s), interval_s
    _warn_of_weak_data(profile, columns)

    done, total = 0, sum(len(clouds) - 1 for clouds, _ in problems.values())

    def advance() -> None:
        nonlocal done
        done += 1
        progress(done, total)

    names = tuple(column_name(profile.counters[c]) for c in columns)
    step_s = common_step(to_series(profile.runs, columns))
    fitted = {}
    for context, (clouds, interval_s) in problems.items():
        with _naming(context):
            solved = bridge.fit(clouds, settings, advance)
        runs = groups[context]
        series = to_series(runs, columns)
        paths = to_paths(series, names, interval_s or step_s)
        timing = Timing.of(runs, whole=paths is not None and are_whole_runs(profile.metadata))
        predictor, totals = "bridge" if always_bridge else choose(solved, paths), find_totals(names, clouds)
        fitted[context] = Fitted(
            solved, interval_s or step_s, len(runs), timing, digests(series), paths, predictor, totals
        )
    return Model(names, fitted, profile.metadata)


@contextmanager
def _naming(context: str) -> Iterator[None]:
    try:
        yield
    except RanwattError as error:
        raise (type(error)(f"context {printable(context)}: {error}") if context else error) from None


def _measured_columns(profile: Profile) -> list[int]:
    measured = np.any([~np.isnan(run.counts).all(axis=0) for run in profile.runs], axis=0)
    if not measured.any():
        raise InputError("the profile holds no counts")
    for column in np.flatnonzero(~measured):
        log.warning("%s has no values, so it is left out", profile.counters[column])
    return [int(column) for column in np.flatnonzero(measured)]


def _warn_of_weak_data(profile: Profile, columns: list[int]) -> None:
    if (fewest := min(map(len, profile.by_context().values()))) < FEW_RUNS:
        log.warning(
            "with %d runs the predicted bands are too narrow; a 90 %% band needs %d runs", fewest, FEW_RUNS
        )
    missing = np.concatenate([np.isnan(run.counts[:, columns]) for run in profile.runs])
    if missing.any():
        log.warning(
            "%d of %d samples lack a count, most often %s, and are left out",
            missing.any(axis=1).sum(),
            len(missing),
            profile.counters[columns[missing.sum(axis=0).argmax()]],
        )
    if any(run.running_ratio is not None and (run.running_ratio < 1).any() for run in profile.runs):
        log.warning("the counters were multiplexed, so some counts are estimates")
