"""The saving as estimated, where nothing ran uncontrolled to compare with.

A cell's power is fitted as

    P = w · (1, a_dl, a_ul, R_dl, R_ul, g, g·a_dl) + Σ f_k(x_k)

for each link's airtime in use a and throughput R, and the linear TX gain g. Each further knob k adds a
piecewise linear f_k of its level, which is 0 at its baseline. The fit is then read off at what the baseline
action would have made of the same traffic and channel, by the LTE tables.
"""

import math
from typing import Final

import numpy as np
from numpy.typing import NDArray

from ranwatt_common import lte
from ranwatt_common.actions import MAX_LEVELS_PER_KNOB
from ranwatt_xapp.accounting.history import LINKS, History
from ranwatt_xapp.accounting.intervals import SLICES, Interval
from ranwatt_xapp.policy.carrier import peak_rates_bps, top_mcs
from ranwatt_xapp.policy.numerics import Array

MIN_READINGS: Final = 40
_MIN_READINGS_FOR_LOWEST: Final = 20  # About three for each weight.
_DB_PER_CQI: Final = 2.0
_TABLES: Final = {"dl": (lte.DL_RATE_BPS, lte.DL_MCS_BY_CQI), "ul": (lte.UL_RATE_BPS, lte.UL_MCS_BY_CQI)}


def estimate_saving_w(history: History, power_w: Array, periods: NDArray[np.bool_]) -> Interval | None:
    """Return the mean power saved over ``periods``, or ``None`` if too few are complete.

    The interval covers the scatter of the readings and what they leave undetermined, but not a wrong model.
    """
    actual, baseline = _features(history)
    inputs, targets = _readings(history, actual, power_w)
    periods = periods & ~np.isnan(power_w + actual.sum(1) + baseline.sum(1))
    if len(targets) < MIN_READINGS or not periods.any():
        return None
    change = np.average((baseline - actual)[periods], 0, history.duration_s[periods])

    # The Gaussian prior leaves a knob that never moved uncertain, rather than free.
    noise_variance, ridge = _noise_and_prior(inputs, targets)
    precision = inputs.T @ inputs + ridge * np.eye(inputs.shape[1])
    moment = inputs.T @ targets
    posterior_variance = noise_variance * change @ np.linalg.solve(precision, change)

    # Errors that last, as from drift, show when each stretch of time is left out in turn.
    parts = zip(np.array_split(inputs, SLICES), np.array_split(targets, SLICES), strict=True)
    left_out = [change @ np.linalg.solve(precision - x.T @ x, moment - x.T @ y) for x, y in parts]
    variance = max(posterior_variance, (SLICES - 1) * np.var(left_out))
    return Interval.around(float(change @ np.linalg.solve(precision, moment)), math.sqrt(variance), SLICES)


def lowest_power_w(history: History) -> float | None:
    """Return the lowest power known, or ``None`` if there are too few readings to say.

    That is the lowest reading or, if lower, the fit at no traffic, the lowest TX power and each further
    knob's best level: a cell that has always been busy can still be throttled. Here the prior is centred on a
    power that nothing moves, so the fit goes only as low as the readings lead it.
    """
    if history.coverage.distinct.sum() < _MIN_READINGS_FOR_LOWEST:
        return None
    lowest_w = float(np.nanmin(history.power_w))
    inputs, targets = _readings(history, _features(history)[0], history.power_w)
    if len(targets) < _MIN_READINGS_FOR_LOWEST:
        return lowest_w
    centred = inputs - inputs.mean(0)
    precision = centred.T @ centred + _noise_and_prior(inputs, targets)[1] * np.eye(inputs.shape[1])
    slopes = np.linalg.solve(precision, centred.T @ targets)
    idle = [1, 0, 0, 0, 0, 10 ** (history.setup.actions.lowest.tx_power_db / 10), 0]
    for knob in history.more:
        added_w = slopes[len(idle) :][: _hats(history, knob).shape[1]]
        idle += list(added_w == added_w.min(initial=0))
    return min(lowest_w, float(targets.mean() + (np.array(idle) - inputs.mean(0)) @ slopes))


def _readings(history: History, features: Array, power_w: Array) -> tuple[Array, Array]:
    """Return each complete reading once, with the mean of the features over the periods that it covers."""
    inputs = history.coverage.mean(features, history.duration_s)
    usable = history.coverage.distinct & ~np.isnan(power_w + inputs.sum(1))
    return inputs[usable], power_w[usable]


