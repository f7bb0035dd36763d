"""Entropic optimal transport between two point clouds of uniform weight.

    minimise ⟨C + ε log M, M⟩  subject to  M 1 = 1/n,  Mᵀ 1 = 1/m,  where C_ij = ‖x_i − y_j‖²

The solution is M = diag(u) K diag(v) with K = exp(−C/ε), and Sinkhorn's recursion finds it:

    u ← (1/n) ⊘ K v,    v ← (1/m) ⊘ Kᵀ u

Three things make that quick and stable at small ε. The iterate log v is extrapolated by Anderson's method,
and an extrapolation is kept only if it does not lower the dual objective. The kernel absorbs v whenever v
grows large, so nothing overflows. And a very small ε is approached through larger ones.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from ranwatt_common.errors import InputError, RanwattError

Array = NDArray[np.float64]

_MEMORY = 16  # Iterates that an extrapolation combines.
_ABSORB_ABOVE = 50.0  # |log v| at which the kernel is rebuilt.
_STRAIGHT = 1e-3  # If two steps differ by less than this share, the dual is treated as locally linear.
_LOG_FLOOR = -300.0  # Kernel entries stay above e^this, because subnormal numbers are slow.
_COLD_START = 1e-3  # An ε below this share of the largest cost is reached through a sequence of larger ε.
_COOLING = 0.25  # The ratio of each ε in that sequence to the one before.


class ConvergenceError(RanwattError):
    """Sinkhorn's iteration did not reach its tolerance within the allowed number of iterations."""


@dataclass(frozen=True, eq=False)
class Coupling:
    """The solution of entropic optimal transport between two point clouds, stored as a dual potential."""

    epsilon: float
    potential: Array  #: m: ε log v, for the centred clouds
    #: Hilbert's projective distance d(v, v′) = max log(v′/v) − min log(v′/v) that each iteration moved v
    hilbert: Array
    marginal_error: float  #: ‖Mᵀ 1 − 1/m‖₂. The other marginal is exact.

    def plan(self, x: Array, y: Array) -> Array:
        """Return the n × m transport plan between the clouds ``x`` and ``y`` that were coupled."""
        matrix = np.empty((len(x), len(y)))
        _fill_kernel(matrix, x - x.mean(axis=0), y - y.mean(axis=0), self.potential, self.epsilon)
        matrix /= len(x) * matrix.sum(axis=1, keepdims=True)
        return matrix


def centred_cost(x: Array, y: Array) -> float:
    """Return the mean squared distance between the points of two clouds, after centring each cloud."""
    return float(sum(cloud.var(axis=0).sum() for cloud in (x, y) if len(cloud) > 1))


def couple(
    x: Array, y: Array, epsilon: float, *, tolerance: float = 1e-6, max_iterations: int = 20_000
) -> Coupling:
    """Solve entropic optimal transport between ``x`` (n × d) and ``y`` (m × d), using one n × m matrix.

    Raises:
        ConvergenceError: if the L2 error of a marginal is above ``tolerance`` after ``max_iterations``.
    """
    if not 0 < epsilon < np.inf:
        raise InputError(f"epsilon must be a positive number, not {epsilon}")
    if len(x) == len(y) == 1:  # There is only one plan.
        return Coupling(epsilon, np.zeros(1), np.zeros(1), 0.0)
    x, y = x - x.mean(axis=0), y - y.mean(axis=0)
    kernel = np.empty((len(x), len(y)))
    potential = np.zeros(len(y))
    hilbert: list[float] = []
    stage = max(epsilon, _COLD_START * float((x * x).sum(axis=1).max() + (y * y).sum(axis=1).max()))
    while True:
        _fill_kernel(kernel, x, y, potential, stage)
        log_v, error = _iterate(kernel, tolerance, max_iterations, hilbert)
        potential += stage * log_v
        if error <= tolerance and stage == epsilon:
            return Coupling(epsilon, potential, np.array(hilbert), error)
        if len(hilbert) >= max_iterations:
            raise ConvergenceError(
                f"Sinkhorn's recursion did not converge in {max_iterations} iterations at epsilon "
                f"{epsilon:.3g} (marginal error {error:.1e}, wanted {tolerance:.1e}); "
                "raise epsilon or the number of iterations"
            )
        if error <= tolerance:
            stage = max(epsilon, stage * _COOLING)


