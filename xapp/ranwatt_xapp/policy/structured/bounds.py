"""Expectation propagation for readings that are only lower bounds."""

import math

import numpy as np
from scipy.special import erfcx

from ranwatt_xapp.policy.numerics import Array


def stand_in(
    bound: Array | float, mean: Array | float, variance: Array | float, noise: float
) -> tuple[Array, Array]:
    """Return the target and precision of the Gaussian reading that moves N(mean, variance) as a bound does.

    With s² = variance + noise², z = (mean − bound) / s and λ = φ(z) / Φ(z), knowing that f + noise > bound
    adds variance·λ/s to the mean, and takes variance²·λ(λ + z)/s² from the variance.
    """
    spread = np.sqrt(variance + noise**2)
    z = np.minimum((mean - bound) / spread, 6.0)
    hazard = math.sqrt(2 / math.pi) / erfcx(-z / math.sqrt(2))
    return mean + spread / (hazard + z), 1 / (spread**2 / (hazard * (hazard + z)) - variance)


def revise(
    bounds: Array, stand_ins: tuple[Array, Array], marginals: tuple[Array, Array], noise: float
) -> tuple[Array, Array]:
    """Take each stand-in out of the posterior, and move it halfway to what its bound then implies.

    :param stand_ins: targets and precisions, as returned.
    :param marginals: the posterior's mean and standard deviation at each bound.
    """
    (target, precision), (mean, std) = stand_ins, marginals
    cavity_variance = 1 / np.maximum(std**-2 - precision, 1e-3)
    cavity_mean = cavity_variance * (mean / std**2 - precision * target)
    new_target, new_precision = stand_in(bounds, cavity_mean, cavity_variance, noise)
    total = precision + new_precision
    return (precision * target + new_precision * new_target) / total, total / 2
