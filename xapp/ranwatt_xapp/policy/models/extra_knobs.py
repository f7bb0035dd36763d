"""The GP terms for knobs other than TX power, MCS and airtime: the host's clocks, and users' own knobs."""

from collections.abc import Container

import numpy as np

from ranwatt_common.actions import ActionSpace
from ranwatt_common.knobs import CLOCKS
from ranwatt_xapp.policy.gp import Curve, Inputs, Term
from ranwatt_xapp.policy.numerics import Array


class ExtraKnobs:
    """Gives a model each extra knob's level as an index into the knob's levels, scaled from 0 to 1.

    :param clocks: whether the host's clocks are included. They change the power, but not a link's rate.
    """

    def __init__(self, space: ActionSpace, *, clocks: bool) -> None:
        more = {k: v for k, v in space.more.items() if len(v) > 1 and (clocks or k not in CLOCKS)}
        self._ranks = {knob: (levels, np.linspace(0, 1, len(levels))) for knob, levels in more.items()}
        self.names = tuple(more)

    def curves(self, regressor: str, std: float) -> tuple[Term, ...]:
        """Return for each knob a GP term: a smooth curve over the index of its level, times ``regressor``.

        The name in ``regressor`` may contain ``{knob}``.
        """
        return tuple(
            Term(regressor.format(knob=knob), std, curve=Curve(f"rank of {knob}", 0, 1, len(levels)))
            for knob, (levels, _) in self._ranks.items()
        )

    def slopes(self, knobs: Container[str], mean: float, std: float) -> tuple[Term, ...]:
        """Return for each of ``knobs`` a GP term that is linear in the index of the knob's level.

        ``mean`` and ``std`` give the prior on the term's slope.
        """
        return tuple(Term(f"rank of {knob}", std, mean) for knob in self.names if knob in knobs)

    def inputs(self, levels: Inputs) -> dict[str, Array | float]:
        return {f"rank of {knob}": np.interp(levels[knob], *ranks) for knob, ranks in self._ranks.items()}
