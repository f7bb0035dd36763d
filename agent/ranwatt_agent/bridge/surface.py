"""Kriging of a response, such as log run time, over allocations, averaged over its hyperparameters.

Each resource x is placed on [0, 1] by its logarithm, u, and then warped, since returns diminish:

    v = (1 − e^(−a u)) / (1 − e^(−a))

    y = constant + σ f(v),    r = ‖(v − v′) / ℓ‖
    Cov f = (1 + (1 − ρ) r) e^(−r) + β² (v − ½)·(v′ − ½) + η² e^(2 g·(u − ½)) δ

The first term runs from Matérn 3/2 to Matérn 1/2, since a program has a kink where a resource stops limiting
it. The last is an allocation's own noise, which may grow towards one end of a range. A few dozen
allocations do not pin down a, ℓ, ρ, β, η and g. So predictions are averaged over their posterior, from a
broad prior and the restricted likelihood (Rasmussen and Williams, Gaussian Processes for Machine Learning,
sections 2.7 and 5.4). With K the covariance and P = K⁻¹ − K⁻¹ 1 1ᵀ K⁻¹ / (1ᵀ K⁻¹ 1),

    −2 log L = log |K| + log 1ᵀ K⁻¹ 1 + (n − 1) log yᵀ P y

and a set G of allocations that is left out is missed by P_GG⁻¹ (P y)_G, with covariance σ² P_GG⁻¹.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.special import ndtr, stdtr, stdtrit

from ranwatt_agent.bridge.sampling import thin
from ranwatt_agent.bridge.sinkhorn import Array

_CHAINS, _STEPS = 64, 30
_MAX_ENTRIES = 2**17  # Limits the entries of all chains' covariance matrices, and so the number of chains.
_MAX_RESPONSES = 32  # The most responses that enter the likelihood.
_INDEPENDENT = 4  # Responses along one run move together, so they count as no more than this many.


@dataclass(frozen=True, eq=False)
class StudentT:
    """The predictive Student's t distribution of a response, at each of several allocations."""

    mean: Array
    scale: Array
    degrees: int

    def chance_below(self, limit: float) -> Array:
        return np.asarray(stdtr(self.degrees, (limit - self.mean) / self.scale))

    def quantiles(self, levels: Array) -> Array:
        """Return the response's quantiles, as levels × allocations."""
        return np.asarray(self.mean + self.scale * stdtrit(self.degrees, levels)[:, None])


class _Hyperparameters:
    """Several draws of the covariance function's hyperparameters, along the first axis of each array.

    ``normals`` is draws × (3 resources + 3), and standard normal under the prior. Each range runs from
    "no effect" to "all of the effect within one step of a grid".
    """

    def __init__(self, normals: Array) -> None:
        warp, length, self._growth = np.split(normals[:, 3:], 3, axis=1)
        slope, scatter, rough = ndtr(normals[:, :3].T)
        self._warp, self._length = 7 * ndtr(warp) - 1, 0.3 * 100 ** ndtr(length)
        self._slope, self._scatter, self._rough = 0.03 * 100**slope, 1e-3 * 1000**scatter, rough

    def covariance(self, u: Array, other: Array) -> Array:
        """Return the covariance between two sets of scaled allocations, without noise, for each draw."""
        v, w = self._warped(u), self._warped(other)
        squares = (  # One resource at a time: NumPy is slow to sum over a short last axis.
            np.square((v[:, :, None, k] - w[:, None, :, k]) / self._length[:, k, None, None])
            for k in range(u.shape[1])
        )
        r = np.sqrt(sum(squares))
        line = self._slope[:, None, None] ** 2 * (v @ w.transpose(0, 2, 1))
        return np.asarray((1 + (1 - self._rough[:, None, None]) * r) * np.exp(-r) + line)

    def variance(self, u: Array) -> Array:
        """Return the prior variance at each scaled allocation, including noise, for each draw."""
        scatter = self._scatter[:, None] * np.exp(self._growth @ (u - 0.5).T)
        return np.asarray(1 + self._slope[:, None] ** 2 * np.square(self._warped(u)).sum(axis=2) + scatter**2)

    def _warped(self, u: Array) -> Array:
        a = self._warp[:, None]
        return np.asarray(np.expm1(-a * u) / np.expm1(-a) - 0.5)


class _KrigingFit:
    """The kriging matrices and restricted log likelihood of responses ``y``, for each hyperparameter draw."""

    def __init__(self, normals: Array, u: Array, y: Array, importance: Array) -> None:
        self.settings, n = _Hyperparameters(normals), len(u)
        covariance = self.settings.covariance(u, u)
        covariance[:, range(n), range(n)] = self.settings.variance(u)
        self.inverse = np.linalg.inv(covariance)
        ones = self.inverse.sum(axis=2)
        self.projector = self.inverse - ones[:, :, None] * ones[:, None] / ones.sum(axis=1)[:, None, None]
        self.squares = np.maximum((y * (self.projector @ y)).sum(axis=1), 1e-24)  # draws × responses
        volume = np.linalg.slogdet(covariance)[1] + np.log(ones.sum(axis=1))
        self.log_likelihood = -(importance.sum() * volume + (n - 1) * np.log(self.squares) @ importance) / 2


