"""Measures the saving by a randomised trial, which compares controlled periods with uncontrolled ones.

A block is a run of consecutive periods, and a group is a run of consecutive blocks. One block of each group
is drawn at random to run at the baseline.
"""

from dataclasses import dataclass
from typing import Final, Self

import numpy as np

from ranwatt_xapp.accounting.intervals import merge_smallest
from ranwatt_xapp.accounting.meter_windows import Mask
from ranwatt_xapp.accounting.site import SiteHistory
from ranwatt_xapp.policy.numerics import Array

MIN_GROUPS: Final = 5
_MOST_GROUPS: Final = 64
"""The most groups of blocks that the sums keep apart. Past that, adjacent groups are pooled, without bias."""


@dataclass(frozen=True, slots=True)
class Comparison:
    """The energy or traffic of the controlled periods, and an estimate of the same periods without control.

    Each array has one value for each group of consecutive blocks in the randomised trial.
    """

    controlled: Array
    uncontrolled: Array
    duration_s: Array
    periods: int
    """The number of controlled periods that the comparison covers."""


@dataclass(frozen=True, slots=True)
class GroupSums:
    """The sums that compare controlled with uncontrolled periods, for each group of blocks of periods.

    One random block of each group ran at the baseline. Sums of later periods can be added.
    """

    groups: Array
    """The id of each group: a stretch of time of which one random part ran uncontrolled. Oldest first."""
    moments: Array
    """Σ z·zᵀ·duration for z = (1, DL load, UL load, rate), by group and by side: controlled, uncontrolled."""
    totals: Array
    """The controlled seconds and periods that each uncontrolled stretch is compared with, read or not."""

    @classmethod
    def of(cls, site: SiteHistory, rate: Array, controlled: Mask, uncontrolled: Mask) -> Self:
        """Return the sums of ``rate``, a quantity such as watts or bit/s with a value for each period."""
        at = np.flatnonzero((controlled | uncontrolled) & ~np.isnan(site["trial_group"]))
        names, first, group = np.unique(site["trial_group"][at], return_index=True, return_inverse=True)
        group = first.argsort().argsort()[group]  # In the order of time.
        loads = map(_or_mean, site.arrivals_bps[:, at])
        z = np.column_stack([np.ones(len(at)), *loads, np.nan_to_num(rate[at])])
        duration_s = site.duration_s[at]
        weighted = z * np.where(np.isnan(rate[at]), 0.0, duration_s)[:, None]
        moments, totals = np.zeros((len(names), 2, 4, 4)), np.zeros((len(names), 2))
        np.add.at(moments, (group, uncontrolled[at].astype(np.intp)), weighted[:, :, None] * z[:, None])
        np.add.at(totals, group, controlled[at, None] * np.column_stack([duration_s, np.ones(len(at))]))
        return cls(names[first.argsort()], moments, totals)

    def __add__(self, later: Self) -> Self:
        groups = np.r_[self.groups, later.groups]
        moments, totals = np.r_[self.moments, later.moments], np.r_[self.totals, later.totals]
        starts = np.flatnonzero(np.diff(groups, prepend=np.nan) != 0)  # A group may span both parts.
        starts = starts[merge_smallest(np.add.reduceat(totals[:, 0], starts), _MOST_GROUPS)]
        ends = np.r_[starts, len(groups)][1:] - 1
        return type(self)(groups[ends], np.add.reduceat(moments, starts), np.add.reduceat(totals, starts))

    def without(self, groups: Array) -> Self:
        kept = ~np.isin(self.groups, groups)
        return type(self)(self.groups[kept], self.moments[kept], self.totals[kept])

    @property
    def complete(self) -> Mask:
        """Whether each stretch of the randomised trial has readings both with and without control."""
        return np.asarray((self.moments[:, :, 0, 0] > 0).all(1))

    def compare(self, *, at_equal_load: bool) -> Comparison | None:
        """Compare the rate with and without control, or return ``None`` if too few groups are complete.

        One block of each group was drawn at random, so its mean rate u estimates what the others would have
        had. With ``at_equal_load`` that estimate becomes

            u + b · (d_controlled − d_uncontrolled)

        for the links' mean arrivals d. The slope b is fitted to the other groups' uncontrolled blocks. The
        draw is independent of the load, so a wrong slope only widens the interval.
        """
        if self.complete.sum() < MIN_GROUPS:
            return None
        moments, (controlled_s, periods) = self.moments[self.complete], self.totals[self.complete].T
        # Each load becomes its relative distance from the mean.
        mean, centring = moments.sum((0, 1))[0] / moments[..., 0, 0].sum(), np.eye(4)
        for load in (1, 2):
            centring[load, [0, load]] = (-1, 1 / mean[load]) if mean[load] else 0
        controlled, uncontrolled = (centring @ (moments / moments[..., :1, :1]) @ centring.T).swapaxes(0, 1)

        without_control = uncontrolled[:, 0, -1]
        if at_equal_load:
            others = (uncontrolled.sum(0) - uncontrolled)[:, :-1]  # [XᵀX | Xᵀy], leaving out each group.
            slopes = np.einsum("gij,gj->gi", np.linalg.pinv(others[..., :-1], rcond=1e-9), others[..., -1])
            without_control = without_control + np.sum(slopes * (controlled - uncontrolled)[:, 0, :-1], 1)
        return Comparison(
            controlled_s * controlled[:, 0, -1],
            controlled_s * without_control,
            controlled_s,
            int(periods.sum()),
        )


def _or_mean(values: Array) -> Array:
    return np.where(np.isnan(values), np.nanmean(values) if np.nansum(values) else 0.0, values)
