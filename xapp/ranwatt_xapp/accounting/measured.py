"""The saving as measured, against the blocks that ran uncontrolled."""

from dataclasses import dataclass
from typing import Final

import numpy as np

from ranwatt_xapp.accounting.history import LINKS, History
from ranwatt_xapp.accounting.readings import Mask
from ranwatt_xapp.policy.numerics import Array
from ranwatt_xapp.store.records import Regime

MIN_GROUPS: Final = 5


@dataclass(frozen=True, slots=True)
class Comparison:
    """For each group of blocks, a rate summed over its controlled time: as it was, and without control."""

    controlled: Array
    uncontrolled: Array
    duration_s: Array
    periods: int
    """The controlled periods in these groups."""


def compare(history: History, rate: Array, controlled: Mask, *, at_equal_load: bool) -> Comparison | None:
    """Compare a rate, such as watts, in the groups that have it from both sides. ``None``: too few have.

    One block of each group was drawn at random, so its mean rate u estimates what the others would have had.
    With ``at_equal_load`` that becomes

        u + b · (d_controlled − d_uncontrolled)

    for the links' mean arrivals d. The slope b is fitted to the other groups' uncontrolled blocks. As the
    draw is blind to the load, a wrong slope only widens the interval.

    :param controlled: the periods to hold against the uncontrolled ones.
    """
    in_trial = ~np.isnan(history["trial_group"])
    _, group = np.unique(history["trial_group"][in_trial], return_inverse=True)
    controlled, rate = controlled[in_trial], rate[in_trial]
    uncontrolled = history.under(Regime.UNCONTROLLED)[in_trial]
    duration_s, known = history.duration_s[in_trial], ~np.isnan(rate)

    def total(values: Array | float, periods: Mask) -> Array:
        return np.bincount(group, np.where(periods, values * duration_s, 0.0)).astype(np.float64)

    both = (total(1.0, controlled & known) > 0) & (total(1.0, uncontrolled & known) > 0)
    if both.sum() < MIN_GROUPS:
        return None

    def mean(values: Array, side: Mask) -> Array:
        return total(values, side & known)[both] / total(1.0, side & known)[both]

    without_control = mean(rate, uncontrolled)
    if at_equal_load:
        inputs = [
            np.ones(len(rate)),
            *(_centred(history[f"{link}_arrivals_bps"][in_trial]) for link in LINKS),
        ]
        products = np.array([[mean(x * y, uncontrolled) for x in inputs] for y in (*inputs, rate)]).T
        others = products.sum(0) - products  # By group, the normal equations [XᵀX | Xᵀy] without it.
        slopes = np.einsum("gij,gj->ig", np.linalg.pinv(others[..., :-1], rcond=1e-9), others[..., -1])
        without_control += np.sum(slopes * [mean(x, controlled) - mean(x, uncontrolled) for x in inputs], 0)
    controlled_s = total(1.0, controlled)[both]
    periods = int(np.sum(controlled & both[group]))
    return Comparison(
        controlled_s * mean(rate, controlled), controlled_s * without_control, controlled_s, periods
    )


def _centred(values: Array) -> Array:
    """Return each value's relative distance from the mean, and 0 where it is unknown."""
    return np.nan_to_num(values / np.nanmean(values) - 1) if np.nansum(values) else np.zeros(len(values))
