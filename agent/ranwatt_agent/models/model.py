"""Fitting a profile, and finding a context or a counter by the name that a user types."""

import hashlib
import logging
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ranwatt_agent import bridge
from ranwatt_agent.bridge.sinkhorn import Array
from ranwatt_agent.profiles import Profile, Run
from ranwatt_agent.profiles.profile import context_key
from ranwatt_common.errors import InputError, RanwattError
from ranwatt_common.tables import column_name
from ranwatt_common.text import printable

log = logging.getLogger(__name__)

FEW_RUNS = 19  # The least and greatest of n values hold (n − 1)/(n + 1) of new ones: 90 % needs 19.
_TELLING_COUNTS = 6  # Two runs with fewer different counts than this may well agree by chance.


@dataclass(frozen=True, eq=False)
class Fitted:
    """What is known of one context."""

    bridge: bridge.Bridge
    interval_s: float | None  #: what the counts are per; None if the table held snapshots and did not say
    runs: int
    cycle_times_s: Array  #: runs × cycles, padded with NaN
    #: the `digests` of its runs; a model from an earlier release has none
    run_digests: NDArray[np.uint64] = field(default_factory=lambda: np.empty(0, np.uint64))


@dataclass(frozen=True, eq=False)
class Model:
    counters: tuple[str, ...]
    fitted: Mapping[str, Fitted]  #: by context; a profile without contexts has the one context ""
    metadata: Mapping[str, Any]  #: the profile's

    @property
    def contexts(self) -> tuple[str, ...]:
        return tuple(self.fitted)

    def select(self, context: str | None = None) -> Fitted:
        """Return one context's bridge. The name can be left out if there is only one."""
        return self.fitted[find_context(context, self.contexts)]


def find_context(wanted: str | None, contexts: Collection[str]) -> str:
    """Return the context that ``wanted`` names. Letter case and the order of ``a=1,b=2`` do not matter."""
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
    """Return, sorted, a number for each run by which it is known again under any name and in any file."""
    found = (
        hashlib.blake2b(np.nan_to_num(run.counts, nan=-1).astype("<f8").tobytes(), digest_size=8).digest()
        for run in series
        if len(np.unique(run.counts)) >= _TELLING_COUNTS
    )
    return np.sort(np.frombuffer(b"".join(found), "<u8"))


def interval_of(profile: Profile, series: Sequence[bridge.Series]) -> float | None:
    """Return the sampling interval that a profile states, or else the one that its times show."""
    stated = profile.metadata.get("interval_s")
    if stated is None:
        return bridge.sampling_interval(series)
    if not isinstance(stated, int | float) or not 1e-6 <= stated < np.inf:
        raise InputError(f"the profile's interval_s, {stated!r}, is not a number of seconds")
    return float(stated)


def fit_model(
    profile: Profile,
    settings: bridge.Settings | None = None,
    *,
    counters: Sequence[str] = (),
    between: int = 4,
    snapshots: int | None = None,
    progress: Callable[[int, int], None] = lambda done, total: None,
) -> Model:
    """Solve a bridge for each context, over ``counters`` or all that were measured.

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

    fitted = {}
    for context, (clouds, interval_s) in problems.items():
        with _naming(context):
            solved = bridge.fit(clouds, settings, advance)
        runs = groups[context]
        fitted[context] = Fitted(
            solved, interval_s, len(runs), _cycle_times_s(runs), digests(to_series(runs, columns))
        )
    return Model(tuple(column_name(profile.counters[c]) for c in columns), fitted, profile.metadata)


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
        log.warning("with %d runs the bands are too narrow; a 90 %% band needs %d", fewest, FEW_RUNS)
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


def _cycle_times_s(runs: Sequence[Run]) -> Array:
    times_s = np.full((len(runs), max(len(run.cycles_s) for run in runs)), np.nan)
    for row, run in zip(times_s, runs, strict=True):
        row[: len(run.cycles_s)] = run.cycle_times_s
    return times_s
