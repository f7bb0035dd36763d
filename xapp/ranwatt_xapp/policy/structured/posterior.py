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
        self.precision: Array = block_diag(*blocks)
        self.mean = np.repeat([term.mean for term in terms], [len(block) for block in blocks])
        self.size = len(self.mean)
        self.log_determinant = float(np.linalg.slogdet(self.precision)[1])
        self._rows = np.cumsum([0, *map(len, blocks)]).tolist()
        # By term: each input's name, √3 over its length scale, and the inducing points in those units.
        self._axes = [
            [
                (name, scale := math.sqrt(3) / term.matern.lengthscale[0, at].item(), scale * points.numpy())
                for at, (name, points) in enumerate(zip(term.over, term.inducing_points.T, strict=True))
            ]
            if term.over
            else []
            for term in terms
        ]

    def features(self, inputs: Inputs, shape: tuple[int, ...]) -> Array:
        """Return φ as ``size x shape``. Inputs keep their own shapes until the last step."""
        features = np.empty((self.size, *shape))
        column = (slice(None),) + (None,) * len(shape)
        for term, axes, start, stop in zip(self.terms, self._axes, self._rows, self._rows[1:], strict=False):
            if not axes:
                features[start] = inputs[term.weight]
                continue
            offsets = [points[column] - scale * inputs[name] for name, scale, points in axes]
            # k_M = (1 + d)·exp(−d), for d = √3 times the distance in length scales.
            distance = np.abs(offsets[0]) if len(axes) == 1 else np.sqrt(sum(each * each for each in offsets))
            np.multiply(inputs[term.weight], (distance + 1) / np.exp(distance), out=features[start:stop])
        return features


class Posterior:
    """θ given targets y with noise precisions W.

    ::

        Σ = (Λ + Φ W Φᵀ)⁻¹        θ̂ = Σ (Λ m + Φ W y)
        μ(z) = φ(z)ᵀ θ̂            σ²(z) = φ(z)ᵀ Σ φ(z)

    :param features: Φ, ``size x n``.
    :param unit: the scale of the prior's mean and standard deviation.
    """

    def __init__(self, basis: Basis, features: Array, targets: Array, precisions: Array, unit: float) -> None:
        self._basis, self._precisions = basis, precisions
        self._prior_precision, self._prior_mean = basis.precision / unit**2, basis.mean * unit
        scaled = features * np.sqrt(precisions)
        cholesky, _ = lapack.dpotrf(self._prior_precision + scaled @ scaled.T, lower=True)
        self._root: Array = lapack.dtrtri(cholesky, lower=True)[0]  # Σ = rootᵀ root
        pull = self._prior_precision @ self._prior_mean + features @ (precisions * targets)
        self.weights: Array = self._root.T @ (self._root @ pull)
        self.residuals: Array = targets - self.weights @ features
        self._centre: Array = features @ precisions / max(precisions.sum(), 1e-12)
        self._wary_root: Array | None = None

    def predict(self, features: Array, spread: Spread = Spread.OWN) -> tuple[Array, Array]:
        """Return μ and σ for ``k x …`` features. Any of the basis's features past the first k are zero."""
        size, *shape = features.shape
        flat = features.reshape(size, -1)
        whitened = (self._wary() if spread is Spread.WARY else self._root)[:, :size] @ flat
        if spread is Spread.RELATIVE:
            whitened -= self._root[:, :size] @ self._centre[:size, None]
        std = np.sqrt(np.einsum("kn,kn->n", whitened, whitened))
        return (self.weights[:size] @ flat).reshape(shape), std.reshape(shape)

    @property
    def fitted_parameters(self) -> float:
        """The degrees of freedom that the data determine: size − tr(Λ Σ)."""
        return len(self.weights) - float(np.vdot(self._root @ self._prior_precision, self._root))

    @property
    def log_evidence(self) -> float:
        """The log marginal likelihood, less what depends on neither Φ nor the basis."""
        pulled = self.weights - self._prior_mean
        misfit = self._precisions @ self.residuals**2 + pulled @ self._prior_precision @ pulled
        return float(np.log(self._root.diagonal()).sum() + (self._basis.log_determinant - misfit) / 2)

    def _wary(self) -> Array:
        if self._wary_root is None:
            root = self._root
            inner = np.eye(len(root)) + (WARINESS**2 - 1) * root @ self._prior_precision @ root.T
            self._wary_root = lapack.dpotrf(inner)[0] @ root
        return self._wary_root
