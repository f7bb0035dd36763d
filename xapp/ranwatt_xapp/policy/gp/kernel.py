"""The GPyTorch model of a sum of terms, and the fit of their scales.

A curve is a Matérn GP on a few knots, joined by lines: structured kernel interpolation (Wilson and Nickisch,
ICML 2015). So every term is linear in a few coefficients, whose covariance is defined here.
"""

from collections.abc import Sequence
from functools import cache
from typing import Any, Final, NamedTuple

import gpytorch
import numpy as np
import torch
from scipy.optimize import minimize

from ranwatt_xapp.policy.numerics import Array

LENGTHSCALE: Final = 0.4
"""A curve's default Matérn length scale, as a share of its input's range. It allows one or two bends."""
LOG_SCALE_STD: Final = 0.7
"""The prior std of the log of each term's fitted scale, which allows a factor of about two either way."""
_FIT_STEPS: Final = 8  # More steps change no scale by more than its uncertainty.


class Curve(NamedTuple):
    """A smooth function of the named input, defined on evenly spaced knots from ``low`` to ``high``."""

    input: str
    low: float
    high: float
    knots: int
    lengthscale: float = LENGTHSCALE


class Term(NamedTuple):
    """One additive term of a GP: a regressor w times a coefficient that is constant, or a curve over x.

    ::

        m(z) = mean · w        k(z, z′) = std² · w·w′ · k_Matérn(x, x′)
    """

    regressor: str
    std: float
    mean: float = 0.0
    curve: Curve | None = None
    keeps_prior: bool = False
    """Whether the fit of the kernel is forbidden to widen this term's prior."""

    @property
    def size(self) -> int:
        return self.curve.knots if self.curve else 1


@cache
def _matern_root(knots: int, lengthscale: float) -> torch.Tensor:
    matern = gpytorch.kernels.MaternKernel(nu=1.5).double().initialize(lengthscale=lengthscale)
    root: torch.Tensor = matern(torch.linspace(0, 1, knots).double()).cholesky().to_dense().detach()
    return root


class TermKernel(gpytorch.kernels.Kernel):
    """k(φ, φ′) = φᵀ·R·Rᵀ·φ′ on the terms' features φ, where R has a block s·std·chol(K_knots) for each term.

    The scales s are the hyperparameters.
    """

    def __init__(self, terms: Sequence[Term]) -> None:
        super().__init__()
        self.register_parameter("log_scales", torch.nn.Parameter(torch.zeros(len(terms)).double()))
        self.register_prior("scale_prior", gpytorch.priors.NormalPrior(0.0, LOG_SCALE_STD), "log_scales")
        blocks = [
            term.std * _matern_root(term.size, term.curve.lengthscale if term.curve else 1.0)
            for term in terms
        ]
        self._root, self._sizes = torch.block_diag(*blocks), torch.tensor([term.size for term in terms])

    @property
    def root(self) -> torch.Tensor:
        root: torch.Tensor = self._root * self.log_scales.exp().repeat_interleave(self._sizes)
        return root

    def forward(self, x1: torch.Tensor, x2: torch.Tensor, diag: bool = False, **_: Any) -> torch.Tensor:
        root = self.root
        left, right = x1 @ root, x2 @ root
        return (left * right).sum(-1) if diag else left @ right.mT


class TermGP(gpytorch.models.ExactGP):
    """The exact GP of a sum of terms, given ``n x size`` features and readings of unit noise."""

    def __init__(self, terms: Sequence[Term], features: Array, targets: Array) -> None:
        noise = gpytorch.likelihoods.FixedNoiseGaussianLikelihood(torch.ones(len(targets)).double())
        super().__init__(torch.from_numpy(features), torch.from_numpy(targets), noise)
        self.prior_mean = torch.tensor([t.mean for t in terms for _ in range(t.size)], dtype=torch.float64)
        self.covar_module = TermKernel(terms)

    def forward(self, features: torch.Tensor) -> gpytorch.distributions.MultivariateNormal:
        covariance = self.covar_module(features).evaluate_kernel()
        return gpytorch.distributions.MultivariateNormal(features @ self.prior_mean, covariance)


def fit_scales(terms: Sequence[Term], features: Array, targets: Array, start: Array) -> Array:
    """Return the terms' most probable scales, by the marginal likelihood of readings of unit noise.

    With Φ = Q·R, the readings (R, Qᵀy) have the same likelihood up to a constant, and are only ``size`` many.
    """
    reduced = np.asarray(np.linalg.qr(np.column_stack([features, targets]), mode="r"))[: features.shape[1]]
    model = TermGP(terms, reduced[:, :-1].copy(), reduced[:, -1].copy())
    likelihood = gpytorch.mlls.ExactMarginalLogLikelihood(model.likelihood, model)

    def loss(log_scales: Array) -> tuple[float, Array]:
        model.covar_module.initialize(log_scales=torch.tensor(log_scales))
        value = -len(reduced) * likelihood(model(*model.train_inputs), model.train_targets)
        return value.item(), torch.autograd.grad(value, model.covar_module.log_scales)[0].numpy()

    # torch.optim would first import its compiler, which holds up every cell for seconds.
    bounds = [(None, 0 if term.keeps_prior else None) for term in terms]
    best = minimize(loss, np.log(start), jac=True, bounds=bounds, options={"maxfun": _FIT_STEPS})
    return np.asarray(np.exp(best.x))
