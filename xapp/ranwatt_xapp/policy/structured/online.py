"""A GP that learns from a stream of readings that are noisy, drifting, and at times absurd or only bounds."""

import math
from collections.abc import Sequence
from functools import cache
from typing import Final

import numpy as np

from ranwatt_xapp.policy.numerics import Array
from ranwatt_xapp.policy.structured.bounds import revise, stand_in
from ranwatt_xapp.policy.structured.kernels import Term
from ranwatt_xapp.policy.structured.posterior import Basis, Posterior, log_evidence

_DRIFT_AGES: Final = np.array([[30.0], [300.0]])
_TAIL_FREEDOM: Final = 6.0
_NOISE_PRIOR_READINGS: Final = 3.0
_DOUBTFUL_SIGMAS: Final = 2.5
_OUTLIER_SIGMAS: Final = 3.0
_ABSURD_SIGMAS: Final = 4.5
_ABSURD_UNITS: Final = 0.25
_ROUTINE_READINGS: Final = 6  # So many unsurprising ones may wait for a refit.
_SETTLED_READINGS: Final = 2
_PERSISTENT_ECHOES: Final = 4
# Page's test on errors clipped to 3 σ. It fires on the third gross error in a row, or the ninth of 1.5 σ.
_CUSUM_SLACK: Final = 0.75
_CUSUM_LIMIT: Final = 6.5
_MOST_DOUBT: Final = 0.3


@cache
def with_drift(basis: Basis, drift: float) -> Basis:
    """Return the basis extended by the terms that say how the past differs from now, where they are zero."""
    past = (Term("recent", drift / 3), Term("older", drift), Term("shifted", 1.0), Term("swing", 1.0))
    return Basis((*basis.terms, *past))


