"""Finds the best action of a grid that may be too large to score whole."""

from collections.abc import Callable, Iterable
from typing import Final, TypeAlias

import numpy as np
from numpy.typing import NDArray

from ranwatt_common.actions import Action, ActionSpace
from ranwatt_xapp.policy.numerics import Array

Indices: TypeAlias = NDArray[np.intp]

MAX_EXHAUSTIVE: Final = 2048
_SAMPLES: Final = 512
_CLIMBS: Final = 4
_MAX_STEPS: Final = 6


class IndexGrid:
    """An action space as rows of level indices, with one column per independent knob."""

    def __init__(self, space: ActionSpace) -> None:
        self._space = space
        self._levels = [np.array(levels, dtype=np.float64) for levels in space.levels()]
        self._free = list(space.free)
        self._columns = [self._free.index(space.tied.get(knob, knob)) for knob in space.knobs]
        self.shape = tuple(map(len, space.free.values()))

    def levels(self, rows: Indices) -> Array:
        """Return the levels of some rows, with a column for each knob."""
        return np.column_stack([self._levels[knob][rows[:, at]] for knob, at in enumerate(self._columns)])

    def action(self, row: Indices) -> Action:
        return Action.of(dict(zip(self._space.knobs, self.levels(row[None])[0].tolist(), strict=True)))

    def rows(self, actions: Iterable[Action]) -> Indices:
        """Return the rows nearest to some actions."""
        wanted = np.array([[action[knob] for knob in self._free] for action in actions])
        columns = zip(wanted.reshape(-1, len(self.shape)).T, self._space.free.values(), strict=True)
        return np.column_stack([np.abs(column[:, None] - levels).argmin(1) for column, levels in columns])

    def sample(self, rng: np.random.Generator) -> Indices:
        """Return every row of a small grid, or a uniform sample of a large one."""
        if self._space.size <= MAX_EXHAUSTIVE:
            return np.indices(self.shape).reshape(len(self.shape), -1).T
        return rng.integers(self.shape, size=(_SAMPLES, len(self.shape)))

    def maximise(self, score: Callable[[Indices], Array], starts: Indices) -> tuple[Indices, float]:
        """Return the best row found and its score, given ``starts`` that include :meth:`sample`.

        On a small grid that is exact. On a large one the corners, where a GP is least sure, are scored too,
        and the best few rows then climb: each moves to the best row that differs from it in one knob.
        """
        if self._space.size <= MAX_EXHAUSTIVE:
            scores = score(starts)
            return starts[scores.argmax()], float(scores.max())
        knobs = len(self.shape)
        corners = np.indices((2,) * knobs).reshape(knobs, -1).T * (np.array(self.shape) - 1)
        starts = np.unique(np.vstack([starts, corners]), axis=0)
        scores = score(starts)
        leaders = np.argsort(-scores)[:_CLIMBS]
        rows, scores = starts[leaders], scores[leaders]

        moved_knob = np.repeat(np.arange(knobs), self.shape)
        moved_to = np.concatenate([np.arange(size) for size in self.shape])
        climbing = np.arange(len(rows))
        for _ in range(_MAX_STEPS):
            neighbours = np.repeat(rows[climbing, None], len(moved_to), axis=1)
            neighbours[:, np.arange(len(moved_to)), moved_knob] = moved_to
            offers = score(neighbours.reshape(-1, knobs)).reshape(len(climbing), -1)
            better = offers.max(1) > scores[climbing] + 1e-12
            climbing = climbing[better]
            if not len(climbing):
                break
            rows[climbing] = neighbours[better, offers[better].argmax(1)]
            scores[climbing] = offers[better].max(1)
        return rows[scores.argmax()], float(scores.max())
