"""Checks whether a site kept the limits of its goal, from its Reports and not from the policy's models."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import reduce
from typing import Final

import numpy as np

from ranwatt_common.radio.speed import NO_CELL
from ranwatt_xapp.accounting.handover import Handover
from ranwatt_xapp.accounting.meter_windows import Indices
from ranwatt_xapp.accounting.site import Member
from ranwatt_xapp.accounting.speeds import SpeedEstimates, link_speeds
from ranwatt_xapp.policy.numerics import Array

WINDOW_PERIODS: Final = 300
"""A limit is judged on means over about this many periods, so that a good day cannot hide a bad hour."""
LEAST_PERIODS: Final = 10
"""A limit that was in force for fewer periods is not judged."""
_LEAST_LOAD_BPS: Final = 10e3
"""A link with a lower mean load counts as idle, and its limits are not judged."""
_TOLERANCES: Final = {"speed_share": 0.05, "serve_share": 0.01, "slot_share": 0.05, "power_cap_w": 0.005}
"""The share by which a mean may violate each limit and still count as kept, to allow for its own error."""
_UPPER_LIMITS: Final = ("power_cap_w", "slot_share")


@dataclass(frozen=True, slots=True)
class LimitResult:
    """How well a site kept one limit of its goal, on one link if the limit applies to links."""

    key: str
    """``speed_share``, ``serve_share``, ``slot_share`` or ``power_cap_w``."""
    link: str | None
    limit: float
    value: float
    """The limited quantity's mean in its worst window of periods, in the limit's unit."""
    missed_by: float
    """The share of the limit by which ``value`` misses it, or 0 if the limit was kept."""
    periods: int
    periods_missed: int
    """The number of periods in all the windows that missed the limit."""
    weakest_ue: bool = False
    """Whether the limit is the weakest UE's, which may lose twice as much speed as ``speed_share`` allows."""


@dataclass(frozen=True, slots=True)
class _Quantity:
    """A quantity that a goal limits, by period. Its mean is Σ numerator / Σ denominator. NaN is unknown."""

    key: str
    link: str | None
    limit: Array
    numerator: Array
    denominator: Array
    load_bps: Array | None = None
    weakest_ue: bool = False

    def judge(self, window: Indices) -> LimitResult | None:
        """Compare the mean over the periods in ``window`` with their limit, if there is enough data."""
        known = window[~np.isnan(self.numerator[window] + self.denominator[window])]
        if len(known) < LEAST_PERIODS or self.denominator[known].sum() <= 0:
            return None
        if self.load_bps is not None and self.load_bps[known].mean() < _LEAST_LOAD_BPS:
            return None
        limit = float(self.limit[known[0]])
        value = float(self.numerator[known].sum() / self.denominator[known].sum())
        violation = value / limit - 1 if self.key in _UPPER_LIMITS else 1 - value / limit
        missed_by, missed = (violation, len(known)) if violation > _TOLERANCES[self.key] else (0.0, 0)
        return LimitResult(self.key, self.link, limit, value, missed_by, len(known), missed, self.weakest_ue)

    def spans(self) -> list[Indices]:
        """Return the indices of each span of consecutive periods that had one limit."""
        stated = np.flatnonzero(~np.isnan(self.limit))
        return np.split(stated, 1 + np.flatnonzero(np.diff(self.limit[stated])))


def outcomes(handover: Handover, speeds: Mapping[str, SpeedEstimates]) -> list[LimitResult]:
    """Return, for each limit, its worst window in the history and how many periods missed it."""
    found = []
    for quantity in _quantities(handover, speeds):
        windows = (
            window
            for span in quantity.spans()
            for window in np.array_split(span, max(round(len(span) / WINDOW_PERIODS), 1))
        )
        if judged := [outcome for window in windows if (outcome := quantity.judge(window))]:
            sign = 1 if quantity.key in _UPPER_LIMITS else -1
            worst = max(judged, key=lambda each: sign * each.value / each.limit)
            missed = sum(each.periods_missed for each in judged)
            found.append(replace(worst, periods=sum(each.periods for each in judged), periods_missed=missed))
    return found


