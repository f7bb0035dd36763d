"""How long a simulated host takes to process a period's slots, and how many miss their deadline.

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
"""The number of slots in a period, which lasts one second."""
SAFE_LATE_SHARE: Final = 0.001
"""Clocks count as safe if they make a slot late in at most this share of the periods."""


@dataclass(frozen=True, slots=True)
class Interference:
    """What delays a host's slots, whatever its clocks. Each array has a row per period."""

    misses: Floats
    """The stack's cache misses, as a multiple of those with the cache to itself."""
    tail_shape: Floats
    stalled_slots: Floats
    """The number of slots made late by a stall of the whole host, such as a firmware interrupt."""
    draws: Floats
    """Five uniform draws from 0 to 1: one for each kind of slot's slowest, and one for a stall's length."""

    @classmethod
    def none(cls, periods: int, rng: np.random.Generator) -> Self:
        """Return the interference on a host that has its cache to itself and never stalls."""
        return cls(
            np.ones(periods), np.full(periods, TAIL_SHAPE), np.zeros(periods), rng.random((periods, 5))
        )


@dataclass(frozen=True, slots=True)
class Slots:
    """The true timing of one period's slots."""

    processing: Processing
    made_late: int
    """The number of late slots that would have been in time at the top clocks."""
    work: tuple[tuple[int, float], ...]
    """For empty, downlink, uplink and two-way slots: their count, and median µs at the reference clock."""


def slot_work(action: Action, links: Sequence[Link]) -> tuple[tuple[int, float], ...]:
    """Return a period's :attr:`Slots.work`. Each link fills the slots it uses, which it picks at random."""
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
    """Draw a period's slot times, and count the late slots at the host's clocks and at its top clocks."""
    misses, shape, stalled = (float(each[period]) for each in (now.misses, now.tail_shape, now.stalled_slots))
    *draws, stall = now.draws[period].tolist()
    # The slowest of n slots has the quantile U^(1/n).
    kinds = [(n, us, draw ** (1 / n)) for (n, us), draw in zip(work, draws, strict=True) if n]

    def late(share_per_us: float) -> int:
        """Count late slots: each kind's slowest if it is late, plus the number then expected of the rest."""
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
    """Return each period's chance that the clock caps make a slot late, given its :attr:`Slots.work`."""
    periods = np.arange(len(work)) % len(now.misses)

    def all_in_time(at: HostModel) -> Floats:
        share = work[..., 1] * at.slowdown(now.misses[periods, None]) / at.deadline_us
        return np.asarray(np.exp(-(work[..., 0] * np.log1p(share ** now.tail_shape[periods, None])).sum(1)))

    return 1 - all_in_time(host) / all_in_time(host.uncapped)
