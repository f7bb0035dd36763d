"""Estimates the saving by regression, for periods that have no uncontrolled blocks to compare with.

The saving is the fit's value at the inputs that the site would have had without control, with the same
traffic and channel, less its value at the real inputs. The module ``regressors`` has the inputs.

The policy has its own model of power. Both are kept, so that the audit does not share the learner's errors.
"""

import math
from dataclasses import dataclass, fields, replace
from typing import Final, Self

import numpy as np

from ranwatt_xapp.accounting.handover import Handover
from ranwatt_xapp.accounting.intervals import SLICES, ConfidenceInterval, merge_smallest
from ranwatt_xapp.accounting.meter_windows import Mask
from ranwatt_xapp.accounting.regressors import ASLEEP, PowerRegressors
from ranwatt_xapp.accounting.site import SiteHistory
from ranwatt_xapp.policy.numerics import Array

MIN_READINGS: Final = 40
"""An estimate needs this many power readings, and at least two for each coefficient that they determine."""
_MIN_READINGS_FOR_LOWEST: Final = 20  # About three for each coefficient of a cell.
_FORM_ERROR: Final = 0.03
"""The std of an estimate's error, as a share of the saving, because no site has just the regression's form.

Simulated sites with other physics are off by about this much, however many readings they have.
"""
_BRIEF_SLEEP: Final = 0.01
"""A cell that slept for less than this share of the time may lack a reading asleep, as with a slow meter."""


@dataclass(frozen=True, slots=True)
class PeriodSums:
    """Sums over the periods whose saving is to be estimated. The sums of two sets of periods can be added."""

    periods: int
    duration_s: float
    read_s: float
    """The time with a power reading, which is the time that ``energy_j`` covers."""
    energy_j: float
    inputs_s: Array
    """For each regressor, its value at the baseline less its real value, integrated over time."""
    known_s: Array
    """For each regressor, the time in which it was known, which is the time that ``inputs_s`` covers."""

    @classmethod
    def of(cls, model: PowerRegressors, power_w: Array, periods: Mask) -> Self:
        duration_s, power_w = model.site.duration_s[periods], power_w[periods]
        inputs_s, known_s = [], []
        for each in model.terms:
            steps = each.baseline[:, periods] - each.actual[:, periods]
            weights_s = np.where(np.isnan(steps.sum(0)), 0.0, duration_s)
            inputs_s.append(np.nan_to_num(steps, copy=False) @ weights_s)
            known_s.append(np.full(len(steps), weights_s.sum()))
        return cls(
            len(duration_s),
            float(duration_s.sum()),
            float(duration_s[~np.isnan(power_w)].sum()),
            float(np.nansum(duration_s * power_w)),
            np.concatenate(inputs_s),
            np.concatenate(known_s),
        )

    def __add__(self, later: Self) -> Self:
        """Add later sums. They may have more regressors, of cells that were absent until then."""
        more = (0, len(later.inputs_s) - len(self.inputs_s))
        known_s = np.pad(self.known_s, more, constant_values=self.duration_s)
        own = replace(self, inputs_s=np.pad(self.inputs_s, more), known_s=known_s)
        return type(self)(*(getattr(own, each.name) + getattr(later, each.name) for each in fields(self)))

    @property
    def mean_w(self) -> float:
        return self.energy_j / self.read_s


