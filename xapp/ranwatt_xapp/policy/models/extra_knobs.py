"""The GP terms for knobs other than TX power, MCS and airtime: the host's clocks, and users' own knobs."""

from collections.abc import Mapping

import numpy as np

from ranwatt_xapp.policy.gp import Curve, Inputs, Term
from ranwatt_xapp.policy.numerics import Array


class ExtraKnobs:
    """Gives a model each extra knob's level as an index into the knob's levels, scaled from 0 to 1.

    :param levels: the levels of each knob. A knob with one level is left out.
    :param owner: is appended to the names of the GP's inputs, to tell one cell's knobs from another's.
    """

    def __init__(self, levels: Mapping[str, tuple[float, ...]], owner: str = "") -> None:
        self.names = tuple(knob for knob, each in levels.items() if len(each) > 1)
        self._ranks = {k: (levels[k], np.linspace(0, 1, len(levels[k]))) for k in self.names}
        self._input_names = {knob: f"rank of {knob}{owner}" for knob in self.names}

    def curves(self, regressor: str, std: float) -> tuple[Term, ...]:
        """Return for each knob a GP term: a smooth curve over the index of its level, times ``regressor``.

        The name in ``regressor`` may contain ``{knob}``.
        """
        return tuple(
            Term(regressor.format(knob=knob), std, curve=Curve(self._input_names[knob], 0, 1, len(levels)))
            for knob, (levels, _) in self._ranks.items()
        )

    def slopes(self, mean: float, std: float) -> tuple[Term, ...]:
        """Return for each knob a GP term that is linear in the index of the knob's level.

        ``mean`` and ``std`` give the prior on the term's slope.
        """
        return tuple(Term(name, std, mean) for name in self._input_names.values())

    def inputs(self, levels: Inputs) -> dict[str, Array | float]:
        return {self._input_names[k]: np.interp(levels[k], *ranks) for k, ranks in self._ranks.items()}
