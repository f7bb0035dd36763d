"""Estimates the saving by regression, for periods that have no uncontrolled blocks to compare with.

A cell's power is fitted as

    P = w · (1, a_dl, a_ul, R_dl, R_ul, g, g·a_dl) + Σ f_k(x_k)

for each link's airtime in use a and throughput R, and the linear TX gain g. Each extra knob k adds a
piecewise linear f_k of its level, which is 0 at its first baseline. The saving is the fit's value at the
inputs that the baseline would have had with the same traffic and channel, less its value at the real inputs.

The policy has its own model of power. Both are kept, so that the audit does not share the learner's errors.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass, fields
from typing import Final, Self

import numpy as np

from ranwatt_common.actions import MAX_LEVELS_PER_KNOB
from ranwatt_common.messages import MAX_CQI
from ranwatt_common.radio.carrier import Carrier
from ranwatt_xapp.accounting.history import LINKS, History
from ranwatt_xapp.accounting.intervals import SLICES, ConfidenceInterval, merge_smallest
from ranwatt_xapp.accounting.meter_windows import Mask
from ranwatt_xapp.policy.numerics import Array

MIN_READINGS: Final = 40
_MIN_READINGS_FOR_LOWEST: Final = 20  # About three for each coefficient.


@dataclass(frozen=True, slots=True)
class PeriodSums:
    """Sums over the periods whose saving is to be estimated. The sums of two sets of periods can be added."""

    periods: int
    duration_s: float
    complete_s: float
    """The time with a reading and all the regressors. ``energy_j`` and ``inputs_s`` cover only this time."""
    energy_j: float
    inputs_s: Array
    """For each regressor, its value at the baseline less its real value, integrated over time."""

    def __add__(self, other: Self) -> Self:
        return type(self)(*(getattr(self, each.name) + getattr(other, each.name) for each in fields(self)))


@dataclass(frozen=True, slots=True)
class PowerFit:
    """A regression of power, as the normal equations [X y]ᵀ[X y] of each slice of time. Fits can be added."""

    grams: Array

    def __add__(self, later: Self) -> Self:
        grams = np.r_[self.grams, later.grams]
        return type(self)(np.add.reduceat(grams, merge_smallest(grams[:, 0, 0], SLICES)))

    def saving_w(self, change: PeriodSums) -> ConfidenceInterval | None:
        """Return the mean watts that the periods in ``change`` saved, or ``None`` with too few readings.

        The interval covers the meter's noise and any poorly determined coefficient, but not a wrong model.
        """
        gram = self.grams.sum(0)
        if gram[0, 0] < MIN_READINGS or not change.complete_s:
            return None
        step = change.inputs_s / change.complete_s

        # With the Gaussian prior, the effect of a knob that never moved is uncertain but not unbounded.
        noise_variance, ridge = _noise_and_prior(gram)
        precision, moment = gram[:-1, :-1] + ridge * np.eye(len(step)), gram[:-1, -1]
        posterior_variance = noise_variance * step @ np.linalg.solve(precision, step)

        # A jackknife over the slices of time catches errors that persist, such as drift.
        left_out = step @ np.linalg.solve(
            precision - self.grams[:, :-1, :-1], moment[:, None] - self.grams[:, :-1, -1:]
        )
        variance = max(posterior_variance, (SLICES - 1) * np.var(left_out))
        saved_w = float(step @ np.linalg.solve(precision, moment))
        return ConfidenceInterval.around(saved_w, math.sqrt(variance), SLICES)


@dataclass(frozen=True, slots=True)
class PowerRegressors:
    """The regressors of power, with a row for each period: as they were, and as at the baseline."""

    history: History
    actual: Array
    baseline: Array

    @classmethod
    def of(cls, history: History, knots: Mapping[str, Array] | None = None) -> Self:
        """Return a history's regressors. ``knots``, from :func:`knots_of`, fixes the extra knobs' basis."""
        knots = knots_of(history) if knots is None else knots
        raised_db = history.baseline("tx_power_db") - history["tx_power_db"]
        raised_cqi = raised_db / Carrier.of(history.setup).db_per_cqi
        (dl, dl_baseline), (ul, ul_baseline) = (
            _link_use(history, link, raised_cqi if link == "dl" else 0.0) for link in LINKS
        )

        def join(downlink: Array, uplink: Array, tx_power_db: Array) -> Array:
            gain = 10 ** (tx_power_db / 10)
            return np.column_stack([np.ones(len(history)), *downlink, *uplink, gain, gain * downlink[0]])

        unknown = np.full(len(history), np.nan)
        actual = [_hats(history.more.get(knob, unknown), at) for knob, at in knots.items()]
        usual = [
            _hats(history.baseline(knob) if knob in history.more else unknown, at)
            for knob, at in knots.items()
        ]
        return cls(
            history,
            np.hstack([join(dl, ul, history["tx_power_db"]), *actual]),
            np.hstack([join(dl_baseline, ul_baseline, history.baseline("tx_power_db")), *usual]),
        )

    def readings(self, power_w: Array, periods: Mask | bool = True) -> Array:
        """Return [X y], with a row for each power reading y and the regressors' mean X over its window."""
        windows = self.history.windows
        rows = np.column_stack([windows.mean(self.actual, self.history.duration_s), power_w])
        return np.asarray(rows[periods & windows.distinct & ~np.isnan(rows.sum(1))])

    def fit(self, power_w: Array, periods: Mask) -> PowerFit:
        return PowerFit(
            np.array([rows.T @ rows for rows in np.array_split(self.readings(power_w, periods), SLICES)])
        )

    def change(self, power_w: Array, periods: Mask) -> PeriodSums:
        steps = self.baseline - self.actual
        complete = periods & ~np.isnan(power_w + steps.sum(1))
        duration_s = self.history.duration_s[complete]
        return PeriodSums(
            int(periods.sum()),
            float(self.history.duration_s[periods].sum()),
            float(duration_s.sum()),
            float(duration_s @ power_w[complete]),
            duration_s @ steps[complete],
        )


