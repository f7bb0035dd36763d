"""What control cost a cell's users, in speed, delay and lost connections."""

from dataclasses import dataclass
from typing import Final

import numpy as np

from ranwatt_common.knobs import CLOCKS
from ranwatt_xapp.accounting.history import History
from ranwatt_xapp.accounting.intervals import ConfidenceInterval, sliced_ratio
from ranwatt_xapp.accounting.meter_windows import Mask
from ranwatt_xapp.policy.numerics import Array
from ranwatt_xapp.store.records import Regime

STANDING_PERIODS: Final = 10
STANDING_DELAY_S: Final = 0.05
"""A queue counts as standing if it holds this many seconds of traffic for ten periods in a row."""


@dataclass(frozen=True, slots=True)
class SpeedKept:
    """An estimate of the mean download's speed on a link, as a share of the uncontrolled cell's."""

    mean_share: float
    weakest_share: float | None
    """The weakest UE's speed, as a share of what that UE would get without control."""
    traffic_bits: float
    """The traffic behind the estimate, which is its weight in a mean over cells."""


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


def by_control(history: History) -> Mask:
    """Return the periods whose harm to users counts against control: those under the xApp or the guard.

    The guard steps in when control has done harm, so a loss in its periods is also due to control.
    """
    return history.under(Regime.CONTROLLED) | history.under(Regime.GUARD)


def under_lowered_clock(history: History) -> Mask:
    """Return the periods in which the cell was controlled, and a clock was below its declared baseline."""
    declared = history.setup.uncontrolled.more
    lowered = [
        history.more[clock] < np.fmax(history.baseline(clock), declared.get(clock, np.nan))
        for clock in history.more.keys() & CLOCKS
    ]
    return np.asarray(by_control(history) & np.any(lowered, axis=0))


def speed_kept(history: History, link: str, periods: Mask) -> SpeedKept | None:
    """Return users' speed on a link in some periods, or ``None`` if those had no traffic or no CQI."""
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
    controlled = by_control(history)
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
        for side in (by_control(history), history.at_baseline & ~by_control(history))
    )
    return MeanByControl(controlled, uncontrolled) if controlled or uncontrolled else None
