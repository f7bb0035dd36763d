"""Chooses between the bridge and simpler predictors, by cross-validation on the training runs."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial

import numpy as np

from ranwatt_agent.bridge import marginals
from ranwatt_agent.bridge.chain import Bridge
from ranwatt_agent.bridge.paths import SamplePaths
from ranwatt_agent.bridge.prediction import Prediction
from ranwatt_agent.bridge.sampling import Series, halfway_times, take_snapshots, thin
from ranwatt_agent.bridge.scores import Predictor, simple_rules
from ranwatt_agent.bridge.snapshots import Snapshots
from ranwatt_common.errors import InputError

_TIMES, _LEVELS = 12, 200  # Times scored in each fold, and quantiles that represent a distribution.
_FEWEST_RUNS = 6  # With fewer, half of the runs are too few to form a distribution.
_Fold = tuple[dict[str, Predictor], Snapshots]


def candidates(bridge: Predictor, snapshots: Snapshots, paths: SamplePaths | None) -> dict[str, Predictor]:
    return {
        "bridge": bridge,
        **simple_rules(snapshots, paths),
        **({"aligned": paths.aligned} if paths else {}),
    }


def choose(bridge: Bridge, paths: SamplePaths | None) -> str:
    """Return the name of the predictor with the lowest cross-validated 2-Wasserstein distance (W2).

    The bridge is kept unless another predictor beats it by two standard errors. Each fold leaves out half of
    the runs, or every second snapshot if the runs are unknown. W2 is computed for each counter alone.
    """
    if bridge.calibration is None:
        return "bridge"
    if max(map(len, bridge.snapshots.clouds)) == 1 and paths:  # One run's own samples need no interpolation.
        return "sampled"
    folds = _by_runs(bridge, bridge.calibration, paths) if paths else _by_time(bridge, bridge.calibration)
    trials = []
    for predictors, holdout in folds:
        for time_s, cloud in zip(holdout.times_s.tolist(), holdout.clouds, strict=True):
            with suppress(InputError):  # All of this fold's runs had ended by this time.
                errors = {
                    name: marginals.quantiles(predict(time_s).points, _LEVELS)
                    - marginals.quantiles(cloud, _LEVELS)
                    for name, predict in predictors.items()
                }
                trials.append({n: np.linalg.norm(e / bridge.snapshots.spread) for n, e in errors.items()})
    if len(trials) < 4:
        return "bridge"
    w2 = np.array([list(trial.values()) for trial in trials])
    gain = w2[:, :1] - w2
    clear = gain.mean(axis=0) > 2 * gain.std(axis=0, ddof=1) / np.sqrt(len(gain))
    return list(trials[0])[int(np.where(clear, gain.mean(axis=0), 0).argmax())]


def _by_runs(bridge: Bridge, calibration: marginals.Calibration, paths: SamplePaths) -> Iterator[_Fold]:
    """Yield four folds of the runs: odd against even, and early against late in case the host drifted."""
    if len(paths.runs) < _FEWEST_RUNS:
        return
    series = [Series(run.totals[1:, 0], np.diff(run.totals[:, 1:], axis=0)) for run in paths.runs]
    order, knots_s = np.arange(len(series)), bridge.snapshots.times_s
    times_s = halfway_times(knots_s, paths.interval_s, 4 * _TIMES)
    odd, late = order % 2 == 1, order >= len(order) / 2
    for fold, kept in enumerate((odd, ~odd, late, ~late)):
        with suppress(InputError):  # One half has no samples at these times.
            own = take_snapshots([series[i] for i in order[kept]], knots_s, paths.interval_s)
            theirs = times_s[fold::4] if len(times_s) > _TIMES else times_s
            holdout = take_snapshots([series[i] for i in order[~kept]], theirs, paths.interval_s)
            half = replace(paths, runs=[paths.runs[i] for i in order[kept]])
            if len(own) > 1:
                yield candidates(partial(_marginals, own, calibration), own, half), holdout


def _by_time(bridge: Bridge, calibration: marginals.Calibration) -> Iterator[_Fold]:
    def only(rows: Sequence[int]) -> Snapshots:
        return Snapshots(bridge.snapshots.times_s[rows], [bridge.snapshots.clouds[k] for k in rows])

    doubled = replace(calibration, diffusion=4 * calibration.diffusion)  # Twice the gap: 4 × the variance.
    for first in (0, 1):
        kept = list(range(first, len(bridge.snapshots), 2))
        if len(kept) > 1:
            own, between = only(kept), thin(np.array(kept[:-1]) + 1, _TIMES).tolist()
            yield candidates(partial(_marginals, own, doubled), own, None), only(between)


def _marginals(snapshots: Snapshots, calibration: marginals.Calibration, time_s: float) -> Prediction:
    """Return each counter's distribution under the bridge, ignoring the dependence between counters."""
    edge, share = snapshots.locate(time_s)
    jumpers = round(calibration.jump * _LEVELS)
    moved = marginals.quantiles_between(snapshots, time_s, calibration.diffusion, _LEVELS)
    ends = marginals.jumped(snapshots.clouds[edge], snapshots.clouds[edge + 1], share, jumpers)
    return Prediction(np.concatenate([marginals.quantiles(moved, _LEVELS - jumpers), ends]))
