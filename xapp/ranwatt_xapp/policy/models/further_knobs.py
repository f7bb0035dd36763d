"""Knobs beyond the five, of which nothing is assumed but that neighbouring levels act alike."""

from collections.abc import Container

import numpy as np

from ranwatt_common.actions import ActionSpace
from ranwatt_common.knobs import CLOCKS
from ranwatt_xapp.policy.gp import Curve, Inputs, Term
from ranwatt_xapp.policy.numerics import Array


class FurtherKnobs:
    """Each enters a model as a curve over the rank of its level, from 0 to 1."""

    def __init__(self, space: ActionSpace, *, clocks: bool) -> None:
        """:param clocks: whether the host's clocks count. Within the deadline they leave the radio alone."""
        more = {k: v for k, v in space.more.items() if len(v) > 1 and (clocks or k not in CLOCKS)}
        self._ranks = {knob: (levels, np.linspace(0, 1, len(levels))) for knob, levels in more.items()}
        self.names = tuple(more)

    def terms(self, weight: str, std: float) -> tuple[Term, ...]:
        curves = (Curve(f"rank of {knob}", 0, 1, len(levels)) for knob, (levels, _) in self._ranks.items())
        return tuple(Term(weight, std, curve=curve) for curve in curves)

    def slopes(self, knobs: Container[str], mean: float, std: float) -> tuple[Term, ...]:
        """Return a straight line over each of some knobs, whose direction is known."""
        return tuple(Term(f"rank of {knob}", std, mean) for knob in self.names if knob in knobs)

    def inputs(self, levels: Inputs) -> dict[str, Array | float]:
        return {f"rank of {knob}": np.interp(levels[knob], *ranks) for knob, ranks in self._ranks.items()}
