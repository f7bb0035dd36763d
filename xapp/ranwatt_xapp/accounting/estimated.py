"""The saving as estimated, where nothing ran uncontrolled to compare with.

A cell's power is fitted as

    P = w · (1, a_dl, a_ul, R_dl, R_ul, g, g·a_dl) + Σ f_k(x_k)

for each link's airtime in use a and throughput R, and the linear TX gain g. Each further knob k adds a
piecewise linear f_k of its level, which is 0 at its first baseline. The fit is then read off at what each
period's own baseline would have made of the same traffic and channel, by the LTE tables.

The policy has a model of power too. This one is separate, so that the saving does not share its errors.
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
from ranwatt_xapp.accounting.readings import Mask
from ranwatt_xapp.policy.numerics import Array

MIN_READINGS: Final = 40
_MIN_READINGS_FOR_LOWEST: Final = 20  # About three for each weight.


@dataclass(frozen=True, slots=True)
class PeriodSums:
    """Sums over the periods whose saving is wanted."""

    periods: int
    duration_s: float
    complete_s: float
    """The time with a reading and all the fit's inputs, which the next two are summed over."""
    energy_j: float
    inputs_s: Array
    """What the baseline would have added to each input."""

    def __add__(self, other: Self) -> Self:
        return type(self)(*(getattr(self, each.name) + getattr(other, each.name) for each in fields(self)))


@dataclass(frozen=True, slots=True)
class PowerFit:
    """The normal equations [X y]ᵀ[X y] of each stretch of time. Those of later readings can be added."""

    grams: Array

    def __add__(self, later: Self) -> Self:
        grams = np.r_[self.grams, later.grams]
        return type(self)(np.add.reduceat(grams, merge_smallest(grams[:, 0, 0], SLICES)))

    def saving_w(self, change: PeriodSums) -> ConfidenceInterval | None:
        """Return the mean power saved, or ``None`` if too few periods are complete.

        The interval covers the readings' scatter and what they leave undetermined, but not a wrong model.
        """
        gram = self.grams.sum(0)
        if gram[0, 0] < MIN_READINGS or not change.complete_s:
            return None
        step = change.inputs_s / change.complete_s

        # The Gaussian prior leaves a knob that never moved uncertain, rather than free.
        noise_variance, ridge = _noise_and_prior(gram)
        precision, moment = gram[:-1, :-1] + ridge * np.eye(len(step)), gram[:-1, -1]
        posterior_variance = noise_variance * step @ np.linalg.solve(precision, step)

        # Errors that last, as from drift, show when each stretch of time is left out in turn.
        left_out = step @ np.linalg.solve(
            precision - self.grams[:, :-1, :-1], moment[:, None] - self.grams[:, :-1, -1:]
        )
        variance = max(posterior_variance, (SLICES - 1) * np.var(left_out))
        return ConfidenceInterval.around(
            float(step @ np.linalg.solve(precision, moment)), math.sqrt(variance), SLICES
        )


@dataclass(frozen=True, slots=True)
class PowerRegressors:
    """The inputs of the fit, a row for each period: as it was, and as it would have been."""

    history: History
    actual: Array
    baseline: Array

    @classmethod
    def of(cls, history: History, knots: Mapping[str, Array] | None = None) -> Self:
        """:param knots: the further knobs to fit, as :func:`knots_of` gives them. By default, all."""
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
        """Return [X y]: each complete reading once, with the inputs' mean over the periods that it covers."""
        coverage = self.history.windows
        rows = np.column_stack([coverage.mean(self.actual, self.history.duration_s), power_w])
        return np.asarray(rows[periods & coverage.distinct & ~np.isnan(rows.sum(1))])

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
    """Return the lowest power known, or ``None`` if there are too few readings to say.

    That is the lowest reading or, if lower, the fit at no traffic, the lowest TX power and each further
    knob's best level: a cell that has always been busy can still be throttled. Here the prior is centred on a
    power that nothing moves, so the fit goes only as low as the readings lead it.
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
    """Return the variance of the noise, and its ratio to that of a prior as wide as the power itself."""
    means = gram / gram[0, 0]
    noise_variance = float(
        means[-1, -1] - means[-1, :-1] @ np.linalg.lstsq(means[:-1, :-1], means[:-1, -1])[0]
    )
    prior_variance = max(float(means[-1, -1]), 1e-12)
    noise_variance = max(noise_variance, 1e-8 * prior_variance)
    return noise_variance, noise_variance / prior_variance


def knots_of(history: History) -> dict[str, Array]:
    """Return for each further knob its first baseline, and then every level that it had or may be given."""
    declared = history.setup.actions.more
    return {
        knob: np.r_[
            history.baseline(knob)[0],
            np.unique(np.r_[levels, history.baseline(knob), declared.get(knob, ())]),
        ]
        for knob, levels in history.more.items()
    }


def _hats(levels: Array, at: Array) -> Array:
    """Return the basis of a further knob's f, which is 0 at ``at[0]``.

    Each other level in ``at`` has a column. The last column is for periods after the cell lost the knob.
    """
    knots = np.unique(at[~np.isnan(at)])
    # A node may report levels between those that it declared, and so any number of them.
    kept = np.arange(len(knots))[::-1] % (1 + len(knots) // (MAX_LEVELS_PER_KNOB + 2)) == 0
    knots = knots[kept | (knots == at[0])]
    hats = [np.interp(levels, knots, knots == knot) for knot in knots if knot != at[0]]
    return np.column_stack([*(np.where(np.isnan(levels), 0.0, hat) for hat in hats), np.isnan(levels)])


def _link_use(history: History, link: str, cqi_gain: Array | float) -> tuple[Array, Array]:
    """Return a link's airtime in use and its throughput over its peak: as it was, and at the baseline."""
    table = Carrier.of(history.setup)[link]
    peak_bps = table.peak_bps

    def rate(mcs_cap: Array, cqi: Array) -> Array:
        return table.achievable_bps(cqi, mcs_cap) / peak_bps

    carried, offered = history.throughput_bps(link) / peak_bps, history[f"{link}_arrivals_bps"] / peak_bps
    cqi = history[f"{link}_cqi_mean"]
    cqi = np.where(np.isnan(cqi) & (offered == 0), MAX_CQI, cqi)
    needed = carried / rate(history[f"{link}_mcs"], cqi)
    used = history[f"{link}_airtime_used"]
    both = ~np.isnan(used + needed)
    # How much more airtime this cell takes than the tables say.
    excess = used[both].sum() / needed[both].sum() if (used * needed)[both].any() else 1.0
    used = np.where(np.isnan(used), np.minimum(excess * needed, history[f"{link}_airtime"]), used)

    mcs_cap, airtime_cap = (history.baseline(f"{link}_{knob}") for knob in ("mcs", "airtime"))
    baseline_rate = rate(mcs_cap, cqi + cqi_gain) / excess
    baseline_carried = np.minimum(offered, np.maximum(airtime_cap * baseline_rate, carried))
    baseline_used = np.clip(used + baseline_carried / baseline_rate - excess * needed, 0, airtime_cap)
    return np.array([used, carried]), np.array([baseline_used, baseline_carried])
