"""The posterior of a :class:`~.kernels.StructuredGP`, factorised in NumPy for the hot path.

A low-rank GP is a Bayesian linear model, f(z) = φ(z)ᵀθ with θ ~ N(m, Λ⁻¹). A term's features are w·k_M(x, U),
and its block of Λ is k_M(U, U) / s².
"""

import math
from collections.abc import Mapping, Sequence
from enum import Enum, auto
from typing import Final, TypeAlias

import numpy as np
from scipy.linalg import block_diag, lapack

from ranwatt_xapp.policy.numerics import Array
from ranwatt_xapp.policy.structured.kernels import Term

Inputs: TypeAlias = Mapping[str, Array | float]

WARINESS: Final = 2.0


class Spread(Enum):
    """Which standard deviation a prediction comes with."""

    OWN = auto()
    """That of f(z)."""
    RELATIVE = auto()
    """That of f(z) less its mean over the readings. Doubt that all actions share is no reason to try one."""
    WARY = auto()
    """The error of μ(z) on a cell k = :data:`WARINESS` times further from the prior than the prior allows.

    It is φᵀ(Σ + (k² − 1)·ΣΛΣ)φ in variance: σ² where readings decide, and k²σ² where the prior still does.
    """


class Basis:
    """The features φ and the prior of θ for a sum of terms."""

    def __init__(self, terms: Sequence[Term]) -> None:
        self.terms = tuple(terms)
        blocks = [term.inducing_covariance().numpy() / term.std**2 for term in terms]
        sizes = [len(block) for block in blocks]
        self.precision: Array = block_diag(*blocks)
        self.mean = np.repeat([term.mean for term in terms], sizes)
        self.size = len(self.mean)
        self.log_determinant = float(np.linalg.slogdet(self.precision)[1])

        over = list(dict.fromkeys(name for term in terms for name in term.over))
        self._inputs = list(dict.fromkeys([*over, *(term.weight for term in terms)]))
        self._weights = np.repeat([self._inputs.index(term.weight) for term in terms], sizes)
        scales, points = np.hstack([_inducing(term, over) for term in terms])
        curved = np.flatnonzero(scales.any(1))
        self._curved = slice(curved[0], curved[-1] + 1) if over else slice(0)
        # d² = Σ a·(x − u)² = (−2·a·u)ᵀx + aᵀx² + aᵀu², so one product gives every feature's distance.
        self._quadratic = np.hstack([-2 * scales * points, scales])[self._curved]
        self._constant = (scales * points**2).sum(1, keepdims=True)[self._curved]
        self._over = len(over)

    def features(self, inputs: Inputs, shape: tuple[int, ...]) -> Array:
        """Return φ as ``size x shape``, for inputs that broadcast to ``shape``."""
        values = np.empty((len(self._inputs), *shape))
        for row, name in enumerate(self._inputs):
            values[row] = inputs[name]
        values = values.reshape(len(values), math.prod(shape))
        features, x = values.take(self._weights, axis=0), values[: self._over]
        # k_M = (1 + d)·exp(−d), for d = √3 times the distance in length scales.
        distance = np.sqrt(np.abs(self._quadratic @ np.concatenate([x, x * x]) + self._constant))
        features[self._curved] *= (distance + 1) / np.exp(distance)
        return features.reshape(self.size, *shape)


def _inducing(term: Term, names: Sequence[str]) -> Array:
    """Return a = 3/ℓ² and u as ``2 x features x names``, with zeros for the inputs that the term lacks."""
    if not term.over:
        return np.zeros((2, 1, len(names)))
    both = np.zeros((2, len(term.inducing_points), len(names)))
    columns = [names.index(name) for name in term.over]
    both[0][:, columns] = 3 / term.matern.lengthscale.detach().numpy() ** 2
    both[1][:, columns] = term.inducing_points.numpy()
    return both


class Posterior:
    """θ given targets y with noise precisions W.

    ::

        Σ = (Λ + Φ W Φᵀ)⁻¹        θ̂ = Σ (Λ m + Φ W y)
        μ(z) = φ(z)ᵀ θ̂            σ²(z) = φ(z)ᵀ Σ φ(z)

    :param features: Φ, ``size x n``.
    :param unit: the scale of the prior's mean and standard deviation.
    """

    def __init__(self, basis: Basis, features: Array, targets: Array, precisions: Array, unit: float) -> None:
        self._prior_precision = basis.precision / unit**2
        scaled = features * np.sqrt(precisions)
        cholesky, _ = lapack.dpotrf(self._prior_precision + scaled @ scaled.T, lower=True)
        self._root: Array = lapack.dtrtri(cholesky, lower=True)[0]  # Σ = rootᵀ root
        pull = self._prior_precision @ (basis.mean * unit) + features @ (precisions * targets)
        self.weights: Array = self._root.T @ (self._root @ pull)
        self.residuals: Array = targets - self.weights @ features
        self._centre: Array = features @ precisions / max(precisions.sum(), 1e-12)
        self._wary_root: Array | None = None

    def predict(self, features: Array, spread: Spread = Spread.OWN) -> tuple[Array, Array]:
        """Return μ and σ for ``k x …`` features. Any of the basis's features past the first k are zero."""
        size, *shape = features.shape
        flat = features.reshape(size, -1)
        root = (self._wary() if spread is Spread.WARY else self._root)[:, :size]
        whitened = flat.T @ root.T
        if spread is Spread.RELATIVE:
            whitened -= root @ self._centre[:size]
        std = np.sqrt(np.vecdot(whitened, whitened))
        return (self.weights[:size] @ flat).reshape(shape), std.reshape(shape)

    @property
    def fitted_parameters(self) -> float:
        """The degrees of freedom that the data determine: size − tr(Λ Σ)."""
        return len(self.weights) - float(np.vdot(self._root @ self._prior_precision, self._root))

    def _wary(self) -> Array:
        if self._wary_root is None:
            root = self._root
            inner = np.eye(len(root)) + (WARINESS**2 - 1) * root @ self._prior_precision @ root.T
            self._wary_root = lapack.dpotrf(inner)[0] @ root
        return self._wary_root


def log_evidence(
    bases: Sequence[Basis], features: Array, targets: Array, precisions: Array, unit: float
) -> Array:
    """Return log marginal likelihoods, less what depends on neither Φ nor the basis.

    ::

        2·log p(y) = log |Λ| − log |Λ + Φ W Φᵀ| − misfit

    Border Λ + Φ W Φᵀ with the residuals r = y − Φᵀm, as one more feature of prior precision 1. Its Cholesky
    factor's last pivot is then √(1 + misfit), and the others give the determinant.

    :param bases: of one size and one prior mean.
    :param features: Φ, ``… x size x n``, which broadcasts against ``bases``.
    """
    size = bases[0].size
    residuals = targets - unit * bases[0].mean @ features
    scaled = np.concatenate([features, residuals[..., None, :]], axis=-2) * np.sqrt(precisions)
    priors = np.tile(np.eye(size + 1), (len(bases), 1, 1))
    priors[:, :size, :size] = [basis.precision / unit**2 for basis in bases]
    fits = [_log_fit(bordered) for bordered in priors + scaled @ scaled.mT]
    return np.add(fits, [basis.log_determinant / 2 for basis in bases])


def _log_fit(bordered: Array) -> float:
    cholesky, failed = lapack.dpotrf(bordered, lower=True)
    if failed:  # Readings so wild that rounding swamps the prior.
        return -math.inf
    pivots = cholesky.diagonal()
    return float(-(pivots[-1] ** 2) / 2 - np.log(pivots[:-1]).sum())
