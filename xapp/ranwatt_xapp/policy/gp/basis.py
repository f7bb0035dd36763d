"""The features of a sum of terms, and the prior of their weights as GPyTorch's kernel gives it."""

from collections.abc import Mapping
from functools import lru_cache
from typing import TypeAlias

import numpy as np

from ranwatt_xapp.policy.gp.kernel import Curve, Term, TermKernel
from ranwatt_xapp.policy.numerics import Array

Inputs: TypeAlias = Mapping[str, Array | float]


class Basis:
    """f(z) = φ(z)ᵀθ, with θ ~ N(``mean``, ``precision``⁻¹) while every term's scale is 1."""

    def __init__(self, terms: tuple[Term, ...]) -> None:
        self.terms = terms
        self.sizes = [term.size for term in terms]
        root = TermKernel(terms).root.detach().numpy()
        self.precision: Array = np.linalg.inv(root @ root.T)
        self.mean: Array = np.repeat([term.mean for term in terms], self.sizes)

    def features(self, inputs: Inputs) -> Array:
        """Return φ as ``size x shape``, for inputs that broadcast to a shape. An absent weight is zero."""
        shape = np.broadcast_shapes(*map(np.shape, inputs.values()))
        features = np.zeros((len(self.mean), *shape))
        row = 0
        for weight, _, _, curve, _ in self.terms:
            if weight in inputs and curve:
                features[row : row + curve.knots] = inputs[weight] * _hats(curve, inputs[curve.input], shape)
            elif weight in inputs:
                features[row] = inputs[weight]
            row += curve.knots if curve else 1
        return features


def _hats(curve: Curve, values: Array | float, shape: tuple[int, ...]) -> Array:
    """Return each knot's share in the linear interpolation at some values. A curve is flat past its ends."""
    last = curve.knots - 1
    position = np.minimum(np.maximum((values - curve.low) * (last / (curve.high - curve.low)), 0), last)
    return np.asarray(np.maximum(1 - np.abs(position - _knots(curve.knots, len(shape))), 0))


@lru_cache
def _knots(count: int, axes: int) -> Array:
    return np.arange(float(count)).reshape(-1, *[1] * axes)


basis_of = lru_cache(Basis)
"""Return the basis of some terms. Cells that are alike share one."""
