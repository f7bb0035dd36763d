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
        """Convert actions from level indices to the knobs' values, with a row for each action."""
        return np.column_stack([self._levels[knob][rows[:, at]] for knob, at in enumerate(self._columns)])

    def action(self, row: Indices) -> Action:
        return Action.of(dict(zip(self._space.knobs, self.levels(row[None])[0].tolist(), strict=True)))

    def rows(self, actions: Iterable[Action]) -> Indices:
        """Return, for each action, a row with the index of each knob's nearest level."""
        wanted = np.array([[action[knob] for knob in self._free] for action in actions])
        columns = zip(wanted.reshape(-1, len(self.shape)).T, self._space.free.values(), strict=True)
        return np.column_stack([np.abs(column[:, None] - levels).argmin(1) for column, levels in columns])

    def sample(self, rng: np.random.Generator) -> Indices:
        """Return the level indices of every action, or of a uniform sample if there are too many actions."""
        if self._space.size <= MAX_EXHAUSTIVE:
            return np.indices(self.shape).reshape(len(self.shape), -1).T
        return rng.integers(self.shape, size=(_SAMPLES, len(self.shape)))

    def maximise(self, score: Callable[[Indices], Array], starts: Indices) -> tuple[Indices, float]:
        """Return the highest-scoring action found, as a row of level indices, and that action's score.

        A small action space is scored whole. In a large one, the corners are scored too, because a GP is
        least sure there. The best few actions are then improved by hill climbing, one knob at a time.

        :param starts: the actions to score first, which must include those that :meth:`sample` returned.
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
