"""Interpolates each counter's marginal distribution between two snapshots.

Let Q_σ(u) be a counter's quantile function at snapshot σ. At a time that lies λ of the way to the next,

    X = Q_σ(u) + λ Δ(u) + b + √(4 λ (1 − λ) · γ · |Δ(u)| · sd) · Z,    Δ = Q_σ₊₁ − Q_σ

with u uniform, Z standard normal, and sd the standard deviation of the first two terms. The curvature term b
moves the mean halfway from that straight line to a cubic spline through the snapshots' means. It is clipped
to sd + |Δ(u)|, since a spline overshoots after a burst. The last term is a Brownian bridge of variance factor
γ. Both vanish at the snapshots, and where Δ(u) = 0, so that a counter which is mostly zero stays so.

Runs that switch between phases do not pass through the values in between. So a share w of the mass jumps
instead: it is drawn from the mixture (1 − λ) μ_σ + λ μ_σ₊₁.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import scipy  # It loads a subpackage on first use, which spares the commands that never interpolate.
from scipy.special import ndtri

from ranwatt_agent.bridge.sinkhorn import Array
from ranwatt_agent.bridge.snapshots import Snapshots

_DIFFUSIONS = np.linspace(0, 1, 11) ** 2
_JUMPS = (0.0, 0.25, 0.5, 0.75, 1.0)
_LEVELS = 200  # Quantiles that represent a distribution during calibration.
_GOLDEN_RATIO = (1 + 5**0.5) / 2


@dataclass(frozen=True, eq=False)
class Calibration:
    """The two fitted parameters with which the counters' distribution is interpolated in time.

    One scales the added noise. The other is the share of the runs that jump from one snapshot's value to
    the next, without passing through the values in between.
    """

    diffusion: Array  #: γ, the Brownian bridge's variance factor for each counter
    jump: float  #: w, the share of the mass that jumps between snapshots, from 0 to 1


def quantiles_between(snapshots: Snapshots, time_s: float, diffusion: Array, levels: int) -> Array:
    """Return each counter's evenly spaced quantiles at a time between snapshots, as levels × counters."""
    edge, _ = snapshots.locate(time_s)
    path, noise = _path_and_noise(snapshots, range(edge - 2, edge + 4), time_s, levels)
    return _as_counts(snapshots, path + np.sqrt(diffusion) * noise)


def calibrate(snapshots: Snapshots) -> Calibration:
    """Fit the interpolation's noise γ, and the share w of runs that jump between values in one step.

    Each inner snapshot is left out in turn, and predicted from its neighbours.

    For each w, a counter's γ is the least whose 90 % band holds 90 % of the left-out values. The w that then
    has the least mean W2 wins, if it beats w = 0 by two standard errors, so that no outlier decides.

    Leaving a snapshot out doubles the gap, and an interpolation's error grows at least as the gap does.
    So a quarter of that γ, which is a variance, is returned.
    """
    counters = np.arange(len(snapshots.spread))
    if len(snapshots) < 3 or max(map(len, snapshots.clouds)) == 1:  # One run has no band to calibrate.
        return Calibration(np.zeros(len(counters)), 0.0)
    trials = [_leave_out(snapshots, k) for k in range(1, len(snapshots) - 1)]
    covered = np.mean([covered for covered, _ in trials], axis=0)  # w × γ × counters
    # A lone burst cannot be covered by any γ. Then the least γ that does nearly as well as any is taken.
    least = (covered >= np.minimum(0.9, covered.max(axis=1, keepdims=True) - 0.01)).argmax(axis=1)
    jumps = np.arange(len(_JUMPS))[:, None]
    w2 = np.sqrt([squares[jumps, least, counters].sum(axis=1) for _, squares in trials])  # snapshots × w
    gain = w2[:, :1] - w2
    clear = gain.mean(axis=0) > 2 * gain.std(axis=0) / np.sqrt(len(gain))
    best = int(np.where(clear, gain.mean(axis=0), 0).argmax())
    return Calibration(_DIFFUSIONS[least[best]] / 4, _JUMPS[best])


def _leave_out(snapshots: Snapshots, k: int) -> tuple[Array, Array]:
    """Predict snapshot k from its neighbours. Return the coverage and squared W2, each w × γ × counters."""
    times_s, clouds = snapshots.times_s, snapshots.clouds
    path, noise = _path_and_noise(snapshots, range(k - 5, k + 6, 2), times_s[k], _LEVELS)
    moved = _as_counts(snapshots, path + np.sqrt(_DIFFUSIONS)[:, None, None] * noise)
    share = (times_s[k] - times_s[k - 1]) / (times_s[k + 1] - times_s[k - 1])
    truth = quantiles(clouds[k], _LEVELS)
    covered, squares = [], []
    for jump in _JUMPS:
        jumpers = round(jump * _LEVELS)
        ends = jumped(clouds[k - 1], clouds[k + 1], share, jumpers)
        parts = [quantiles(moved, _LEVELS - jumpers), np.tile(ends, (len(moved), 1, 1))]
        values = np.sort(np.concatenate(parts, axis=1), axis=1)
        low, high = values[:, [_LEVELS // 20]], values[:, [-1 - _LEVELS // 20]]
        covered.append(((low <= truth) & (truth <= high)).mean(axis=1))
        squares.append(np.square((values - truth) / snapshots.spread).mean(axis=1))
    return np.array(covered), np.array(squares)


def _path_and_noise(
    snapshots: Snapshots, around: Sequence[int], time_s: float, levels: int
) -> tuple[Array, Array]:
    """Return the interpolated quantiles without noise, and the noise for γ = 1, each levels × counters."""
    times_s, clouds = snapshots.times_s, snapshots.clouds
    before, after = around[2:4]
    share = np.interp(time_s, times_s[[before, after]], [0, 1])
    start = quantiles(clouds[before], levels)
    step = quantiles(clouds[after], levels) - start
    line = start + share * step
    means = {k: clouds[k].mean(axis=0) for k in around if 0 <= k < len(snapshots)}
    spline = scipy.interpolate.CubicSpline(times_s[list(means)], list(means.values()))(time_s)
    curvature = (spline - (1 - share) * means[before] - share * means[after]) / 2
    most = np.where(step == 0, 0, line.std(axis=0) + np.abs(step))
    variance = 4 * share * (1 - share) * np.abs(step) * line.std(axis=0)
    normals = ndtri((np.arange(1, levels + 1) * _GOLDEN_RATIO) % 1)  # A low-discrepancy sequence.
    return line + np.clip(curvature, -most, most), np.sqrt(variance) * normals[:, None]


def jumped(x: Array, y: Array, share: float, levels: int) -> Array:
    """Return ``levels`` points for the mixture (1 − share) x + share y: quantiles of x, then of y."""
    later = round(share * levels)
    return np.concatenate([quantiles(x, levels - later), quantiles(y, later)])


def quantiles(values: Array, levels: int) -> Array:
    """Turn … × points × counters into … × levels × counters of evenly spaced quantiles."""
    u = (np.arange(levels) + 0.5) / levels
    return np.sort(values, axis=-2)[..., (u * values.shape[-2]).astype(int), :]


def _as_counts(snapshots: Snapshots, values: Array) -> Array:
    """Sort values, keep them within what was ever measured, and round them where counts are whole."""
    values = np.sort(np.clip(values, *snapshots.extremes), axis=-2)
    return np.where(snapshots.whole, values.round(), values)
