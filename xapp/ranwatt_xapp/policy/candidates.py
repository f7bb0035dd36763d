"""Many actions at once."""

from collections.abc import Mapping, Sequence
from functools import reduce
from operator import and_, or_
from typing import Self

import numpy as np
from numpy.typing import NDArray

from ranwatt_common.actions import Action
from ranwatt_xapp.policy.numerics import Array, Mask


class Candidates(dict[str, Array]):
    """Each knob's levels, in arrays of as many axes that broadcast together."""

    @classmethod
    def of(cls, actions: Sequence[Action]) -> Self:
        return cls(zip(actions[0].knobs, np.array([each.levels() for each in actions], float).T, strict=True))

    @classmethod
    def grid(cls, levels: Mapping[str, Array], anchor: Action) -> Self:
        """Return every combination of some knobs' levels, with the other knobs as in ``anchor``."""
        axes = dict(zip(levels, np.meshgrid(*levels.values(), indexing="ij", sparse=True), strict=True))
        return cls({knob: np.array(level, float, ndmin=len(axes)) for knob, level in anchor.items()} | axes)

    @classmethod
    def join(cls, parts: Sequence[Self]) -> Self:
        """Return flat candidates one after another."""
        return cls({knob: np.concatenate([part[knob] for part in parts]) for knob in parts[0]})

    @property
    def shape(self) -> tuple[int, ...]:
        return np.broadcast(*self.values()).shape

    def take(self, flat: NDArray[np.intp]) -> Self:
        """Return the candidates at some flat indices."""
        shape = self.shape
        return type(self)({knob: np.broadcast_to(levels, shape).flat[flat] for knob, levels in self.items()})

    def among(self, actions: Sequence[Action]) -> Mask:
        """Return which candidates are one of some actions."""
        same = (reduce(and_, (self[knob] == level for knob, level in each.items())) for each in actions)
        return np.asarray(reduce(or_, same))

    def action(self, index: int) -> Action:
        """Return one of flat candidates."""
        return Action.of({knob: levels[index] for knob, levels in self.items()})