def _noise_and_prior(inputs: Array, targets: Array) -> tuple[float, float]:
    """Return the variance of the noise, and its ratio to that of a prior as wide as the power itself."""
    noise_variance = float(np.mean((targets - inputs @ np.linalg.lstsq(inputs, targets)[0]) ** 2))
    prior_variance = max(float(np.mean(targets**2)), 1e-12)
    noise_variance = max(noise_variance, 1e-8 * prior_variance)
    return noise_variance, noise_variance / prior_variance


def _features(history: History) -> tuple[Array, Array]:
    """Return the inputs of the fit, a row for each period: as it was, and as it would have been."""
    uncontrolled = history.setup.uncontrolled
    raised_db = uncontrolled.tx_power_db - history["tx_power_db"]
    (dl, dl_baseline), (ul, ul_baseline) = (
        _link_use(history, link, raised_db / _DB_PER_CQI if link == "dl" else 0.0) for link in LINKS
    )

    def join(downlink: Array, uplink: Array, tx_power_db: Array) -> Array:
        gain = 10 ** (tx_power_db / 10)
        return np.column_stack([np.ones(len(history)), *downlink, *uplink, gain, gain * downlink[0]])

    baseline_db = np.full(len(history), uncontrolled.tx_power_db)
    actual = np.hstack(
        [join(dl, ul, history["tx_power_db"]), *(_hats(history, knob) for knob in history.more)]
    )
    baseline = join(dl_baseline, ul_baseline, baseline_db)
    return actual, np.pad(baseline, ((0, 0), (0, actual.shape[1] - baseline.shape[1])))


def _hats(history: History, knob: str) -> Array:
    """Return the basis of a further knob's f: a column for each level that it has had, but its baseline."""
    levels, baseline = history.more[knob], history.setup.uncontrolled.more.get(knob, np.nan)
    knots = np.unique(np.append(levels, baseline))
    knots = knots[~np.isnan(knots)]
    # A node may report levels between those that it declared, and so any number of them.
    knots = knots[
        (np.arange(len(knots)) % (1 + len(knots) // (MAX_LEVELS_PER_KNOB + 2)) == 0) | (knots == baseline)
    ]
    hats = [np.interp(levels, knots, knots == knot) for knot in knots if knot != baseline]
    return np.where(np.isnan(levels), 0.0, np.reshape(hats, (-1, len(levels)))).T


def _link_use(history: History, link: str, cqi_gain: Array | float) -> tuple[Array, Array]:
    """Return a link's airtime in use and its throughput over its peak: as it was, and at the baseline."""
    rates_bps, mcs_by_cqi = _TABLES[link]
    peak_bps = peak_rates_bps(history.setup)[LINKS.index(link)]
    peak_mcs = top_mcs(history.setup)[LINKS.index(link)]

    def rate(mcs_cap: Array | int, cqi: Array) -> Array:
        mcs = np.minimum(mcs_cap, np.interp(cqi, range(len(mcs_by_cqi)), mcs_by_cqi))
        return np.asarray(np.interp(mcs, range(len(rates_bps)), rates_bps) / rates_bps[peak_mcs])

    carried, offered = history.throughput_bps(link) / peak_bps, history[f"{link}_arrivals_bps"] / peak_bps
    cqi = history[f"{link}_cqi_mean"]
    cqi = np.where(np.isnan(cqi) & (offered == 0), lte.MAX_CQI, cqi)
    needed = carried / rate(history[f"{link}_mcs"], cqi)
    used = history[f"{link}_airtime_used"]
    both = ~np.isnan(used + needed)
    # How much more airtime this cell takes than the tables say.
    excess = used[both].sum() / needed[both].sum() if (used * needed)[both].any() else 1.0
    used = np.where(np.isnan(used), np.minimum(excess * needed, history[f"{link}_airtime"]), used)

    mcs_cap, airtime_cap = (
        getattr(history.setup.uncontrolled, f"{link}_{knob}") for knob in ("mcs", "airtime")
    )
    baseline_rate = rate(mcs_cap, cqi + cqi_gain) / excess
    baseline_carried = np.minimum(offered, np.maximum(airtime_cap * baseline_rate, carried))
    baseline_used = np.clip(used + baseline_carried / baseline_rate - excess * needed, 0, airtime_cap)
    return np.array([used, carried]), np.array([baseline_used, baseline_carried])