def recent_outcomes(handover: Handover, speeds: Mapping[str, SpeedEstimates]) -> list[LimitResult]:
    """Return how well each limit that is now in force was kept in the last 300 periods."""
    planned = np.flatnonzero(handover.site["regime"] >= 0)
    found = []
    for quantity in _quantities(handover, speeds):
        if len(planned) and not np.isnan(quantity.limit[planned[-1]]):
            span = quantity.spans()[-1]
            found.append(quantity.judge(span[span >= len(handover.site) - WINDOW_PERIODS]))
    return [outcome for outcome in found if outcome]


def _quantities(handover: Handover, speeds: Mapping[str, SpeedEstimates]) -> Iterator[_Quantity]:
    site = handover.site
    cap_w = site["power_cap_w"]
    covered_s = np.where(site.windows.unchanged(cap_w), site.duration_s, np.nan)
    yield _Quantity("power_cap_w", None, cap_w, site.power_w * covered_s, covered_s)

    # The host's clocks answer to the slowest slot of any cell that is awake.
    lowered = np.where(site.any(lambda cell: cell.under_lowered_clock), 1.0, np.nan)
    peaks = (np.where(m.awake, m.align(m.history["processing_peak_share"]), np.nan) for m in site.members)
    yield _Quantity("slot_share", None, site["slot_share"], reduce(np.fmax, peaks), lowered)

    # The hours and an operator's order overrule the goal, so the speed that such sleep costs is not judged.
    ordered = np.column_stack([each.when(each.history.sent_to_sleep) for each in site.members])
    if (handover.serving[ordered] != NO_CELL).any():
        serving = np.where(ordered, NO_CELL, handover.serving)
        speeds = link_speeds(handover, serving)
    controlled_s = np.where(site.by_control, site.duration_s, np.nan)
    speed_share = site["speed_share"]
    weakest_share = np.where(speed_share > 1 / 2, 2 * speed_share - 1, np.nan)
    for link, each in speeds.items():
        bits = each.load_bps * controlled_s
        kept, usual = bits * each.mean_bps, bits * each.uncontrolled_mean_bps
        yield _Quantity("speed_share", link, speed_share, kept, usual, each.load_bps)
        kept, usual = bits * each.weakest_bps, bits * each.uncontrolled_weakest_bps
        yield _Quantity("speed_share", link, weakest_share, kept, usual, each.load_bps, weakest_ue=True)
        served_bps, due_bps = reduce(np.add, (_served_and_due_bps(member, link) for member in site.members))
        served_bits, due_bits = served_bps * controlled_s, due_bps * controlled_s
        yield _Quantity("serve_share", link, site["serve_share"], served_bits, due_bits, due_bps)


def _served_and_due_bps(member: Member, link: str) -> Array:
    """Return the traffic that a cell's link carried or queued in each period, and what it would uncontrolled.

        served = carried + Δqueue,        due = min(arrivals, max(served, uncontrolled capacity))

    Both are 0 while the cell sleeps, and where its node counts only the traffic that it admitted.
    """
    history = member.history
    counted = ~history.admitted_only(link) & ~history.asleep
    growth_bits = np.diff(history[f"{link}_backlog_bits"], prepend=np.nan)
    served_bps = history.throughput_bps(link) + np.nan_to_num(growth_bits) / history.duration_s
    _, usual = history.capacities(link)
    most_bps = np.where(history.at_baseline, served_bps, np.maximum(served_bps, usual.link_bps))
    due_bps = np.minimum(history[f"{link}_arrivals_bps"], np.where(np.isnan(most_bps), np.inf, most_bps))
    return np.array([member.align(np.where(counted, each, 0.0), 0.0) for each in (served_bps, due_bps)])