@dataclass(frozen=True, slots=True)
class PowerFit:
    """A regression of power, as the normal equations [X y]ᵀ[X y] of each slice of time. Fits can be added."""

    grams: Array
    prior: Array
    """The :attr:`PowerRegressors.prior_covariance`."""
    cells: tuple[int, ...]
    """The index of each cell's first regressor, as in :attr:`PowerRegressors.cells`."""

    @classmethod
    def of(cls, model: PowerRegressors, power_w: Array, periods: Mask) -> Self:
        grams = [rows.T @ rows for rows in np.array_split(model.readings(power_w, periods), SLICES)]
        return cls(np.array(grams), model.prior_covariance, tuple(model.cells.values()))

    def __add__(self, later: Self) -> Self:
        """Add a later fit. It may have more regressors, of cells that were absent until then."""
        at = [-1] * (later.grams.shape[-1] - self.grams.shape[-1])
        grams = np.r_[np.insert(np.insert(self.grams, at, 0, 1), at, 0, 2), later.grams]
        return type(self)(
            np.add.reduceat(grams, merge_smallest(grams[:, 0, 0], SLICES)), later.prior, later.cells
        )

    def saving_w(self, change: PeriodSums) -> ConfidenceInterval | None:
        """Return the mean watts that the periods in ``change`` saved, or ``None`` if that is unknown.

        The interval covers the meter's noise, any poorly determined coefficient, and a slightly wrong model.
        """
        gram = self.grams.sum(0)
        if gram[0, 0] < MIN_READINGS or not (change.read_s and change.known_s.all()):
            return None
        step = change.inputs_s / change.known_s
        for present in self.cells:
            # What sleep saves shows only in readings of both states, asleep and awake.
            seen_both = 0 < gram[present + ASLEEP, present + ASLEEP] < gram[present, present] * (1 - 1e-9)
            if -step[present + ASLEEP] > _BRIEF_SLEEP and not seen_both:
                return None

        # With the Gaussian prior, the effect of a knob that never moved is uncertain but not unbounded.
        noise_variance, ridge, rank = _noise_and_prior(gram)
        if gram[0, 0] < 2 * rank:
            return None
        precision = self._precision(ridge)
        slopes, influence = np.linalg.solve(precision, np.column_stack([gram[:-1, -1], step])).T
        scores = self.grams[:, :-1] @ np.append(-slopes, 1)  # Xᵀ(y − X·slopes), for each slice.

        # Drift shifts all the readings of a slice alike, by about as much as the slices' mean residuals.
        drift_variance = np.mean((scores[:, 0] / np.maximum(self.grams[:, 0, 0], 1)) ** 2)
        variance = noise_variance * step @ influence + drift_variance * np.sum(
            (self.grams[:, 0, :-1] @ influence) ** 2
        )
        # A jackknife over the slices catches other errors that persist, such as a slope that changes.
        # Its prior is centred on the fit, so that what only one slice shows is not taken to be unknown.
        others = scores.sum(0) - scores
        left_out = step @ np.linalg.solve(precision - self.grams[:, :-1, :-1], others[..., None])
        variance = max(variance, (SLICES - 1) * np.var(left_out))
        saved_w = float(step @ slopes)
        return ConfidenceInterval.around(saved_w, math.sqrt(variance + (_FORM_ERROR * saved_w) ** 2), SLICES)

    def saved_w(self, model: PowerRegressors) -> Array:
        """Return the watts that each period saved by this fit, or NaN where a regressor is unknown."""
        gram = self.grams.sum(0)
        slopes = np.linalg.solve(self._precision(_noise_and_prior(gram)[1]), gram[:-1, -1])
        own = np.split(slopes, np.cumsum([len(each.actual) for each in model.terms])[:-1])
        return np.asarray(
            sum(w @ (each.baseline - each.actual) for w, each in zip(own, model.terms, strict=True))
        )

    def _precision(self, ridge: float) -> Array:
        return np.asarray(self.grams.sum(0)[:-1, :-1] + ridge * np.linalg.inv(self.prior))


def lowest_power_w(site: SiteHistory) -> float | None:
    """Return the lowest power that a site is known to reach, or ``None`` if there are too few readings.

    That is the lowest reading or, if lower, the fit with no traffic, the lowest TX power and each extra
    knob's best level, since a cell that has always been busy can still be throttled. The prior here is that
    no regressor changes the power, so the fit goes no lower than the readings support. A reading with a cell
    asleep by the hours or by an order is left out, because a cap cannot bring that sleep about.
    """
    free = ~site.any(lambda cell: cell.sent_to_sleep)
    if np.sum(free & site.windows.distinct) < _MIN_READINGS_FOR_LOWEST:
        return None
    lowest_w = float(np.nanmin(site.power_w[free]))
    model = PowerRegressors.of(Handover(site))
    rows = model.readings(site.power_w, free)
    inputs, targets = rows[:, :-1], rows[:, -1]
    if len(targets) < _MIN_READINGS_FOR_LOWEST:
        return lowest_w
    centred = inputs - inputs.mean(0)
    precision = centred.T @ centred + _noise_and_prior(rows.T @ rows)[1] * np.eye(inputs.shape[1])
    slopes = np.linalg.solve(precision, centred.T @ targets)
    return min(lowest_w, float(targets.mean() + (model.least(slopes) - inputs.mean(0)) @ slopes))


def _noise_and_prior(gram: Array) -> tuple[float, float, int]:
    """Return the noise's variance, the ridge for a prior std equal to the RMS power, and the fit's rank."""
    count, means = gram[0, 0], gram / gram[0, 0]
    slopes, _, rank, _ = np.linalg.lstsq(means[:-1, :-1], means[:-1, -1])
    noise_variance = float(means[-1, -1] - means[-1, :-1] @ slopes) * count / max(count - rank, 1)
    prior_variance = max(float(means[-1, -1]), 1e-12)
    noise_variance = max(noise_variance, 1e-8 * prior_variance)
    return noise_variance, noise_variance / prior_variance, int(rank)
