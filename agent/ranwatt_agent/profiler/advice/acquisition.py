"""Chooses the next allocation to profile, in a search for the smallest one that meets a deadline."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Final

import numpy as np

from ranwatt_agent.bridge.sinkhorn import Array
from ranwatt_agent.bridge.surface import Surface
from ranwatt_agent.profiler.advice.interpolation import dominated

STOP_BELOW: Final = 0.05  #: The search may stop when the smaller allocations' chances sum to less.
_BATCH: Final = 500  # Allocations predicted at once, which bounds the memory.


@dataclass(frozen=True)
class SearchPoint:
    """The result of profiling one allocation during a search."""

    meets: bool
    needs_s: float | None  #: the shortest deadline that its runs prove it to meet, if there is one


def next_allocation(points: Array, outcomes: Mapping[int, SearchPoint], deadline_s: float) -> int | None:
    """Return the row of ``points`` (allocations × resources, smallest first) to profile next, or None.

    The ranges' corners come first. Then kriging of log ``needs_s`` gives each allocation below the best so
    far a chance p of meeting the deadline. A success makes all larger candidates irrelevant, so the next is

        argmax_i  p_i Σ_{j ≥ i} p_j

    The search ends when Σ p is small, and each smaller allocation is dominated by one that missed.
    """
    best = min((row for row, outcome in outcomes.items() if outcome.meets), default=len(points))
    left = np.array([row for row in range(best) if row not in outcomes], dtype=np.intp)
    if not len(left):
        return None
    corners = np.flatnonzero(((points == points.min(axis=0)) | (points == points.max(axis=0))).all(axis=1))
    if unseen := [int(row) for row in corners if row in left]:
        return unseen[0]

    timed = {row: outcome.needs_s for row, outcome in outcomes.items() if outcome.needs_s}
    misses = points[[row for row, outcome in outcomes.items() if not outcome.meets]]
    unproven = left[~dominated(points[left], misses)]
    varied = points[:, np.ptp(points[[*timed, *left]], axis=0) > 0]
    if len(timed) > 1 and np.ptp(varied[list(timed)], axis=0).all():
        surface = Surface(varied[list(timed)], np.log(list(timed.values()))[:, None])
        batches = np.array_split(varied[left], 1 + len(left) // _BATCH)
        chances = np.concatenate(
            [surface.estimate(each).chance_below(np.log(deadline_s)) for each in batches]
        )
        # An allocation whose runs timed out is not in the surface, so rule out those below it here.
        chances[dominated(points[left], points[[row for row in outcomes if row not in timed]])] = 0
        if chances.sum() >= STOP_BELOW:
            return int(left[(chances * chances[::-1].cumsum()[::-1]).argmax()])
        return int(unproven[-1]) if len(unproven) else None
    return int(unproven[len(unproven) // 2]) if len(unproven) else None
