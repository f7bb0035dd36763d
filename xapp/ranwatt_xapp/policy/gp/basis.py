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
        # A constant is a curve of one knot, so that all terms are computed at once.
        curves = [term.curve or Curve(term.weight, 0, 1, 1) for term in terms]
        self._names = list(
            dict.fromkeys([*(term.weight for term in terms), *(each.input for each in curves)])
        )
        self._weight_rows = np.repeat([self._names.index(term.weight) for term in terms], self.sizes)
        self._curve_rows = np.array([self._names.index(each.input) for each in curves])
        self._low, high, self._last = np.array([(c.low, c.high, c.knots - 1) for c in curves]).T[..., None]
        self._knots_per_unit = self._last / (high - self._low)
        self._knots = np.concatenate([np.arange(float(size)) for size in self.sizes])[:, None]

    def features(self, inputs: Inputs) -> Array:
        """Return φ as ``size x shape``, for inputs that broadcast to a shape. An absent weight is zero.

        A knot's feature is w·max(0, 1 − |x − knot|), with x counted in knots. A curve is flat past its ends.
        """
        given = [inputs.get(name, 0.0) for name in self._names]
        shape = np.broadcast(*given).shape
        table = np.empty((len(given), *shape))
        for row, values in enumerate(given):
            table[row] = values
        table = table.reshape(len(given), -1)
        positions = (table[self._curve_rows] - self._low) * self._knots_per_unit
        features = np.minimum(np.maximum(positions, 0), self._last).repeat(self.sizes, 0)
        features -= self._knots
        np.minimum(np.abs(features, out=features), 1, out=features)
        np.subtract(1, features, out=features)
        features *= table[self._weight_rows]
        return np.asarray(features.reshape(len(features), *shape))


basis_of = lru_cache(Basis)
"""Return the basis of some terms. Cells that are alike share one."""
