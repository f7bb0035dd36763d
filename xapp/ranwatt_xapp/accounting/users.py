"""What control cost a cell's users."""

from dataclasses import dataclass
from typing import Final

import numpy as np

from ranwatt_xapp.accounting.history import History
from ranwatt_xapp.accounting.intervals import ConfidenceInterval, sliced_ratio
from ranwatt_xapp.accounting.readings import Mask
from ranwatt_xapp.policy.numerics import Array
from ranwatt_xapp.store.records import Regime

STANDING_PERIODS: Final = 10
STANDING_DELAY_S: Final = 0.05
"""A queue stands if it holds this much traffic at the end of :data:`STANDING_PERIODS` periods in a row."""


@dataclass(frozen=True, slots=True)
class SpeedKept:
    """An estimate of the mean download's speed on a link, as a share of the uncontrolled cell's."""

    mean_share: float
    weakest_share: float | None
    """Of the weakest UE."""
    traffic_bits: float
    """Its weight among other cells'."""


@dataclass(frozen=True, slots=True)
class MeanByControl:
    """The mean of a measurement, by traffic carried: under control, and without it."""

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


def by_control(history: History) -> Mask:
    """The guard steps in when control has done harm, so what is lost under it is control's doing."""
    return history.under(Regime.CONTROLLED) | history.under(Regime.GUARD)


def speed_kept(history: History, link: str, periods: Mask) -> SpeedKept | None:
    """Return the speed kept over some periods, or ``None`` if they had no traffic or no CQI."""
    each = history.speeds[link]
    bits = np.where(periods, each.load_bps * history.duration_s, 0.0)

    def share(speed_bps: Array, uncontrolled_bps: Array) -> float | None:
        known = ~np.isnan(bits + speed_bps + uncontrolled_bps)
        whole = float(bits[known] @ uncontrolled_bps[known])
        return float(bits[known] @ speed_bps[known]) / whole if whole else None

    if (mean := share(each.mean_bps, each.uncontrolled_mean_bps)) is None:
        return None
    return SpeedKept(mean, share(each.weakest_bps, each.uncontrolled_weakest_bps), float(np.nansum(bits)))


def standing_queue(history: History, link: str, periods: Mask, *, now: bool = False) -> StandingQueue | None:
    """Return how long a link's queue stood within some periods, or ``None`` if it never did.

    :param now: count only the queue that still stands in the last period.
    """
    backlog_bits, carried_bps = history[f"{link}_backlog_bits"], history.throughput_bps(link)
    queued = (backlog_bits > STANDING_DELAY_S * carried_bps) & (carried_bps > 0)
    run = np.cumsum(~queued)  # Periods that are queued one after another share a number.
    stands = periods & queued & (np.bincount(run, queued)[run] >= STANDING_PERIODS)
    if now:
        stands &= run == run[-1]
    if not stands.any():
        return None
    return StandingQueue(
        int(stands.sum()), float(1000 * backlog_bits[stands].sum() / carried_bps[stands].sum())
    )


def counted(history: History, column: str, periods: Mask | bool = True) -> CountByControl | None:
    """Return the sum of a count over some periods, or ``None`` if the node gave it in none of them."""
    counts = np.where(periods, history[column], np.nan)
    if np.isnan(counts).all():
        return None
    return CountByControl(
        *(int(np.nansum(counts[side])) for side in (by_control(history), ~by_control(history)))
    )


def queueing_delay_ms(history: History, link: str) -> Array:
    """Return each period's backlog over its throughput: by Little's law, a packet's time in the queue."""
    carried_bps = history.throughput_bps(link)
    return 1000 * history[f"{link}_backlog_bits"] / np.where(carried_bps > 0, carried_bps, np.nan)


def observed(history: History, link: str, values: Array) -> MeanByControl | None:
    """Return the means of one of a link's measurements, or ``None`` if the stack does not give it."""
    bits = history.throughput_bps(link) * history.duration_s
    controlled, uncontrolled = (
        sliced_ratio((values * bits)[side], bits[side])
        for side in (by_control(history), history.at_baseline & ~by_control(history))
    )
    return MeanByControl(controlled, uncontrolled) if controlled or uncontrolled else None
