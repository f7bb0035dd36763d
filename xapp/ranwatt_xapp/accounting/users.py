"""What control cost a cell's users, in delay and lost connections."""

from dataclasses import dataclass
from typing import Final

import numpy as np

from ranwatt_xapp.accounting.history import History
from ranwatt_xapp.accounting.intervals import ConfidenceInterval, sliced_ratio
from ranwatt_xapp.accounting.meter_windows import Mask
from ranwatt_xapp.policy.numerics import Array

STANDING_PERIODS: Final = 10
STANDING_DELAY_S: Final = 0.05
"""A queue counts as standing if it holds this many seconds of traffic for ten periods in a row."""


@dataclass(frozen=True, slots=True)
class MeanByControl:
    """The traffic-weighted mean of a measurement, such as delay: under control, and at the baseline."""

    controlled: ConfidenceInterval | None
    uncontrolled: ConfidenceInterval | None


@dataclass(frozen=True, slots=True)
class StandingQueue:
    """A queue that did not drain. Its link was full, and may have dropped traffic."""

    periods: int
    delay_ms: float
    """The mean backlog over the mean throughput, which by Little's law is a packet's time in the queue."""


@dataclass(frozen=True, slots=True)
class CountByControl:
    """The sum of a count, such as of lost UEs: under control, and in all other periods."""

    controlled: int
    uncontrolled: int


def standing_queue(history: History, link: str, periods: Mask, *, now: bool = False) -> StandingQueue | None:
    """Return for how many of ``periods`` a link's queue failed to drain, or ``None`` if it always drained.

    :param now: count only a queue that is still there in the last period.
    """
    backlog_bits, carried_bps = history[f"{link}_backlog_bits"], history.throughput_bps(link)
    queued = (backlog_bits > STANDING_DELAY_S * carried_bps) & (carried_bps > 0)
    run = np.cumsum(~queued)  # Consecutive periods with a queue share a number.
    stands = periods & queued & (np.bincount(run, queued)[run] >= STANDING_PERIODS)
    if now:
        stands &= run == run[-1]
    if not stands.any():
        return None
    return StandingQueue(
        int(stands.sum()), float(1000 * backlog_bits[stands].sum() / carried_bps[stands].sum())
    )


def counted(history: History, column: str, periods: Mask | bool = True) -> CountByControl | None:
    """Return a column's sum with and without control, or ``None`` if no Report in ``periods`` gave it."""
    counts = np.where(periods, history[column], np.nan)
    if np.isnan(counts).all():
        return None
    controlled = history.by_control
    return CountByControl(int(np.nansum(counts[controlled])), int(np.nansum(counts[~controlled])))


def queueing_delay_ms(history: History, link: str) -> Array:
    """Return each period's backlog over its throughput: by Little's law, a packet's time in the queue."""
    carried_bps = history.throughput_bps(link)
    return 1000 * history[f"{link}_backlog_bits"] / np.where(carried_bps > 0, carried_bps, np.nan)


def observed(history: History, link: str, values: Array) -> MeanByControl | None:
    """Return the mean of a link's measurement with and without control, or ``None`` if it is unknown."""
    bits = history.throughput_bps(link) * history.duration_s
    controlled, uncontrolled = (
        sliced_ratio((values * bits)[side], bits[side])
        for side in (history.by_control, history.at_baseline & ~history.by_control)
    )
    return MeanByControl(controlled, uncontrolled) if controlled or uncontrolled else None