class OnlineGP:
    """Regression over the latest ``capacity`` readings.

    - The noise is Student's t, with its scale estimated from the residuals, so a large residual loses weight.
    - A reading far from its prediction is set aside, until later ones confirm it.
    - No residual would expose a wrong reading that has no neighbours, so it is trusted only as they come.
    - A copy of an earlier reading repeats its noise and is no second opinion, unless it persists.
    - A lower bound enters by expectation propagation, as the Gaussian reading of the same effect.
    - Older readings may differ from now by a slow drift and, after a sudden shift, in level and scale.

    :param drift: how far the level wanders over 300 readings, in units.
    :param noise: the noise expected before any is seen, in units.
    :param relative: whether the unit is the readings' mean, rather than 1.
    :param notes: how many raw values to keep with each reading, from which to rebuild its features.
    """

    def __init__(
        self, basis: Basis, capacity: int, *, drift: float, noise: float, relative: bool, notes: int
    ) -> None:
        self.basis = with_drift(basis, drift)
        self._size, self._capacity, self._drift = basis.size, capacity, drift
        self._prior_noise, self._relative = noise, relative
        self._features = np.zeros((self.basis.size, capacity))
        self._notes = np.zeros((notes, capacity))
        # A reading's weight is 0 while it is set aside. For a bound it is its stand-in's precision.
        self._values, self._targets, self._weights, self._errors, self._stamps = np.zeros((5, capacity))
        self._trust = np.ones(capacity)
        self._is_bound = np.zeros(capacity, dtype=bool)
        self._runs = {1: (0.0, 0), -1: (0.0, 0)}  # By sign: Page's sum, and the reading where its run began.
        self._unfitted = self._echoes = 0
        self.count = 0
        self.believed = 0
        """Readings believed since the latest shift."""
        self.unit = 1.0
        self.noise, self.least_noise = noise, 0.0
        self.posterior = self._solve()

    @property
    def notes(self) -> Array:
        """The raw values of the readings held, as ``notes x n``."""
        return self._notes[:, : self.count]

    def add(self, features: Array, values: Array, is_bound: Sequence[bool], notes: Array) -> bool:
        """Learn that f + noise equals each of ``n`` values, or exceeds it. Return if all were believed."""
        if self._relative and not self.count:
            self.unit = float(values[0])
            self.noise = self._prior_noise * self.unit
            self.posterior = self._solve()
        believed = True
        means, stds = self.posterior.predict(features)
        for at, value in enumerate(values.tolist()):
            mean, std = float(means[at]), float(stds[at])
            sigmas = (value - mean) / math.hypot(std, self.noise)
            if (is_bound[at] and sigmas < -2.5) or self._is_echo(value, notes[:, at], sigmas):
                continue  # It says nothing new.
            if self._relative and not mean / 3 < value < 3 * mean:
                sigmas = math.copysign(1e3, sigmas)
            slot = self.count % self._capacity
            self._features[: self._size, slot], self._features[self._size :, slot] = features[:, at], 0
            self._notes[:, slot], self._is_bound[slot] = notes[:, at], is_bound[at]
            self._stamps[slot], self._values[slot], self._errors[slot] = self.count, value, value - mean
            self.count += 1
            self._weigh(slot, mean, std, sigmas)
            if not (is_bound[at] and sigmas < 0) and self._shifted(sigmas):
                self._refit()
                means, stds = self.posterior.predict(features)
            believed &= bool(self._weights[slot] > 0)
        if self._unfitted >= _ROUTINE_READINGS:
            self._refit()
        return believed

    @property
    def features(self) -> Array:
        """The features of the readings held."""
        return self._features[: self._size, : self.count]

    def is_surprised(self, features: Array, values: Array) -> bool:
        """Return whether any of some readings is far from its prediction."""
        return bool(np.abs(self._errors_of(self.posterior, features, values)[0]).max() > _DOUBTFUL_SIGMAS)

    def evidence(self, bases: Sequence[Basis], features: Array) -> Array:
        """Return the log marginal likelihood under other bases of this size, and other features.

        :param features: ``… x size x n``, which broadcasts against ``bases``.
        """
        held, targets, precisions = self.readings()
        offered = np.empty((*features.shape[:-2], *held.shape))
        offered[..., : self._size, :], offered[..., self._size :, :] = features, held[self._size :]
        bases = [with_drift(basis, self._drift) for basis in bases]
        return log_evidence(bases, offered, targets, precisions, self.unit)

    def foresight(self, basis: Basis, features: Array, values: Array) -> float:
        """Return the log density, under another basis of this size, of readings that are not held yet."""
        posterior = Posterior(with_drift(basis, self._drift), *self.readings(), self.unit)
        sigmas, spread = self._errors_of(posterior, features, values)
        # Past some point a reading is simply wrong, and speaks for no basis.
        log_densities = np.maximum(-(sigmas**2) / 2 - np.log(spread / self.noise), -(_ABSURD_SIGMAS**2) / 2)
        return float(log_densities.sum())

    def adopt(self, basis: Basis, features: Array) -> None:
        """Describe the readings held by another basis of this size, and other features."""
        self.basis = with_drift(basis, self._drift)
        self._features[: self._size, : self.count] = features
        self._refit()

    def distrust_level(self) -> None:
        """Keep the shape that has been learned, and learn the level and scale anew."""
        self._shift(self.count, 0.0, _MOST_DOUBT)
        self._refit()

    def readings(self) -> tuple[Array, Array, Array]:
        """Return the features, targets and noise precisions that the next posterior will be given."""
        held = slice(self.count)
        scales = np.where(self._is_bound[held], 1, self._trust[held] / self.noise**2)
        return self._features[:, held], self._targets[held], self._weights[held] * scales

    def _errors_of(self, posterior: Posterior, features: Array, values: Array) -> tuple[Array, Array]:
        """Return the errors of some predictions in sigmas, and those sigmas."""
        mean, std = posterior.predict(features)
        spread = np.hypot(std, self.noise)
        return (values - mean) / spread, spread

    def _is_echo(self, value: float, notes: Array, sigmas: float) -> bool:
        same = (self._values[: self.count] == value).nonzero()[0].tolist()
        is_copy = any(np.array_equal(self._notes[:, slot], notes, equal_nan=True) for slot in same)
        self._echoes = self._echoes + 1 if is_copy and abs(sigmas) > _OUTLIER_SIGMAS else 0
        return is_copy and self.believed >= _SETTLED_READINGS and self._echoes < _PERSISTENT_ECHOES

    def _weigh(self, slot: int, mean: float, std: float, sigmas: float) -> None:
        """Give a new reading its first weight, by how it compares with its prediction."""
        value = float(self._values[slot])
        if abs(sigmas) > _ABSURD_SIGMAS and abs(value - mean) > _ABSURD_UNITS * self.unit:
            target, weight = value, 0.0
        elif self._is_bound[slot]:
            target, weight = map(float, stand_in(value, mean, std**2, self.noise))
        else:
            target, weight = value, (_TAIL_FREEDOM + 1) / (_TAIL_FREEDOM + sigmas**2)
        self._targets[slot], self._weights[slot] = target, weight
        self._trust[slot] = self.noise / math.hypot(std, self.noise) if self._relative else 1
        self.believed += weight > 0
        self._unfitted += 1 if abs(sigmas) < 2 and std < self.noise / 2 else _ROUTINE_READINGS

    def _solve(self) -> Posterior:
        return Posterior(self.basis, *self.readings(), self.unit)

    def _refit(self) -> None:
        """Solve once, then take one step on the noise, the weights and the bounds for the next time."""
        self._unfitted, held = 0, slice(self.count)
        features, weights, trust = self._features[:, held], self._weights[held], self._trust[held]
        features[self._size : self._size + 2] = np.minimum((self.count - self._stamps[held]) / _DRIFT_AGES, 1)
        exact = np.where(self._is_bound[held], 0, weights)
        if self._relative and exact.any():
            self.unit = float(exact @ np.abs(self._values[held]) / exact.sum())
        self.posterior = posterior = self._solve()

        # s² = Σ w·r² / (n − fitted parameters), with a few readings' worth of prior; w = (ν + 1)/(ν + r²/s²)
        squares = posterior.residuals**2
        freedom = max(np.count_nonzero(exact) - posterior.fitted_parameters, 0)
        total = _NOISE_PRIOR_READINGS * (self._prior_noise * self.unit) ** 2 + (exact * trust) @ squares
        self.noise = max(math.sqrt(total / (_NOISE_PRIOR_READINGS + freedom)), self.least_noise)
        np.divide(_TAIL_FREEDOM + 1, _TAIL_FREEDOM + squares / self.noise**2, out=weights, where=exact > 0)

        # Trust moves halfway, in its logarithm, to 1 − the reading's leverage.
        lonely = (trust < 0.9).nonzero()[0]
        if len(lonely):
            _, std = posterior.predict(features[:, lonely])
            leverage = trust[lonely] * weights[lonely] * (std / self.noise) ** 2
            trust[lonely] = np.sqrt(trust[lonely] * np.maximum(1 - leverage, 0.01))

        bounds = (self._is_bound[held] & (weights > 0)).nonzero()[0]
        if len(bounds):
            stand_ins = self._targets[bounds], weights[bounds]
            marginals = posterior.predict(features[:, bounds])
            self._targets[bounds], weights[bounds] = revise(
                self._values[bounds], stand_ins, marginals, self.noise
            )

    def _shifted(self, sigmas: float) -> bool:
        """Count an error, and if a run of them shows that the level has shifted, follow it."""
        for sign, (total, start) in self._runs.items():
            total += min(sign * sigmas, _OUTLIER_SIGMAS) - _CUSUM_SLACK
            self._runs[sign] = (total, start) if total > 0 else (0.0, self.count)
            if total > _CUSUM_LIMIT:
                run = np.flatnonzero(self._stamps[: self.count] >= start)
                step = float(np.median(self._errors[run]))
                tolerance = abs(step) / 3 + _OUTLIER_SIGMAS * self.noise
                agreeing = run[np.abs(self._errors[run] - step) < tolerance]
                if len(agreeing) > 1:
                    self._weights[agreeing] = np.maximum(self._weights[agreeing], 1)
                    self._shift(start, step, min(abs(step) / self.unit, _MOST_DOUBT))
                    self.believed = len(agreeing)
                    return True
        return False

    def _shift(self, start: int, step: float, doubt: float) -> None:
        """Raise the readings before number ``start`` by ``step``, with ``doubt`` in their level and scale."""
        old = np.flatnonzero(self._stamps[: self.count] < start)
        features, weights = self._features[:, old], self.posterior.weights
        fitted = weights[: self._size] @ features[: self._size]
        carried = step - weights[-2:] @ features[-2:]  # What an earlier shift explained is settled.
        self._values[old] += carried
        self._targets[old] += carried
        self._features[-2, old] = doubt
        self._features[-1, old] = doubt * (fitted - fitted.mean()) / self.unit if len(old) else 0
        self._runs = dict.fromkeys(self._runs, (0.0, self.count))
        self.believed = 0
