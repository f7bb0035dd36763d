"""Which allocation to profile next, on the way to the smallest that meets a deadline."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Final

import numpy as np
from numpy.typing import NDArray

from ranwatt_agent.bridge.sinkhorn import Array
from ranwatt_agent.bridge.surface import Surface

STOP_BELOW: Final = 0.05  #: The search goes on while the smaller allocations' chances add up to this.
_BATCH: Final = 500  # Allocations predicted at once, which bounds the memory.


@dataclass(frozen=True)
class SearchPoint:
    """What an allocation's runs showed."""

    meets: bool
    needs_s: float | None  #: the tightest deadline that they would have been shown to meet, if any


def next_allocation(points: Array, outcomes: Mapping[int, SearchPoint], deadline_s: float) -> int | None:
    """Return a row of ``points``, which is allocations × resources, smallest first. None ends the search.

    The corners come first. Then a `Surface` of log ``needs_s`` gives each allocation that is smaller than
    the best so far its chance p of meeting the deadline, and the next is the one that expects to settle the
    most, since every hopeful one above it no longer matters if it meets:

        argmax_i  p_i Σ_{j ≥ i} p_j

    It ends when no smaller allocation is likely, and each has no more of any resource than a measured miss.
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
    unproven = left[~_within(points[left], misses)]
    varied = points[:, np.ptp(points[[*timed, *left]], axis=0) > 0]
    if len(timed) > 1 and np.ptp(varied[list(timed)], axis=0).all():
        surface = Surface(varied[list(timed)], np.log(list(timed.values()))[:, None])
        batches = np.array_split(varied[left], 1 + len(left) // _BATCH)
        chances = np.concatenate(
            [surface.estimate(each).chance_below(np.log(deadline_s)) for each in batches]
        )
        # Below an allocation whose runs never ended, the surface knows nothing of how slow it is.
        chances[_within(points[left], points[[row for row in outcomes if row not in timed]])] = 0
        if chances.sum() >= STOP_BELOW:
            return int(left[(chances * chances[::-1].cumsum()[::-1]).argmax()])
        return int(unproven[-1]) if len(unproven) else None
    return int(unproven[len(unproven) // 2]) if len(unproven) else None


def _within(points: Array, others: Array) -> NDArray[np.bool_]:
    """Tell which points have no more of any resource than one of the others."""
    return np.asarray(np.any((points[:, None] <= others).all(axis=2), axis=1))
