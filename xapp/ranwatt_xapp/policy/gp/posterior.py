"""The posterior of a low-rank GP, as Bayesian linear regression (Rasmussen and Williams, 2006, 2.1)."""

import numpy as np
from scipy.linalg import blas, lapack

from ranwatt_xapp.policy.caching import cached_property
from ranwatt_xapp.policy.numerics import Array


class LinearPosterior:
    """The posterior of coefficients θ ~ N(m, Λ⁻¹), given ``size x n`` features Φ and readings y.

    W holds the readings' noise precisions.

    ::

        Σ = (Λ + Φ W Φᵀ)⁻¹        θ̂ = Σ (Λ m + Φ W y)
    """

    def __init__(
        self, mean: Array, precision: Array, features: Array, targets: Array, weights: Array
    ) -> None:
        self._mean, self._precision, self._noise_precisions = mean, precision, weights
        scaled = features * np.sqrt(weights)
        cholesky = np.linalg.cholesky(precision + scaled @ scaled.T)
        self.root: Array = lapack.dtrtri(cholesky, lower=True)[0]
        """A square root of the coefficients' posterior covariance: Σ = rootᵀ·root."""
        self.coefficients: Array = self.root.T @ (
            self.root @ (precision @ mean + features @ (weights * targets))
        )
        self.residuals: Array = targets - self.coefficients @ features
        self.centre: Array = features @ weights / (weights.sum() or 1)
        """The mean of the readings' features, weighted by their precisions."""

    @property
    def fitted_parameters(self) -> float:
        """The degrees of freedom that the readings determine: size − tr(Λ Σ)."""
        return len(self.coefficients) - float(np.vdot(self.root @ self._precision, self.root))

    @property
    def log_evidence(self) -> float:
        """The log marginal likelihood, up to a constant: ½·(log |Λ| + log |Σ| − rᵀW r − (θ̂ − m)ᵀΛ(θ̂ − m))."""
        moved = self.coefficients - self._mean
        misfit = self._noise_precisions @ self.residuals**2 + moved @ self._precision @ moved
        log_volume = np.linalg.slogdet(self._precision)[1] + 2 * np.log(np.abs(self.root.diagonal())).sum()
        return float(log_volume - misfit) / 2


class GPPrediction:
    """A GP's mean μ = φᵀθ̂ and variance σ² = φᵀΣφ at ``size x shape`` features φ, as arrays of ``shape``."""

    def __init__(self, posterior: LinearPosterior, features: Array) -> None:
        self.posterior, self.features, self._shape = posterior, features, features.shape[1:]
        self._features = features.reshape(len(features), -1)
        self.mean: Array = (posterior.coefficients @ self._features).reshape(self._shape)

    @cached_property
    def std(self) -> Array:
        return self._std(self._features)

    @property
    def relative_std(self) -> Array:
        """The std of the prediction less the mean reading, in which the intercept cancels."""
        return self._std(self._features - self.posterior.centre[:, None])

    @property
    def std_against_first(self) -> Array:
        """The standard deviation of each prediction's difference from the first prediction."""
        return self._std(self._features - self._features[:, :1])

    def _std(self, features: Array) -> Array:
        # The root is triangular, which halves the work of root · features.
        whitened = blas.dtrmm(1.0, self.posterior.root, features.T, side=1, lower=1, trans_a=1).T
        return np.asarray(np.sqrt(np.einsum("kn,kn->n", whitened, whitened)).reshape(self._shape))
