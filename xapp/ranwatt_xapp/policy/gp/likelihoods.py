"""Readings with heavy tails, and censored ones, each as the Gaussian reading of the same effect."""

import math
from typing import Final, TypeVar

import numpy as np
from scipy.special import erfcx

from ranwatt_xapp.policy.numerics import Array

TAIL_FREEDOM: Final = 6.0
"""ν of Student's t: a reading 3 σ off keeps half its weight."""
_SLACK_SIGMAS: Final = 6.0  # Past this a bound's precision underflows.
T = TypeVar("T", float, Array)


def robust_weight(sigmas: T) -> T:
    """Return w = (ν + 1)/(ν + r²) for a residual of r sigmas (Lange, Little and Taylor, 1989)."""
    return (TAIL_FREEDOM + 1) / (TAIL_FREEDOM + sigmas * sigmas)


def censored(bound: Array, mean: Array, variance: Array, noise: float) -> tuple[Array, Array]:
    """Return the value and precision of the reading that moves N(mean, variance) as a lower bound does.

    With s² = variance + noise², z = (mean − bound)/s and λ = φ(z)/Φ(z), knowing that f + noise > bound adds
    variance·λ/s to the mean, and takes variance²·λ(λ + z)/s² from the variance.
    """
    spread = np.sqrt(variance + noise**2)
    z = np.minimum((mean - bound) / spread, _SLACK_SIGMAS)
    hazard = math.sqrt(2 / math.pi) / erfcx(-z / math.sqrt(2))
    return mean + spread / (hazard + z), 1 / (spread**2 / (hazard * (hazard + z)) - variance)


def propagate(
    bounds: Array, sites: tuple[Array, Array], marginals: tuple[Array, Array], noise: float
) -> tuple[Array, Array]:
    """Return the bounds' readings after one damped step of expectation propagation (Minka, UAI 2001).

    :param sites: their values and precisions so far.
    :param marginals: the posterior's mean and standard deviation at each.
    """
    (value, precision), (mean, std) = sites, marginals
    cavity_variance = 1 / np.maximum(std**-2 - precision, std**-2 * np.finfo(float).resolution)
    cavity_mean = cavity_variance * (mean / std**2 - precision * value)
    new_value, new_precision = censored(bounds, cavity_mean, cavity_variance, noise)
    total = precision + new_precision
    return (precision * value + new_precision * new_value) / total, total / 2
