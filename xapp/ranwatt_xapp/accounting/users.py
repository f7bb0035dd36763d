"""What control cost a cell's users."""

from dataclasses import dataclass

import numpy as np

from ranwatt_common.speed import Speeds
from ranwatt_xapp.accounting.history import History
from ranwatt_xapp.accounting.intervals import Interval, sliced_ratio
from ranwatt_xapp.accounting.readings import Mask
from ranwatt_xapp.policy.numerics import Array
from ranwatt_xapp.store.records import Regime


@dataclass(frozen=True, slots=True)
class SpeedKept:
    """An estimate of the mean download's speed on a link, as a share of the uncontrolled cell's."""

    mean_share: float
    weakest_share: float | None
    """Of the weakest UE."""
    traffic_bits: float
    """Its weight among other cells'."""


@dataclass(frozen=True, slots=True)
class Observed:
    """The mean of a measurement, by traffic carried: under control, and without it."""

    controlled: Interval | None
    uncontrolled: Interval | None


def by_control(history: History) -> Mask:
    """The guard steps in when control has done harm, so what is lost under it is control's doing."""
    return history.under(Regime.CONTROLLED) | history.under(Regime.GUARD)


def speeds(history: History, link: str) -> Speeds:
    return Speeds.estimate(history.setup, link, history.columns, history.more)


def speed_kept(history: History, link: str, periods: Mask) -> SpeedKept | None:
    """Return the speed kept over some periods, or ``None`` if they had no traffic or no CQI."""
    each = speeds(history, link)
    bits = np.where(periods, each.load_bps * history.duration_s, 0.0)

    def share(speed_bps: Array, uncontrolled_bps: Array) -> float | None:
        known = ~np.isnan(bits + speed_bps + uncontrolled_bps)
        whole = float(bits[known] @ uncontrolled_bps[known])
        return float(bits[known] @ speed_bps[known]) / whole if whole else None

    if (mean := share(each.mean_bps, each.uncontrolled_mean_bps)) is None:
        return None
    return SpeedKept(mean, share(each.weakest_bps, each.uncontrolled_weakest_bps), float(np.nansum(bits)))


def observed(history: History, link: str, name: str) -> Observed | None:
    """Return the means of a link's measurement, or ``None`` if the stack does not give it."""
    values = history[f"{link}_{name}"]
    bits = history.throughput_bps(link) * history.duration_s
    controlled, uncontrolled = (
        sliced_ratio((values * bits)[side], bits[side])
        for side in (by_control(history), history.at_baseline & ~by_control(history))
    )
    return Observed(controlled, uncontrolled) if controlled or uncontrolled else None
