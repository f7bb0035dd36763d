"""The published Gaussian process: its GPyTorch model, the fit of its hyperparameters, and its posterior."""

from dataclasses import dataclass
from typing import Final, Self

import gpytorch
import numpy as np
import torch
from gpytorch.constraints import Interval
from scipy.linalg import cho_solve, cholesky, solve_triangular
from scipy.spatial.distance import cdist

from ranwatt_xapp.policy.numerics import Array

MAX_FIT_POINTS: Final = 400


class MaternGP(gpytorch.models.ExactGP):
    """A GP with a constant mean and an anisotropic Matérn 3/2 kernel.

    :param inputs: ``n x d``, each column spanning about 0 to 1.
    :param targets: ``n``, standardised.
    """

    def __init__(self, inputs: Array, targets: Array) -> None:
        likelihood = gpytorch.likelihoods.GaussianLikelihood(noise_constraint=Interval(1e-4, 2.0))
        super().__init__(torch.from_numpy(inputs), torch.from_numpy(targets), likelihood)
        self.mean_module = gpytorch.means.ConstantMean()
        self.covar_module = gpytorch.kernels.ScaleKernel(
            gpytorch.kernels.MaternKernel(
                nu=1.5, ard_num_dims=inputs.shape[1], lengthscale_constraint=Interval(0.03, 100.0)
            ),
            outputscale_constraint=Interval(0.01, 100.0),
        )
        self.double()
        self.likelihood.noise = 0.05
        self.covar_module.outputscale = 1.0
        self.covar_module.base_kernel.lengthscale = 1.0

    def forward(self, inputs: torch.Tensor) -> gpytorch.distributions.MultivariateNormal:
        return gpytorch.distributions.MultivariateNormal(self.mean_module(inputs), self.covar_module(inputs))

    def fit(self) -> Self:
        """Maximise the marginal likelihood over the hyperparameters."""
        likelihood = gpytorch.mlls.ExactMarginalLogLikelihood(self.likelihood, self)
        optimizer = torch.optim.LBFGS(
            self.parameters(), max_iter=40, tolerance_change=1e-5, line_search_fn="strong_wolfe"
        )

        def loss() -> torch.Tensor:
            optimizer.zero_grad()
            value: torch.Tensor = -likelihood(self(*self.train_inputs), self.train_targets)
            value.backward()
            return value

        optimizer.step(loss)
        return self


@dataclass(frozen=True, slots=True)
class Hyperparameters:
    """The hyperparameters of a :class:`MaternGP`, in the target's own units."""

    mean: float
    lengthscales: Array
    signal_variance: float
    noise_variance: float
    """The variance of the observation noise, which the paper calls ζ²."""

    @classmethod
    def read(cls, model: MaternGP, shift: float = 0.0, scale: float = 1.0) -> Self:
        """Return the hyperparameters of a model whose targets were (y − ``shift``) / ``scale``."""
        return cls(
            mean=shift + scale * model.mean_module.constant.item(),
            lengthscales=model.covar_module.base_kernel.lengthscale.detach().numpy().ravel(),
            signal_variance=scale**2 * model.covar_module.outputscale.item(),
            noise_variance=scale**2 * model.likelihood.noise.item(),
        )

    @classmethod
    def fit(cls, inputs: Array, targets: Array) -> Self:
        """Fit the hyperparameters to at most :data:`MAX_FIT_POINTS` of the observations, evenly spread."""
        stride = -(-len(targets) // MAX_FIT_POINTS)
        shift, scale = float(targets.mean()), max(float(targets.std()), 1e-3)
        model = MaternGP(inputs[::stride].copy(), (targets[::stride] - shift) / scale)
        return cls.read(model.fit(), shift, scale)

    @classmethod
    def guess(cls, inputs: Array, targets: Array) -> Self:
        """Return the hyperparameters used until the first fit: smooth, with a std of a tenth of the mean."""
        mean = float(targets.mean())
        variance = max(float(targets.var()), (0.1 * mean) ** 2, 1e-4)
        return cls(mean, np.ones(inputs.shape[1]), variance, 0.05 * variance)


class ExactPosterior:
    """The posterior given observations y_T at the points Z_T, with its factorisation kept between queries.

    ::

        μ_T(z)  = m + k_T(z)ᵀ (K_T + ζ²I)⁻¹ (y_T − m)
        σ²_T(z) = k(z, z) − k_T(z)ᵀ (K_T + ζ²I)⁻¹ k_T(z)

    Here m is the prior mean, k_T(z) holds the kernel between z and each point, and K_T between the points.
    """

    def __init__(self, hyperparameters: Hyperparameters, inputs: Array, targets: Array) -> None:
        self._prior = hyperparameters
        self._scales = np.sqrt(3) / hyperparameters.lengthscales
        self._inputs = inputs * self._scales
        covariance = self._kernel(inputs) + hyperparameters.noise_variance * np.eye(len(targets))
        self._cholesky = cholesky(covariance, lower=True, check_finite=False)
        self._weights = cho_solve((self._cholesky, True), targets - hyperparameters.mean, check_finite=False)

    def predict(self, inputs: Array) -> tuple[Array, Array]:
        """Return the posterior mean and standard deviation at ``m x d`` inputs."""
        cross = self._kernel(inputs)
        mean = self._prior.mean + cross @ self._weights
        whitened = solve_triangular(self._cholesky, cross.T, lower=True, check_finite=False, overwrite_b=True)
        variance = self._prior.signal_variance - np.einsum("nm,nm->m", whitened, whitened)
        return mean, np.sqrt(np.maximum(variance, 0))

    def _kernel(self, inputs: Array) -> Array:
        """Return the Matérn 3/2 kernel s²·(1 + d)·exp(−d), for d = √3 × the distance in length scales."""
        distance = cdist(inputs * self._scales, self._inputs)
        decay = np.exp(-distance)
        distance += 1
        decay *= distance
        decay *= self._prior.signal_variance
        return np.asarray(decay)
