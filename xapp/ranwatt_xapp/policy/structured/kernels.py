"""The GPyTorch form of the structured GPs, whose kernels are sums of low-rank terms."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import gpytorch
import numpy as np
import torch

from ranwatt_xapp.policy.numerics import Array


class Span(NamedTuple):
    """An input's range, and how many evenly spaced inducing points cover it."""

    low: float
    high: float
    points: int


class Term(gpytorch.kernels.Kernel):
    """A coefficient on one input, which is either constant or a smooth function of other inputs.

    ::

        k(z, z′) = s² · w·w′ · q(x, x′)        q(x, x′) = k_M(x, U) k_M(U, U)⁻¹ k_M(U, x′)

    Here w is the input named ``weight``, x the inputs named in ``over``, and s is ``std``. The kernel k_M
    is a Matérn 3/2 whose length scales are two spacings of the inducing points U. With no x, q = 1 and the
    term is linear, with the prior mean ``mean``·w.

    Its rank is the number of inducing points, so a posterior costs the same however much has been seen.
    """

    def __init__(
        self, weight: str, std: float, mean: float = 0.0, over: Mapping[str, Span] | None = None
    ) -> None:
        super().__init__()
        over = over or {}
        self.weight, self.std, self.mean, self.over = weight, std, mean, over
        self.columns: Sequence[str] = (weight, *over)
        if over:
            axes = [torch.linspace(*span, dtype=torch.float64) for span in over.values()]
            self.inducing_points = torch.cartesian_prod(*axes).reshape(-1, len(over))
            self.matern = gpytorch.kernels.MaternKernel(nu=1.5, ard_num_dims=len(over)).double()
            self.matern.lengthscale = torch.stack([2 * (axis[1] - axis[0]) for axis in axes])

    def forward(self, x1: torch.Tensor, x2: torch.Tensor, diag: bool = False, **_: Any) -> torch.Tensor:
        left, right = self._root(x1), self._root(x2)
        return (left * right).sum(-1) if diag else left @ right.mT

    def inducing_covariance(self) -> torch.Tensor:
        """Return k_M(U, U), which is 1 for a linear term."""
        if not self.over:
            return torch.ones(1, 1, dtype=torch.float64)
        covariance: torch.Tensor = self.matern(self.inducing_points).to_dense().detach()
        return covariance

    def _root(self, inputs: torch.Tensor) -> torch.Tensor:
        """Return R such that k(z, z′) = R(z) R(z′)ᵀ, for ``n x len(columns)`` inputs."""
        weight = self.std * inputs[:, [self.columns.index(self.weight)]]
        if not self.over:
            return weight
        over = inputs[:, [self.columns.index(name) for name in self.over]]
        cross = self.matern(self.inducing_points, over).to_dense()
        cholesky = torch.linalg.cholesky(self.inducing_covariance())
        root: torch.Tensor = torch.linalg.solve_triangular(cholesky, cross, upper=False).mT
        return weight * root


class StructuredGP(gpytorch.models.ExactGP):
    """The exact GP that a sum of terms defines, given observations that each have their own noise.

    :param inputs: ``n`` values for each input that the terms name.
    :param unit: the scale of the terms' means and standard deviations.
    """

    def __init__(
        self,
        terms: Sequence[Term],
        inputs: Mapping[str, Array],
        targets: Array,
        noise_variances: Array,
        unit: float = 1.0,
    ) -> None:
        columns = tuple(inputs)
        noise = torch.from_numpy(noise_variances)
        likelihood = gpytorch.likelihoods.FixedNoiseGaussianLikelihood(noise)
        super().__init__(_matrix(inputs, columns), torch.from_numpy(targets), likelihood)
        self.columns = columns
        scaled = [Term(term.weight, unit * term.std, unit * term.mean, term.over) for term in terms]
        self.mean_module = gpytorch.means.LinearMean(len(columns), bias=False).double()
        self.mean_module.weights.data.zero_()
        for term in scaled:
            term.columns = columns
            self.mean_module.weights.data[columns.index(term.weight)] += term.mean
        self.covar_module = gpytorch.kernels.AdditiveKernel(*scaled)

    def forward(self, inputs: torch.Tensor) -> gpytorch.distributions.MultivariateNormal:
        return gpytorch.distributions.MultivariateNormal(self.mean_module(inputs), self.covar_module(inputs))

    def predict(self, inputs: Mapping[str, Array]) -> tuple[Array, Array]:
        """Return the posterior mean and standard deviation."""
        with torch.no_grad():
            posterior = self.eval()(_matrix(inputs, self.columns))
            return posterior.mean.numpy(), posterior.stddev.numpy()


def _matrix(inputs: Mapping[str, Array], columns: Sequence[str]) -> torch.Tensor:
    return torch.from_numpy(np.column_stack([inputs[name] for name in columns]))
