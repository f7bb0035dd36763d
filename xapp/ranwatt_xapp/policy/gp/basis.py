"""Computes the features φ of a sum of GP terms, and takes the prior of their coefficients from GPyTorch."""

from collections.abc import Mapping
from functools import lru_cache
from typing import TypeAlias

import numpy as np

from ranwatt_xapp.policy.gp.kernel import Term, TermKernel
from ranwatt_xapp.policy.numerics import Array

Inputs: TypeAlias = Mapping[str, Array | float]


class Basis:
    """A GP in weight space: f(z) = φ(z)ᵀθ, with the prior θ ~ N(``mean``, ``precision``⁻¹) at unit scales."""

    def __init__(self, terms: tuple[Term, ...]) -> None:
        self.terms = terms
        self.sizes = [term.size for term in terms]
        root = TermKernel(terms).root.detach().numpy()
        self.precision: Array = np.linalg.inv(root @ root.T)
        self.mean: Array = np.repeat([term.mean for term in terms], self.sizes)
        self._names = list(
            dict.fromkeys(n for t in terms for n in (t.regressor, t.curve and t.curve.input) if n)
        )
        starts = np.cumsum([0, *self.sizes[:-1]])
        is_curve = np.array([term.size > 1 for term in terms])
        regressor_rows = np.array([self._names.index(term.regressor) for term in terms])
        self._lines = starts[~is_curve], regressor_rows[~is_curve]
        curves = [term.curve for term in terms if term.curve and term.size > 1]
        self._curve_starts, self._curve_regressors = starts[is_curve, None], regressor_rows[is_curve]
        self._curve_inputs = np.array([self._names.index(each.input) for each in curves], np.intp)
        self._low, high, last = np.reshape([(c.low, c.high, c.knots - 1.0) for c in curves], (-1, 3)).T[
            ..., None
        ]
        self._knots_per_unit, self._last = last / (high - self._low), np.nextafter(last, 0)

    def features(self, inputs: Inputs) -> Array:
        """Return φ as ``size x shape``, for inputs that broadcast to a shape. An absent input is zero.

        A knot's feature is w·max(0, 1 − |x − knot|), with x counted in knots. A curve is flat past its ends.
        """
        given = {row: inputs[name] for row, name in enumerate(self._names) if name in inputs}
        shape = np.broadcast(0.0, *given.values()).shape
        table = np.zeros((len(self._names), *shape))
        for row, values in given.items():
            table[row] = values
        table = table.reshape(len(table), -1)
        count = table.shape[1]
        features = np.zeros((len(self.mean), count))
        features[self._lines[0]] = table[self._lines[1]]
        positions = (table[self._curve_inputs] - self._low) * self._knots_per_unit
        positions = np.minimum(np.maximum(positions, 0), self._last)
        knots, regressors = positions.astype(np.intp), table[self._curve_regressors]
        upper, at = regressors * (positions - knots), (knots + self._curve_starts) * count + np.arange(count)
        features.ravel()[at], features.ravel()[at + count] = regressors - upper, upper
        return np.asarray(features.reshape(len(features), *shape))


basis_of = lru_cache(Basis)
"""Returns the :class:`Basis` of some terms from a cache, so that cells with the same knobs share it."""
