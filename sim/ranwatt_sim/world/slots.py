"""How long a simulated host takes to process a period's slots, and how many miss their deadline.

The stack sorts the slots into kinds, such as empty and full. Each kind has a median time m, and

    P(time > t) = 1 / (1 + (t / m)^α)

So the slowest of n slots, and the number that are late, are drawn without drawing each slot.
"""

from dataclasses import dataclass
from typing import Final, NamedTuple, Self

import numpy as np

from ranwatt_common.messages import Processing
from ranwatt_sim.world.base import Floats
from ranwatt_sim.world.host import TAIL_SHAPE, HostModel
from ranwatt_sim.world.stacks import Work

MAX_KINDS: Final = 14
"""The most kinds of slot in a period, which is enough for a gNB with six UEs."""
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
    stall_draws: Floats
    """A uniform draw from 0 to 1 for a stall's length. ``draws`` has one for each kind of slot's slowest."""
    draws: Floats

    @classmethod
    def none(cls, periods: int, rng: np.random.Generator) -> Self:
        """Return the interference on a host that has its cache to itself and never stalls."""
        draws = np.hstack([rng.random((periods, 5)) for _ in range(MAX_KINDS // 5 + 1)])
        calm = np.ones(periods), np.full(periods, TAIL_SHAPE), np.zeros(periods)
        return cls(*calm, draws[:, 4], np.delete(draws, 4, axis=1))


class Latency(NamedTuple):
    """The mean and the longest processing time of those of a period's slots that have one deadline."""

    mean_us: float
    peak_us: float


@dataclass(frozen=True, slots=True)
class Slots:
    """The true timing of one period's slots."""

    processing: Processing
    made_late: int
    """The number of late slots that would have been in time at the top clocks."""
    work: Work
    latencies: dict[float, Latency]
    """The slots' processing times by their deadline in µs, without any stall."""


def time_slots(host: HostModel, now: Interference, period: int, work: Work) -> Slots:
    """Draw a period's slot times, and count the late slots at the host's clocks and at its top clocks."""
    misses, shape, stalled = (float(each[period]) for each in (now.misses, now.tail_shape, now.stalled_slots))
    draws, stall = now.draws[period, : len(work)].tolist(), float(now.stall_draws[period])
    # The slowest of n slots has the quantile U^(1/n).
    kinds = [(kind, draw ** (1 / kind.slots)) for kind, draw in zip(work, draws, strict=True) if kind.slots]

    def late(slowdown: float) -> int:
        """Count late slots: each kind's slowest if it is late, plus the number then expected of the rest."""
        in_time = [1 / (1 + (slowdown * kind.median_us / kind.deadline_us) ** shape) for kind, _ in kinds]
        return sum(
            1 + round((kind.slots - 1) * (1 - ok / slowest))
            for (kind, slowest), ok in zip(kinds, in_time, strict=True)
            if slowest > ok
        )

    def latency(deadline_us: float) -> Latency:
        alike = [(n, us, slowest) for (n, us, own_us), slowest in kinds if own_us == deadline_us]
        median_us = sum(n * us for n, us, _ in alike) / sum(n for n, _, _ in alike)
        peak_us = max(us * (slowest / (1 - slowest)) ** (1 / shape) for _, us, slowest in alike)
        return Latency(slowdown * median_us / float(np.sinc(1 / shape)), slowdown * peak_us)

    slowdown, slots = host.slowdown(misses), sum(kind.slots for kind in work)
    latencies = {us: latency(us) for us in {kind.deadline_us for kind, _ in kinds}}
    mean = latencies[host.deadline_us].mean_us / host.deadline_us  # A gNB's node leaves the uplink out of it.
    peak = max(each.peak_us / deadline_us for deadline_us, each in latencies.items())
    if stalled:
        peak, mean = max(peak, mean + 1 + stall), mean + stalled * (1 + stall) / slots
    own, slow = late(host.uncapped.slowdown(misses)), late(slowdown)
    return Slots(Processing(peak, mean, min(slow + int(stalled), slots)), slow - own, work, latencies)


def chance_made_late(host: HostModel, now: Interference, work: Floats) -> Floats:
    """Return each period's chance that the clock caps make a slot late, given its :attr:`Slots.work`."""
    periods = np.arange(len(work)) % len(now.misses)
    slots, median_us, deadline_us = np.moveaxis(work, -1, 0)

    def log_all_in_time(at: HostModel) -> Floats:
        share = median_us * at.slowdown(now.misses[periods, None]) / deadline_us
        return np.asarray(-(slots * np.log1p(share ** now.tail_shape[periods, None])).sum(axis=1))

    return -np.expm1(log_all_in_time(host) - log_all_in_time(host.uncapped))