def _fill_kernel(out: Array, x: Array, y: Array, potential: Array, epsilon: float) -> None:
    """Fill ``out`` with the Gibbs kernel exp((potential_j − C_ij)/ε), scaled to a maximum of 1 per row."""
    left = np.column_stack([x, np.ones(len(x))])
    right = np.vstack([2 * y.T, potential - (y * y).sum(axis=1)]) / epsilon
    rows = max(1, 2**15 // len(y))  # A block stays in the cache through all four passes.
    for start in range(0, len(x), rows):
        block = np.matmul(left[start : start + rows], right, out=out[start : start + rows])
        block -= block.max(axis=1, keepdims=True)
        np.exp(np.maximum(block, _LOG_FLOOR, out=block), out=block)


def _iterate(
    kernel: Array, tolerance: float, max_iterations: int, hilbert: list[float]
) -> tuple[Array, float]:
    """Run Sinkhorn's iteration until it converges or v nears overflow. Return log v and the marginal error.

    With u eliminated, the recursion and the dual objective that it raises are

        log v ← log v − log(m · Mᵀ 1),    D(v) = mean(log v) − mean(log K v)

    Each iteration appends its distance to ``hilbert``, whose length counts against ``max_iterations``.
    """
    n, m = kernel.shape
    anderson = _Anderson(m)
    log_v = trial = step = np.zeros(m)
    best, error, extrapolated = -np.inf, np.inf, False
    while len(hilbert) < max_iterations:
        v = np.exp(trial)
        row_sums = kernel @ v
        dual = trial.sum() / m - np.log(row_sums).sum() / n
        if extrapolated and dual < best - 1e-13:  # The plain step never lowers the dual.
            hilbert.append(hilbert[-1])
            anderson.forget()
            trial, extrapolated = log_v + _stride(kernel, log_v, step) * step, False
            continue
        marginal = v * ((1 / n / row_sums) @ kernel)
        log_v, best, last_step, step = trial, dual, step, -np.log(m * marginal)
        hilbert.append(float(step.max() - step.min()))
        error = float(np.linalg.norm(marginal - 1 / m))
        if error <= tolerance:
            break
        if np.abs(log_v).max() > _ABSORB_ABOVE or hilbert[-1] > _ABSORB_ABOVE:
            return log_v + step, error
        extrapolated = np.abs(step - last_step).max() > _STRAIGHT * hilbert[-1]
        if extrapolated:
            trial = anderson.extrapolate(log_v + step, step)
        else:
            trial = log_v + _stride(kernel, log_v, step) * step
    return log_v, error


def _stride(kernel: Array, log_v: Array, step: Array) -> float:
    """Return a step length for Sinkhorn's update, by doubling it for as long as the dual objective rises.

    Where a little mass must reach a far outlier, the dual is linear over a long range. Every step is then
    the same, which leaves Anderson's method nothing to extrapolate from.
    """

    def dual(stride: float) -> float:
        trial = log_v + stride * step
        return float(trial.mean() - np.log(kernel @ np.exp(trial)).mean())

    stride, best = 1.0, dual(1.0)
    while stride * np.abs(step).max() < _ABSORB_ABOVE and (value := dual(2 * stride)) > best:
        stride, best = 2 * stride, value
    return stride


class _Anderson:
    """Anderson's acceleration of z ← T(z): mix the recent T(z) so that their residuals nearly cancel.

        z ← Σ α_i T(z_i),  where α minimises ‖Σ α_i r_i‖ subject to Σ α_i = 1,  and r_i = T(z_i) − z_i

    So α ∝ G⁻¹ 1 for the Gram matrix G_ij = r_i · r_j, which a slight ridge keeps invertible.
    """

    def __init__(self, size: int) -> None:
        self._images = np.empty((_MEMORY, size))
        self._residuals = np.empty((_MEMORY, size))
        self._gram = np.empty((_MEMORY, _MEMORY))
        self._count = 0

    def forget(self) -> None:
        self._count = 0

    def extrapolate(self, image: Array, residual: Array) -> Array:
        """Store the latest image T(z) and residual, and return the next iterate, limited against overflow."""
        slot = self._count % _MEMORY
        self._count += 1
        k = min(self._count, _MEMORY)
        self._images[slot], self._residuals[slot] = image, residual
        self._gram[slot, :k] = self._gram[:k, slot] = self._residuals[:k] @ residual
        self._gram[slot, slot] = self._gram[slot, slot] * (1 + 1e-10) + 1e-300
        weights = np.linalg.solve(self._gram[:k, :k], np.ones(k))
        leap: Array = weights @ self._images[:k] / weights.sum() - image
        return image + leap * (_ABSORB_ABOVE / max(_ABSORB_ABOVE, float(np.abs(leap).max())))