def lowest_power_w(history: History) -> float | None:
    """Return the lowest power that the cell is known to reach, or ``None`` if there are too few readings.

    That is the lowest reading or, if lower, the fit with no traffic, the lowest TX power and each extra
    knob's best level, since a cell that has always been busy can still be throttled. The prior here is that
    no regressor changes the power, so the fit goes no lower than the readings support.
    """
    if history.windows.distinct.sum() < _MIN_READINGS_FOR_LOWEST:
        return None
    lowest_w = float(np.nanmin(history.power_w))
    rows = PowerRegressors.of(history).readings(history.power_w)
    inputs, targets = rows[:, :-1], rows[:, -1]
    if len(targets) < _MIN_READINGS_FOR_LOWEST:
        return lowest_w
    centred = inputs - inputs.mean(0)
    precision = centred.T @ centred + _noise_and_prior(rows.T @ rows)[1] * np.eye(inputs.shape[1])
    slopes = np.linalg.solve(precision, centred.T @ targets)
    idle = [1, 0, 0, 0, 0, 10 ** (history.setup.actions.lowest.tx_power_db / 10), 0]
    for knots in knots_of(history).values():
        added_w = slopes[len(idle) :][: _hats(knots, knots).shape[1] - 1]
        idle += [*(added_w == added_w.min(initial=0)), 0]
    return min(lowest_w, float(targets.mean() + (np.array(idle) - inputs.mean(0)) @ slopes))


def _noise_and_prior(gram: Array) -> tuple[float, float]:
    """Return the variance of the fit's residuals, and the ridge for a prior std equal to the RMS power."""
    means = gram / gram[0, 0]
    noise_variance = float(
        means[-1, -1] - means[-1, :-1] @ np.linalg.lstsq(means[:-1, :-1], means[:-1, -1])[0]
    )
    prior_variance = max(float(means[-1, -1]), 1e-12)
    noise_variance = max(noise_variance, 1e-8 * prior_variance)
    return noise_variance, noise_variance / prior_variance


def knots_of(history: History) -> dict[str, Array]:
    """Return, for each extra knob, its first baseline level followed by every level applied or declared."""
    declared = history.setup.actions.more
    return {
        knob: np.r_[
            history.baseline(knob)[0],
            np.unique(np.r_[levels, history.baseline(knob), declared.get(knob, ())]),
        ]
        for knob, levels in history.more.items()
    }


def _hats(levels: Array, at: Array) -> Array:
    """Return the hat functions that make up an extra knob's piecewise linear power, at the given ``levels``.

    Each knot in ``at`` has a column, except the baseline ``at[0]``. A last column is 1 where the level is
    NaN.
    """
    knots = np.unique(at[~np.isnan(at)])
    # A node may report any number of levels between those that it declared, so the knots are thinned.
    kept = np.arange(len(knots))[::-1] % (1 + len(knots) // (MAX_LEVELS_PER_KNOB + 2)) == 0
    knots = knots[kept | (knots == at[0])]
    hats = [np.interp(levels, knots, knots == knot) for knot in knots if knot != at[0]]
    return np.column_stack([*(np.where(np.isnan(levels), 0.0, hat) for hat in hats), np.isnan(levels)])


def _link_use(history: History, link: str, cqi_gain: Array | float) -> tuple[Array, Array]:
    """Return a link's used airtime and its throughput over its peak: as they were, and at the baseline."""
    table = Carrier.of(history.setup)[link]
    peak_bps = table.peak_bps

    def rate(mcs_cap: Array, cqi: Array) -> Array:
        return table.achievable_bps(cqi, mcs_cap) / peak_bps

    carried, offered = history.throughput_bps(link) / peak_bps, history[f"{link}_arrivals_bps"] / peak_bps
    cqi = history[f"{link}_cqi_mean"]
    cqi = np.where(np.isnan(cqi) & (offered == 0), MAX_CQI, cqi)
    needed = carried / rate(history[f"{link}_mcs"], cqi)
    used = history[f"{link}_airtime_used"] / table.data_share
    both = ~np.isnan(used + needed)
    # The factor by which this cell needs more airtime than the carrier's rate table implies.
    overhead = used[both].sum() / needed[both].sum() if (used * needed)[both].any() else 1.0
    used = np.where(
        np.isnan(used), np.minimum(overhead * needed, table.rate_share(history[f"{link}_airtime"])), used
    )

    mcs_cap, airtime_cap = (
        history.baseline(f"{link}_mcs"),
        table.rate_share(history.baseline(f"{link}_airtime")),
    )
    baseline_rate = rate(mcs_cap, cqi + cqi_gain) / overhead
    baseline_carried = np.minimum(offered, np.maximum(airtime_cap * baseline_rate, carried))
    baseline_used = np.clip(used + baseline_carried / baseline_rate - overhead * needed, 0, airtime_cap)
    return np.array([used, carried]), np.array([baseline_used, baseline_carried])