def _sample_hyperparameters(u: Array, y: Array, importance: Array, most: int) -> Array:
    """Sample the hyperparameters' posterior by differential-evolution Metropolis chains (ter Braak)."""
    rng = np.random.default_rng(0)
    chains = int(np.clip(_MAX_ENTRIES // len(u) ** 2, 8, most))
    normals = rng.standard_normal((8 * chains, 3 * u.shape[1] + 3))
    likelihood = _KrigingFit(normals, u, y, importance).log_likelihood
    best = np.argsort(-likelihood)[:chains]
    normals, likelihood = normals[best], likelihood[best]
    for _ in range(_STEPS):
        moving = rng.random(normals.shape) < 0.4
        tried = normals + 0.7 * moving * (rng.permutation(normals) - rng.permutation(normals))
        theirs = _KrigingFit(tried, u, y, importance).log_likelihood
        gain = theirs - likelihood - (np.square(tried) - np.square(normals)).sum(axis=1) / 2
        taken = np.log(rng.random(chains)) < gain
        normals[taken], likelihood[taken] = tried[taken], theirs[taken]
    return normals


class Surface:
    """A kriging model that interpolates responses measured at two or more allocations to other allocations.

    Args:
        points: allocations × resources, positive. Every resource must vary.
        values: allocations × responses. All responses share the same kriging weights.
        chains: the most Metropolis chains, each of which gives one draw of the hyperparameters.
    """

    def __init__(self, points: Array, values: Array, chains: int = _CHAINS) -> None:
        self._low, self._high = points.min(axis=0), points.max(axis=0)
        self._u, self.values = self.unit(points), values
        y = thin(values.T, _MAX_RESPONSES).T
        y = y - y.mean(axis=0)
        # A response counts by its variance, capped at the upper quartile so that no single one dominates.
        importance = np.minimum(y.var(axis=0), np.quantile(y.var(axis=0), 0.75)) + 1e-30
        importance *= min(len(importance), _INDEPENDENT) / importance.sum()
        fit = self._fit = _KrigingFit(
            _sample_hyperparameters(self._u, y, importance, chains), self._u, y, importance
        )
        self._variance = fit.squares[:, 0] / (len(points) - 1)  # σ² of the first response
        diagonal = fit.projector.diagonal(axis1=1, axis2=2)
        #: allocations × responses: the leave-one-out residuals
        self.left_out: Array = (fit.projector / diagonal[..., None]).mean(axis=0) @ values
        #: allocations: the predicted standard error of the first response's leave-one-out residual
        self.left_out_scale: Array = np.sqrt((self._variance[:, None] / diagonal).mean(axis=0))

    def unit(self, points: Array) -> Array:
        """Scale allocations so that each resource's logarithm runs from 0 to 1 over the profiled range."""
        return np.asarray(np.log(points / self._low) / np.log(self._high / self._low))

    def predict(self, points: Array) -> Array:
        """Return the kriging mean at the given allocations, as points × responses."""
        return np.asarray(self._krige(points)[0].mean(axis=0) @ self.values)

    def estimate(self, points: Array) -> StudentT:
        """Return the first response's predictive distribution, with a cross-validated variance."""
        weights, variances = self._krige(points)
        means = weights @ self.values[:, 0]
        variance = (self._variance[:, None] * variances).mean(axis=0) + means.var(axis=0)
        return StudentT(
            means.mean(axis=0), np.sqrt(variance * self._variance_inflation + 1e-24), len(self._u) - 1
        )

    @cached_property
    def _variance_inflation(self) -> float:
        """The mean squared standardised residual when each row or column of the grid is left out.

        Leaving out a single allocation would understate the error, since its neighbours share its amounts.
        """
        projector, squares = self._fit.projector, []
        projected = projector @ self.values[:, 0]
        for amounts in self._u.T:
            for amount in np.unique(amounts):
                rows = np.flatnonzero(amounts == amount)
                covariance = np.linalg.inv(projector[:, rows[:, None], rows])
                errors = np.einsum("hij,hj->hi", covariance, projected[:, rows])
                expected = self._variance @ covariance.diagonal(axis1=1, axis2=2) / len(errors)
                squares += list(errors.mean(axis=0) ** 2 / (expected + errors.var(axis=0)))
        return float(np.mean(squares))

    def _krige(self, points: Array) -> tuple[Array, Array]:
        """Return the kriging weights (draws × points × allocations), and the variances in units of σ²."""
        u = self.unit(points)
        cross = self._fit.settings.covariance(u, self._u)
        weights, ones = cross @ self._fit.inverse, self._fit.inverse.sum(axis=2)
        lacking, total = 1 - weights.sum(axis=2), ones.sum(axis=1, keepdims=True)
        variances = self._fit.settings.variance(u) - (weights * cross).sum(axis=2) + lacking**2 / total
        return weights + (lacking / total)[..., None] * ones[:, None], np.maximum(variances, 0)
