"""The posterior of a low-rank GP, as Bayesian linear regression (Rasmussen and Williams, 2006, 2.1)."""

from functools import cached_property
from typing import Final, NamedTuple

import numpy as np
from scipy.linalg import lapack

from ranwatt_xapp.policy.numerics import Array

WARINESS: Final = 2.5
"""How many times further from the prior than it allows a cell may lie, and still be kept from harm."""


class Posterior:
    """Weights θ ~ N(m, Λ⁻¹), given ``size x n`` features Φ and readings y with noise precisions W.

    ::

        Σ = (Λ + Φ W Φᵀ)⁻¹        θ̂ = Σ (Λ m + Φ W y)
    """

    def __init__(
        self, mean: Array, precision: Array, features: Array, targets: Array, weights: Array
    ) -> None:
        self._mean, self._precision, self._noise_precisions = mean, precision, weights
        scaled = features * np.sqrt(weights)
        cholesky, _ = lapack.dpotrf(precision + scaled @ scaled.T, lower=True)
        self.root: Array = lapack.dtrtri(cholesky, lower=True)[0]
        """Σ = rootᵀ·root."""
        self.weights: Array = self.root.T @ (self.root @ (precision @ mean + features @ (weights * targets)))
        self.residuals: Array = targets - self.weights @ features
        self.centre: Array = features @ weights / (weights.sum() or 1)
        """The readings' mean features."""

    @property
    def fitted_parameters(self) -> float:
        """The degrees of freedom that the readings determine: size − tr(Λ Σ)."""
        return len(self.weights) - float(np.vdot(self.root @ self._precision, self.root))

    @property
    def log_evidence(self) -> float:
        """2·log p(y) = log |Λ| + log |Σ| − rᵀW r − (θ̂ − m)ᵀΛ(θ̂ − m) for residuals r, up to a constant."""
        moved = self.weights - self._mean
        misfit = self._noise_precisions @ self.residuals**2 + moved @ self._precision @ moved
        log_volume = np.linalg.slogdet(self._precision)[1] + 2 * np.log(np.abs(self.root.diagonal())).sum()
        return float(log_volume - misfit) / 2

    @cached_property
    def wary_root(self) -> Array:
        """A root of Σ + (k² − 1)·ΣΛΣ, the error of θ̂ on a cell k = :data:`WARINESS` times as far out."""
        inner = np.eye(len(self.root)) + (WARINESS**2 - 1) * self.root @ self._precision @ self.root.T
        return np.asarray(lapack.dpotrf(inner)[0] @ self.root)


class Prediction(NamedTuple):
    """f at some ``size x shape`` features φ: μ = φᵀθ̂ and σ² = φᵀΣφ. Each has that shape."""

    posterior: Posterior
    features: Array

    @property
    def mean(self) -> Array:
        return (self.posterior.weights @ self._flat).reshape(self.features.shape[1:])

    @property
    def std(self) -> Array:
        return self._norms(self.posterior.root @ self._flat)

    @property
    def relative_std(self) -> Array:
        """That of f less its mean over the readings. Doubt that all actions share is no reason to try one."""
        return self._norms(self.posterior.root @ (self._flat - self.posterior.centre[:, None]))

    @property
    def wary_std(self) -> Array:
        """σ where readings decide, and :data:`WARINESS` times σ where the prior still does."""
        return self._norms(self.posterior.wary_root @ self._flat)

    @property
    def _flat(self) -> Array:
        return self.features.reshape(len(self.features), -1)

    def _norms(self, whitened: Array) -> Array:
        return np.asarray(np.sqrt(np.einsum("kn,kn->n", whitened, whitened)).reshape(self.features.shape[1:]))
