"""A set of candidate actions, as arrays that NumPy can score at once."""

from collections.abc import Sequence
from typing import Self

import numpy as np

from ranwatt_common.actions import Action
from ranwatt_xapp.policy.numerics import Array


class Candidates(dict[str, Array]):
    """For each knob, an array with its level in each candidate action."""

    @classmethod
    def of(cls, actions: Sequence[Action]) -> Self:
        return cls(zip(actions[0].knobs, np.array([each.levels() for each in actions], float).T, strict=True))

    @property
    def shape(self) -> tuple[int, ...]:
        return self["tx_power_db"].shape

    def action(self, index: int) -> Action:
        return Action.of({knob: levels[index] for knob, levels in self.items()})
