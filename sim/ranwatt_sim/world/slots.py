"""How long a host takes over a period's slots, and which of them are late.

A slot is empty, or full up to the airtime cap on one link or on both. Each kind has a median time m, and

    P(time > t) = 1 / (1 + (t / m)^α)

So the slowest of n slots, and the number that are late, are drawn without drawing each slot.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Final, Self

import numpy as np

from ranwatt_common.actions import Action
from ranwatt_common.messages import Link, Processing
from ranwatt_common.radio.carrier import Carrier
from ranwatt_sim.world.base import Floats
from ranwatt_sim.world.host import EMPTY_SLOT_US, FULL_US, TAIL_SHAPE, HostModel, work_share

SLOTS: Final = Carrier.lte().slots_per_s
"""In a period of one second."""
SAFE_LATE_SHARE: Final = 0.001
"""Safe clocks make a slot late in at most this share of the periods."""


@dataclass(frozen=True, slots=True)
class Interference:
    """What delays a host's slots, whatever its clocks. Each array has a row per period."""

    misses: Floats
    """The stack's cache misses, as a multiple of the usual."""
    tail_shape: Floats
    stalled_slots: Floats
    """Those that a stall of the whole host makes late, as a firmware interrupt does."""
    draws: Floats
    """Even from 0 to 1: for the slowest slot of each of the four kinds, and for the length of a stall."""

    @classmethod
    def none(cls, periods: int, rng: np.random.Generator) -> Self:
        """Return a host that has its cache to itself, and never stalls."""
        return cls(
            np.ones(periods), np.full(periods, TAIL_SHAPE), np.zeros(periods), rng.random((periods, 5))
        )


@dataclass(frozen=True, slots=True)
class Slots:
    """What really became of a period's slots."""

    processing: Processing
    made_late: int
    """Of the late slots, those that would have been in time at the top clocks. The rest are the host's."""
    work: tuple[tuple[int, float], ...]
    """For each kind of slot, how many there were, and their median in µs as timed."""


def slot_work(action: Action, links: Sequence[Link]) -> tuple[tuple[int, float], ...]:
    """Return :attr:`Slots.work`. A link with data fills its slots, and the two are busy independently."""
    busy, work_us = [], []
    for index, (link, cap) in enumerate(zip(links, (action.dl_airtime, action.ul_airtime), strict=True)):
        busy.append(min(math.ceil(SLOTS * (link.airtime_used or 0.0) / cap), SLOTS))
        work_us.append(FULL_US[index] * cap * work_share(index, link.mcs_used or 0.0))
    both = round(busy[0] * busy[1] / SLOTS)
    return (
        (SLOTS - sum(busy) + both, EMPTY_SLOT_US),
        (busy[0] - both, EMPTY_SLOT_US + work_us[0]),
        (busy[1] - both, EMPTY_SLOT_US + work_us[1]),
        (both, EMPTY_SLOT_US + sum(work_us)),
    )


def time_slots(host: HostModel, now: Interference, period: int, work: tuple[tuple[int, float], ...]) -> Slots:
    """Time a period's slots. The same draws at the top clocks tell which are late for the clocks' sake."""
    misses, shape, stalled = (float(each[period]) for each in (now.misses, now.tail_shape, now.stalled_slots))
    *draws, stall = now.draws[period].tolist()
    # The slowest of n slots has the quantile U^(1/n).
    kinds = [(n, us, draw ** (1 / n)) for (n, us), draw in zip(work, draws, strict=True) if n]

    def late(share_per_us: float) -> int:
        """Count the slowest of each kind if it is late, and as many of the rest as are then expected."""
        in_time = [1 / (1 + (us * share_per_us) ** shape) for _, us, _ in kinds]
        return sum(
            1 + round((n - 1) * (1 - ok / slowest))
            for (n, _, slowest), ok in zip(kinds, in_time, strict=True)
            if slowest > ok
        )

    share_per_us = host.slowdown(misses) / host.deadline_us
    peak = share_per_us * max(us * (slowest / (1 - slowest)) ** (1 / shape) for _, us, slowest in kinds)
    mean = share_per_us * sum(n * us for n, us in work) / SLOTS / float(np.sinc(1 / shape))
    if stalled:
        peak, mean = max(peak, mean + 1 + stall), mean + stalled * (1 + stall) / SLOTS
    own, slow = late(host.uncapped.slowdown(misses) / host.deadline_us), late(share_per_us)
    return Slots(Processing(peak, mean, min(slow + int(stalled), SLOTS)), slow - own, work)


def chance_made_late(host: HostModel, now: Interference, work: Floats) -> Floats:
    """Return by period the chance that the clocks make a slot late, for ``work`` of periods × kinds × 2."""
    periods = np.arange(len(work)) % len(now.misses)

    def all_in_time(at: HostModel) -> Floats:
        share = work[..., 1] * at.slowdown(now.misses[periods, None]) / at.deadline_us
        return np.asarray(np.exp(-(work[..., 0] * np.log1p(share ** now.tail_shape[periods, None])).sum(1)))

    return 1 - all_in_time(host) / all_in_time(host.uncapped)
